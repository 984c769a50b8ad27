"""What the command needs of an image classifier, whatever runs it."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Floats = NDArray[np.float32]
Backward = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Backend:
    """One way to run a classifier.

    Inside `context()`, `forward` takes images, N x H x W x C, to their scores and to the function that takes
    a gradient of the scores back to the images.
    """

    name: str
    forward: Callable[[Floats], tuple[Floats, Backward]]
    context: Callable[[], AbstractContextManager[object]] = nullcontext


@dataclass(frozen=True)
class Classifier:
    """A frozen model.

    Attributes:
        backend: Computes what is drawn.
        peers: Returns the other ways to run the model, stock PyTorch first.
        preprocessing: timm's "input_size", "crop_pct", "mean" and "std".
        label: Returns the name of a class, or None.
        is_seeded: Whether random weights stand in for some that could not be downloaded.
    """

    backend: Backend
    peers: Callable[[], list[Backend]]
    preprocessing: Mapping[str, Any]
    label: Callable[[int], str | None]
    is_seeded: bool

    @property
    def size(self) -> tuple[int, int]:
        """The width and the height of the model's input."""
        _, height, width = self.preprocessing["input_size"]
        return width, height

    def normalize(self, photo: Image.Image) -> Floats:
        """Return the model's input, 1 x H x W x 3, for an RGB photo of its size."""
        pixels = (np.asarray(photo) / 255 - self.preprocessing["mean"]) / self.preprocessing["std"]
        return np.asarray(pixels[None], np.float32)

    def predict(self, image: Floats) -> tuple[int, str]:
        """Return the top class, and its name and probability for people."""
        with self.backend.context():
            [scores], _ = self.backend.forward(image)
        top = int(scores.argmax())
        name = f"class {top} (seeded weights)" if self.is_seeded else self.label(top) or f"class {top}"
        return top, f"{name}, {1 / np.exp(scores - scores[top]).sum():.0%}"
