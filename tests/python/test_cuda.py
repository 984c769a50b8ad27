"""CUDA tensors. The tests that need a card are part of `make gpu-check`."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import retrograd
import retrograd.torch
from oracles import Conv, assert_near, assert_same, input_gradient, integers, laid_out, normal, served
from retrograd.bench.results import Figure
from retrograd.bench.settings import Settings
from retrograd.bench.shapes import Activation, Layer, Resize, Workload
from retrograd.bench.suites import cuda as suite

needs_a_card = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no CUDA device")


def test_dlpack_arrays_run_on_the_emulated_driver(skip_outside_ci):
    emulator = Path(__file__).parents[2] / "build/dev/tests/gpu/emulator"
    if not (emulator / "libcuda.so.1").exists():
        skip_outside_ci("the emulated CUDA driver is not built; `make test-python-rest` builds it")
    program = Path(__file__).with_name("cuda_arrays.py")
    subprocess.run([sys.executable, program], env=os.environ | {"LD_LIBRARY_PATH": str(emulator)}, check=True)


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="this PyTorch has no CUDA kernels")
def test_enable_leaves_cuda_to_pytorch_unless_asked():
    def is_ours():
        lines = torch._C._dispatch_dump("aten::threshold_backward").splitlines()
        return any(line.startswith("CUDA (inactive)") for line in lines)

    with retrograd.torch.enable():
        assert not is_ours()
        with retrograd.torch.enable(cuda=True):
            assert is_ours()
        assert retrograd.torch.is_enabled()
        assert not is_ours()


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="this PyTorch has no CUDA kernels")
@pytest.mark.parametrize(("is_capturing", "calls"), [(False, (1, 0)), (True, (0, 1))])
def test_enable_steps_aside_while_a_graph_is_captured(monkeypatch, is_capturing, calls):
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: is_capturing)
    monkeypatch.setattr(torch.library, "get_kernel", lambda *_: SimpleNamespace(call_boxed=lambda *_: dy + 0))
    dy, as_if_on_cuda = torch.ones(3), torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
    with retrograd.torch.enable(cuda=True):
        torch.ops.aten.threshold_backward.default.redispatch(as_if_on_cuda, dy, dy, 0)
    assert served("threshold_backward") == calls


def benchmark_figures(batch=None):
    workload = Workload([Layer(4, 6, 6, 8, 3, 3)], [Activation(2, 3, 4, 5)], [Resize(2, 3, 4, 5, 8, 10)])
    device = "cuda" if torch.cuda.is_available() else "cpu"
    settings = Settings(workload, threads=1, seconds=0.001, peers=(), batch=batch)
    return [each for each in suite.measure(settings, device, bandwidth=1e9) if isinstance(each, Figure)]


def test_the_cuda_benchmark_checks_and_times_every_operator():
    figures = benchmark_figures()
    names = ["layers", "relu", "batch norm", "nearest", "linear"]
    assert {tuple(each.name.split(", ")[::2]) for each in figures} == {
        (name, f"batch {batch}") for name in names for batch in (32, 1)
    }
    assert all(each.value > 0 for each in figures)


@pytest.mark.parametrize(("batch", "batches"), [(None, {32, 1}), (3, {3})])
def test_the_cuda_benchmark_gives_pytorch_tf32_and_its_search_at_each_batch(monkeypatch, batch, batches):
    seen, stock, cudnn = set(), suite.pytorch_call, torch.backends.cudnn

    def watched(layer, dy, *tensors):
        if dy.dtype == torch.float32:  # The oracle is in float64.
            seen.add((len(dy), cudnn.enabled, cudnn.benchmark, cudnn.allow_tf32))
        return stock(layer, dy, *tensors)

    monkeypatch.setattr(suite, "pytorch_call", watched)
    benchmark_figures(batch)
    assert seen == {(each, True, True, True) for each in batches}


@needs_a_card
@pytest.mark.parametrize("layout", ["first", "last", "sliced"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("groups", [1, 24])
def test_convolution_of_cuda_tensors(layout, dtype, groups):
    conv = Conv((3, 24, 15, 17), 48, (3, 3), (2, 2), (1, 1), groups=groups)
    dy, weight = conv.operands(dtype=dtype)
    dx = retrograd.conv_input_grad(
        laid_out(dy.cuda(), layout), weight.cuda(), conv.input_shape, *conv.options
    )
    assert dx.is_cuda
    assert_same(dx.cpu(), conv.expected(dy, weight))


@needs_a_card
def test_work_follows_the_current_stream_without_waiting():
    # Loading a kernel may wait for the GPU, so each is used once beforehand.
    dy = torch.empty(1 << 20, device="cuda").fill_(-1)
    dx = retrograd.relu_grad(dy, dy)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(1 << 30)
        dy.fill_(3)
        retrograd.relu_grad(dy, dy, out=dx)
        assert not stream.query()
        assert bool((dx == 3).all())


@needs_a_card
def test_a_captured_graph_gets_the_stock_kernels():
    dy, graph = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
    with retrograd.torch.enable(cuda=True), torch.cuda.graph(graph):
        dx = torch.ops.aten.threshold_backward(dy, dy, 0)
    dy.fill_(3)
    graph.replay()
    assert dx.tolist() == [3] * 4
    assert served("threshold_backward") == (0, 1)


@needs_a_card
def test_mixed_devices_are_refused():
    with pytest.raises(ValueError, match="x is in host memory"):
        retrograd.relu_grad(integers(4).cuda(), integers(4))


@needs_a_card
def test_a_model_under_enable_has_the_stock_gradient():
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Upsample(scale_factor=2, mode="bilinear")]
    model = nn.Sequential(*layers).eval().cuda()
    image, dy = normal(2, 3, 10, 10).cuda(), normal(2, 8, 16, 16).cuda()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        expected = input_gradient(model, image, dy)
        with retrograd.torch.enable(cuda=True):
            assert_near(input_gradient(model, image, dy), expected)
    for operator in ("convolution", "native_batch_norm", "threshold", "upsample_bilinear2d"):
        assert served(f"{operator}_backward") == (1, 0)
