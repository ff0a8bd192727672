"""OpenVINO."""

from opblame.model.declarations import Part, Runtime

RUNTIME = Runtime(
    reads=("onnx",),
    package="openvino",
    recipe=Part(f"{__name__}.releases:recipe"),
    switches=Part(f"{__name__}.switches:switches"),
    fix_code=Part(f"{__name__}.remote.loading:lines"),
    loading=Part(f"{__name__}.remote.loading:Loading"),
    stand_in={"INFERENCE_PRECISION_HINT": "f32"},
    recorded=("openvino", "openvino.runtime"),
)
