"""What the host knows of each runtime without importing it. One module a runtime, which defines `FACTS`."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from packaging.version import Version

Row = TypeVar("Row")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How to install one release. `pythons` are such as "3.11", the best first; `beside` is installed with it.

    `installer` is "pip" where pip's configuration may lead to a better build than uv would find.
    """

    package: str
    pythons: Sequence[str]
    beside: Sequence[str] = ("numpy",)
    no_deps: bool = False
    installer: str = "uv"


@dataclass(frozen=True, kw_only=True)
class Facts:
    """`modules` are import names, of which one must be installed. `recipe` takes a version and a device.

    `env` lies under the user's environment. `patience` multiplies the time after which a trial counts as hung.
    """

    formats: tuple[str, ...]
    package: str
    modules: tuple[str, ...] = ()
    default_device: str = "cpu"
    recipe: Callable[[Version, str], Recipe] | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    patience: float = 1.0


def pythons(oldest: int, newest: int) -> list[str]:
    """Python 3.oldest to 3.newest, the newest first."""
    return [f"3.{minor}" for minor in range(newest, oldest - 1, -1)]


def row_for(version: Version, table: Mapping[str, Row]) -> Row | None:
    """`table` is by the first release that each row holds for, the newest first. None if the version is older."""
    return next((row for first, row in table.items() if version >= Version(first)), None)


def facts_of(runtime: str) -> Facts:
    """A runtime with an adapter and no facts is taken to read ONNX, and to be installed under its own name."""
    name = f"{__name__}.{runtime}"
    if importlib.util.find_spec(name) is None:
        return Facts(formats=("onnx",), package=runtime)
    facts: Facts = importlib.import_module(name).FACTS
    return facts
