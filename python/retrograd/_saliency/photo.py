"""Photos as cameras and editors save them, to upright 8-bit sRGB."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from PIL import ExifTags, Image, ImageCms, ImageFile, TiffImagePlugin, UnidentifiedImageError

from retrograd._saliency import depth

# What counts as a photo in a folder. HEIC cannot be read, but deserves a message rather than silence.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".tif", ".tiff", ".webp", ".avif"),
    *(".bmp", ".gif", ".jp2", ".pgm", ".ppm", ".heic", ".heif"),
)

# A JPEG decodes much faster at 1/2 to 1/8 of its size. This much is kept, which is more than a model sees.
_ENOUGH = 1024, 1024

# Phones take 200 megapixels, and Pillow's own limit is 179.
_MOST_PIXELS = 300_000_000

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


def read(path: Path) -> Image.Image:
    """Return the photo in RGB, or raise a ValueError that names the cause."""
    try:
        with _lenient_pillow(), Image.open(path) as stored:
            return _decode(stored, path)
    except UnidentifiedImageError:
        cause = _why_unidentified(path)
    except Image.DecompressionBombError as error:
        cause = f"it is too large: {str(error).partition(',')[0]}"
    except MemoryError:
        cause = "it is too large for the memory that is free"
    except NotImplementedError as error:
        cause = str(error)
    except Exception as error:  # Each of Pillow's decoders has its own ways to fail.
        cause = getattr(error, "strerror", None) or f"it is damaged or incomplete ({error})"
    raise ValueError(f"cannot read {path}: {cause}")


@contextmanager
def _lenient_pillow() -> Iterator[None]:
    # Pillow warns at its limit, and refuses at twice that.
    before, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, _MOST_PIXELS // 2
    try:
        with warnings.catch_warnings():
            # Damaged metadata, or a large panorama: the pixels are still good.
            warnings.simplefilter("ignore")
            yield
    finally:
        Image.MAX_IMAGE_PIXELS = before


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


def _decode(stored: ImageFile.ImageFile, path: Path) -> Image.Image:
    stored.draft(None, _ENOUGH)
    image = depth.load_as_8_bits(stored, path)
    turn = None
    with suppress(Exception):  # Damaged EXIF data fails in many ways, and leaves the pixels as good as ever.
        turn = _TO_UPRIGHT.get(stored.getexif()[ExifTags.Base.Orientation])
    image = _to_srgb(image, stored.info.get("icc_profile"))
    depth.warn_if_nearly_black(image, path)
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
