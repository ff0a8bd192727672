"""The lines that apply TFLite's settings in an application."""

from collections.abc import Iterator, Mapping
from typing import Any


def lines(settings: Mapping[str, Any]) -> Iterator[str]:
    enums = {"experimental_op_resolver_type": "OpResolverType"}
    spelled = (f"{key}={enums[key]}.{value}" if key in enums else f"{key}={value!r}" for key, value in settings.items())
    yield f"interpreter = Interpreter(model_path=model, {', '.join(spelled)})"
