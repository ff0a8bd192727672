"""A runtime that is right at first. Its faults are PLANTED."""

from opblame.model.declarations import Runtime

RUNTIME = Runtime(reads=("onnx",), package="numpy", modules=("onnx",))
