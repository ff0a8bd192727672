"""Run by TensorFlow 2: converts small networks with random weights.

usage: tflite_converted.py FOLDER NETWORK-KIND...
"""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

SHAPES = {"mobilenet": (1, 32, 32, 3), "transformer": (1, 12, 32), "loop": (2, 8), "pruned": (2, 64)}
random = np.random.default_rng(0)


def weights(*shape, spread=None):
    return random.normal(0, spread or np.prod(shape[:-1]) ** -0.5, shape).astype(np.float32)


def conv(x, size, channels, stride=1):
    return tf.nn.conv2d(x, weights(size, size, x.shape[-1], channels), stride, "SAME") + weights(channels, spread=0.2)


def mobilenet(image):
    x = conv(image, 3, 16, 2)
    x = skip = x * tf.nn.relu6(x + 3) / 6
    for stride, dilation in ((1, 1), (2, 1), (1, 2)):
        y = tf.nn.relu6(conv(x, 1, 64))
        filters = weights(3, 3, 64, 1, spread=0.3)
        y = tf.nn.relu6(tf.nn.depthwise_conv2d(y, filters, [1, stride, stride, 1], "SAME", dilations=[dilation] * 2))
        y = conv(y * tf.sigmoid(conv(tf.reduce_mean(y, (1, 2), keepdims=True), 1, 64)), 1, 16)
        x = y + x if stride == 1 else y
    upsampled = tf.nn.conv2d_transpose(x, weights(3, 3, 16, 16), skip.shape, 2)
    joined = tf.concat([skip, upsampled, tf.image.resize(x, skip.shape[1:3])], -1)
    pooled = tf.nn.avg_pool2d(tf.nn.max_pool2d(tf.nn.leaky_relu(conv(joined, 3, 16)), 3, 2, "SAME"), 4, 4, "VALID")
    return tf.nn.softmax(tf.reshape(pooled, [1, -1]) @ weights(64, 20))


def transformer(x):
    def normed(x):
        mean, variance = tf.nn.moments(x, [-1], keepdims=True)
        return (x - mean) * tf.math.rsqrt(variance + 1e-5) * (1 + weights(32, spread=0.1))

    for _ in range(2):
        heads = tf.split(normed(x) @ weights(32, 96), 3, -1)
        q, k, v = (tf.transpose(tf.reshape(each, [1, 12, 4, 8]), [0, 2, 1, 3]) for each in heads)
        mixed = tf.nn.softmax(tf.matmul(q, k, transpose_b=True) / 8**0.5) @ v
        x += tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), x.shape) @ weights(32, 32)
        x += tf.nn.gelu(normed(x) @ weights(32, 64) + weights(64, spread=0.2)) @ weights(64, 32)
    return tf.tanh(normed(x)[:, 0] @ weights(32, 32))


def loop(x):
    w = weights(8, 8)

    def body(step, state):
        return step + 1, tf.cond(tf.reduce_sum(state) > 0, lambda: tf.tanh(state @ w), lambda: state + x * x)

    return tf.while_loop(lambda step, _: step < 5, body, (0, x))[1]


def pruned(x):
    in_blocks = np.repeat(random.random((16, 32)) < 0.2, 4, axis=0)
    return tf.nn.relu(x @ (weights(64, 32) * in_blocks)) @ (weights(32, 48) * (random.random((32, 48)) < 0.1))


def convert(function, shape, kind):
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module())
    if kind != "float32":
        converter.optimizations = [
            tf.lite.Optimize.EXPERIMENTAL_SPARSITY if kind == "sparse" else tf.lite.Optimize.DEFAULT
        ]
    if kind == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if kind in ("int8", "int16"):
        converter.representative_dataset = lambda: ([weights(*shape, spread=1)] for _ in range(4))
    if kind == "int16":
        wide = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        converter.target_spec.supported_ops = [wide, tf.lite.OpsSet.TFLITE_BUILTINS]
    return converter.convert()


if __name__ == "__main__":
    for name, kind in (each.split("-") for each in sys.argv[2:]):
        traced = tf.function(globals()[name], autograph=False).get_concrete_function(tf.TensorSpec(SHAPES[name]))
        Path(sys.argv[1], f"{name}-{kind}.tflite").write_bytes(convert(traced, SHAPES[name], kind))
