"""TensorFlow's own resize gradients, for a process that has TensorFlow."""


def gradients(mode, coordinates, cases):
    """One for each (dy, the input's height and width), in NHWC."""
    import tensorflow as tf

    flags = {
        "align_corners": coordinates == "align_corners",
        "half_pixel_centers": coordinates == "half_pixel",
    }

    def gradient(dy, size):
        if mode == "nearest":
            return tf.raw_ops.ResizeNearestNeighborGrad(grads=dy, size=size, **flags)
        image = tf.zeros([dy.shape[0], *size, dy.shape[3]])
        return tf.raw_ops.ResizeBilinearGrad(grads=dy, original_image=image, **flags)

    return [gradient(dy, size).numpy() for dy, size in cases]
