"""A whole runtime in one folder, with nothing but an adapter. Its faults are PLANTED."""

from opblame.model.declarations import Runtime

RUNTIME = Runtime(reads=("onnx",), package="numpy", modules=("onnx",))
