"""Photos as cameras and editors save them, to upright 8-bit sRGB."""

import io
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageCms, TiffImagePlugin, UnidentifiedImageError

# What counts as a photo in a folder. HEIC cannot be read, but deserves a message rather than silence.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".tif", ".tiff", ".webp", ".avif"),
    *(".bmp", ".gif", ".jp2", ".pgm", ".ppm", ".heic", ".heif"),
)

# A JPEG decodes much faster at 1/2 to 1/8 of its size. This much is kept, which is more than a model sees.
_ENOUGH = 1024, 1024

# By EXIF's orientation. Pillow's exif_transpose also writes the other tags anew, and fails on an odd one.
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

_Tag = ExifTags.Base
# Values of TIFF's tags.
_WHITE_IS_ZERO, _SIGNED, _PLANAR = 0, 2, 2


def read(path: Path) -> Image.Image:
    """Return the photo in RGB, or raise a ValueError that names the cause."""
    try:
        with warnings.catch_warnings():
            # Damaged metadata, or a large panorama: the pixels are still good.
            warnings.simplefilter("ignore")
            with Image.open(path) as stored:
                return _decode(stored)
    except UnidentifiedImageError:
        cause = _why_unidentified(path)
    except Image.DecompressionBombError as error:
        cause = f"it is too large: {error}"
    except NotImplementedError as error:
        cause = str(error)
    except Exception as error:  # Each of Pillow's decoders has its own ways to fail.
        cause = getattr(error, "strerror", None) or f"it is damaged or incomplete ({error})"
    raise ValueError(f"cannot read {path}: {cause}")


def centre(photo: Image.Image, size: tuple[int, int], fraction: float) -> Image.Image:
    """Crop to the proportions of `size` (width, height), keep the middle `fraction`, and resize."""
    zoom = min(photo.width / size[0], photo.height / size[1]) * min(fraction, 1)
    left, top = max(photo.width - size[0] * zoom, 0) / 2, max(photo.height - size[1] * zoom, 0) / 2
    return photo.resize(size, Image.Resampling.BICUBIC, (left, top, photo.width - left, photo.height - top))


def _why_unidentified(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(12)
    if not head:
        return "the file is empty"
    if head[4:] in (b"ftypheic", b"ftypheix", b"ftypmif1"):
        return "it is a HEIC photo; export it as JPEG or PNG"
    if head.startswith(tuple(TiffImagePlugin.PREFIXES)):
        return "it is a damaged TIFF file, or a rare kind such as raw or 32-bit colour; export it as PNG"
    return "it is not an image in a known format, such as JPEG, PNG, TIFF or WebP"


def _decode(stored: Image.Image) -> Image.Image:
    tags = dict(getattr(stored, "tag_v2", {}))
    is_planar = tags.get(_Tag.PlanarConfiguration) == _PLANAR and len(stored.getbands()) > 1
    if is_planar and max(tags[_Tag.BitsPerSample]) > 8 and stored.info["compression"] == "raw":
        # Pillow takes these for 8-bit planes, and gives noise.
        raise NotImplementedError("it is a 16-bit TIFF file with one plane per channel; save it interleaved")
    stored.draft(None, _ENOUGH)
    stored.load()
    turn = None
    with suppress(Exception):  # Damaged EXIF data fails in many ways, and leaves the pixels as good as ever.
        turn = _TO_UPRIGHT.get(stored.getexif()[_Tag.Orientation])
    image = _to_8_bits(stored, tags) if stored.mode.startswith(("I", "F")) else stored
    image = _to_srgb(image, stored.info.get("icc_profile"))
    return image if turn is None else image.transpose(turn)


def _to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    elif image.mode == "P":
        image = image.convert("RGB")
    if profile:
        try:
            source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            image = (
                ImageCms.profileToProfile(image, source, ImageCms.createProfile("sRGB"), outputMode="RGB")
                or image
            )
        except (OSError, ImageCms.PyCMSError):
            pass  # As viewers do, take a photo whose profile does not fit it for sRGB.
    return image.convert("RGB")


def _to_8_bits(grey: Image.Image, tags: dict[int, Any]) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit photo white. Only a TIFF file has `tags`."""
    values = np.asarray(grey)
    if grey.mode == "F":
        values = np.nan_to_num(values, posinf=0, neginf=0)
        white = 1.0
    elif _SIGNED in tags.get(_Tag.SampleFormat, ()):
        white = 2.0 ** (tags[_Tag.BitsPerSample][0] - 1) - 1
    else:
        values = values.astype(np.uint32)  # Pillow's 32-bit mode is signed, whatever the file says.
        white = 2.0 ** tags.get(_Tag.BitsPerSample, [16])[0] - 1
    levels = np.clip(values / max(white, float(values.max())), 0, 1)
    if tags.get(_Tag.PhotometricInterpretation) == _WHITE_IS_ZERO:
        levels = 1 - levels
    return Image.fromarray(np.rint(levels * 255).astype(np.uint8))
