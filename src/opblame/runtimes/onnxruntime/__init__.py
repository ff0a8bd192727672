"""ONNX Runtime."""

from opblame.model.declarations import Part, Runtime

RUNTIME = Runtime(
    reads=("onnx",),
    package="onnxruntime",
    recipe=Part(f"{__name__}.releases:recipe"),
    env={"ORT_DISABLE_TELEMETRY": "1"},
    switches=Part(f"{__name__}.switches:switches"),
    fix_code=Part(f"{__name__}.remote.loading:lines"),
    loading=Part(f"{__name__}.remote.loading:Loading"),
    everything_off={"graph_optimization_level": "ORT_DISABLE_ALL"},
    stand_in={"graph_optimization_level": "ORT_DISABLE_ALL"},
    recorded=("onnxruntime",),
)
