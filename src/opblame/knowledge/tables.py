"""The TOML files that knowledge is kept in."""

import tomllib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any


@cache
def table(name: str) -> Mapping[str, Any]:
    return tomllib.loads((files("opblame.knowledge") / "data" / f"{name}.toml").read_text(encoding="utf-8"))
