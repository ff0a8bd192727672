"""The lines that apply PyTorch's settings in an application."""

from collections.abc import Iterator, Mapping
from typing import Any


def lines(settings: Mapping[str, Any]) -> Iterator[str]:
    for key, value in settings.items():
        is_function = key.rpartition(".")[2].lstrip("_").startswith(("set_", "enable_", "use_"))
        yield f"torch.{key}({value!r})" if is_function else f"torch.{key} = {value!r}"
