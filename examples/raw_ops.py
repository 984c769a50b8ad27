"""A call of tf.raw_ops, without TensorFlow."""

import numpy as np

from retrograd import raw_ops

dx = raw_ops.Conv2DBackpropInput(
    input_sizes=[1, 1, 4, 1],
    filter=np.array([3, 4], np.float32).reshape(1, 2, 1, 1),
    out_backprop=np.array([1, 2], np.float32).reshape(1, 1, 2, 1),
    strides=[1, 1, 2, 1],
    padding="SAME",
)
print(dx.ravel())  # Prints: [3. 4. 6. 8.]
