"""TensorRT."""

from opblame.model.declarations import Part, Runtime

RUNTIME = Runtime(
    reads=("onnx", "engine"),
    package="tensorrt",
    modules=("tensorrt", "tensorrt_rtx", "tensorrt_bindings", "tensorrt_rtx_bindings"),
    default_device="gpu",
    recipe=Part(f"{__name__}.releases:recipe"),
    patience=10.0,
    switches=Part(f"{__name__}.switches:switches"),
    fix_code=Part(f"{__name__}.remote.building:lines"),
    script=Part(f"{__name__}.script:write"),
    platforms=Part(f"{__name__}.platforms"),
    recorded=("tensorrt", "tensorrt_rtx", "tensorrt_bindings", "tensorrt_rtx_bindings"),
)
