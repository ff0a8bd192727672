"""The lines that apply ONNX Runtime's settings in an application."""

from collections.abc import Iterator, Mapping
from typing import Any

_ENUMS = {
    "graph_optimization_level": "GraphOptimizationLevel",
    "execution_mode": "ExecutionMode",
    "execution_order": "ExecutionOrder",
}


def lines(settings: Mapping[str, Any]) -> Iterator[str]:
    yield "options = onnxruntime.SessionOptions()"
    for key, value in settings.items():
        if "." in key:
            yield f"options.add_session_config_entry({key!r}, {str(value)!r})"
        elif key in _ENUMS:
            yield f"options.{key} = onnxruntime.{_ENUMS[key]}.{value}"
        elif key != "disabled_optimizers":
            yield f"options.{key} = {value!r}"
    names = ", ".join(map(repr, settings.get("disabled_optimizers", ())))
    disabled = f", disabled_optimizers={{{names}}}" * bool(names)
    yield f"session = onnxruntime.InferenceSession(model, options, providers=providers{disabled})"
