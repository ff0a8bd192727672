"""MNN. `MNN.tools` and its `mnnconvert` command are never used: they run pip and upload logs."""

from opblame.model.declarations import Converter, Format, Part, Runtime

RUNTIME = Runtime(
    reads=("onnx", "mnn"),
    package="MNN",
    modules=("MNN",),
    formats={"mnn": Format(title="an MNN model", suffixes=(".mnn",), load=None)},
    converter=Converter(name="MNNConvert", module="_mnncengine", prefix="convert."),
    needs_ends=True,
    loses_outputs=True,
    fast_algorithms={"Winograd's method": {"hint.3": 0}},
    recipe=Part(f"{__name__}.releases:recipe"),
    switches=Part(f"{__name__}.switches:switches"),
    fix_code=Part(f"{__name__}.remote.adapter:lines"),
    recorded=("MNN",),
)
