"""A stand-in for a runtime, which misbehaves on request."""

from opblame.model.declarations import Runtime

RUNTIME = Runtime(reads=("onnx",), package="planted")
