"""From a photo to its attribution, and the comparison of the backends that computed it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from retrograd._saliency import classifier, photo
from retrograd._saliency.attribution import Backend, Measurement, backends, mean_gradients, straight_path


@dataclass(frozen=True)
class Explanation:
    """The part of the photo that the model saw, its attribution (C x H x W), and two texts for people."""

    photo: Image.Image
    attribution: NDArray[np.float32]
    prediction: str
    comparison: str


def explain(original: Image.Image, model_name: str, steps: int | None) -> Explanation:
    """Explain the top class by its gradient or, given `steps`, by integrated gradients from a black image."""
    network = classifier.load(model_name)
    (width, height), fraction = network.size, network.config["crop_pct"]
    image = network.normalize(photo.centre(original, network.size, fraction))
    probability, index = network.model(image)[0].softmax(0).max(0)
    target = int(index)

    black = network.normalize(Image.new("RGB", network.size))
    contenders = backends(network.model)
    results = mean_gradients(contenders, straight_path(image, black, steps) if steps else image, target)
    attribution = results[-1].gradient * (image - black)[0] if steps else results[-1].gradient
    return Explanation(
        photo=photo.centre(original, (2 * width, 2 * height), fraction),
        attribution=attribution.numpy(),
        prediction=f"{network.label(target)}, {float(probability):.0%}",
        comparison=_table(contenders, results),
    )


def _table(contenders: Sequence[Backend], results: Sequence[Measurement]) -> str:
    stock = results[0]
    width = max(len(backend.name) for backend in contenders)
    lines = [f"{'':{width}} {'forward':>11} {'backward':>11} {'speed-up':>9}  largest difference"]
    for backend, result in zip(contenders, results, strict=True):
        line = f"{backend.name:{width}} {result.forward * 1e3:8.1f} ms {result.backward * 1e3:8.1f} ms"
        if result is not stock:
            difference = float((result.gradient - stock.gradient).abs().max())
            line += f" {stock.backward / result.backward:8.2f}x  {difference:.1e}"
        lines.append(line)
    largest = float(stock.gradient.abs().max())
    lines.append(
        f"The speed-up is the backward pass's, on {torch.get_num_threads()} threads. "
        f"The gradient's largest value is {largest:.1e}."
    )
    return "\n".join(lines)
