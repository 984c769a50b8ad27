"""The keywords of tf.raw_ops, and the places where such a call can run.

TensorFlow reads its settings once and cannot unload a plugin, so each setting has a process of its own.
"""

import functools
import importlib.util
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch

import retrograd
from front_ends import inside_tensorflow

CONV, DEPTHWISE = "Conv2DBackpropInput", "DepthwiseConv2dNativeBackpropInput"
# The first runs under RETROGRAD_ALGORITHM=direct. TensorFlow loads the second itself, without enable().
PLUGINS = ["plugin", "plugin with oneDNN"]


def tensorflow_folder():
    spec = importlib.util.find_spec("tensorflow")
    if spec is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("TensorFlow is not installed")
    return Path(spec.origin).parent


def _new_process(setting):
    tensorflow_folder()
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), inside_tensorflow.start, (setting,))


_process = functools.cache(_new_process)


def in_a_new_process(function, *arguments):
    """Run one of inside_tensorflow's functions before TensorFlow or the plugin is loaded."""
    with _new_process("stock") as process:
        return process.submit(function, *arguments).result()


def inside(setting, function, *arguments):
    """Run one of inside_tensorflow's functions under "stock" or one of PLUGINS."""
    return _process(setting).submit(function, *arguments).result()


def run(where, operator, keywords):
    if where == "raw_ops":
        return getattr(retrograd.raw_ops, operator)(**keywords)
    return inside(where, inside_tensorflow.call, operator, keywords)


def _to_numpy(tensor):
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()


def as_keywords(
    dy, weight, input_shape, stride, padding, dilation, groups, *, layout="first", depthwise=None
):
    """(operator, keywords) for a call of the Python API."""
    order = (0, 2, 3, 1) if layout == "last" else (0, 1, 2, 3)

    def ordered(*values):
        return [values[axis] for axis in order]

    filters = _to_numpy(weight).transpose(2, 3, 1, 0)
    depthwise = input_shape[1] == groups > 1 if depthwise is None else depthwise
    keywords = {
        "input_sizes": ordered(*input_shape),
        "filter": filters.reshape(*filters.shape[:2], groups, -1) if depthwise else filters,
        "out_backprop": _to_numpy(dy).transpose(order),
        "strides": ordered(1, 1, *stride),
        "padding": padding.upper() if isinstance(padding, str) else "EXPLICIT",
        "data_format": "NHWC" if layout == "last" else "NCHW",
        "dilations": ordered(1, 1, *dilation),
    }
    if not isinstance(padding, str):
        keywords["explicit_paddings"] = [n for pair in ordered((0, 0), (0, 0), *padding) for n in pair]
    return DEPTHWISE if depthwise else CONV, keywords


def conv_input_grad(where, dy, *arguments, layout="first", **options):
    dx = run(where, *as_keywords(dy, *arguments, layout=layout, **options))
    assert dx.dtype == _to_numpy(dy).dtype
    dx = torch.from_numpy(dx.astype(np.float64)).to(dy.dtype)
    return dx.permute(0, 3, 1, 2) if layout == "last" else dx
