"""Whole models under enable(), the switch itself, and the rest of PyTorch beside it."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import retrograd.torch
from oracles import assert_near, assert_same, normal, served


class UNet(nn.Module):
    """One level per kind of upsampling."""

    MODES = ("nearest", "nearest-exact", "bilinear")

    def __init__(self, width=4):
        super().__init__()

        def block(channels, stride=1):
            return nn.Sequential(nn.Conv2d(channels, width, 3, stride, 1), nn.BatchNorm2d(width), nn.ReLU())

        self.down = nn.ModuleList([block(3), *(block(width, 2) for _ in self.MODES)])
        self.up = nn.ModuleList(block(2 * width) for _ in self.MODES)

    def forward(self, x):
        skips = []
        for block in self.down:
            skips.append(x := block(x))
        for block, mode, skip in zip(self.up, self.MODES, skips[-2::-1], strict=True):
            x = block(torch.cat([functional.interpolate(x, skip.shape[2:], mode=mode), skip], 1))
        return x


def frozen_statistics(make):
    torch.manual_seed(0)
    model = make()
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.running_mean.normal_(0, 0.1)
            module.running_var.uniform_(0.5, 1.5)
    return model.eval()


@pytest.fixture
def unet():
    return frozen_statistics(UNet)


@pytest.fixture
def image():
    return normal(2, 3, 13, 11)


@pytest.fixture(autouse=True)
def _ends_disabled():
    yield
    retrograd.torch.disable()


def saliency(model, image):
    image = image.clone().requires_grad_()
    return torch.autograd.grad(model(image).square().sum(), image)[0]


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=["first", "last"])
@pytest.mark.parametrize("make", [torchvision.models.resnet50, torchvision.models.mobilenet_v2, UNet])
def test_every_input_gradient_of_a_trainable_model_is_ours(make, layout):
    model = frozen_statistics(make).to(memory_format=layout)
    x = normal(2, 3, 45, 39).contiguous(memory_format=layout).requires_grad_()
    y = model(x)
    leaves, dy = [x, *model.parameters()], normal(*y.shape, seed=1)
    stock = torch.autograd.grad(y, leaves, dy, retain_graph=True)
    with retrograd.torch.enable():
        ours = torch.autograd.grad(y, leaves, dy)

    for actual, expected in zip(ours, stock, strict=True):
        assert_near(actual, expected, 2e-4)
    for kind, operator in (
        (nn.Conv2d, "convolution_backward"),
        (nn.BatchNorm2d, "native_batch_norm_backward"),
    ):
        assert served(operator) == (sum(isinstance(module, kind) for module in model.modules()), 0)
    assert not any(calls["stock"] for calls in retrograd.torch.stats().values())
    if make is UNet:
        assert served("threshold_backward") == (7, 0)
        for operator in ("upsample_nearest2d", "_upsample_nearest_exact2d", "upsample_bilinear2d"):
            assert served(f"{operator}_backward") == (1, 0)


def test_disable_undoes_enable_and_keeps_the_counts(unet, image):
    before = saliency(unet, image)
    retrograd.torch.enable()
    retrograd.torch.enable()
    assert retrograd.torch.is_enabled()
    saliency(unet, image)
    retrograd.torch.disable()
    retrograd.torch.disable()
    assert not retrograd.torch.is_enabled()
    assert_same(saliency(unet, image), before)
    assert served("convolution_backward") == (7, 0)


def test_a_with_block_restores_the_earlier_state_even_after_an_error():
    with retrograd.torch.enable():
        with pytest.raises(KeyError), retrograd.torch.enable(algorithm="direct"):
            raise KeyError
        assert retrograd.torch.is_enabled()
    assert not retrograd.torch.is_enabled()


def test_an_unknown_algorithm_enables_nothing():
    with pytest.raises(ValueError, match="enable: algorithm is 'fft'"):
        retrograd.torch.enable(algorithm="fft")
    assert not retrograd.torch.is_enabled()


def test_a_write_through_data_is_seen(unet, image):
    retrograd.torch.enable()
    saliency(unet, image)
    unet.down[0][0].weight.data.neg_()
    ours = saliency(unet, image)
    retrograd.torch.disable()
    assert_near(ours, saliency(unet, image))


def test_gradcheck(unet):
    unet.double()
    x = normal(1, 3, 5, 6, dtype=torch.float64).requires_grad_()
    with retrograd.torch.enable():
        assert torch.autograd.gradcheck(unet, x, fast_mode=True, check_batched_grad=True)
        assert torch.autograd.gradgradcheck(unet, x, fast_mode=True)
    assert served("convolution_backward")[0] > 0


def with_autocast(model, image):
    image = image.clone().requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        return torch.autograd.grad(model(image).square().sum(), image)[0]


def with_a_gradient_penalty(model, image):
    image = image.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(model(image).square().sum(), image, create_graph=True)
    return torch.autograd.grad(gradient.square().sum(), model.down[1][0].weight)[0]


def score_gradient(model):
    return torch.func.grad(lambda x: model(x).square().sum())


def with_func_grad(model, image):
    return score_gradient(model)(image)


def with_vmap(model, image):
    return torch.vmap(score_gradient(model))(image[:, None])


def with_jacrev(model, image):
    return torch.func.jacrev(lambda x: model(x).sum((0, 2, 3)))(image)


def with_a_hessian_product(model, image):
    return torch.func.jvp(score_gradient(model), (image,), (image,))[1]


def with_checkpoints(model, image):
    return saliency(lambda x: checkpoint(model, x, use_reentrant=False), image)


def with_a_dispatch_mode(model, image):
    image = image.clone().requires_grad_()
    with FlopCounterMode(display=False):
        model(image).square().sum().backward()
    return image.grad


def with_another_default_device(model, image):
    with torch.device("meta"):
        return saliency(model, image)


def with_a_subclass(model, image):
    class Tagged(torch.Tensor):
        pass

    return saliency(model, image.as_subclass(Tagged)).as_subclass(torch.Tensor)


def in_many_threads(model, image):
    with ThreadPoolExecutor(4) as pool:
        return torch.stack(list(pool.map(lambda scale: saliency(model, image * scale), range(1, 13))))


def with_backward_inside_a_compiled_function(model, image):
    @torch.compile(backend="eager")
    def step(x):
        model(x).square().sum().backward()

    step(image := image.clone().requires_grad_())
    return image.grad


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize(
    "use",
    [
        with_autocast,
        with_a_gradient_penalty,
        with_func_grad,
        with_vmap,
        with_jacrev,
        with_a_hessian_product,
        with_checkpoints,
        with_a_dispatch_mode,
        with_another_default_device,
        with_a_subclass,
        in_many_threads,
        with_backward_inside_a_compiled_function,
    ],
)
def test_the_rest_of_pytorch_gives_stock_results(unet, image, use):
    with retrograd.torch.enable():
        ours = use(unet, image)
    assert served("convolution_backward")[0] >= 7
    assert_near(ours, use(unet, image), 3e-2 if use is with_autocast else 2e-5)


def test_inductor_accepts_our_strides(image):
    # Convolutions alone: they stay calls to ATen, so Inductor has little C++ to compile.
    model = frozen_statistics(lambda: nn.Sequential(*(nn.Conv2d(3, 3, size, bias=False) for size in (3, 1))))
    compiled = torch.compile(model.to(memory_format=torch.channels_last))
    image = image.contiguous(memory_format=torch.channels_last)
    with retrograd.torch.enable():
        ours = saliency(compiled, image)
    assert served("convolution_backward") == (2, 0)
    assert_near(ours, saliency(model, image))
