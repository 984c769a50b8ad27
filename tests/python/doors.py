"""Compares a model behind `torch.compile` or `accelerate` with eager PyTorch, and counts who did the work."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

import pytest
import torch
from torch import nn
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from retrograd import _native


def mended_in(version, fault):
    """Marks a test that a fault of TorchDynamo fails with any back end, in the releases before `version`."""
    return pytest.mark.xfail(torch.__version__ < version, reason=f"before {version}, TorchDynamo {fault}")


class Net(nn.Module):
    """A few frozen layers with seeded weights, and any forward."""

    def __init__(self, forward=None, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.first = nn.Conv2d(3, 8, 3, padding=1)
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
        self.head = nn.Linear(8, 5)
        self.block[1].running_mean.uniform_(-0.2, 0.2)
        self.block[1].running_var.uniform_(0.5, 2)
        self.function = forward or classify
        frozen(self)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)

    def features(self, x):
        return self.block(self.first(x))


def classify(model, x):
    return model.head(model.features(x).mean((2, 3)))


def frozen(model):
    return model.eval().requires_grad_(False)


def images(*shape, seed=1):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(shape or (2, 3, 6, 8), generator=generator).requires_grad_()


def in_another_thread(function, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


@dataclass
class Work:
    """How many convolutions ran in each direction, and how many networks were prepared."""

    forward: int = 0
    backward: int = 0
    preparations: int = 0


@contextmanager
def our_work():
    """Count the calls of the native library, to which a fall back to PyTorch adds nothing."""
    work, planned_backward, lock = Work(), {}, threading.Lock()
    prepare, forward, backward = _native.network_prepare, _native.network_forward, _native.network_backward

    def counted_prepare(*arguments):
        with lock:
            work.preparations += 1
        return prepare(*arguments)

    def counted_forward(prepared, *arguments):
        outputs, tape = forward(prepared, *arguments)
        directions = re.findall(r"^(forward|backward) conv ", prepared.describe(), re.MULTILINE)
        with lock:
            work.forward += directions.count("forward")
        planned_backward[id(tape)] = directions.count("backward")
        return outputs, tape

    def counted_backward(tape, *arguments):
        with lock:
            work.backward += planned_backward.get(id(tape), 0)
        return backward(tape, *arguments)

    with mock.patch.multiple(
        _native,
        network_prepare=counted_prepare,
        network_forward=counted_forward,
        network_backward=counted_backward,
    ):
        yield work


class EagerWork(TorchDispatchMode):
    def __enter__(self):
        super().__enter__()
        self.work = Work()
        return self.work

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.work.forward += operator is torch.ops.aten.convolution.default
        self.work.backward += operator is torch.ops.aten.convolution_backward.default
        return operator(*args, **kwargs or {})


def tensors_in(structure):
    return [leaf for leaf in pytree.tree_leaves(structure) if isinstance(leaf, torch.Tensor)]


def both_passes(model, *args, **kwargs):
    """Return the result, and the gradient of each argument that requires one, for a seeded dy."""
    inputs = [x for x in tensors_in((args, kwargs)) if x.requires_grad]
    result = model(*args, **kwargs)
    outputs = [y for y in tensors_in(result) if y.requires_grad]
    generator = torch.Generator().manual_seed(2)
    dy = [torch.randn(y.shape, generator=generator).to(y.dtype) for y in outputs]
    return result, torch.autograd.grad(outputs, inputs, dy, allow_unused=True)


def assert_close(actual, expected, tolerance=1e-4):
    """The same structure and types, and each tensor within `tolerance` of its largest element."""
    (actual, structure), (expected, expected_structure) = map(pytree.tree_flatten, (actual, expected))
    assert structure == expected_structure
    for ours, stock in zip(actual, expected, strict=True):
        if not isinstance(stock, torch.Tensor):
            assert ours == stock
            continue
        assert type(ours) is type(stock)
        assert ours.requires_grad == stock.requires_grad
        largest = float(stock.detach().abs().max()) if stock.numel() else 0
        torch.testing.assert_close(ours, stock, rtol=0, atol=tolerance * largest)


def strides_in(structure):
    """Those of an axis of one element address nothing."""
    return [
        [stride for stride, size in zip(y.stride(), y.shape, strict=True) if size > 1]
        for y in tensors_in(structure)
    ]


def assert_like_eager(fast, eager, *args, left_to_pytorch=0, **kwargs):
    """Compare one call's results, strides and gradients. We must run all of its convolutions but so many."""
    with EagerWork() as needed:
        expected = both_passes(eager, *args, **kwargs)
    with our_work() as done:
        actual = both_passes(fast, *args, **kwargs)
    assert_close(actual, expected)
    assert strides_in(actual[0]) == strides_in(expected[0])
    assert done.forward >= max(needed.forward - left_to_pytorch, 1)
    assert done.backward >= max(needed.backward - left_to_pytorch, 1)
    return done


def assert_twice_like_eager(fast, eager, *shape, **options):
    """The second call has other data, so that nothing kept from the first can pass."""
    for seed in (1, 2):
        assert_like_eager(fast, eager, images(*shape, seed=seed), **options)
