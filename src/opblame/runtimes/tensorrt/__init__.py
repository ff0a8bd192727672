"""TensorRT."""

from pathlib import Path

from opblame.model.declarations import Format, Part, Runtime, Sign

_SUFFIXES = (".engine", ".plan", ".trt")


def _sign(path: Path, start: bytes) -> Sign:
    if start[1:4] == b"trt":
        return Sign.SURE
    return Sign.UNSHARED_SUFFIX if start and path.suffix.lower() in _SUFFIXES else Sign.NONE


RUNTIME = Runtime(
    reads=("onnx", "engine"),
    package="tensorrt",
    modules=("tensorrt", "tensorrt_rtx", "tensorrt_bindings", "tensorrt_rtx_bindings"),
    default_device="gpu",
    formats={"engine": Format(title="a TensorRT engine", suffixes=_SUFFIXES, load=None, sign=_sign)},
    recipe=Part(f"{__name__}.releases:recipe"),
    patience=10.0,
    switches=Part(f"{__name__}.switches:switches"),
    fix_code=Part(f"{__name__}.remote.building:lines"),
    script=Part(f"{__name__}.script:write"),
    platforms=Part(f"{__name__}.platforms"),
    recorded=("tensorrt", "tensorrt_rtx", "tensorrt_bindings", "tensorrt_rtx_bindings"),
)
