"""The command line of `retrograd saliency`, and its report."""

import argparse
from pathlib import Path

from retrograd._saliency import photo, picture

_METHODS = {"gradient": "gradient", "integrated": "integrated gradients"}
_MOST_STEPS = 1024


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    add = parser.add_argument
    add("photo", type=Path, metavar="PHOTO", help="a JPEG, PNG, TIFF or WebP file")
    add(
        "-o",
        "--output",
        type=Path,
        default=Path("saliency.png"),
        metavar="OUT.png",
        help="default: %(default)s",
    )
    add(
        "--model",
        default="timm/resnet18.a1_in1k",
        metavar="NAME",
        help="a timm classifier, by name or as a folder (default: %(default)s)",
    )
    add("--method", choices=_METHODS, default="gradient", help="default: %(default)s")
    add("--steps", type=int, default=32, metavar="N", help="of integrated gradients (default: %(default)s)")


def run(args: argparse.Namespace) -> None:
    """Draw the picture and print the report."""
    if not 1 <= args.steps <= _MOST_STEPS:
        raise ValueError(f"--steps is {args.steps}, but must be from 1 to {_MOST_STEPS}")
    original = photo.read(args.photo)
    _prepare_output(args.output, args.photo)

    # Importing PyTorch takes seconds, which --help and a mistyped path should not wait for.
    from retrograd._saliency import explain

    result = explain.explain(original, args.model, args.steps if args.method == "integrated" else None)
    picture.draw(result.photo, result.attribution, (result.prediction, _METHODS[args.method]), args.output)
    print(f"model:      {args.model}\nprediction: {result.prediction}")
    print(f"\n{result.comparison}\n\nWrote {args.output}")


def _prepare_output(output: Path, source: Path) -> None:
    if output.is_dir():
        raise ValueError(f"cannot write {output}: it is a folder")
    if output.suffix.lower() not in picture.SUFFIXES:
        raise ValueError(f"cannot write {output}: the name must end in one of {', '.join(picture.SUFFIXES)}")
    if output.exists() and output.samefile(source):
        raise ValueError(f"cannot write {output}: it is the photo itself")
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ValueError(f"cannot make the folder {output.parent}: {error.strerror}") from error
