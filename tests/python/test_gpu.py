"""Host arrays on the device that RETROGRAD_TEST_DEVICE names, by default OpenCL's first."""

import ctypes
import mmap
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import conformance
import retrograd
from oracles import LAYOUTS, assert_near, assert_same, convolutions, integers, laid_out, normal, poisoned
from retrograd import _native, cli

DEVICE = os.environ.get("RETROGRAD_TEST_DEVICE", "opencl")


@pytest.fixture(scope="module", autouse=True)
def driver():
    if not any(name.startswith(DEVICE) for name in _native.devices()):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"there is no {DEVICE} device")


def error_in_new_process(device, **environment):
    program = f"import numpy, retrograd; a = numpy.ones(3, 'f'); retrograd.relu_grad(a, a, device={device!r})"
    result = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | environment, capture_output=True, text=True
    )
    assert result.returncode == 1
    return result.stderr


@given(convolutions(), st.sampled_from(LAYOUTS), st.sampled_from(LAYOUTS), st.booleans())
def test_fused_convolution_matches_pytorch(conv, dy_layout, dx_layout, planned):
    dy, weight = conv.operands()
    scale, add, gate = (
        integers(conv.filters, seed=3),
        integers(*conv.input_shape, seed=4),
        normal(*conv.input_shape),
    )
    expected = torch.where(gate > 0, conv.expected(dy * scale[:, None, None], weight) + add, 0)
    dy, dx = laid_out(dy, dy_layout), poisoned(conv.input_shape, layout=dx_layout)
    layer = weight, conv.input_shape, *conv.options
    if planned:
        retrograd.ConvInputGrad(*layer, dy_scale=scale, device=DEVICE)(dy, add=add, gate=gate, out=dx)
    else:
        retrograd.conv_input_grad(dy, *layer, dy_scale=scale, add=add, gate=gate, out=dx, device=DEVICE)
    assert_same(dx, expected)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-6), (torch.bfloat16, 1e-2)])
def test_the_other_operators_match_the_cpu(layout, dtype, tolerance):
    dy, x = (laid_out(normal(2, 5, 9, 11, seed=seed, dtype=dtype), layout) for seed in (1, 2))
    mean, variance, scale = normal(3, 5).exp()

    def results(device):
        return [
            retrograd.relu_grad(dy, x, device=device),
            retrograd.resample_grad(dy, (2, 5, 4, 6), "linear", device=device),
            *retrograd.batch_norm_grad(dy, x, mean, variance, scale, dy_gate=x, device=device),
        ]

    for actual, expected in zip(results(DEVICE), results(None), strict=True):
        assert actual.stride() == expected.stride()
        assert_near(actual, expected, tolerance)


def test_cases_from_the_test_suites_of_other_projects():
    conformance.check_operators(device=DEVICE)


def test_only_the_elements_of_out_are_written():
    memory = np.full(9, 7, "f")
    retrograd.relu_grad(
        np.array([1, 2, 3], "f"), np.broadcast_to(np.float32(1), 3), out=memory[7:1:-2], device=DEVICE
    )
    assert memory.tolist() == [7, 7, 7, 3, 7, 2, 7, 1, 7]


def test_the_gaps_of_a_thin_slice_are_not_copied():
    # Only the pages of the elements can be touched.
    page = mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, 12 * page), "f").reshape(6, 2, -1)
    for gap in pages[:, 1]:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(gap.ctypes.data), page, 0) == 0
    dy, out = pages[2::-1, 0, :2], pages[3:, 0, 1:3]
    dy[...] = [[1, -2], [3, 4], [-5, 6]]
    retrograd.relu_grad(dy, np.broadcast_to(dy[:, :1], dy.shape), out=out, device=DEVICE)
    assert pages[3:, 0, :4].tolist() == [[0, 1, -2, 0], [0, 3, 4, 0], [0, 0, 0, 0]]
    assert retrograd.relu_grad(dy, dy, out=dy, device=DEVICE).tolist() == [[1, 0], [3, 4], [0, 6]]


@pytest.mark.parametrize("strides", [(400, 0), (400, 400), (400, 4)], ids=["broadcast", "folded", "in dy"])
def test_a_thin_slice_keeps_its_overlaps(strides):
    memory = np.ones((10, 100), "f")
    dy = memory[1:4, :2] if strides == (400, 4) else np.ones((3, 2), "f")
    out = np.lib.stride_tricks.as_strided(memory, (3, 2), strides)
    for device in (None, DEVICE):
        with pytest.raises(ValueError, match="relu_grad: dx"):
            retrograd.relu_grad(dy, dy, out=out, device=device)


def test_overlaps_are_judged_as_on_the_cpu():
    memory = np.array([1, -2, 3, -4], "f")
    with pytest.raises(ValueError, match="overlaps"):
        retrograd.relu_grad(memory[:3], memory[:3], out=memory[1:], device=DEVICE)
    assert memory.tolist() == [1, -2, 3, -4]
    retrograd.relu_grad(memory, memory, out=memory, device=DEVICE)
    assert memory.tolist() == [1, 0, 3, 0]


@pytest.mark.parametrize("library", [np, torch])
def test_an_empty_dy_gives_zeros(library):
    dy, weight = (library.ones(shape, dtype=library.float32) for shape in [(1, 0, 2, 2), (0, 2, 1, 1)])
    assert retrograd.relu_grad(dy, dy, device=DEVICE).shape == dy.shape
    assert retrograd.conv_input_grad(dy, weight, (1, 2, 2, 2), device=DEVICE).flatten().tolist() == [0] * 8


@pytest.mark.parametrize(
    ("dtype", "device", "error", "message"),
    [
        ("f", "metal", ValueError, "relu_grad: device is 'metal', but must be"),
        ("f", "opencl\0:1", ValueError, "relu_grad: device is"),
        ("f", 0, TypeError, "relu_grad: device is 0, but must be"),
        ("f", DEVICE.partition(":")[0] + ":900", RuntimeError, "relu_grad: .*there is no .*:900"),
        ("d", DEVICE, TypeError, "relu_grad: dy is float64"),
    ],
)
def test_errors_name_the_cause(dtype, device, error, message):
    out = np.zeros(3, dtype)
    with pytest.raises(error, match=message):
        retrograd.relu_grad(np.ones(3, dtype), np.ones(3, dtype), out=out, device=device)
    assert not out.any()


def test_exhausted_device_memory_is_a_memory_error():
    weight = np.broadcast_to(np.float32(1), (1 << 20, 1 << 20, 1, 1))
    with pytest.raises(MemoryError, match="conv_input_grad: the device has no room for"):
        retrograd.ConvInputGrad(weight, (1, 1 << 20, 1, 1), device=DEVICE)


def test_a_missing_driver_is_named():
    assert "CUDA" in error_in_new_process("cuda", CUDA_VISIBLE_DEVICES="").splitlines()[-1]
    assert (
        "OpenCL"
        in error_in_new_process("opencl", OCL_ICD_VENDORS=str(Path(__file__).parent)).splitlines()[-1]
    )


def test_a_failed_compilation_quotes_the_compiler():
    if not _native.devices().get("opencl:0", "").startswith(("pthread", "cpu")):
        pytest.skip("only PoCL lets the environment break a build")
    message = error_in_new_process("opencl", POCL_EXTRA_BUILD_FLAGS="-Dnan_as=0")
    assert "relu_grad: opencl:0 cannot compile the kernel 'relu float32'" in message
    assert "relu.cl:3" in message


def test_info_lists_the_device(capsys):
    assert cli.main(["info"]) == 0
    assert DEVICE in capsys.readouterr().out
