"""A bad argument gets an error naming the operator, the argument and the value, and nothing is written."""

import numpy as np
import pytest

import retrograd


def ones(*shape, dtype="f"):
    return np.ones(shape, dtype)


DY = ones(1, 4, 3, 3)
VALID = {
    "conv_input_grad": {"dy": DY, "weight": ones(4, 2, 3, 3), "input_shape": (1, 2, 5, 5)},
    "relu_grad": {"dy": DY, "x": DY},
    "batch_norm_grad": {"dy": DY, "x": DY, "mean": ones(4), "variance": ones(4), "scale": ones(4)},
    "resample_grad": {"dy": DY, "input_shape": (1, 4, 2, 2)},
}
MISTAKES = {
    "conv_input_grad": [
        ("dy", ones(1, 4, 3, 2), ValueError, "1x4x3x2"),
        ("dy", ones(1, 4, 3, 3, dtype="d"), TypeError, "float64"),
        ("weight", ones(4, 3, 3, 3), ValueError, "4x3x3x3"),
        ("weight", None, TypeError, "None"),
        ("input_shape", (2, 5, 5), ValueError, "2x5x5"),
        ("input_shape", (1, 2, -5, 5), ValueError, "-5"),
        ("input_shape", (2**40, 2, 2**40, 5), ValueError, "limit"),
        ("input_shape", (1, 2, 5.0, 5), TypeError, "5.0"),
        ("input_shape", 7, TypeError, "7"),
        ("stride", 0, ValueError, "0"),
        ("stride", (1, 1, 1), ValueError, r"\(1, 1, 1\)"),
        ("stride", 1.5, TypeError, "1.5"),
        ("stride", 2**70, ValueError, "64 bits"),
        ("dilation", 0, ValueError, "0"),
        ("groups", 0, ValueError, "0"),
        ("groups", 3, ValueError, "3"),
        ("padding", -1, ValueError, "-1"),
        ("padding", "full", ValueError, "full"),
        ("padding", (1, 1, 1, 1), ValueError, r"\(1, 1, 1, 1\)"),
        ("algorithm", "fft", ValueError, "fft"),
        ("dy_scale", ones(3), ValueError, "3"),
        ("add", DY, ValueError, "1x4x3x3"),
        ("gate", ones(1, 2, 5, 5, dtype="e"), TypeError, "float16"),
    ],
    "relu_grad": [
        ("x", ones(4), ValueError, "4"),
        ("x", [1.0], TypeError, "list"),
        ("x", ones(), ValueError, "rank 0"),
        ("x", ones(*[1] * 9), ValueError, "rank 9"),
        ("x", DY.astype("i4"), TypeError, "int32"),
        ("x", DY.astype("c8"), TypeError, "complex64"),
        ("x", DY.astype(object), TypeError, "object"),
        ("x", DY.astype(">f4"), TypeError, "byte order"),
        ("x", np.zeros(DY.shape, "f4,i1")["f0"], ValueError, "bytes"),
        ("x", np.frombuffer(bytes(145), "f", offset=1).reshape(DY.shape), ValueError, "aligned"),
        ("x", np.ma.masked_array(DY, DY > 0), TypeError, "mask"),
        ("nan", "keep", ValueError, "keep"),
    ],
    "batch_norm_grad": [
        ("mean", ones(1, 2, 1, 1), ValueError, "1x2x1x1"),
        ("variance", ones(3), ValueError, "3"),
        ("epsilon", -1.0, ValueError, "-1"),
        ("epsilon", "small", TypeError, "small"),
        ("outputs", ("dx", "dgamma"), ValueError, "dgamma"),
        ("outputs", 3, TypeError, "3"),
        ("out", DY, TypeError, "ndarray"),
        ("out", (None,), ValueError, "1"),
        ("dy_gate", ones(4), ValueError, "4"),
    ],
    "resample_grad": [
        ("input_shape", (2, 2), ValueError, "2x2"),
        ("mode", "cubic", ValueError, "cubic"),
        ("coordinates", "corners", ValueError, "corners"),
        ("rounding", 1, TypeError, "1"),
        ("scales", (1.5, 1.5), ValueError, "2"),
        ("scales", (1, 1, 0, 1.5), ValueError, "0"),
        ("scales", 1.5, TypeError, "1.5"),
        ("input_offsets", (0, 0, np.nan, 0), ValueError, "nan"),
    ],
}


@pytest.mark.parametrize(
    ("operator", "name", "value", "error", "detail"),
    [
        pytest.param(operator, *row, id=f"{operator}-{row[0]}")
        for operator, rows in MISTAKES.items()
        for row in rows
    ],
)
def test_a_mistake_is_named(operator, name, value, error, detail):
    valid = VALID[operator]
    dx = np.full(valid.get("input_shape", DY.shape), 7, "f")
    out = None if name == "input_shape" else (dx, None, None) if operator == "batch_norm_grad" else dx
    with pytest.raises(error, match=f"^{operator}: .*{name}.*{detail}"):
        getattr(retrograd, operator)(**{**valid, "out": out, name: value})
    assert (dx == 7).all()


def test_a_result_beyond_memory_is_an_error_that_leaves_the_library_usable():
    dy = ones(1, 1)
    with pytest.raises(MemoryError, match="16777216x16777216"):
        retrograd.resample_grad(dy, (2**24, 2**24))
    assert retrograd.resample_grad(dy, (1, 2)).tolist() == [[1, 0]]


@pytest.mark.parametrize(("count", "error"), [(0, ValueError), (2**40, ValueError), ("2", TypeError)])
def test_a_bad_thread_count(count, error):
    with pytest.raises(error, match=f"set_num_threads: .*{count}"):
        retrograd.set_num_threads(count)
