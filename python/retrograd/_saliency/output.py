"""Picture files, which appear whole or not at all."""

import os
import uuid
from contextlib import suppress
from pathlib import Path

from PIL import Image, PngImagePlugin

FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}

_RECIPE = "retrograd saliency"


def make_folder(path: Path) -> None:
    """Make the folder and those above it, or raise a ValueError that names the cause."""
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ValueError(f"cannot make the folder {path}: {error.strerror}") from error


def write(picture: Image.Image, path: Path, recipe: str) -> None:
    """Write in the format that the suffix names. A PNG file also records `recipe`: how it was made."""
    notes = PngImagePlugin.PngInfo()
    notes.add_text(_RECIPE, recipe)
    unfinished = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with unfinished.open("wb") as file:
            picture.save(file, FORMATS[path.suffix.lower()], pnginfo=notes, compress_level=3, quality=90)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    except OSError as error:
        raise ValueError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            unfinished.unlink()


def recipe_of(path: Path) -> str | None:
    """Return what `write` recorded, or None for any other file."""
    with suppress(OSError), Image.open(path) as picture:
        return picture.info.get(_RECIPE)
    return None
