"""What our kernels cannot differentiate gives PyTorch's result, or an error that names the cause."""

import re

import pytest
import torch
from torch.autograd import forward_ad, functional
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

from doors import Net, assert_close, assert_like_eager, assert_twice_like_eager, both_passes, images
from retrograd.torch import accelerate


def smooth(model, x):
    return model.head(model.block[0](model.first(x).sigmoid()).sigmoid().mean((2, 3)))


def gradient_penalty(model, x):
    [dx] = torch.autograd.grad(model(x).square().sum(), x, create_graph=True)
    return dx.detach(), torch.autograd.grad(dx.square().sum(), x)


def forward_mode(model, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(model(forward_ad.make_dual(x.detach(), x.detach() * 2))).tangent


# Each use, and the words by which an error may name it.
USES = {
    "a second derivative": (gradient_penalty, "second derivative|create_graph"),
    "vmap": (lambda f, x: torch.vmap(f)(torch.stack([x, -x]).detach()), "vmap"),
    "func.grad": (lambda f, x: torch.func.grad(lambda x: f(x).sum())(x.detach()), r"torch\.func|functorch"),
    "func.jacrev": (lambda f, x: torch.func.jacrev(f)(x.detach()), r"torch\.func|functorch"),
    "func.jvp": (lambda f, x: torch.func.jvp(f, (x.detach(),), (x.detach(),)), r"torch\.func|functorch|jvp"),
    "forward mode": (forward_mode, "forward.mode"),
    "a vectorized jacobian": (lambda f, x: functional.jacobian(f, x, vectorize=True), "vectorize|vmap"),
    "make_fx": (lambda f, x: make_fx(f)(x.detach())(x.detach() * 2), "FX|make_fx"),
}


@pytest.mark.parametrize("name", USES)
def test_a_transform_gives_pytorchs_result_or_names_the_cause(door, name):
    use, cause = USES[name]
    fast, eager = door(Net(smooth)), Net(smooth)
    for seed in (1, 2):
        expected = use(eager, images(seed=seed))
        try:
            actual = use(fast, images(seed=seed))
        except RuntimeError as error:
            assert re.search(cause, str(error).strip().splitlines()[0])
        else:
            assert_close(actual, expected)
        if door is accelerate:
            assert_like_eager(fast, eager, images(seed=seed))
        else:
            assert_close(both_passes(fast, images(seed=seed)), both_passes(eager, images(seed=seed)))


@pytest.mark.xfail(
    strict=True,
    raises=AssertionError,
    reason="TorchDynamo skips code for good once it has met it in a transform",
)
def test_a_call_after_a_transform_runs_on_our_kernels(compiled):
    fast = compiled(Net())
    torch.vmap(fast)(images(2, 2, 3, 6, 8))
    assert_like_eager(fast, Net(), images())


def test_a_reset_after_a_transform_brings_our_kernels_back(compiled):
    fast = compiled(Net())
    torch.vmap(fast)(images(2, 2, 3, 6, 8))
    torch.compiler.reset()
    assert_like_eager(fast, Net(), images())


def test_a_transform_inside_a_compiled_function_gives_pytorchs_result(compiled):
    model = Net(smooth)

    def function(x):
        per_image = torch.vmap(torch.func.grad(lambda image: model(image[None]).sum()))(x.detach())
        return per_image, model(x)

    fast = compiled(function)
    assert_twice_like_eager(fast, function, left_to_pytorch=2)


def test_a_retained_graph_gives_a_whole_jacobian(door):
    def jacobian(model):
        return lambda x: (model(x), functional.jacobian(model, x))

    assert_twice_like_eager(jacobian(door(Net(smooth))), jacobian(Net(smooth)))


def test_a_checkpoint_may_hold_the_model(door):
    def checkpointed(model):
        return lambda x: checkpoint(model, x, use_reentrant=False).square()

    fast = checkpointed(door(Net()))
    assert_twice_like_eager(fast, lambda x: Net()(x).square())


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, dy):
        return -dy


def test_a_custom_gradient_is_used(door):
    def forward(model, x):
        return model.block(Reverse.apply(model.first(x)))

    assert_twice_like_eager(door(Net(forward)), Net(forward))
