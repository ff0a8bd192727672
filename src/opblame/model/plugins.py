"""The formats and runtimes that there are. This is the core's only way to them."""

from __future__ import annotations

import importlib
import pkgutil
from functools import cache
from pathlib import Path

from opblame.model.declarations import Format, Runtime

_FORMATS, _RUNTIMES = "opblame.formats", "opblame.runtimes"


def _folders(package: str) -> list[str]:
    return sorted(each.name for each in pkgutil.iter_modules(importlib.import_module(package).__path__) if each.ispkg)


def formats() -> dict[str, Format]:
    own = {name: each for runtime in runtimes().values() for name, each in runtime.formats.items()}
    return {name: format_named(name) for name in _folders(_FORMATS)} | own


def runtimes() -> dict[str, Runtime]:
    return {name: runtime_named(name) for name in _folders(_RUNTIMES)}


@cache
def format_named(name: str) -> Format:
    if name not in _folders(_FORMATS):
        return formats()[name]
    declared: Format = importlib.import_module(f"{_FORMATS}.{name}").FORMAT
    return declared


def runtime_named(name: str) -> Runtime:
    declared: Runtime = importlib.import_module(f"{_RUNTIMES}.{name}").RUNTIME
    return declared


def remote_files() -> dict[str, Path]:
    """The runtimes' code for the target, by its path in the package."""
    found: dict[str, Path] = {}
    for root in map(Path, importlib.import_module(_RUNTIMES).__path__):
        paths = (*root.glob("[!_]*.py"), *root.glob("*/remote/*.py"))
        found |= {f"runtimes/{path.relative_to(root).as_posix()}": path for path in sorted(paths)}
    return found
