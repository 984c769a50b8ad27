"""Hooks fire behind either door, whenever and from whichever thread they were added."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

from doors import (
    Net,
    assert_close,
    assert_like_eager,
    assert_twice_like_eager,
    both_passes,
    frozen,
    images,
    in_another_thread,
    mended_in,
    our_work,
)
from retrograd.torch import accelerate, report

# Each changes the result or the gradient, so one that is skipped shows.
HOOKS = {
    "forward": lambda m: m.block[0].register_forward_hook(lambda module, inputs, y: y * -2),
    "forward, in place": lambda m: m.block[0].register_forward_hook(lambda _, x, y: (y.neg_(), None)[1]),
    "forward, on the model": lambda m: m.register_forward_hook(lambda module, inputs, y: y * -2),
    "before forward": lambda m: m.block.register_forward_pre_hook(lambda module, inputs: inputs[0].flip(1)),
    "backward": lambda m: m.block[2].register_full_backward_hook(lambda _, dx, dy: (dx[0].clamp(min=0),)),
    "before backward": lambda m: m.block[2].register_full_backward_pre_hook(lambda _, dy: (dy[0] * 3,)),
}


def hooked(name):
    model = Net()
    HOOKS[name](model)
    return model


@pytest.mark.parametrize("name", ["forward", "backward"])
def test_a_hook_that_was_there_first_fires(door, name):
    assert_twice_like_eager(door(hooked(name)), hooked(name))


@pytest.mark.parametrize("name", HOOKS)
def test_a_late_hook_fires_until_it_is_removed(door, name):
    model = Net()
    fast = door(model)
    assert_like_eager(fast, Net(), images())
    with HOOKS[name](model):
        assert_twice_like_eager(fast, hooked(name))
    assert_like_eager(fast, Net(), images())


@pytest.mark.parametrize("name", ["forward", "forward, on the model", "backward"])
def test_a_late_hook_may_be_added_through_the_wrapper(door, name):
    fast = door(Net())
    assert_like_eager(fast, Net(), images())
    with HOOKS[name](fast):
        assert_twice_like_eager(fast, hooked(name))


@mended_in("2.13", "overlooks that two functions differ in a default argument")
def test_a_hook_that_replaces_another_fires(door):
    model, eager = Net(), Net()
    fast = door(model)
    for gain in (2, 3):

        def hook(module, inputs, y, gain=gain):
            return y * gain

        with model.first.register_forward_hook(hook), eager.first.register_forward_hook(hook):
            assert_like_eager(fast, eager, images())


def test_a_late_hook_for_all_modules_fires(door):
    fast, eager = door(Net()), Net()
    assert_like_eager(fast, eager, images())
    with nn.modules.module.register_module_forward_hook(
        lambda module, inputs, y: -y if isinstance(module, nn.BatchNorm2d) else None
    ):
        assert_twice_like_eager(fast, eager)


@pytest.mark.parametrize("elsewhere", ["the first call", "the hook", "the later calls"])
def test_a_late_hook_fires_across_threads(door, elsewhere):
    def step(name, function, *args):
        return in_another_thread(function, *args) if name == elsewhere else function(*args)

    model = Net()
    fast = door(model)
    step("the first call", assert_like_eager, fast, Net(), images())
    step("the hook", HOOKS["forward"], model)
    step("the later calls", assert_twice_like_eager, fast, hooked("forward"))


FRESH_PROCESS = """
import sys
from concurrent.futures import ThreadPoolExecutor

import torch

model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.ReLU()).requires_grad_(False)
x = torch.randn(2, 3, 6, 8, requires_grad=True)
assert "retrograd" not in sys.modules
fast = torch.compile(model, backend="retrograd")
with ThreadPoolExecutor(1) as pool:
    pool.submit(fast, x).result()
model[0].register_forward_hook(lambda module, inputs, y: -y)

from doors import assert_like_eager

