"""Print the distinct convolutions of some torchvision and timm models, as a CSV for `retrograd bench`.

    python bench/trace_layers.py > python/retrograd/bench/workloads/others.csv
    python bench/trace_layers.py resnet34:288 timm/repvgg_a0:192 > mine.csv

With no arguments it traces the models of the `others` suite, which the kernels were not designed around.
The models run on the meta device: nothing is downloaded and nothing is computed.
"""

import csv
import itertools
import sys
from collections import Counter

import timm
import torch
import torchvision
from torch import nn

MODELS = (
    "resnet18:160",
    "resnet18:320",
    "densenet121:192",
    "inception_v3:299",
    "regnet_y_800mf:256",
    "regnet_x_1_6gf:176",
    "shufflenet_v2_x1_0:256",
    "mobilenet_v3_large:192",
    "squeezenet1_1:227",
    "timm/mixnet_s:240",
    "unet:128",
)
HEADER = "net,c_in,h,w,c_out,kh,kw,stride,pad_h,pad_w,dilation,groups,count"


class UNet(nn.Module):
    """The usual U-Net: two 3x3 convolutions a level, bilinear upsampling, concatenated skips."""

    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256), classes: int = 2) -> None:
        """Build a level for each width."""
        super().__init__()

        def level(c_in: int, c_out: int) -> nn.Module:
            return nn.Sequential(nn.Conv2d(c_in, c_out, 3, padding=1), nn.Conv2d(c_out, c_out, 3, padding=1))

        self.down = nn.ModuleList(level(a, b) for a, b in itertools.pairwise((3, *widths)))
        self.up = nn.ModuleList(level(a + b, b) for a, b in itertools.pairwise(widths[::-1]))
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, x: torch.Tensor) -> object:
        """Go down and up again. Activations are left out, as they change no shape."""
        skips: list[torch.Tensor] = []
        for level in self.down:
            x = level(nn.functional.max_pool2d(x, 2) if skips else x)
            skips.append(x)
        for level, skip in zip(self.up, skips[-2::-1], strict=True):
            x = level(torch.cat([nn.functional.interpolate(x, scale_factor=2), skip], dim=1))
        return self.head(x)


def build(name: str) -> nn.Module:
    """Make the model with untrained weights."""
    model: nn.Module
    if name == "unet":
        model = UNet()
    elif name.startswith("timm/"):
        model = timm.create_model(name.removeprefix("timm/"))
    else:
        options = {"init_weights": False} if name in ("inception_v3", "googlenet") else {}
        model = torchvision.models.get_model(name, **options)
    return model


def trace(model: nn.Module, size: int) -> Counter[tuple[int | str, ...]]:
    """Count the convolutions that one square image passes through."""
    layers: Counter[tuple[int | str, ...]] = Counter()

    def record(conv: nn.Conv2d, inputs: tuple[torch.Tensor, ...]) -> None:
        if len(set(conv.stride)) > 1 or len(set(conv.dilation)) > 1 or isinstance(conv.padding, str):
            sys.exit(f"The CSV has one stride, one dilation and numeric padding, so it cannot hold {conv}")
        geometry = (*conv.kernel_size, conv.stride[0], *conv.padding, conv.dilation[0], conv.groups)
        layers[(*inputs[0].shape[1:], conv.out_channels, *geometry)] += 1

    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            module.register_forward_pre_hook(record)
    model.eval().to("meta")(torch.empty(1, 3, size, size, device="meta"))
    return layers


def main() -> None:
    """Trace each NAME:SIZE of the command line."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(HEADER.split(","))
    for model in sys.argv[1:] or MODELS:
        name, _, size = model.partition(":")
        size = size or "224"
        for layer, count in trace(build(name), int(size)).items():
            writer.writerow([f"{name.removeprefix('timm/')}_{size}", *layer, count])


if __name__ == "__main__":
    main()
