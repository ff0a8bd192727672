"""A runtime with its settings, in its place: the Runner that diagnoses use."""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from opblame.clock import Clock
from opblame.errors import TargetError, UsageError
from opblame.findings import Cost
from opblame.model.graph import Graph, Sealed
from opblame.model.plugins import runtime_named, runtimes
from opblame.model.trial import Outcome
from opblame.model.values import Array, Tensors
from opblame.targets import failures, fingerprint, replies
from opblame.targets.connection import Connection, Identity
from opblame.targets.logins import Login
from opblame.targets.spec import Spec, is_release
from opblame.targets.transport import Place, checked_env
from opblame.targets.uploads import Files, size_of

# These are read when a process starts, so a fork cannot change them.
_READ_AT_START = ("LD_", "DYLD_", "PYTHON", "MALLOC_", "GLIBC_")


@dataclass
class Berth:
    """What a target shares with its `changed` siblings."""

    spec: Spec
    place: Place
    clock: Clock
    env: Mapping[str, str]
    cache: str | None = None
    login: Login | None = None
    connections: dict[frozenset[tuple[str, str]], Connection] = field(default_factory=dict)
    closed: bool = False
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def connection(self, env: Mapping[str, str]) -> Connection:
        key = frozenset(item for item in env.items() if item[0].startswith(_READ_AT_START))
        with self._lock:
            if key not in self.connections:
                if self.closed:
                    raise TargetError(f"The connection to the worker on {self.place.name} is closed.")
                device = self.spec.device or runtime_named(self.spec.runtime).default_device
                first = {**self.env, **dict(key)}
                self.connections[key] = Connection(self.spec.runtime, device, self.place, first, self.clock, self.cache)
                self.connections[key].open(first)
            return self.connections[key]

    def close(self) -> None:
        with self._lock:
            self.closed, login, self.login = True, self.login, None
        try:
            for connection in self.connections.values():
                connection.link.close()
        finally:
            if login:
                login.leave()


class Target:
    """A live runtime. Whatever tells of its release, device or settings waits for its import, and may raise."""

    def __init__(self, berth: Berth, settings: Mapping[str, Any], env: Mapping[str, str]) -> None:
        self._berth, self._given = berth, dict(settings)
        self._env = checked_env(env)
        self._connection = berth.connection(self._env)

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
        return f"{self.runtime} {self.version} ({self.device}){where}"

    @property
    def fingerprint(self) -> Mapping[str, str]:
        own = {"runtime": f"{self.runtime} {self.version}", "device": self.device}
        return fingerprint.completed({**self._identity.fingerprint, **own})

    @property
    def settings(self) -> Mapping[str, Any]:
        return self._settings

    @cached_property
    def _settings(self) -> dict[str, Any]:
        _ = self._identity  # Another release than the one named explains more than its unknown setting does.
        return (
            dict(self._value("checking its settings", {"do": "check", "settings": self._given})) if self._given else {}
        )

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

    def run(
        self,
        graph: Graph | Sealed,
        feeds: Mapping[str, Array],
        *,
        earlier: Sequence[Tensors] = (),
        every_step: bool = False,
        runs: int = 1,
        spare_seconds: float = 0.0,
        sketch: Collection[str] = (),
        hold: Collection[str] = (),
        held: Collection[str] = (),
        options: Mapping[str, Any] | None = None,
    ) -> Outcome:
        self._berth.clock.check()
        package = graph.package()
        self.require_format(package.format)
        request = {
            "do": "trial",
            "settings": self.settings,
            "format": package.format,
            "entry": package.entry,
            "arguments": package.arguments,
            "inputs": package.inputs,
            "outputs": list(package.outputs),
            "names": list(graph.outputs),
            "steps": [{name: _travelling(value) for name, value in step.items()} for step in (*earlier, feeds)],
            "every_step": every_step,
            "runs": runs,
            "spare_seconds": min(spare_seconds, self._berth.clock.left / 2),
            "sketch": list(sketch),
            "hold": list(hold),
            "held": list(held),
            "options": options or {},
        }
        answer = self._connection.ask(request, self._env, package.files, size_of(package.files))
        outcome = answer if isinstance(answer, Outcome) else replies.outcome(*answer, graph.outputs)
        if outcome.status == "refused" and self.device != "cpu" and failures.is_lack_of_memory(outcome.message):
            raise failures.short_of_memory(self.label, outcome.message)
        return outcome

    def call(self, operation: str, files: Files | None = None, **arguments: Any) -> Any:
        """Runs the adapter's `do_<operation>` beside `files`. Raises CallFailed if the runtime refuses or crashes.

        Every runtime has "script", with `entry` and optionally `argv`. It runs that file in a fresh process of the
        target's Python and environment, and returns {"exit", "signal", "hung", "output"}.
        """
        if operation == "script":
            env = {**runtime_named(self.runtime).env, **self._env}
            return self._connection.script(files or {}, arguments["entry"], arguments.get("argv", ()), env)
        request = {"do": "call", "operation": operation, "arguments": arguments, "settings": self.settings}
        return self._value(f"the step '{operation}'", request, files or {})

    def _value(self, doing: str, request: Mapping[str, Any], files: Files | None = None) -> Any:
        answer = self._connection.ask(request, self._env, files, size_of(files or {}))
        if isinstance(answer, Outcome):
            raise failures.CallFailed(
                f"{self.label} {answer.status} in {doing}: {answer.message}.{failures.quoted(answer.log)}"
            )
        return answer[0].get("value")


def _travelling(value: Any) -> Any:
    """Types that numpy lacks (bfloat16, float8, int4) go as float32, which holds them. Packages cast them back."""
    if isinstance(value, list | tuple):
        return [_travelling(item) for item in value]
    if isinstance(value, np.generic):
        value = np.asarray(value)
    return value.astype(np.float32) if isinstance(value, np.ndarray) and value.dtype.isbuiltin == 2 else value
