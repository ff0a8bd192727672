"""TensorFlow graphs, read and cut without TensorFlow."""
