"""How a release of a runtime is installed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from packaging.version import Version

Row = TypeVar("Row")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How to install one release. `pythons` are such as "3.11", the best first; `beside` is installed with it.

    `installer` is "pip" where pip's configuration may lead to a better build than uv would find.
    `parts` is how many numbers a release has, where more follow the three that the runtime reports.
    """

    package: str
    pythons: Sequence[str]
    beside: Sequence[str] = ("numpy",)
    no_deps: bool = False
    installer: str = "uv"
    parts: int = 0


def pythons(oldest: int, newest: int) -> list[str]:
    """Python 3.oldest to 3.newest, the newest first."""
    return [f"3.{minor}" for minor in range(newest, oldest - 1, -1)]


def row_for(version: Version, table: Mapping[str, Row]) -> Row | None:
    """`table` is by the first release that each row holds for, the newest first. None if the version is older."""
    return next((row for first, row in table.items() if version >= Version(first)), None)