assert_like_eager(fast, model, x)
"""


def test_a_fresh_process_needs_no_import_and_sees_a_late_hook():
    path = f"import sys; sys.path.append({str(Path(__file__).parent)!r})"
    result = subprocess.run([sys.executable, "-c", path + FRESH_PROCESS], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_a_value_that_a_hook_stored_has_the_gradient_of_every_use(door):
    def forward(model, x):
        y = model.first(x)
        return model.block(y) + y.sigmoid()

    def feature_and_gradient(call, model, seed):
        seen = []
        with model.first.register_forward_hook(lambda module, inputs, y: seen.append(y)):
            y = call(images(seed=seed))
        return seen, torch.autograd.grad(y.square().sum(), seen)

    model, eager = Net(forward), Net(forward)
    fast = door(model)
    fast(images())
    for seed in (1, 2):
        with our_work() as work:
            assert_close(feature_and_gradient(fast, model, seed), feature_and_gradient(eager, eager, seed))
        assert (work.forward, work.backward) == (2, 1)


def test_a_hook_on_a_tensor_inside_forward_fires(door):
    def forward(model, x):
        y = model.first(x)
        y.register_hook(lambda dy: dy.clamp(min=0))
        return model.block(y) + y

    assert_twice_like_eager(door(Net(forward)), Net(forward))


def test_retain_grad_inside_forward_fills_the_gradient(door):
    def forward(model, x):
        y = model.first(x)
        y.retain_grad()
        return y, model.block(y)

    def retained(model):
        y, z = model(images())
        z.sum().backward()
        return y.grad

    fast = door(Net(forward))
    for _ in range(2):
        with our_work() as work:
            assert_close(retained(fast), retained(Net(forward)))
        assert work.backward == 2


class PerceptualLoss(nn.Module):
    """Its own hooks fill the dict that its forward reads."""

    def __init__(self):
        super().__init__()
        self.net, self.found = Net(Net.features), {}
        self.net.first.register_forward_hook(self.store)
        self.net.block[2].register_forward_hook(self.store)
        frozen(self)

    def store(self, module, inputs, y):
        self.found[type(module).__name__] = y

    def forward(self, x, target):
        self.net(target)
        wanted = dict(self.found)
        self.net(x)
        return sum((self.found[name] - wanted[name]).square().mean() for name in wanted)


def test_a_loss_reads_the_features_that_its_own_hooks_stored(door):
    fast, eager = door(PerceptualLoss()), PerceptualLoss()
    for seed in (1, 2):
        assert_like_eager(fast, eager, images(seed=seed), images(seed=seed + 2).detach())


@pytest.mark.parametrize("owner", ["model", "fast"])
def test_keep_takes_a_submodule_of_the_model_or_of_an_accelerated_one(owner):
    model = Net()
    kept = model.block if owner == "model" else accelerate(model).block
    fast = accelerate(model, keep=[kept])
    with our_work() as work:
        assert_close(both_passes(fast, images()), both_passes(Net(), images()))
    assert (work.forward, work.backward) == (1, 1)
    assert {fallback.module.partition(".")[0] for fallback in fast.report()} == {"block"}


@pytest.mark.filterwarnings("ignore:Using a non-full backward hook")
def test_an_old_style_backward_hook_sees_the_last_operator_of_its_module(door):
    def guided():
        model = Net(lambda m, x: m.block(x).tanh())
        model.block = Net(lambda m, x: m.features(x))
        model.block.register_backward_hook(lambda _, dx, dy: (dx[0].clamp(min=0),))
        return model

    assert_close(both_passes(door(guided()), images()), both_passes(guided(), images()))
    assert any("register_full_backward_hook" in each.reason for each in report())


def test_a_hook_on_the_grad_fn_of_several_fused_results_is_refused(door):
    y, _ = door(Net(lambda m, x: (m.first(x), m.first(x).relu())))(images())
    with pytest.raises(RuntimeError, match="register_full_backward_hook"):
        y.grad_fn.register_hook(print)


@pytest.mark.filterwarnings("ignore:accelerate. the weights require gradients")
def test_a_hooked_activation_of_an_unfrozen_model_has_a_gradient_without_one_for_the_input(door):
    def gradient(wrap):
        model, seen = Net().requires_grad_(), []
        model.block[2].register_forward_hook(lambda module, inputs, y: seen.append(y))
        return torch.autograd.grad(wrap(model)(images().detach()).max(), seen)

    assert_close(gradient(door), gradient(lambda model: model))
