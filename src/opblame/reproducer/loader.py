"""The part of `repro.py` that knows a runtime. By default it is the runtime's own adapter."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opblame.model.declarations import Part
from opblame.model.package import Package, save_files
from opblame.model.plugins import runtime_named
from opblame.model.trial import Piece
from opblame.targets.target import Target

_DRIVING = """
def start():
    global ADAPTER
    ADAPTER = ADAPTER_CLASS(DEVICE)
    for key, value in list(SETTINGS.items()):
        if not ADAPTER.takes(key, value):
            print("This release does not take %s=%s." % (key, SETTINGS.pop(key)))
    return ADAPTER.version


def load():
    options = {} if MARKER is None else {"marker": MARKER, "outputs": [None] * len(OUTPUTS)}
    sessions = {}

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
_LOADING = "ADAPTER.load(model, SETTINGS, options)"
_LOADING_CONVERTED = "loaded(model, options)"
_CONVERTING = """
import shutil
import tempfile

CONVERSION = {key: SETTINGS.pop(key) for key in list(SETTINGS) if key.startswith(PREFIX)}


def converted(converter, model, use):
    folder = tempfile.mkdtemp()
    try:
        settings = {key: value for key, value in CONVERSION.items() if converter.takes(key, value)}
        return use(folder, *converter.convert(model, settings, folder))
    except Crashed as error:
        os.write(1, ("%s\\n" % error.args[0]).encode("utf-8"))
    finally:
        shutil.rmtree(folder)
    os._exit(1)

"""
_OR_AS_STORED = """
def loaded(model, options):
    def use(folder, entry, arguments):
        path, arguments = os.path.join(folder, entry), dict(ARGUMENTS, **arguments)
        return ADAPTER.load(Model(CONVERTED[0], folder, path, OUTPUTS, arguments, model.feeds), SETTINGS, options)

    try:
        converter = Converter("cpu")
    except ImportError:
        os.write(1, b"There is no converter here, so the files in converted/ are used.\\n")
        return use(os.path.abspath("converted"), *CONVERTED[1:])
    return converted(converter, model, use)

"""
_ONLY_CONVERTING = """
def start():
    return "converter " + Converter("cpu").version


def load():
    model = Model(FORMAT, os.getcwd(), os.path.abspath(MODEL), OUTPUTS, ARGUMENTS, {})
    converted(Converter("cpu"), model, lambda *made: None)
    return lambda inputs: []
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
    facts, remote = runtime_named(target.runtime), f"opblame.runtimes.{target.runtime}.remote"
    declared = loading or facts.loading
    module, adapter = (declared.path if declared else f"{remote}.adapter:Runtime").split(":")
    imports, driving = [f"from {module} import {adapter}"], _DRIVING
    package, names = save_package(piece, folder, target.package(piece.graph, piece.steps))
    constants = {**names, "FORMAT": package.format, "ARGUMENTS": package.arguments, "DEVICE": target.device}
    if facts.converter and target.converts(package.format):
        constants["PREFIX"] = facts.converter.prefix
        converter = f"from {remote}.converter import Converter\nfrom opblame.worker.adapter import Crashed"
        if isinstance(made := target.converted(package), Package):
            save_files(made, folder / "converted")
            constants["CONVERTED"] = (made.format, made.entry, made.arguments)
            imports.append(converter)
            driving = _CONVERTING + _OR_AS_STORED + _DRIVING.replace(_LOADING, _LOADING_CONVERTED)
        else:
            imports, driving = [converter], _CONVERTING + _ONLY_CONVERTING
    head = "\n".join(["from opblame.worker.adapter import Model", *imports])
    return Loader(f"{head}\n\n{driving.replace('ADAPTER_CLASS', adapter)}", constants)


def save_package(piece: Piece, folder: Path, package: Package | None = None) -> tuple[Package, dict[str, Any]]:
    """Writes the very files that the worker was sent. With them come the constants MODEL, INPUTS and OUTPUTS."""
    save_files(package := package or piece.graph.package(), folder)
    inputs = [package.inputs.get(name, name) for name in piece.feeds]
    return package, {"MODEL": package.entry, "INPUTS": inputs, "OUTPUTS": list(package.outputs)}
