"""What the tests run in a process that has TensorFlow."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import retrograd.tensorflow


def start(setting):
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = str(int("oneDNN" in setting))
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    os.environ["RETROGRAD_ALGORITHM"] = "auto" if "oneDNN" in setting else "direct"
    if setting != "stock":
        retrograd.tensorflow.enable()


def _counted(function, *arguments):
    before = retrograd.tensorflow.stats()
    result = function(*arguments)
    return result, [calls - before[name] for name, calls in retrograd.tensorflow.stats().items()]


def call(operator, keywords, graph=False):
    """The operator's result, which must have come from the plugin if that is loaded."""
    import tensorflow as tf

    def evaluate(dy):
        return getattr(tf.raw_ops, operator)(**{**keywords, "out_backprop": dy})

    try:
        function = tf.function(evaluate, autograph=False) if graph else evaluate
        dx, calls = _counted(function, tf.constant(keywords["out_backprop"]))
    except tf.errors.UnimplementedError as error:
        raise NotImplementedError(error.message) from None
    except tf.errors.OpError as error:
        raise ValueError(error.message) from None
    assert sum(calls) == (retrograd.tensorflow.is_enabled() and dx.dtype != tf.int32)
    return dx.numpy()


def keras_gradients(graph):
    """A model's gradients for its input and weights, and how many calls the plugin served."""
    import keras
    import tensorflow as tf

    model = keras.Sequential(
        [
            keras.Input((17, 18, 3)),
            keras.layers.Conv2D(20, 3, strides=2, activation="tanh"),
            keras.layers.DepthwiseConv2D(3, padding="same", depth_multiplier=2),
            keras.layers.Conv2D(8, 3, padding="same", dilation_rate=2),
            keras.layers.SeparableConv2D(5, 3, strides=2),
        ]
    )
    random = np.random.default_rng(0)
    model.set_weights([random.normal(0, 0.2, weight.shape) for weight in model.weights])

    def gradients(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_sum(model(x) ** 2)
        return tape.gradient(loss, [x, *model.trainable_weights])

    x = tf.constant(random.normal(size=(2, 17, 18, 3)), tf.float32)
    results, calls = _counted(tf.function(gradients, autograph=False) if graph else gradients, x)
    return [result.numpy() for result in results], calls


def _large_call():
    ones = np.ones((8, 64, 64, 32), "f")
    keywords = {"input_sizes": ones.shape, "filter": ones[:1, :1, :32], "out_backprop": ones}
    return {**keywords, "strides": [1] * 4, "padding": "SAME"}


def sums_from_many_threads():
    import tensorflow as tf

    keywords = _large_call()

    def total(factor):
        dx = tf.raw_ops.Conv2DBackpropInput(**{**keywords, "filter": keywords["filter"] * factor})
        return np.unique(dx).tolist()

    retrograd.set_num_threads(3)
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(total, range(12)))


def _helpers():
    """The scheduler's state of each of the plugin's threads."""
    records = [(task / "stat").read_text() for task in Path("/proc/self/task").iterdir()]
    return [record.rpartition(") ")[2][0] for record in records if "(retrograd)" in record]


def enable_late(intra_op_threads):
    """In a new process: the calls served before and after enable(), and the states of the idle helpers."""
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(intra_op_threads)
    retrograd.set_num_threads(4)
    keywords = _large_call()
    function = tf.function(lambda dy: tf.raw_ops.Conv2DBackpropInput(**{**keywords, "out_backprop": dy}))

    def both():
        tf.raw_ops.Conv2DBackpropInput(**keywords)
        function(keywords["out_backprop"])

    before = _counted(both)[1]
    retrograd.tensorflow.enable()
    retrograd.tensorflow.enable()
    after = _counted(both)[1]
    for _ in range(600):
        if set(states := _helpers()) <= {"S"}:
            break
        time.sleep(0.1)
    return before, after, states
