"""The lines that apply OpenVINO's settings in an application."""

from collections.abc import Iterator, Mapping
from typing import Any


def lines(settings: Mapping[str, Any]) -> Iterator[str]:
    config = {key: str(value) for key, value in settings.items()}
    yield f"compiled = core.compile_model(model, device, {config!r})"
