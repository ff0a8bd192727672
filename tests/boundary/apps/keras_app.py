"""TensorFlow 2, with no model file. usage: keras_app.py INPUTS.npy"""

import sys

import numpy as np
import tensorflow as tf

tf.keras.utils.set_random_seed(0)
samples, layers = np.load(sys.argv[1]).transpose(0, 2, 3, 1), tf.keras.layers
model = tf.keras.Sequential([layers.Input((16, 16, 3), name="image"), layers.Conv2D(4, 3), layers.Dropout(0.5)])
print(model.predict(samples[:1], verbose=0).sum())
print(model(samples[1:2]).numpy().sum())
weight = tf.Variable(np.ones((3, 2), np.float32))
project = tf.function(lambda pixels: tf.nn.relu(pixels @ weight))
print(project(samples[:1]).numpy().sum())
print(model(samples[:1], training=True).numpy().sum())

module = tf.Module()
module.weight, signature = weight, project.get_concrete_function(tf.TensorSpec((1, 16, 16, 3), name="pixels"))
tf.saved_model.save(module, "saved", signature)
loaded = tf.saved_model.load("saved")
print(loaded.signatures["serving_default"](pixels=tf.constant(samples[:1]))["output_0"].numpy().sum())
with open("model.tflite", "wb") as file:
    file.write(tf.lite.TFLiteConverter.from_saved_model("saved").convert())
