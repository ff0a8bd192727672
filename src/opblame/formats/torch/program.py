"""What every graph of one model shares: its files, and the workers that hold it."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from opblame.formats.torch.files import files_of
from opblame.model.load import Worker
from opblame.model.package import Blob
from opblame.model.values import Array

# JSON from the worker. See runtimes/torch/remote/tracer.py for a step, and tensors.py there for a layout.
Step = Mapping[str, Any]
Layout = Mapping[str, Any]


@dataclass
class Program:
    """A model's code, and where it runs. `description` is the target's account of the built model."""

    path: Path
    function: str | None
    target: Worker
    reference: Worker | None = None
    description: Mapping[str, Any] = field(default_factory=dict)
    _weights: dict[str, Array] = field(default_factory=dict)

    @cached_property
    def _is_local(self) -> bool:
        return all(getattr(side, "is_local", False) for side in (self.target, self.reference) if side is not None)

    @cached_property
    def files(self) -> Mapping[str, Sequence[Blob]]:
        return {} if self._is_local else {name: [blob] for name, blob in files_of(self.path).items()}

    @cached_property
    def source(self) -> Mapping[str, Any]:
        status = self.path.stat()
        key = hashlib.sha256(repr((self.path, self.function, status.st_mtime_ns, status.st_size)).encode()).hexdigest()
        folder = str(self.path.parent) if self._is_local else None
        return {"key": key, "folder": folder, "entry": self.path.name, "function": self.function}

    @cached_property
    def release(self) -> tuple[int, ...]:
        return tuple(self.description["release"])

    @property
    def is_compiled(self) -> bool:
        return bool(self.target.settings.get("compile", self.description["compiled"]))

    @property
    def is_lowered(self) -> bool:
        """Whether each trial is exported to another runtime."""
        return bool(self.description.get("is_lowered"))

    def ask(self, operation: str, side: Worker | None = None, **arguments: Any) -> Any:
        return (side or self.target).call(operation, self.files, source=self.source, **arguments)

    def weights(self, names: Sequence[str], layouts: Mapping[str, Layout]) -> dict[str, Array]:
        """Each crosses the link once."""
        if missing := [name for name in names if name not in self._weights]:
            arrays = self.ask("weights", names=missing)
            self._weights |= {name: typed(array, layouts[name]) for name, array in zip(missing, arrays, strict=True)}
        return {name: self._weights[name] for name in names}

    def twin(self, step: Step, arrays: Sequence[Array], layouts: Mapping[str, Layout], precision: str) -> Any:
        side, files = self.reference or self.target, self.files if "module" in step else {}
        used = {name: layouts[name] for name in (*step["inputs"], *step["outputs"])}
        return side.call(
            "twin", files, source=self.source, step=step, arrays=list(arrays), layouts=used, precision=precision
        )


def dtype_of(layout: Layout) -> np.dtype[Any]:
    """Quantised and complex tensors are floats here."""
    name = layout["dtype"]
    if name.startswith(("q", "complex")):
        return np.dtype("float64" if name == "complex128" else "float32")
    return np.dtype(getattr(ml_dtypes, name, name))


def typed(array: Array, layout: Layout) -> Array:
    return array.astype(dtype_of(layout), copy=False)


def travelling(array: Array) -> Array:
    return array.astype(np.float32) if array.dtype.isbuiltin == 2 else array
