"""What the command needs of an image classifier, whatever runs it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from retrograd._saliency.preprocessing import Preprocessing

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
        preprocessing: Turns a photo into its input.
        label: Returns the name of a class, or None.
        is_seeded: Whether random weights stand in for some that could not be downloaded.
    """

    backend: Backend
    peers: Callable[[], list[Backend]]
    preprocessing: Preprocessing
    label: Callable[[int], str | None]
    is_seeded: bool

    def predict(self, image: Floats) -> tuple[int, str]:
        """Return the top class, and its name and probability for people."""
        with self.backend.context():
            [scores], _ = self.backend.forward(image)
        top = int(scores.argmax())
        name = f"class {top} (seeded weights)" if self.is_seeded else self.label(top) or f"class {top}"
        # A lone score is the log odds of its class: it competes with 0, which makes the softmax a sigmoid.
        rivals = scores if len(scores) > 1 else np.append(scores, 0)
        return top, f"{name}, {np.exp(scores[top] - np.logaddexp.reduce(rivals, dtype=np.float64)):.0%}"
