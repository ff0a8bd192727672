"""Any program that reads a model and tensors from files, and writes tensors."""

from opblame.model.declarations import Converter, Part, Runtime

RUNTIME = Runtime(
    reads=("onnx", "tflite"),
    package="opblame",
    converter=Converter(name="the convert command", module="numpy", prefix="convert", optional=True, for_shapes=True),
    needs_ends=True,
    shell_script=Part(f"{__name__}.script:write"),
    patience=3.0,
)
