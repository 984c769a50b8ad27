"""From a photo to its attribution."""

from dataclasses import dataclass

from PIL import Image

from retrograd._saliency import attribution, picture
from retrograd._saliency.classifier import Classifier, Floats

_ZOOM = 2


@dataclass(frozen=True)
class Question:
    """Why a classifier gave a photo its top class.

    Attributes:
        photo: The part that the model sees, enlarged for people.
        images: The batch to average the gradient over.
        factor: Turns that gradient into the attribution.
    """

    photo: Image.Image
    target: int
    prediction: str
    method: str
    images: Floats
    factor: Floats | float

    def answer(self, gradient: Floats) -> Image.Image:
        """Return the picture."""
        return picture.draw(self.photo, gradient * self.factor, (self.prediction, self.method))


def ask(model: Classifier, original: Image.Image, steps: int | None) -> Question:
    """Ask for the gradient or, given `steps`, for integrated gradients from a black image."""
    preprocessing = model.preprocessing
    shown = preprocessing.crop(original, _ZOOM).convert("RGB")
    image = preprocessing.normalize(preprocessing.crop(original))
    target, prediction = model.predict(image)
    if steps is None:
        return Question(shown, target, prediction, "gradient", image, 1.0)
    black = preprocessing.normalize(Image.new(preprocessing.mode, preprocessing.size))
    path = attribution.straight_path(image, black, steps)
    return Question(shown, target, prediction, "integrated gradients", path, (image - black)[0])
