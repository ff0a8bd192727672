"""Rewrites of GraphDefs. They use only ops that TensorFlow 1.8 has."""
