"""The part of `repro.py` that knows a runtime. By default it is the runtime's own adapter."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opblame.model.declarations import Part
from opblame.model.package import Package, write_parts
from opblame.model.plugins import runtime_named
from opblame.model.trial import Piece
from opblame.targets.target import Target

_DRIVING = """
def start():
    global ADAPTER
    ADAPTER = {adapter}(DEVICE)
    for key, value in list(SETTINGS.items()):
        if not ADAPTER.takes(key, value):
            print("This release does not take %s=%s." % (key, SETTINGS.pop(key)))
    return ADAPTER.version


def load():
    options = {{}} if MARKER is None else {{"marker": MARKER, "outputs": [None] * len(OUTPUTS)}}
    sessions = {{}}

    def run(inputs):
        feeds = dict(zip(INPUTS, inputs))
        shapes = tuple(each.shape for each in inputs) if getattr(ADAPTER, "loads_for_shapes", False) else ()
        if shapes not in sessions:
            sessions.clear()
            model = Model(FORMAT, os.getcwd(), os.path.abspath(MODEL), OUTPUTS, ARGUMENTS, feeds)
            sessions[shapes] = ADAPTER.load(model, SETTINGS, options)
        outputs = sessions[shapes].run(feeds)
        placement = sessions[shapes].details.get("placement")
        if placement and (placement["took_none"] or len(placement["on_cpu"]) > MOST_ON_CPU):
            raise RuntimeError("It could not run on %(device)s: the runtime gave nodes to %(instead)s." % placement)
        return outputs

    return run
"""


@dataclass(frozen=True)
class Loader:
    """The code that drives a runtime. It runs on Python 2.7 and 3, and on any release, and defines two functions:

    `start()` imports the runtime and returns its version. An error there is no symptom.
    `load()` loads the model and returns `run(inputs) -> outputs`: lists of arrays in the order of `piece.feeds` and
    `piece.graph.outputs`. An error in either is a refusal. A setting that a release lacks must be passed over.

    It may use `np`, `os`, `sys`, `SETTINGS` (the target's), and the `constants`, which are written above it with
    `repr`, so that names stay text. The folder is the current one and the target's environment is set. Where the
    fault is unwritten memory, `MARKER` is a byte that the C heap is already filled with, and otherwise None.
    What it imports `from opblame.worker...` or a runtime's `remote` folder is pasted in.
    `private` is set if the files hold the user's code or weights whatever the piece does.
    """

    code: str
    constants: Mapping[str, Any] = field(default_factory=dict)
    private: bool = False


def through_adapter(piece: Piece, target: Target, folder: Path, loading: Part | None = None) -> Loader:
    """Carries the source that the worker ran, so that the two cannot load a model differently."""
    declared = loading or runtime_named(target.runtime).loading
    path = declared.path if declared else f"opblame.runtimes.{target.runtime}.remote.adapter:Runtime"
    module, adapter = path.split(":")
    imports = f"from opblame.worker.adapter import Model\nfrom {module} import {adapter}\n\n"
    package, names = save_package(piece, folder)
    constants = {**names, "FORMAT": package.format, "ARGUMENTS": package.arguments, "DEVICE": target.device}
    return Loader(imports + _DRIVING.format(adapter=adapter), constants)


def save_package(piece: Piece, folder: Path) -> tuple[Package, dict[str, Any]]:
    """Writes the very files that the worker was sent. With them come the constants MODEL, INPUTS and OUTPUTS."""
    package = piece.graph.package()
    for name, parts in package.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_parts(folder / name, parts)
    inputs = [package.inputs.get(name, name) for name in piece.feeds]
    return package, {"MODEL": package.entry, "INPUTS": inputs, "OUTPUTS": list(package.outputs)}
