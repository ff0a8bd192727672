"""The platforms that `check` knows: TensorRT's parsers, and JetPacks. `check --help` imports this file."""

from opblame.model.declarations import Part

# What a JetPack can run, and the formats that each reads there.
RUNTIMES = {"tensorrt": ("onnx", "graphdef"), "tensorflow": ("graphdef",), "onnxruntime": ("onnx",)}
CATALOG, BOARD = Part(f"{__name__}.catalog"), Part(f"{__name__}.board")
