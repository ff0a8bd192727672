"""The TOML files that knowledge is kept in."""

import tomllib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any


@cache
def table(name: str) -> Mapping[str, Any]:
    """What stands under `usual.KEY` holds for each entry of the list KEY that does not say otherwise."""
    found = tomllib.loads((files("opblame.knowledge") / "data" / f"{name}.toml").read_text(encoding="utf-8"))
    return found | {key: [usual | entry for entry in found[key]] for key, usual in found.pop("usual", {}).items()}
