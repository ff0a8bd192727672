"""TFLite."""

from opblame.model.declarations import Part, Runtime

RUNTIME = Runtime(
    reads=("tflite",),
    package="ai-edge-litert",
    modules=("ai_edge_litert", "tflite_runtime", "tensorflow"),
    recipe=Part(f"{__name__}.releases:recipe"),
    env={"TF_CPP_MIN_LOG_LEVEL": "1"},
    switches=Part(f"{__name__}.switches:switches"),
    fix_code=Part(f"{__name__}.remote.adapter:fix_lines"),
    loading=Part(f"{__name__}.remote.loading:Loading"),
    script=Part(f"{__name__}.script:write"),
    stand_in={},
    recorded=(
        "ai_edge_litert.interpreter",
        "tflite_runtime.interpreter",
        "tensorflow.lite.python.interpreter",
        "tensorflow.contrib.lite.python.interpreter",
    ),
)
