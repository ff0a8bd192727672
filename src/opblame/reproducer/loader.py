"""The part of `repro.py` that knows a runtime. A runtime's `script` is

    def write(piece: Piece, target: Target, folder: Path) -> Loader

It puts the model's files in the folder (`save_package` does that for a format with files), and returns source code.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opblame.model.graph import Graph
from opblame.model.package import Package, write_parts
from opblame.model.plugins import runtime_named
from opblame.model.trial import Piece
from opblame.targets.target import Target


@dataclass(frozen=True)
class Loader:
    """`code` runs on Python 2.7 and 3, and on any release of the runtime. It defines two functions:

    `start()` imports the runtime and returns its version. An error there is no symptom.
    `load()` loads the model and returns `run(inputs) -> outputs`: lists of arrays in the order of `piece.feeds` and
    `piece.graph.outputs`. An error in either is a refusal. A setting that a release lacks must be passed over.

    It may use `np`, `os`, `sys`, `SETTINGS` (the target's), and the `constants`, which are written above it with
    `repr`, so that names stay text. The folder is the current one and the target's environment is set. Where the
    fault is unwritten memory, `MARKER` is a byte that the C heap is already filled with, and otherwise None.
    `private` is set if the files hold the user's code or weights whatever the piece does.
    """

    code: str
    constants: Mapping[str, Any] = field(default_factory=dict)
    private: bool = False


def writer_for(runtime: str) -> Callable[[Piece, Target, Path], Loader] | None:
    declared = runtime_named(runtime).script
    return declared.get() if declared else None


def save_package(graph: Graph, folder: Path) -> Package:
    """Writes the very files that the worker was sent."""
    package = graph.package()
    for name, parts in package.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_parts(folder / name, parts)
    return package


def names_of(piece: Piece, package: Package) -> dict[str, Any]:
    """The constants MODEL, INPUTS and OUTPUTS, as the runtime knows them."""
    inputs = [package.inputs.get(name, name) for name in piece.feeds]
    return {"MODEL": package.entry, "INPUTS": inputs, "OUTPUTS": list(package.outputs)}
