"""How a reproducer drives TensorRT: with the worker's own source, so that the two cannot build differently."""

from __future__ import annotations

from pathlib import Path

from opblame.model.trial import Piece
from opblame.reproducer.loader import Loader, save_package
from opblame.runtimes.tensorrt.remote.settings import in_effect
from opblame.targets.target import Target

_IMPORTS = """
from opblame.runtimes.tensorrt.remote.building import Library, import_bindings
from opblame.runtimes.tensorrt.remote.cuda import Cuda
from opblame.runtimes.tensorrt.remote.execution import Engine
from opblame.runtimes.tensorrt.remote.trtexec import Trtexec, find_trtexec
"""
_BY_BINDINGS = """
def start():
    global library
    library = Library(import_bindings())
    return library.version


def build(feeds):
    plan = library.build(MODEL, feeds, BUILD_SETTINGS)
"""
_BY_TRTEXEC = """
def start():
    global trtexec
    trtexec = Trtexec(os.environ.get("OPBLAME_TRTEXEC") or find_trtexec())
    return trtexec.version


def build(feeds):
    import tempfile

    plan = tempfile.NamedTemporaryFile()
    trtexec.build(MODEL, SHAPES, feeds, BUILD_SETTINGS, plan.name)
    return lambda feeds: trtexec.execute(plan.name, SHAPES, feeds, BUILD_SETTINGS, OUTPUT_TYPES)
"""
_ENGINE = """\
    engine = Engine(library, Cuda(), plan, BUILD_SETTINGS)
    return lambda feeds: engine.execute(feeds, MARKER)
"""
_ONLY_BUILDING = """
def load():
    \"\"\"The fault shows while building, so no GPU is used and nothing is executed.\"\"\"
    with np.load("data.npz") as data:
        build({name: data["input_%d" % index] for index, name in enumerate(INPUTS)})
    print("TensorRT built the engine. It was not executed.")
    return lambda inputs: []
"""
_EXECUTING = """
def load():
    with np.load("data.npz") as data:
        execute = build({name: data["input_%d" % index] for index, name in enumerate(INPUTS)})

    def run(inputs):
        results = execute(dict(zip(INPUTS, inputs)))
        return [results[name] for name in OUTPUTS]

    return run
"""


def write(piece: Piece, target: Target, folder: Path) -> Loader:
    package, names = save_package(piece, folder)
    settings = in_effect(dict(target.settings), package.arguments["quantized"])
    settings.pop("timing_cache", None)
    executes = target.fingerprint.get("executes") == "yes"
    if target.fingerprint.get("runtime_build") == "trtexec":
        names["SHAPES"] = {name: package.arguments["shapes"][name] for name in names["INPUTS"]}
        types = package.arguments.get("types", {})
        names["OUTPUT_TYPES"] = {name: types[name] for name in names["OUTPUTS"] if name in types}
        building = _BY_TRTEXEC
    else:
        building = _BY_BINDINGS + _ENGINE if executes else _BY_BINDINGS
    code = "\n".join([_IMPORTS, building, _EXECUTING if executes else _ONLY_BUILDING])
    return Loader(code, {**names, "BUILD_SETTINGS": settings})
