"""The photo beside its heat map."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from retrograd._saliency.classifier import Floats

# Cold to hot, ever lighter, so that the order survives in grey.
_COLOURS = np.array([(0, 0, 10), (70, 15, 110), (190, 50, 90), (250, 140, 20), (255, 255, 170)])
_MARGIN = 8
_TITLE_HEIGHT = 36


def heat_map(attribution: Floats, size: tuple[int, int]) -> Floats:
    """Return the magnitude of an H x W x C attribution, from 0 to 1, smoothed and resized to `size`."""
    magnitude = np.abs(attribution).sum(axis=-1)
    if not np.isfinite(magnitude).all():
        raise ValueError("the model's gradient is not finite")
    # A few pixels stand far above the rest, and would leave the others black.
    ceiling = float(np.percentile(magnitude, 99.9)) or 1.0
    levels = Image.fromarray(np.rint(np.minimum(magnitude / ceiling, 1) * 255).astype(np.uint8))
    smooth = np.asarray(levels.resize(size).filter(ImageFilter.GaussianBlur(size[0] / 110)), dtype=np.float32)
    return (smooth - float(smooth.min())) / (float(np.ptp(smooth)) or 1.0)


def draw(photo: Image.Image, attribution: Floats, titles: tuple[str, str]) -> Image.Image:
    """Return the picture, with a title over each half."""
    heat = Image.fromarray(np.rint(heat_map(attribution, photo.size) * 255).astype(np.uint8))
    stops = np.linspace(0, 255, len(_COLOURS))
    palette = np.stack([np.interp(np.arange(256), stops, channel) for channel in _COLOURS.T], axis=-1)
    heat.putpalette(palette.astype(np.uint8).tobytes())
    # A faint copy of the photo shows what the hot spots lie on.
    overlay = Image.blend(photo.convert("L").convert("RGB"), heat.convert("RGB"), 0.78)

    picture = Image.new(
        "RGB", (2 * photo.width + 3 * _MARGIN, _TITLE_HEIGHT + photo.height + _MARGIN), "#111"
    )
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(18)
    for left, half, title in zip((_MARGIN, photo.width + 2 * _MARGIN), (photo, overlay), titles, strict=True):
        picture.paste(half, (left, _TITLE_HEIGHT))
        pen.text((left + photo.width // 2, _TITLE_HEIGHT // 2), title, "white", font, anchor="mm")
    return picture
