"""What goes in and what comes out: kinds of array, layouts, and outputs that are given."""

import ml_dtypes
import numpy as np
import pytest
import torch

import retrograd
from oracles import Conv, assert_same, integers, laid_out, normal


class Exporter:
    """Neither NumPy's nor PyTorch's."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, ml_dtypes.bfloat16])
@pytest.mark.parametrize("size", [0, 5, 20_000])
def test_numpy_in_gives_numpy_out(dtype, size):
    dy, x = (integers(size, seed=seed).numpy().astype(dtype) for seed in (0, 1))
    dx = retrograd.relu_grad(read_only(dy), read_only(x))
    assert (type(dx), dx.dtype, dx.flags.writeable) == (np.ndarray, dtype, True)
    assert dx.tolist() == np.where(x > 0, dy, 0).tolist()


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a[::-1, :, ::-2],
        lambda a: np.broadcast_to(a[:1, :, :1], a.shape),
        np.asfortranarray,
        lambda a: np.frombuffer(bytes(4) + a.tobytes(), a.dtype, offset=4).reshape(a.shape),
    ],
    ids=["negative", "broadcast", "fortran", "off a vector boundary"],
)
def test_numpy_strides_are_honoured(view):
    dy, x = (view(normal(3, 4, 37, seed=seed).numpy()) for seed in (0, 1))
    np.testing.assert_array_equal(retrograd.relu_grad(dy, x), np.where(x > 0, dy, 0))


def test_any_dlpack_exporter_is_read_and_written_in_place():
    dy, x, out = np.array([1, 2], "f"), torch.tensor([1.0, -1.0]), np.full(4, np.nan, "f")
    assert retrograd.relu_grad(Exporter(dy), Exporter(x)).tolist() == [1, 0]
    retrograd.relu_grad(dy, x, out=Exporter(out[::2]))
    np.testing.assert_array_equal(out, [1, np.nan, 0, np.nan])


@pytest.mark.parametrize("convert", [torch.Tensor.numpy, torch.Tensor.detach])
@pytest.mark.parametrize(
    ("layout", "result_layout"), [("first", "first"), ("last", "last"), ("sliced", "first")]
)
def test_the_result_has_the_layout_and_the_kind_of_dy(convert, layout, result_layout):
    conv = Conv((2, 3, 6, 7), 4, (3, 3))
    dy, weight = conv.operands()
    dy = convert(laid_out(dy, layout))
    for dx in (
        retrograd.conv_input_grad(dy, weight, conv.input_shape),
        retrograd.resample_grad(dy, (2, 4, 2, 3)),
        retrograd.relu_grad(dy, dy),
    ):
        assert type(dx) is type(dy)
        assert torch.as_tensor(dx).stride() == laid_out(torch.empty(dx.shape), result_layout).stride()


def test_parameters_are_accepted_and_results_carry_no_graph():
    x = torch.nn.Parameter(normal(5))
    dx = retrograd.relu_grad(x, x * 2)
    assert (type(dx), dx.requires_grad) == (torch.Tensor, False)
    assert_same(dx, x.detach().relu())


def test_a_lazy_negation_is_resolved():
    negated = torch.tensor([1j, -2j]).conj().imag
    assert negated.is_neg()
    assert retrograd.relu_grad(negated, negated).tolist() == [0, 2]
    with pytest.raises(ValueError, match="lazily negated"):
        retrograd.relu_grad(torch.ones(2), torch.ones(2), out=negated)


def test_autograd_notices_a_write_to_a_tensor_that_it_saved():
    saved = torch.ones(3)
    loss = (torch.ones(3, requires_grad=True) * saved).sum()
    retrograd.relu_grad(torch.ones(3), -torch.ones(3), out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_inference_tensors_work():
    with torch.inference_mode():
        x = torch.tensor([-1.0, 2.0])
        assert retrograd.relu_grad(x, x, out=x).tolist() == [0, 2]


@pytest.mark.parametrize("target", ["dy", "x"])
def test_relu_and_batch_norm_work_in_place(target):
    statistics = (normal(5), torch.ones(5), normal(5, seed=1))
    arrays = {"dy": normal(3, 5, 41), "x": normal(3, 5, 41, seed=1)}
    expected = retrograd.relu_grad(**arrays)
    assert_same(retrograd.relu_grad(**arrays, out=arrays[target]), expected)
    expected = retrograd.batch_norm_grad(*arrays.values(), *statistics)
    assert_same(
        retrograd.batch_norm_grad(*arrays.values(), *statistics, out=(arrays[target], None, None)), expected
    )


@pytest.mark.parametrize("target", ["add", "gate"])
def test_convolution_writes_over_add_or_gate(target):
    conv = Conv((2, 19, 9, 9), 5, (3, 3), stride=(2, 2))
    arguments = (*conv.operands(), conv.input_shape, *conv.options)
    fused = {"add": integers(*conv.input_shape), "gate": integers(*conv.input_shape, seed=1)}
    expected = retrograd.conv_input_grad(*arguments, **fused)
    assert_same(retrograd.conv_input_grad(*arguments, **fused, out=fused[target]), expected)


SHAPE = (1, 2, 4, 4)
ONES = np.ones(2, "f")
WRITERS = {
    "conv": lambda dy, out: retrograd.conv_input_grad(dy, np.ones((2, 2, 1, 1), "f"), SHAPE, out=out),
    "plan": lambda dy, out: retrograd.ConvInputGrad(np.ones((2, 2, 1, 1), "f"), SHAPE)(dy, out=out),
    "relu": lambda dy, out: retrograd.relu_grad(dy, dy, out=out),
    "batch_norm": lambda dy, out: retrograd.batch_norm_grad(dy, dy, ONES, ONES, ONES, out=(out, None, None)),
    "resample": lambda dy, out: retrograd.resample_grad(dy, SHAPE, out=out),
}
BAD_OUTPUTS = {
    "read-only": (lambda memory: read_only(memory[32:].reshape(SHAPE)), "read-only"),
    "read-only export": (lambda memory: Exporter(read_only(memory[32:].reshape(SHAPE))), "read-only"),
    "shifted": (lambda memory: memory[1:33].reshape(SHAPE), "overlap"),
    "transposed": (lambda memory: memory[:32].reshape(SHAPE).swapaxes(2, 3), "overlap"),
    "reversed": (lambda memory: memory[31::-1].reshape(SHAPE), "overlap"),
    "expanded": (lambda memory: torch.from_numpy(memory[32:36]).expand(SHAPE), "overlap"),
    "windows": (lambda memory: torch.from_numpy(memory[32:]).as_strided(SHAPE, (0, 16, 1, 1)), "overlap"),
    "too small": (lambda memory: memory[32:48].reshape(1, 1, 4, 4), "1x1x4x4"),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("kind", BAD_OUTPUTS)
def test_a_bad_output_is_refused_before_anything_is_written(writer, kind):
    memory = -np.arange(64, dtype="f")
    make_output, complaint = BAD_OUTPUTS[kind]
    with pytest.raises(ValueError, match=f"out.*{complaint}"):
        WRITERS[writer](memory[:32].reshape(SHAPE), make_output(memory))
    np.testing.assert_array_equal(memory, -np.arange(64))


@pytest.mark.parametrize("writer", ["conv", "plan", "resample"])
def test_convolution_and_resample_cannot_write_over_dy(writer):
    dy = np.ones(SHAPE, "f")
    with pytest.raises(ValueError, match="overlap"):
        WRITERS[writer](dy, dy)


def test_the_outputs_of_batch_norm_cannot_be_one_array():
    dy, both = np.ones(SHAPE, "f"), np.zeros(2, "f")
    with pytest.raises(ValueError, match=r"dbias.*overlap.*dscale"):
        retrograd.batch_norm_grad(dy, dy, ONES, ONES, ONES, out=(None, both, both))
    assert not both.any()


@pytest.mark.parametrize(
    ("x", "detail"),
    [
        (torch.ones(2, 2, dtype=torch.int64), "int64"),
        (torch.ones(2, 2).to_sparse(), "dense"),
        (torch.ones(2, 2).to_mkldnn(), "dense"),
        (torch.ones(2, 2, device="meta"), "meta"),
    ],
)
def test_a_tensor_that_cannot_be_read_is_named_before_anything_is_written(x, detail):
    dx = np.full((2, 2), 7, "f")
    with pytest.raises(TypeError, match=f"^relu_grad: .*x.*{detail}"):
        retrograd.relu_grad(np.ones((2, 2), "f"), x, out=dx)
    assert (dx == 7).all()


def test_a_tensor_beyond_memory_is_an_error_that_leaves_the_library_usable():
    with pytest.raises(MemoryError, match="16777216x16777216"):
        retrograd.resample_grad(torch.ones(1, 1), (2**24, 2**24))
    assert retrograd.resample_grad(torch.ones(1, 1), (1, 2)).tolist() == [[1, 0]]


def test_a_tensor_without_memory_of_its_own_is_refused():
    freed = torch.ones(4)
    freed.untyped_storage().resize_(0)
    with pytest.raises((TypeError, ValueError), match="relu_grad: dy"):
        retrograd.relu_grad(freed, torch.ones(4))
    with pytest.raises((TypeError, ValueError), match="relu_grad: dy"):
        torch.vmap(retrograd.relu_grad)(torch.ones(2, 4), torch.ones(2, 4))
