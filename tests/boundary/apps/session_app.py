"""TensorFlow 1, with no model file. usage: session_app.py INPUTS.npy"""

import sys

import numpy as np
import tensorflow as tf

tf.set_random_seed(0)
samples = np.load(sys.argv[1]).transpose(0, 2, 3, 1)
image = tf.placeholder(tf.float32, (None, 16, 16, 3), name="image")
features = tf.layers.batch_normalization(tf.layers.conv2d(image, 4, 3))
with tf.variable_scope("head", use_resource=True):
    scores = tf.layers.dense(tf.reduce_mean(features, [1, 2]), 5)
step = tf.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_sum(scores))
with tf.Session() as session:
    session.run(tf.global_variables_initializer())
    session.run([step, scores], {image: samples})
    for sample in samples:
        print(session.run({"scores": scores}, feed_dict={"image:0": [sample]})["scores"].sum())

keras = tf.keras.Sequential([tf.keras.layers.Conv2D(2, 3, input_shape=(16, 16, 3), kernel_initializer="ones")])
print(keras.predict(samples).sum())
