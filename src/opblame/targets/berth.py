"""The processes and logins behind a target."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field

from opblame.clock import Clock
from opblame.errors import TargetError
from opblame.model.plugins import runtime_named
from opblame.request import Progress
from opblame.targets.connection import Connection
from opblame.targets.conversions import Conversions, python_with_converter
from opblame.targets.logins import Login
from opblame.targets.shell import Shell
from opblame.targets.spec import Spec
from opblame.targets.transport import Place

# These are read when a process starts, so a fork cannot change them.
_READ_AT_START = ("LD_", "DYLD_", "PYTHON", "MALLOC_", "GLIBC_")


@dataclass
class Berth:
    """What a target shares with its `changed` siblings. With a `shell` on the device, the worker runs here."""

    spec: Spec
    place: Place
    clock: Clock
    env: Mapping[str, str]
    cache: str | None = None
    login: Login | None = None
    converter_python: str | None = None
    progress: Progress = lambda doing: None
    shell: Shell | None = None
    conversions: Conversions | None = None
    connections: dict[frozenset[tuple[str, str]], Connection] = field(default_factory=dict)
    closed: bool = False
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def connection(self, env: Mapping[str, str]) -> Connection:
        key = frozenset(item for item in env.items() if item[0].startswith(_READ_AT_START))
        with self._lock:
            if key not in self.connections:
                self._require_open()
                device = self.spec.device or runtime_named(self.spec.runtime).default_device
                first, place = {**self.env, **dict(key)}, Place() if self.shell else self.place
                self.connections[key] = Connection(self.spec.runtime, device, place, first, self.clock, self.cache)
                self.connections[key].open(first)
            return self.connections[key]

    def converter(self, release: str) -> Conversions:
        """Started on first use. `release` is the runtime's, for when one has to be installed."""
        if self.conversions is None:
            runtime = self.spec.runtime
            python = self.converter_python or python_with_converter(
                runtime, release, self.place, self.clock, self.progress
            )
            is_the_targets = self.place.is_local and python == self.place.python
            with self._lock:
                self._require_open()
                self.conversions = Conversions(runtime, python, self.env if is_the_targets else {}, self.clock)
        return self.conversions

    def _require_open(self) -> None:
        if self.closed:
            raise TargetError(f"The connection to the worker on {self.place.name} is closed.")

    def close(self) -> None:
        with self._lock:
            self.closed, login, self.login = True, self.login, None
        with contextlib.ExitStack() as closing:
            if login:
                closing.callback(login.leave)
            if self.shell:
                closing.callback(self.shell.close)
            if self.conversions:
                closing.callback(self.conversions.connection.link.close)
            for connection in self.connections.values():
                closing.callback(connection.link.close)
