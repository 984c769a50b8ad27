"""What the tests run in a process that has TensorFlow."""

import functools
import importlib
import os
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import retrograd.tensorflow


def start(setting):
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = str(int("oneDNN" in setting))
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    os.environ["RETROGRAD_ALGORITHM"] = "auto" if "oneDNN" in setting else "direct"
    if setting == "plugin":
        retrograd.tensorflow.enable()
    elif setting != "stock":
        os.environ["TF_PLUGGABLE_DEVICE_LIBRARY_PATH"] = str(retrograd.tensorflow.plugin_path())
        importlib.import_module("tensorflow")
        assert retrograd.tensorflow.is_enabled()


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


def in_context(name):
    """A result from one of the places where TensorFlow runs a kernel, and the calls served on a first and a
    second run. What it folds as a constant is computed on the first only."""
    import tensorflow as tf

    random = np.random.default_rng(0)
    x, weight = (random.integers(-3, 4, shape).astype("f") for shape in [(1, 5, 6, 2), (2, 2, 2, 2)])

    def transposed(dy=x):
        return tf.nn.conv2d_transpose(dy, weight, (1, 10, 12, 2), 2)

    def sobel_gradient(image):
        with tf.GradientTape() as tape:
            tape.watch(image)
            loss = tf.reduce_mean(tf.image.sobel_edges(image))
        return tape.gradient(loss, image)

    def as_a_shape():
        one = tf.ones((1, 1, 1, 1))
        size = tf.raw_ops.Conv2DBackpropInput(
            input_sizes=[1] * 4, filter=one * 2, out_backprop=one * 3, strides=[1] * 4, padding="VALID"
        )
        zeros = tf.zeros(tf.reshape(tf.cast(size, tf.int32), [1]))
        assert zeros.shape == [6]
        return zeros

    def session(fed):
        with tf.Graph().as_default():
            dy = tf.compat.v1.placeholder(tf.float32, x.shape) if fed else x
            dx, runner = transposed(dy), tf.compat.v1.Session()
        return lambda: runner.run(dx, {dy: x} if fed else {})

    def function(body, *arguments):
        return functools.partial(tf.function(body, autograph=False), *map(tf.constant, arguments))

    def dataset():
        mapped = tf.data.Dataset.from_tensors(x).map(
            tf.autograph.experimental.do_not_convert(lambda dy: transposed(dy))
        )
        return mapped.get_single_element

    run = {
        "folded gradient": lambda: function(sobel_gradient, x),
        "folded constants": lambda: function(lambda: transposed() + 1),
        "folded in a session": lambda: session(fed=False),
        "shape inference": lambda: function(as_a_shape),
        "session": lambda: session(fed=True),
        "dataset": dataset,
        "branch": lambda: function(
            lambda dy: tf.cond(tf.reduce_max(dy) > 0, lambda: transposed(dy), transposed), x
        ),
    }[name]()
    (result, first), (_, second) = _counted(run), _counted(run)
    return np.asarray(result), sum(first), sum(second)


def fold_a_malformed_call():
    """The error from constants that do not fit, in a way that shape inference overlooks."""
    import tensorflow as tf

    def body():
        ones = tf.ones((1, 2, 2, 2))
        return tf.nn.conv2d_transpose(ones, ones, (1, 9, 9, 2), 1) + 1

    try:
        tf.function(body, autograph=False)()
    except tf.errors.InvalidArgumentError as error:
        return error.message


def calls_for_special_layers():
    """The calls served for the input's gradient through Keras's layers and through TensorFlow's operator."""
    import keras
    import tensorflow as tf

    x = tf.ones((1, 4, 4, 4))

    def calls(forward):
        def gradient(x):
            with tf.GradientTape() as tape:
                tape.watch(x)
                loss = forward(x) ** 2
            return tape.gradient(loss, x)

        return sum(_counted(tf.function(gradient, autograph=False), x)[1])

    return {
        "groups": calls(keras.layers.Conv2D(4, 3, groups=2)),
        "channels_first": calls(keras.layers.Conv2D(4, 3, data_format="channels_first")),
        "tf.nn": calls(lambda x: tf.nn.conv2d(x, tf.ones((3, 3, 2, 4)), 1, "VALID")),
    }


def _load_stand_in(library, device_type):
    os.environ["STAND_IN_TYPE"] = device_type
    from tensorflow.python.framework.load_library import load_pluggable_device_library

    load_pluggable_device_library(str(library))
    return load_pluggable_device_library


def _who_computes():
    """Whose kernel takes an unpinned call, in eager code and in a function."""
    import tensorflow as tf

    def evaluate(dy):
        return tf.raw_ops.Conv2DBackpropInput(
            input_sizes=[1] * 4, filter=dy, out_backprop=dy, strides=[1] * 4, padding="VALID"
        )

    dy = tf.constant(np.ones((1, 1, 1, 1), "f"))
    outcomes = [_counted(function, dy) for function in (evaluate, tf.function(evaluate, autograph=False))]
    return ["ours" if any(calls) else {-1: "device", 1: "stock"}[dx.numpy().item()] for dx, calls in outcomes]


def _warnings_of_enable():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        retrograd.tensorflow.enable()
    return [str(warning.message) for warning in caught if warning.category is RuntimeWarning]


def beside_an_accelerator(library):
    """In a new process: what each way of loading the plugin does while a device is visible."""
    from tensorflow.python.eager import context

    load = _load_stand_in(library, "XPU")
    load(str(retrograd.tensorflow.plugin_path()))
    seen = {"error": retrograd.tensorflow._plugin().retrograd_tensorflow_error().decode()}
    seen |= {"warnings": _warnings_of_enable(), "kernels": _who_computes()}

    retrograd.tensorflow._plugin().retrograd_tensorflow_register()
    context.context().clear_kernel_cache()
    return {**seen, "kernels if forced": _who_computes()}


def after_hiding_a_gpu(library):
    """In a new process: the warnings of enable() before and after, and who computes then."""
    import tensorflow as tf

    _load_stand_in(library, "GPU")
    before = _warnings_of_enable()
    tf.config.set_visible_devices([], "GPU")
    return before, _warnings_of_enable(), _who_computes()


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

    folded = tf.function(lambda: tf.reduce_sum(tf.raw_ops.Conv2DBackpropInput(**keywords)), autograph=False)

    before = _counted(both)[1]
    retrograd.tensorflow.enable()
    retrograd.tensorflow.enable()
    after = _counted(both)[1]
    assert [any(_counted(folded)[1]) for _ in range(2)] == [True, False]
    for _ in range(600):
        if set(states := _helpers()) <= {"S"}:
            break
        time.sleep(0.1)
    return before, after, states
