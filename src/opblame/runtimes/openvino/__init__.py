"""OpenVINO."""

from opblame.model.declarations import Format, Part, Runtime

RUNTIME = Runtime(
    reads=("onnx", "ir"),
    package="openvino",
    formats={"ir": Format(title="an OpenVINO IR", suffixes=(".xml",), load=None, beside=(".bin",))},
    recipe=Part(f"{__name__}.releases:recipe"),
    switches=Part(f"{__name__}.switches:switches"),
    fix_code=Part(f"{__name__}.remote.loading:lines"),
    loading=Part(f"{__name__}.remote.loading:Loading"),
    stand_in={"INFERENCE_PRECISION_HINT": "f32"},
    recorded=("openvino", "openvino.runtime"),
)
