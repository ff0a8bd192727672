"""Saves small models as real TensorFlow writes them, each with inputs and its own outputs.

Run by TensorFlow 1 or 2: python tensorflow_models.py FOLDER
"""

import os
import sys

import numpy as np
import tensorflow as tf

X = np.random.RandomState(0).normal(size=(2, 8, 8, 3)).astype(np.float32)


def record(name, outputs, **more):
    np.savez(name + "-inputs.npz", x=X, **more)
    np.save(name + "-outputs.npy", outputs)


def freeze(session, name):
    frozen = tf.graph_util.convert_variables_to_constants(session, session.graph_def, ["y"])
    tf.train.write_graph(frozen, ".", name, as_text=name.endswith(".pbtxt"))


def first_generation():
    with tf.Graph().as_default(), tf.Session() as session:
        x = tf.placeholder(tf.float32, (None, 8, 8, 3), "x")
        hidden = tf.layers.batch_normalization(tf.layers.conv2d(x, 4, 3, padding="same", dilation_rate=2))
        y = tf.nn.softmax(tf.layers.dense(tf.reduce_mean(hidden, [1, 2]), 5), name="y")
        session.run(tf.global_variables_initializer())
        tf.saved_model.simple_save(session, "saved", {"x": x}, {"scores": y})
        tf.train.Saver().save(session, "./checkpoints/model.ckpt")
        for name in ("saved", "checkpoints"):
            record(name, session.run(y, {x: X}))
    with tf.Graph().as_default(), tf.Session() as session:
        x, training = tf.placeholder(tf.float32, (None, 8, 8, 3), "x"), tf.placeholder(tf.bool, (), "training")
        with tf.control_dependencies([tf.assert_less(x, 100.0)]):
            hidden = tf.layers.batch_normalization(tf.identity(x), training=training)
        hidden = tf.cond(tf.reduce_sum(hidden) > 0, lambda: tf.tanh(hidden), lambda: hidden * 2)
        hidden = tf.map_fn(lambda image: tf.cond(image[0, 0, 0] > 0, lambda: -image, lambda: image + 1), hidden)
        steps, _ = tf.nn.dynamic_rnn(tf.nn.rnn_cell.GRUCell(4), tf.reshape(hidden, (-1, 8, 24)), dtype=tf.float32)
        y = tf.identity(steps, "y")
        session.run(tf.global_variables_initializer())
        freeze(session, "flow.pbtxt")
        record("flow.pbtxt", session.run(y, {x: X, training: False}), training=False)


def second_generation():
    layers = tf.keras.layers
    x = tf.keras.Input((8, 8, 3), name="x")
    hidden = layers.BatchNormalization()(layers.SeparableConv2D(8, 3, padding="same", dilation_rate=2)(x))
    hidden = layers.Reshape((64, 8))(layers.Conv2DTranspose(8, 3, 2, "same")(layers.MaxPool2D()(hidden)))
    hidden = layers.LayerNormalization()(hidden + layers.MultiHeadAttention(2, 4)(hidden, hidden, use_causal_mask=True))
    model = tf.keras.Model(x, layers.Dense(5, "softmax")(layers.LSTM(4)(layers.Dense(8, "gelu")(hidden))))
    model.save("model.keras")
    model.export("saved", verbose=False)
    for name in ("model.keras", "saved"):
        record(name, model(X))
    plain = tf.keras.Model(x, layers.Dense(2)(x))
    plain.save("model.h5")
    record("model.h5", plain(X))

    @tf.function
    def inner(x):
        return tf.math.top_k(x, 2).values

    @tf.function
    def outer(x):
        return tf.cond(tf.reduce_sum(x) > 0, lambda: inner(x), lambda: -inner(x))

    function = outer.get_concrete_function(tf.TensorSpec(X.shape, name="x"))
    tf.io.write_graph(function.graph.as_graph_def(), ".", "functions.pb", as_text=False)
    record("functions.pb", outer(X))


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    first_generation() if tf.__version__.startswith("1.") else second_generation()
