"""A classifier by name."""

from retrograd._saliency.classifier import Classifier


def load(name: str) -> Classifier:
    """Return the classifier, or raise a ValueError that says why not."""
    # Importing PyTorch takes seconds, which --help and a mistyped path should not wait for.
    from retrograd._saliency import pytorch

    return pytorch.load(name)
