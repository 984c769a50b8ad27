"""Photos as cameras and editors save them, to upright 8-bit sRGB."""

import io
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

# What counts as a photo in a folder. HEIC cannot be read, but deserves a message rather than silence.
SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp", ".avif", ".bmp", ".gif", ".ppm", ".heic")


def read(path: Path) -> Image.Image:
    """Return the photo in RGB, or raise a ValueError that names the cause."""
    try:
        with warnings.catch_warnings():
            # Damaged metadata, or a large panorama: the pixels are still good.
            warnings.simplefilter("ignore")
            with Image.open(path) as stored:
                return _to_rgb(ImageOps.exif_transpose(stored))
    except UnidentifiedImageError:
        cause = _why_unidentified(path)
    except Image.DecompressionBombError as error:
        cause = f"it is too large: {error}"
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
    return "it is not an image in a known format, such as JPEG, PNG, TIFF or WebP"


def _to_rgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = _to_8_bits(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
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


def _to_8_bits(grey: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit photo white."""
    values = np.nan_to_num(np.asarray(grey, dtype=np.float32), posinf=0, neginf=0)
    white = max(1.0 if grey.mode == "F" else 65535.0, float(values.max()))
    return Image.fromarray(np.rint(np.clip(values / white, 0, 1) * 255).astype(np.uint8))
