"""Photos of more than 8 bits a sample, to 8 bits.

Scientific and industrial cameras store 10 to 14 bits in the low end of 16, and the file does not say so. Such
a photo would be nearly black, so it is scaled by the depth that its values use.
"""

import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile

from retrograd._saliency import terminal

_SENSOR_DEPTHS = (8, 10, 12, 14, 16)
# What is left of 12 bits in 16.
_NEARLY_BLACK = 16

_Tag = ExifTags.Base
# Values of TIFF's tags.
_WHITE_IS_ZERO, _SIGNED, _PLANAR = 0, 2, 2

# Pillow keeps only the high bytes of 16-bit colour. Decoded in the other byte order, it gives the low ones.
_DEEP_COLOUR = re.compile(r"(RGB[AX]?|LA);16([BLN])")
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def load_as_8_bits(stored: ImageFile.ImageFile, path: Path) -> Image.Image:
    """Decode the photo that was opened from `path`, and say so if it is brightened."""
    tags = dict(getattr(stored, "tag_v2", {}))
    is_planar = tags.get(_Tag.PlanarConfiguration) == _PLANAR and len(stored.getbands()) > 1
    if is_planar and max(tags[_Tag.BitsPerSample]) > 8 and stored.info["compression"] == "raw":
        # Pillow takes these for 8-bit planes, and gives noise.
        raise NotImplementedError("it is a 16-bit TIFF file with one plane per channel; save it interleaved")
    # Loading forgets the tiles.
    layout = _DEEP_COLOUR.search(str(stored.tile[:1]))
    stored.load()
    if stored.mode.startswith(("I", "F")):
        return _from_grey(np.asarray(stored), tags, path)
    if layout and not is_planar:
        return _from_colour(stored, layout, path)
    return stored


def warn_if_nearly_black(photo: Image.Image, path: Path) -> None:
    """Say so if an RGB photo is still nearly black. For some formats, Pillow does not tell the depth."""
    brightest = max(level % 256 for level, count in enumerate(photo.histogram()) if count)
    if 0 < brightest <= _NEARLY_BLACK:
        advice = "If it holds 10 or 12 bits in 16, export it as a 16-bit PNG"
        terminal.say(f"{path} is nearly black, at most {brightest} of 255. {advice}", sys.stderr)


def _from_grey(values: NDArray[Any], tags: dict[int, Any], path: Path) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit photo white. Only a TIFF file has `tags`."""
    if values.dtype.kind == "f":
        values = np.nan_to_num(values, posinf=0, neginf=0)
        white = 1.0
    else:
        is_signed = _SIGNED in tags.get(_Tag.SampleFormat, ())
        # Pillow's 32-bit mode is signed, whatever the file says.
        values = values if is_signed else values.astype(np.uint32)
        bits = tags.get(_Tag.BitsPerSample, [16])[0]
        white = _white(int(values.max()), bits, is_signed, path)
    levels = _levels(values, max(white, float(values.max())))
    return Image.fromarray(~levels if tags.get(_Tag.PhotometricInterpretation) == _WHITE_IS_ZERO else levels)


def _from_colour(stored: Image.Image, layout: re.Match[str], path: Path) -> Image.Image:
    high = np.asarray(stored)
    if high[..., :3].max() >> (_SENSOR_DEPTHS[-2] - 8):
        return stored
    values = high.astype(np.uint16) << 8 | _low_bytes(path, layout)
    white = _white(int(values[..., :3].max()), 16, False, path)
    levels = _levels(values, white)
    # Opacity may use all 16 bits where the colours do not.
    if values.max() > white:
        levels[..., 3:] = high[..., 3:]
    return Image.fromarray(levels)


def _low_bytes(path: Path, layout: re.Match[str]) -> NDArray[np.uint8]:
    channels, order = layout.groups()
    # Grey with opacity has no other order in Pillow, but its four bytes can pass for 8-bit RGBA.
    swapped = "RGBA" if channels == "LA" else f"{channels};16{_OTHER_ORDER[order]}"
    with Image.open(path) as again:
        again.tile = [
            ImageFile._Tile(
                codec, extent, offset, (swapped, *args[1:]) if isinstance(args, tuple) else swapped
            )
            for codec, extent, offset, args in again.tile
        ]
        low = np.asarray(again)
    return low[..., [1, 1, 1, 3]] if channels == "LA" else low


def _white(brightest: int, bits: int, is_signed: bool, path: Path) -> float:
    """Return the value that stands for white, and say so if it is less than the file could hold."""
    room = bits - is_signed
    used = min((depth for depth in _SENSOR_DEPTHS if 0 < brightest < 2**depth < 2**room), default=room)
    if used < room:
        line = f"{path} is a {bits}-bit image whose values end at {brightest}, so it is read as {used}-bit"
        terminal.say(line, sys.stderr)
    return 2.0**used - 1


def _levels(values: NDArray[Any], white: float) -> NDArray[np.uint8]:
    levels = np.multiply(values, 255 / white, dtype=np.float32)
    return np.asarray(np.rint(np.clip(levels, 0, 255, out=levels), out=levels), np.uint8)
