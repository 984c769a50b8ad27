"""The command line of `retrograd saliency`."""

import argparse
from pathlib import Path

from retrograd._saliency import attribution, comparison, explain, folder, models, output, photo
from retrograd._saliency.classifier import Classifier

_MOST_STEPS = 1024


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    add = parser.add_argument
    add("photo", type=Path, metavar="PHOTO", help="a JPEG, PNG, TIFF or WebP file, or a folder of them")
    add("-o", "--output", type=Path, metavar="OUT", help="default: saliency.png, or saliency/ for a folder")
    add(
        "--model",
        default="timm/resnet18.a1_in1k",
        metavar="NAME",
        help="a timm classifier, by name or as a folder (default: %(default)s)",
    )
    add("--method", choices=("gradient", "integrated"), default="gradient", help="default: %(default)s")
    add("--steps", type=int, default=32, metavar="N", help="of integrated gradients (default: %(default)s)")


def run(args: argparse.Namespace) -> int:
    """Draw the pictures, print the report, and return the exit status."""
    if not 1 <= args.steps <= _MOST_STEPS:
        raise ValueError(f"--steps is {args.steps}, but must be from 1 to {_MOST_STEPS}")
    steps = args.steps if args.method == "integrated" else None
    # Both check their paths before they load the model, which can take a download.
    if args.photo.is_dir():
        return _run_on_folder(args.photo, args.output or Path("saliency"), args.model, steps)
    _run_on_photo(args.photo, args.output or Path("saliency.png"), args.model, steps)
    return 0


def _run_on_folder(source: Path, destination: Path, name: str, steps: int | None) -> int:
    photos = folder.find_photos(source, destination)
    output.make_folder(destination)
    model = models.load(name)
    return folder.draw_all(model, steps, _recipe(name, model, steps), source, photos, destination)


def _run_on_photo(source: Path, path: Path, name: str, steps: int | None) -> None:
    original = photo.read(source)
    if path.is_dir():
        raise ValueError(f"cannot write {path}: it is a folder")
    if path.suffix.lower() not in output.FORMATS:
        raise ValueError(f"cannot write {path}: the name must end in one of {', '.join(output.FORMATS)}")
    if path.exists() and path.samefile(source):
        raise ValueError(f"cannot write {path}: it is the photo itself")
    output.make_folder(path.parent)

    model = models.load(name)
    question = explain.ask(model, original, steps)
    print(f"model:      {name}\nprediction: {question.prediction}\n")
    backends = [*model.peers(), model.backend]
    results = attribution.race(backends, question.images, question.target)
    output.write(question.answer(results[-1].gradient), path, _recipe(name, model, steps))
    print(comparison.table(backends, results))
    if len(backends) == 1:
        print(f"To time it beside PyTorch: {models.INSTALL_TIMM}, or in a checkout, make demo-pytorch")
    print(f"\nWrote {path}")


def _recipe(name: str, model: Classifier, steps: int | None) -> str:
    method = f"integrated gradients in {steps} steps" if steps else "gradient"
    return f"{name!a}{' with seeded weights' if model.is_seeded else ''}, {method}"
