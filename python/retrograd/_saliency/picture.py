"""The photo beside its heat map."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image, ImageFilter

SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".pdf", ".svg")

_BACKGROUND = "#111111"


def heat_map(attribution: NDArray[np.float32], size: tuple[int, int]) -> NDArray[np.float64]:
    """Return the magnitude of a C x H x W attribution, from 0 to 1, smoothed and resized to `size`."""
    magnitude = np.abs(attribution).sum(axis=0)
    # A few pixels stand far above the rest, and would leave the others black.
    ceiling = float(np.percentile(magnitude, 99.9)) or 1.0
    levels = Image.fromarray(np.rint(np.minimum(magnitude / ceiling, 1) * 255).astype(np.uint8))
    smooth = np.asarray(levels.resize(size).filter(ImageFilter.GaussianBlur(size[0] / 110)), dtype=np.float64)
    return (smooth - float(smooth.min())) / (float(np.ptp(smooth)) or 1.0)


def draw(photo: Image.Image, attribution: NDArray[np.float32], titles: tuple[str, str], path: Path) -> None:
    """Write the picture, in the format that the suffix of `path` names."""
    figure = Figure(
        figsize=(9, 4.5 * photo.height / photo.width + 0.3), facecolor=_BACKGROUND, layout="constrained"
    )
    left, right = figure.subplots(1, 2)
    left.imshow(photo)
    # A faint copy of the photo shows what the hot spots lie on.
    right.imshow(photo.convert("L"), cmap="gray", vmin=0, vmax=255)
    right.imshow(heat_map(attribution, photo.size), cmap="inferno", vmin=0, vmax=1, alpha=0.78)
    for axes, title in zip((left, right), titles, strict=True):
        axes.set_title(title, color="white", parse_math=False)
        axes.set_axis_off()
    figure.savefig(path, dpi=110)
