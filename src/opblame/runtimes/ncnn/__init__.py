"""ncnn, with pnnx as its converter."""

from opblame.model.declarations import Converter, Format, Part, Runtime

RUNTIME = Runtime(
    reads=("onnx", "ncnn"),
    package="ncnn",
    formats={"ncnn": Format(title="an ncnn model", suffixes=(".param",), load=None, beside=(".bin",))},
    converter=Converter(name="pnnx", module="pnnx", prefix="pnnx.", for_shapes=True),
    needs_ends=True,
    fast_algorithms={"Winograd's method": {"use_winograd_convolution": False}},
    recipe=Part(f"{__name__}.releases:recipe"),
    switches=Part(f"{__name__}.switches:switches"),
    fix_code=Part(f"{__name__}.remote.adapter:lines"),
    recorded=("ncnn",),
)
