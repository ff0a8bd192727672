"""The lines that apply TensorRT's settings in an application."""

from collections.abc import Iterator, Mapping
from typing import Any


def lines(settings: Mapping[str, Any]) -> Iterator[str]:
    for key, value in settings.items():
        if key == "disabled_tactic_sources":
            for name in value:
                yield f"config.set_tactic_sources(config.get_tactic_sources() & ~(1 << int(trt.TacticSource.{name})))"
        elif key == "DLA_core":
            yield "config.default_device_type = trt.DeviceType.GPU"
        elif isinstance(value, bool):
            yield f"config.{'set' if value else 'clear'}_flag(trt.BuilderFlag.{key.upper()})"
        else:
            yield f"config.{key} = {value!r}"
