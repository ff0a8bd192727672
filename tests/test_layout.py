"""The core knows no format or runtime, and no two files import each other. lint-imports holds the layers."""

import ast
from pathlib import Path

import opblame
from opblame.model.plugins import formats, runtimes

ROOT = Path(opblame.__file__).parent
TREES = {path.relative_to(ROOT): ast.parse(path.read_bytes()) for path in sorted(ROOT.rglob("*.py"))}
CORE = {path: tree for path, tree in TREES.items() if path.parts[0] not in ("formats", "runtimes")}
# There it is a device's name, as in onnxruntime:tensorrt.
NAMESAKES = {("worker/recorder/surroundings.py", "tensorrt")}
ORDINARY_WORDS = {"command"}


def nodes_in(tree, kind):
    return (node for node in ast.walk(tree) if isinstance(node, kind))


def test_the_core_names_no_plug_in():
    names = {*formats(), *runtimes()} - ORDINARY_WORDS
    found = {
        (path.as_posix(), node.value)
        for path, tree in CORE.items()
        for node in nodes_in(tree, ast.Constant)
        if node.value in names
    }
    assert not found - NAMESAKES


def members_of(definition):
    yield from (each.name for each in definition.body if isinstance(each, ast.FunctionDef))
    yield from (each.target.id for each in definition.body if isinstance(each, ast.AnnAssign))
    for each in nodes_in(definition, ast.Attribute):
        if isinstance(each.ctx, ast.Store) and ast.unparse(each.value) == "self":
            yield each.attr


def test_the_core_probes_no_graph():
    classes = (each for path in TREES.keys() - CORE.keys() for each in nodes_in(TREES[path], ast.ClassDef))
    members = {name for each in classes if each.name.endswith("Graph") for name in members_of(each)}
    assert {"forward", "skeleton", "defs", "document"} <= members
    probes = [
        f"{path}:{call.lineno}"
        for path, tree in CORE.items()
        for call in nodes_in(tree, ast.Call)
        if ast.unparse(call.func) in ("getattr", "hasattr") and getattr(call.args[1], "value", None) in members
    ]
    assert not probes


def imported_by(path, modules):
    """Wherever the statement stands: in a function, or under TYPE_CHECKING."""
    for node in nodes_in(TREES[path], ast.Import):
        yield from (each.name for each in node.names)
    package = ("opblame", *path.parent.parts)
    for node in nodes_in(TREES[path], ast.ImportFrom):
        start = package[: len(package) + 1 - node.level] if node.level else ()
        source = ".".join(filter(None, (*start, node.module)))
        yield from (inner if (inner := f"{source}.{each.name}") in modules else source for each in node.names)


def test_no_two_files_import_each_other():
    modules = {".".join(("opblame", *path.with_suffix("").parts)).removesuffix(".__init__"): path for path in TREES}
    edges = {(name, other) for name, path in modules.items() for other in imported_by(path, modules)}
    assert {("opblame.model.graph", "opblame.model.values"), ("opblame.cli.check", "opblame.verbs.check")} <= edges
    assert not {(one, other) for one, other in edges if one < other and (other, one) in edges}
