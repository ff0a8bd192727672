"""Run by TensorFlow 2 with tf2onnx: saves one Keras model, and converts it rightly and wrongly.

usage: tensorflow_exported.py FOLDER
"""

import os
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
import tf2onnx

random = np.random.default_rng(0)
SPEC = tf.TensorSpec((None, 16, 16, 3), name="x")


def network(slope=0.2):
    layers, x = tf.keras.layers, tf.keras.Input((16, 16, 3), name="x")
    y = layers.ReLU(name="relu")(layers.BatchNormalization(name="norm")(layers.Conv2D(8, 3, name="stem")(x)))
    y = layers.LeakyReLU(slope, name="leak")(layers.DepthwiseConv2D(3, 2, "same", name="depth")(y))
    y = layers.GlobalAveragePooling2D(name="pool")(layers.Conv2D(8, 1, activation="tanh", name="mix")(y))
    model = tf.keras.Model(x, [layers.Dense(6, name="scores")(y), layers.Dense(6, name="boxes")(y)], name="net")
    draws = np.random.default_rng(1)
    for weight in model.weights:
        is_scale = weight.name in ("gamma", "moving_variance")
        weight.assign(draws.normal(is_scale, 0.2, weight.shape))
    return model


def function_of(model):
    return tf.function(lambda x: model(x, training=False), input_signature=[SPEC], autograph=False)


def save_with_names(folder, first, second):
    module = tf.Module()
    module.call = tf.function(lambda x: {first: tf.tanh(x), second: tf.exp(x)}, input_signature=[SPEC], autograph=False)
    tf.saved_model.save(module, folder, module.call)


def to_tflite(saved, name, calibration=None, half=False):
    converter = tf.lite.TFLiteConverter.from_saved_model(saved)
    if calibration is not None or half:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if half:
        converter.target_spec.supported_types = [tf.float16]
    if calibration is not None:
        converter.representative_dataset = lambda: ([calibration],)
        converter.inference_input_type = converter.inference_output_type = tf.int8
    Path(name).write_bytes(converter.convert())


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    x = random.standard_normal((2, 16, 16, 3), np.float32)
    np.save("x.npy", x)
    right, other = network(), network(slope=0.3)
    right.save("net.keras")
    right.export("saved", verbose=False)
    other.export("other", verbose=False)
    to_tflite("saved", "right.tflite")
    to_tflite("saved", "half.tflite", half=True)
    to_tflite("saved", "int8.tflite", x)
    to_tflite("saved", "miscalibrated.tflite", x / 4)
    to_tflite("other", "other.tflite")
    for name, keys in (("named", ("scores", "boxes")), ("swapped", ("boxes", "scores"))):
        save_with_names(name, *keys)
        to_tflite(name, f"{name}.tflite")
    for name, model in (("right", right), ("other", other)):
        tf2onnx.convert.from_function(function_of(model), [SPEC], inputs_as_nchw=["x"], output_path=f"{name}.onnx")
