"""How a reproducer drives TensorRT: with the worker's own source, so that the two cannot build differently."""

from __future__ import annotations

import re
from pathlib import Path

from opblame.model.trial import Piece
from opblame.reproducer.loader import Loader, names_of, save_package
from opblame.runtimes.tensorrt.remote.settings import in_effect
from opblame.targets import payload
from opblame.targets.target import Target

_NOT_FOR_A_SCRIPT = re.compile(
    r'\A""".*?"""\n|^from (\.|__future__)[^\n]*\n'
    r"|^MYPY = False\nif MYPY:\n[^\n]*\n|^ *# type: [^\n]*\n|  # type: [^\n]*",
    re.MULTILINE | re.DOTALL,
)
_IMPORT = re.compile(r"^import .*\n", re.MULTILINE)

_ERRORS = "class Refused(Exception):\n    pass\n\n\nBadUsage = Unavailable = Refused"
_BY_BINDINGS = """
def start():
    global library
    library = Library(import_bindings())
    return library.version


def build(feeds):
    plan = library.build(MODEL, feeds, BUILD_SETTINGS)
    return {}
"""
_BY_TRTEXEC = """
def start():
    global trtexec
    trtexec = Trtexec(os.environ.get("OPBLAME_TRTEXEC") or find_trtexec())
    return trtexec.version


def build(feeds):
    plan = tempfile.NamedTemporaryFile()
    trtexec.build(MODEL, SHAPES, feeds, BUILD_SETTINGS, plan.name)
    return {}
"""
_ENGINE = "functools.partial(Engine(library, Cuda(), plan, BUILD_SETTINGS).execute, marker=MARKER)"
_PLAN_FILE = "lambda feeds: trtexec.execute(plan.name, SHAPES, feeds, BUILD_SETTINGS)"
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
    package = save_package(piece.graph, folder)
    names = names_of(piece, package)
    settings = in_effect(dict(target.settings), package.arguments["quantized"])
    settings.pop("timing_cache", None)
    executes = target.fingerprint.get("executes") == "yes"
    if target.fingerprint.get("runtime_build") == "trtexec":
        names["SHAPES"] = {name: package.arguments["shapes"][name] for name in names["INPUTS"]}
        modules, own = ["profiles", "trtexec"], _BY_TRTEXEC.format(_PLAN_FILE)
    else:
        modules = ["profiles", "building", *["cuda", "execution"] * executes]
        own = _BY_BINDINGS.format(_ENGINE if executes else "plan")
    sources = [_NOT_FOR_A_SCRIPT.sub("", payload.sources()[f"runtimes/tensorrt/remote/{name}.py"]) for name in modules]
    imports = {line for source in sources for line in _IMPORT.findall(source)}
    imports = {*imports, *["import functools\n"] * ("functools" in own)} - {
        "import os\n",
        "import sys\n",
        "import numpy as np\n",
    }
    parts = ["".join(sorted(imports)), _ERRORS, *(_IMPORT.sub("", source) for source in sources), own]
    code = "\n\n\n".join(part.strip("\n") for part in [*parts, _EXECUTING if executes else _ONLY_BUILDING])
    return Loader(code, {**names, "BUILD_SETTINGS": settings})
