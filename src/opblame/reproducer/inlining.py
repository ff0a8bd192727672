"""Pastes into a script what it imports of the code that is sent to targets, so that it runs without opblame."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass
from importlib.util import resolve_name

from opblame.targets import payload

_OWN_IMPORTS = re.compile(r"^(?:from opblame\..*\n)+", re.MULTILINE)
_TYPE_COMMENT = re.compile(r"^ *# type: .*\n|  # type: .*", re.MULTILINE)
_SCRIPT = "opblame.repro"


@dataclass(eq=False)
class _Statement:
    """A module's top-level statement. An import from opblame has an `origin`: a module, and a name in it if any."""

    node: ast.stmt
    names: set[str]
    text: str
    origin: tuple[str, str] | None = None
    is_used: bool = False


def inlined(script: str) -> str:
    """Its `from opblame... import` lines, which stand together, give way to the definitions that it uses."""
    modules = _Modules(script)
    own = modules.read(_SCRIPT)
    for statement in own:
        if not statement.origin:
            modules.use(_SCRIPT, statement)
    used = [(module, each) for module, body in modules.bodies.items() for each in body if each.is_used and each.text]
    owners: dict[str, object] = {}
    for module, each in used:
        owner = each.origin or ("an import" if _is_import(each.node) else module)
        for name in each.names:
            if owners.setdefault(name, owner) != owner:
                raise ValueError(f"a reproducer is one file, and two of its parts define {name}")
    # A script imports its runtime late, into a global name.
    late = {name for each in own for node in ast.walk(each.node) if isinstance(node, ast.Global) for name in node.names}
    imports = {each.text for _, each in used if _is_import(each.node) and not each.origin and not each.names & late}
    imports = {text.strip() for text in imports - {each.text for each in own}}
    rest = [each.text for module, each in used if each.origin or not (module == _SCRIPT or _is_import(each.node))]
    pasted = re.sub(r"\n{4,}", "\n\n\n", "\n".join([*sorted(imports), "".join(rest)])).strip("\n")
    return _OWN_IMPORTS.sub(lambda _: pasted + "\n", script, count=1)


class _Modules:
    """A script and all that it imports of opblame. In `bodies`, a module comes after those that it imports."""

    def __init__(self, script: str) -> None:
        dotted = {"opblame." + path[:-3].replace("/", "."): text for path, text in payload.sources().items()}
        self._sources = {**dotted, _SCRIPT: script}
        self.bodies: dict[str, list[_Statement]] = {}

    def read(self, module: str) -> list[_Statement]:
        if module not in self.bodies:
            source, body = self._sources[module], []
            for node in ast.parse(source).body:
                if isinstance(node, ast.ImportFrom) and (node.level or str(node.module).startswith("opblame.")):
                    home = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
                    body += [self._imported(node, home, each.name, each.asname or each.name) for each in node.names]
                else:
                    body.append(_Statement(node, _bound(node), _text(source, node)))
            self.bodies[module] = body
        return self.bodies[module]

    def _imported(self, node: ast.stmt, home: str, name: str, alias: str) -> _Statement:
        if f"{home}.{name}" in self._sources:  # A module, whose names become the script's own.
            origin, text = (f"{home}.{name}", ""), f"{alias} = sys.modules[__name__]\n"
        else:
            origin, text = (home, name), "" if alias == name else f"{alias} = {name}\n"
        self.read(origin[0])
        return _Statement(node, {alias}, text, origin)

    def use(self, module: str, statement: _Statement) -> None:
        if not statement.is_used:
            statement.is_used = True
            for node in ast.walk(statement.node):
                match node:
                    case ast.Attribute(ast.Name(name), attribute):
                        self._need(module, name, attribute)
                    case ast.Name(name):
                        self._need(module, name)

    def _need(self, module: str, name: str, attribute: str = "") -> None:
        for statement in self.bodies[module]:
            if name in statement.names or _acts(statement):
                self.use(module, statement)
                if statement.origin:
                    self._need(statement.origin[0], statement.origin[1] or attribute)


def _is_import(node: ast.AST) -> bool:
    return isinstance(node, ast.Import | ast.ImportFrom)


def _bound(node: ast.AST) -> set[str]:
    match node:
        case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Name(name):
            return {name}
        case ast.Import(names) | ast.ImportFrom(_, names):
            return {each.asname or each.name.partition(".")[0] for each in names}
        case ast.Assign(targets) | ast.Tuple(targets):
            return {name for target in targets for name in _bound(target)}
    return set()


def _acts(statement: _Statement) -> bool:
    """Whether it runs for its effect, as a guarded import does. Then all of its module may depend on it."""
    match statement.node:
        case ast.Expr(ast.Constant()) | ast.If(ast.Name("MYPY")):
            return False
    return not statement.names


def _text(source: str, node: ast.stmt) -> str:
    """With its decorators and the comment above it."""
    lines, first = source.split("\n"), node.lineno - 1
    while first and lines[first - 1].startswith(("#", "@")):
        first -= 1
    text = _TYPE_COMMENT.sub("", "\n".join(lines[first : node.end_lineno]) + "\n")
    return text if isinstance(node, ast.Assign) else f"\n\n{text}\n\n"
