"""A timm image classifier, by name."""

import logging
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import timm
import timm.data
import torch
from PIL import Image


@dataclass(frozen=True)
class Classifier:
    """A frozen model, in channels-last since that is stock PyTorch's fastest, and the input it expects."""

    model: torch.nn.Module
    is_pretrained: bool
    config: dict[str, Any]

    @property
    def size(self) -> tuple[int, int]:
        """The width and the height of the model's input."""
        _, height, width = self.config["input_size"]
        return width, height

    def normalize(self, photo: Image.Image) -> torch.Tensor:
        """Return the model's input, 1 x 3 x H x W, for an RGB photo of its size."""
        pixels = (np.asarray(photo) / 255 - self.config["mean"]) / self.config["std"]
        return torch.from_numpy(pixels.astype(np.float32)[None]).permute(0, 3, 1, 2)

    def label(self, index: int) -> str:
        """Return the name of a class, where the model has names."""
        if not self.is_pretrained:
            return f"class {index} (seeded weights)"
        subset = timm.data.infer_imagenet_subset(self.model)
        if subset is None:
            return f"class {index}"
        return str(timm.data.ImageNetInfo(subset).index_to_description(index)).partition(",")[0]


def load(name: str) -> Classifier:
    """Load a model of timm's, a timm model on the Hugging Face Hub, or one saved in a folder.

    If the weights of one of timm's own cannot be had, say so and seed them.
    """
    # The Hub's client logs each retry; one line about the outcome is enough.
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    source = _source(name)
    is_pretrained = True
    try:
        model = timm.create_model(source, pretrained=True)
    except Exception as error:  # The Hub's client, its HTTP library and timm share no base class.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        if ":" in source:
            raise ValueError(f"cannot load {name} as a timm model: {cause}") from error
        print(f"Cannot download {name}, so going on with seeded weights. The cause: {cause}", file=sys.stderr)
        torch.manual_seed(0)
        model = timm.create_model(source)
        is_pretrained = False

    config = timm.data.resolve_model_data_config(model)
    if config["input_size"][0] != 3 or model.num_classes == 0:
        raise ValueError(f"{name} is not a classifier of RGB images")
    model.eval().requires_grad_(False).to(memory_format=torch.channels_last)
    return Classifier(model, is_pretrained, config)


def _source(name: str) -> str:
    """Return `name` as timm.create_model spells it."""
    if (Path(name) / "config.json").is_file():
        return f"local-dir:{name}"
    own = name.removeprefix("timm/")
    if "/" in own:
        return f"hf-hub:{name}"
    if not timm.is_model(own):
        raise ValueError(f"timm has no model {name!r}; its names look like timm/resnet50.a1_in1k")
    architecture, _, tag = own.partition(".")
    known = timm.list_pretrained(f"{architecture}.*")
    if tag and own not in known:
        raise ValueError(f"timm has no weights {name!r}; it has {', '.join(known) or 'none for that model'}")
    return own
