"""The whole model, with what enters and leaves its leaf modules as further outputs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from opblame.formats.torch.program import Step


def watchable(steps: Iterable[Step]) -> dict[str, list[Any]]:
    """Where a hook sees each tensor that the steps make: a module, which of its calls, and on which side."""
    calls: Counter[str] = Counter()
    made: set[str] = set()
    places: dict[str, list[Any]] = {}
    for step in steps:
        if path := step.get("module"):
            match step["args"]:
                case [{"tensor": name}, *_] if name in made:
                    places.setdefault(name, [path, calls[path], "input"])
            if step["picks"][0] == 0:
                places[step["outputs"][0]] = [path, calls[path], "output"]
            calls[path] += 1
        made.update(step["outputs"])
    return places
