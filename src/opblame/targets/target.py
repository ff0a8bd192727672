"""A runtime with its settings, in its place: the Runner that diagnoses use."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from opblame.errors import TargetError, UsageError
from opblame.findings import Cost
from opblame.model.graph import Graph, Sealed
from opblame.model.package import Package
from opblame.model.plugins import runtime_named, runtimes
from opblame.model.trial import Carry, Outcome
from opblame.model.values import Array, Tensors
from opblame.targets import failures, fingerprint, replies
from opblame.targets.berth import Berth
from opblame.targets.connection import Identity
from opblame.targets.conversions import Conversions, as_converted
from opblame.targets.ends import shapes_of, with_ends
from opblame.targets.spec import is_release
from opblame.targets.transport import checked_env
from opblame.targets.uploads import Files, size_of


class Target:
    """A live runtime. Whatever tells of its release, device or settings waits for its import, and may raise."""

    def __init__(self, berth: Berth, settings: Mapping[str, Any], env: Mapping[str, str]) -> None:
        self._berth, self._given = berth, dict(settings)
        self._env = checked_env(env)
        # Behind a shell, the environment is the program's, and the worker here has none of it.
        self._worker_env = {} if berth.shell else self._env
        self._connection = berth.connection(self._worker_env)
        self._converts_in = berth

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the worker, for the siblings too. Any thread may call it, and a trial under way then raises."""
        self._berth.close()

    @property
    def runtime(self) -> str:
        return self._berth.spec.runtime

    @property
    def formats(self) -> tuple[str, ...]:
        return runtime_named(self.runtime).reads

    @property
    def is_local(self) -> bool:
        return self._berth.place.is_local

    @property
    def env(self) -> Mapping[str, str]:
        return self._env

    @property
    def _identity(self) -> Identity:
        identity, wanted = self._connection.identity, self._berth.spec.version
        if wanted is not None and not is_release(identity.version, wanted):
            raise TargetError(
                f"The Python on {self._berth.place.name} has {self.runtime} {identity.version}, not {wanted}. "
                f"Drop =={wanted} to use that one, or choose another Python with --python."
            )
        return identity

    @property
    def version(self) -> str:
        return self._identity.version

    @property
    def device(self) -> str:
        return self._identity.device

    @property
    def label(self) -> str:
        where = f" on {self._berth.place.name}" if self._berth.place.ssh else ""
        return f"{self._release} ({self.device}){where}"

    @property
    def _release(self) -> str:
        return f"{self.runtime} {self.version}".strip()

    @property
    def fingerprint(self) -> Mapping[str, str]:
        own = {"runtime": self._release, "device": self.device}
        if self._berth.conversions is not None:
            own["converter"] = self._berth.conversions.label
        machine = self._berth.shell.facts if self._berth.shell else self._identity.fingerprint
        return fingerprint.completed({**machine, **own})

    @property
    def settings(self) -> Mapping[str, Any]:
        return self._settings

    @cached_property
    def _settings(self) -> dict[str, Any]:
        _ = self._identity  # Another release than the one named explains more than its unknown setting does.
        own, converters = self._split(self._given)
        typed = dict(self._value("checking its settings", {"do": "check", "settings": own})) if own else {}
        return typed | (self._conversions.checked(converters) if converters else {})

    def _split(self, settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The runtime's own, and its converter's."""
        converter = runtime_named(self.runtime).converter
        theirs = {key: value for key, value in settings.items() if converter and key.startswith(converter.prefix)}
        return {key: value for key, value in settings.items() if key not in theirs}, theirs

    @property
    def _conversions(self) -> Conversions:
        return self._converts_in.converter(self.version)

    def converts(self, format: str) -> bool:
        facts = runtime_named(self.runtime)
        if facts.converter is None or format in facts.formats:
            return False
        return not facts.converter.optional or bool(self._split(self._given)[1])

    def converted(self, package: Package) -> Package | Outcome:
        """What the runtime is to load, or how the converter failed."""
        if not self.converts(package.format):
            return package
        return self._conversions.convert(package, self._split(self.settings)[1])

    def with_converter_of(self, other: Target) -> Target:
        _ = other._conversions
        mixed = self.changed({})
        mixed._converts_in = other._berth
        return mixed

    def package(self, graph: Graph | Sealed, steps: Sequence[Tensors]) -> Package:
        """The model as this runtime, or its converter, is given it."""
        facts = runtime_named(self.runtime)
        return with_ends(graph, steps, facts.loses_outputs) if facts.needs_ends else graph.package()

    @property
    def cost(self) -> Cost:
        connections = list(self._berth.connections.values())
        return Cost(
            target_runs=sum(connection.trials for connection in connections),
            bytes_sent=sum(connection.link.bytes_sent for connection in connections),
            bytes_received=sum(connection.link.bytes_received for connection in connections),
            seconds=sum(connection.seconds for connection in connections),
        )

    def changed(self, settings: Mapping[str, Any], env: Mapping[str, str] | None = None) -> Target:
        return Target(self._berth, {**self._given, **settings}, {**self._env, **(env or {})})

    def set_up_with(self, settings: Mapping[str, Any], env: Mapping[str, str]) -> Target:
        return Target(self._berth, settings, {**self._env, **env})

    def require_format(self, format: str) -> None:
        if format not in self.formats:
            able = [name for name, runtime in runtimes().items() if format in runtime.reads]
            remedy = f"Choose --target {' or '.join(able)}, or give" if able else "Give"
            raise UsageError(
                f"{self.runtime} runs {' and '.join(self.formats)} models, and this one is {format}. "
                f"{remedy} the model that you deploy on {self.runtime}."
            )
        if self.converts(format):
            _ = self._conversions.label

    def run(
        self,
        graph: Graph | Sealed,
        feeds: Mapping[str, Array],
        *,
        earlier: Sequence[Tensors] = (),
        every_step: bool = False,
        carry: Carry | None = None,
        runs: int = 1,
        spare_seconds: float = 0.0,
        sketch: Collection[str] = (),
        hold: Collection[str] = (),
        held: Collection[str] = (),
        options: Mapping[str, Any] | None = None,
    ) -> Outcome:
        self._berth.clock.check()
        converter = runtime_named(self.runtime).converter
        if converter and converter.for_shapes and any(shapes_of(step) != shapes_of(feeds) for step in earlier):
            # Other shapes are another file, and so another session.
            alone = partial(self.run, graph, runs=runs, spare_seconds=spare_seconds, options=options)
            if carry is not None:
                return _carried_here(alone, [*earlier, feeds], carry)
            before = [alone(step) for step in earlier if every_step]
            failed = next((outcome for outcome in before if outcome.status != "ran"), None)
            return failed or replace(alone(feeds, sketch=sketch, hold=hold, held=held), earlier=before)
        given = self.package(graph, [*earlier, feeds])
        self.require_format(given.format)
        if isinstance(package := self.converted(given), Outcome):
            return package
        first, *later = [*earlier, {name: value for name, value in feeds.items() if name not in held}]
        carry = carry or Carry({})
        later = [{name: value for name, value in step.items() if name not in carry.inputs.values()} for step in later]
        request = {
            "do": "trial",
            "settings": self._split(self.settings)[0],
            "format": package.format,
            "entry": package.entry,
            "arguments": package.arguments,
            "inputs": package.inputs,
            "outputs": list(package.outputs),
            "names": list(graph.outputs),
            "steps": [{name: _travelling(value) for name, value in step.items()} for step in (first, *later)],
            "carry": dict(carry.inputs),
            "sketched_steps": carry.sketched,
            "every_step": every_step,
            "runs": runs,
            "spare_seconds": min(spare_seconds, self._berth.clock.left / 2),
            "sketch": list(sketch),
            "hold": list(hold),
            "held": list(held),
            "options": {**(options or {}), **self._board},
        }
        answer = self._connection.ask(request, self._worker_env, package.files, size_of(package.files))
        outcome = answer if isinstance(answer, Outcome) else replies.outcome(*answer, graph.outputs)
        if outcome.status == "refused" and self.device != "cpu" and failures.is_lack_of_memory(outcome.message):
            raise failures.short_of_memory(self.label, outcome.message)
        return outcome if package is given else as_converted(outcome, package)

    @property
    def _board(self) -> dict[str, Any]:
        return {"board": {**self._berth.shell.address, "env": self._env}} if self._berth.shell else {}

    def call(self, operation: str, files: Files | None = None, **arguments: Any) -> Any:
        """Runs the adapter's `do_<operation>` beside `files`. Raises CallFailed if the runtime refuses or crashes.

        Every runtime has "script", with `entry` and optionally `argv`. It runs that file in a fresh process of the
        target's Python and environment, and returns {"exit", "signal", "hung", "output"}. With `converter`, the Python
        is the converter's.
        """
        if operation == "script":
            connection = self._conversions.connection if arguments.get("converter") else self._connection
            env = {**runtime_named(self.runtime).env, **self._worker_env}
            return connection.script(files or {}, arguments["entry"], arguments.get("argv", ()), env)
        request = {"do": "call", "operation": operation, "arguments": arguments | self._board}
        return self._value(f"the step '{operation}'", request | {"settings": self.settings}, files or {})

    def _value(self, doing: str, request: Mapping[str, Any], files: Files | None = None) -> Any:
        return self._connection.value(f"{self.label} {{}} in {doing}", request, self._worker_env, files)


def _carried_here(run: Callable[[Tensors], Outcome], steps: Sequence[Tensors], carry: Carry) -> Outcome:
    outcomes: list[Outcome] = []
    state: Tensors = {}
    for step in steps:
        if (outcome := run(feeds := {**step, **state})).status != "ran":
            return outcome
        outcomes.append(outcome)
        state = carry.handed_on(feeds, outcome.tensors)
    return replace(outcomes[-1], earlier=outcomes[:-1])


def _travelling(value: Any) -> Any:
    """Types that numpy lacks (bfloat16, float8, int4) go as float32, which holds them. Packages cast them back."""
    if isinstance(value, list | tuple):
        return [_travelling(item) for item in value]
    if isinstance(value, np.generic):
        value = np.asarray(value)
    return value.astype(np.float32) if isinstance(value, np.ndarray) and value.dtype.isbuiltin == 2 else value
