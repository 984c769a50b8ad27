"""Random modules behind both doors, against eager PyTorch. `--hypothesis-profile=long` tries many more."""

import random

import pytest
import torch
import torch.nn.functional as F
from hypothesis import settings
from torch import nn

from doors import assert_like_eager, frozen, images

CHANNELS = 4
SEEDS = range(settings().max_examples // 10)

LAYERS = [
    lambda: nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1),
    lambda: nn.Conv2d(CHANNELS, CHANNELS, 1, bias=False),
    lambda: nn.Conv2d(CHANNELS, CHANNELS, 3, padding=2, dilation=2, groups=CHANNELS),
    lambda: nn.Sequential(nn.Conv2d(CHANNELS, CHANNELS, 1), nn.BatchNorm2d(CHANNELS), nn.ReLU(inplace=True)),
    lambda: nn.BatchNorm2d(CHANNELS),
    lambda: nn.GroupNorm(2, CHANNELS),
    lambda: nn.AvgPool2d(3, 1, 1),
    nn.SiLU,
    nn.Identity,
    nn.Dropout,
]


def in_place(model, layer, a, b):
    y = layer(a) * 2
    alias = y
    alias += b
    F.leaky_relu(alias, 0.1, inplace=True)
    return y


def through_a_view(model, layer, a, b):
    y = layer(a) + b
    y[:, :2].mul_(-0.5)
    return y


def after_a_read(model, layer, a, b):
    y = a + b
    earlier = y * 3
    y.neg_()
    return earlier + layer(y)


def stores(model, layer, a, b):
    model.stored.append(y := layer(a))
    return y - b


def counts(model, layer, a, b):
    model.calls += 1
    return layer(a) + model.calls


def without_gradient(model, layer, a, b):
    with torch.no_grad():
        gate = layer(a).sigmoid()
    return gate * b


# Each makes a value from a layer and two earlier values.
STEPS = [
    lambda model, layer, a, b: layer(a),
    lambda model, layer, a, b: layer(a) + b,
    lambda model, layer, a, b: layer(layer(a).relu()),
    lambda model, layer, a, b: layer(a) * b.mean((2, 3), keepdim=True).sigmoid(),
    lambda model, layer, a, b: torch.cat([layer(a), b], 1)[:, 2:6] * 1.5,
    lambda model, layer, a, b: layer(a).tanh() * b.detach(),
    lambda model, layer, a, b: layer(a) if a.shape[-1] % 2 else layer(a) - b,
    lambda model, layer, a, b: layer(a) if model.flag else -layer(a),
    in_place,
    through_a_view,
    after_a_read,
    stores,
    counts,
    without_gradient,
]

HOOKS = [
    lambda layer, seen: layer.register_forward_hook(lambda module, inputs, y: seen.append(y)),
    lambda layer, seen: layer.register_forward_hook(lambda module, inputs, y: y * 0.5 + inputs[0]),
    lambda layer, seen: layer.register_forward_pre_hook(lambda module, inputs: -inputs[0]),
]


class RandomModule(nn.Module):
    """It has fewer layers than steps, so layers are shared. Every value reaches a result."""

    def __init__(self, seed):
        super().__init__()
        draw = random.Random(seed)
        torch.manual_seed(seed)
        self.stem = nn.Conv2d(3, CHANNELS, 3, padding=1)
        self.layers = nn.ModuleList(draw.choice(LAYERS)() for _ in range(3))
        for norm in self.modules():
            if isinstance(norm, nn.BatchNorm2d):
                norm.running_mean.uniform_(-0.5, 0.5)
                norm.running_var.uniform_(0.5, 2)
        self.steps = [
            (draw.choice(STEPS), draw.randrange(3), draw.randint(0, last), draw.randint(0, last))
            for last in range(draw.randint(3, 7))
        ]
        read = {a for _, _, a, _ in self.steps}
        self.returned = [i for i in range(len(self.steps) + 1) if i not in read or draw.random() < 0.2]
        self.flag, self.stored = False, []
        self.register_buffer("calls", torch.zeros(()))
        frozen(self)

    def forward(self, x):
        values = [self.stem(x)]
        for step, layer, a, b in self.steps:
            values.append(step(self, self.layers[layer], values[a], values[b]))
        return [values[index] for index in self.returned], values[0] * 2


def with_state(model, seen):
    def run(x):
        results = model(x), list(model.stored), list(seen), model.calls.clone()
        model.stored.clear()
        seen.clear()
        return results

    return run


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_module_behaves_as_in_pytorch(door, seed):
    draw = random.Random(-seed)
    model, eager = RandomModule(seed), RandomModule(seed)
    fast, ours, stock = door(model), [], []

    def call(shape, layout):
        x = images(*shape, seed=draw.randrange(100)).detach().contiguous(memory_format=layout)
        assert_like_eager(with_state(fast, ours), with_state(eager, stock), x.requires_grad_())

    layouts = torch.contiguous_format, torch.channels_last
    layout = draw.choice(layouts)
    for _ in range(2):
        call((2, 3, 5, 6), layout)
    hook, index = draw.choice(HOOKS), draw.choice(model.steps)[1]
    hook(model.layers[index], ours)
    hook(eager.layers[index], stock)
    fast.flag = eager.flag = draw.random() < 0.5
    shape, layout = draw.choice([(2, 3, 5, 6), (2, 3, 5, 6), (3, 3, 4, 7)]), draw.choice(layouts)
    for _ in range(2):
        call(shape, layout)
