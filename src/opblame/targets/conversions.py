"""A runtime's converter, in a worker of its own on this machine, and the files that it has made."""

from __future__ import annotations

import hashlib
import json
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from opblame.clock import Clock
from opblame.errors import TargetError
from opblame.model.declarations import Converter
from opblame.model.package import Blob, Package
from opblame.model.plugins import runtime_named
from opblame.model.trial import Outcome
from opblame.request import Progress
from opblame.targets import environments, replies
from opblame.targets.connection import Connection
from opblame.targets.failures import printable
from opblame.targets.spec import Spec, release_in
from opblame.targets.transport import Place, has_module
from opblame.targets.uploads import size_of

_KEPT_BYTES = 256 * 2**20


def _declared(runtime: str) -> Converter:
    converter = runtime_named(runtime).converter
    assert converter is not None
    return converter


def python_with_converter(runtime: str, release: str, place: Place, clock: Clock, progress: Progress) -> str:
    """The target's own if it is on this machine, else opblame's, else that of the target's release, installed here."""
    converter = _declared(runtime)
    for python in filter(None, [place.python if place.is_local else None, sys.executable]):
        if has_module(python, converter.module):
            return python
    try:
        return str(environments.python_for(Spec(runtime, release_in(release)), clock, progress))
    except environments.NotInstallable as error:
        raise TargetError(
            f"{runtime}'s converter, {converter.name}, runs on this machine, and no Python here has it. Name one that "
            f"has with --env OPBLAME_CONVERTER_PYTHON=EXE. {str(error).partition('. ')[0]}."
        ) from error


class Conversions:
    """Results are kept by the content of what was converted, the latest last."""

    def __init__(self, runtime: str, python: str, env: Mapping[str, str], clock: Clock) -> None:
        self._runtime, self._name, self._env = runtime, _declared(runtime).name, env
        self._made: dict[str, Package | Outcome] = {}
        self.connection = Connection(runtime, "cpu", Place(python=python), env, clock, part="converter")
        self.connection.open(env)

    @property
    def label(self) -> str:
        return f"{self._name} {self.connection.identity.version}".strip()

    def checked(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        request = {"do": "check", "settings": settings}
        return dict(self.connection.value(f"{self._name} {{}} in checking its settings", request, self._env))

    def convert(self, package: Package, settings: Mapping[str, Any]) -> Package | Outcome:
        key = _digest(package, settings)
        made = self._made[key] = self._made.pop(key) if key in self._made else self._converted(package, settings)
        while sum(map(_size, list(self._made.values())[:-1])) > _KEPT_BYTES:
            del self._made[next(iter(self._made))]
        return made

    def _converted(self, package: Package, settings: Mapping[str, Any]) -> Package | Outcome:
        model = {"format": package.format, "entry": package.entry, "outputs": list(package.outputs)}
        arguments = {**model, "arguments": package.arguments}
        request = {"do": "call", "operation": "convert", "arguments": arguments, "settings": settings}
        answer = self.connection.ask(request, self._env, package.files, size_of(package.files))
        if isinstance(answer, Outcome):
            return replace(answer, stage="convert")
        made = replies.field(answer[0], "value", dict)
        if "status" in made:
            return replace(replies.outcome(made, answer[1], ()), stage="convert")
        return replace(
            package,
            format=next(iter(runtime_named(self._runtime).formats), package.format),
            files={name: [Blob(data)] for name, data in made["files"].items()},
            entry=made["entry"],
            arguments={**package.arguments, **made["arguments"]},
        )


def as_converted(outcome: Outcome, package: Package) -> Outcome:
    """With what the converter said of the files that ran."""
    told = package.arguments
    precision = {**told.get("precision", {}), **outcome.precision}
    return replace(outcome, precision=precision, warnings=list(map(printable, told.get("warnings", ()))))


def _size(made: Package | Outcome) -> int:
    return size_of(made.files) if isinstance(made, Package) else 0


def _digest(package: Package, settings: Mapping[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps([settings, package.arguments, list(package.files)], sort_keys=True).encode())
    for part in (part for parts in package.files.values() for part in parts):
        digest.update(part.digest.encode() if isinstance(part, Blob) else part)
    return digest.hexdigest()
