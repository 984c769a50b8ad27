"""The command line of `retrograd saliency`."""

import argparse
import sys
import time
from pathlib import Path

from retrograd._saliency import attribution, comparison, explain, folder, models, output, photo
from retrograd._saliency.classifier import Classifier, Floats
from retrograd._saliency.terminal import say

_MOST_STEPS = 1024


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    add = parser.add_argument
    add("photo", type=Path, metavar="PHOTO", help="a JPEG, PNG, TIFF or WebP file, or a folder of them")
    add("-o", "--output", type=Path, metavar="OUT", help="default: saliency.png, or saliency/ for a folder")
    add(
        "--model",
        default=models.DEFAULT,
        metavar="NAME",
        help="a timm classifier, by name or as a folder (default: %(default)s)",
    )
    add("--method", choices=("gradient", "integrated"), default="gradient", help="default: %(default)s")
    add("--steps", type=int, default=32, metavar="N", help="of integrated gradients (default: %(default)s)")
    add("--compare", action="store_true", help="for one photo: also run stock PyTorch, and compare the two")


def run(args: argparse.Namespace) -> int:
    """Draw the pictures, print the report, and return the exit status."""
    if not 1 <= args.steps <= _MOST_STEPS:
        raise ValueError(f"--steps is {args.steps}, but must be from 1 to {_MOST_STEPS}")
    if args.compare and args.photo.is_dir():
        raise ValueError(f"--compare takes one photo, but {args.photo} is a folder")
    if args.compare and not models.has_timm():
        raise ValueError(f"--compare needs PyTorch and timm, which {models.INSTALL_TIMM} brings")
    steps = args.steps if args.method == "integrated" else None
    # Both check their paths before they load the model, which can take a download.
    if args.photo.is_dir():
        return _run_on_folder(args.photo, args.output or Path("saliency"), args.model, steps)
    _run_on_photo(args.photo, args.output or Path("saliency.png"), args.model, steps, compare=args.compare)
    return 0


def _run_on_folder(source: Path, destination: Path, name: str, steps: int | None) -> int:
    photos = folder.find_photos(source, destination)
    output.make_folder(destination)
    model = models.load(name)
    return folder.draw_all(model, steps, _recipe(name, model, steps), source, photos, destination)


def _run_on_photo(source: Path, path: Path, name: str, steps: int | None, *, compare: bool) -> None:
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
    say(f"model:      {name}", sys.stdout)
    say(f"prediction: {question.prediction}", sys.stdout)
    gradient = _compare(model, question) if compare else _compute(model, question)
    output.write(question.answer(gradient), path, _recipe(name, model, steps))
    print()
    say(f"Wrote {path}", sys.stdout)


def _compute(model: Classifier, question: explain.Question) -> Floats:
    start = time.perf_counter()
    gradient = attribution.mean_gradient(model.backend, question.images, question.target, show_progress=True)
    milliseconds = (time.perf_counter() - start) * 1e3
    print(f"gradient:   {model.backend.name}, {milliseconds:.0f} ms; --compare times it beside stock PyTorch")
    return gradient


def _compare(model: Classifier, question: explain.Question) -> Floats:
    backends = [*model.peers(), model.backend]
    results = attribution.race(backends, question.images, question.target)
    print(f"\n{comparison.table(backends, results)}")
    return results[-1].gradient


def _recipe(name: str, model: Classifier, steps: int | None) -> str:
    method = f"integrated gradients in {steps} steps" if steps else "gradient"
    return f"{name!a}{' with seeded weights' if model.is_seeded else ''}, {method}"
