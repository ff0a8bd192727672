"""One supervisor, and the child in it that holds the runtime. Targets that differ only in settings share one."""

from __future__ import annotations

import dataclasses
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Literal

from opblame.clock import Clock
from opblame.errors import TargetError
from opblame.model.plugins import runtime_named
from opblame.model.trial import Outcome
from opblame.targets import failures, replies
from opblame.targets.link import Link
from opblame.targets.patience import Patience
from opblame.targets.transport import Place
from opblame.targets.uploads import Files, Uploads, size_of

_IMPORT_SECONDS = 900.0


@dataclass(frozen=True, kw_only=True)
class Identity:
    version: str
    device: str
    fingerprint: Mapping[str, str]
    settings_are_global: bool


@dataclass(kw_only=True)
class _Child:
    env: Mapping[str, str]
    log: str
    settings: Mapping[str, Any] | None = None
    jobs: int = 0


class Connection:
    def __init__(
        self,
        runtime: str,
        device: str,
        place: Place,
        env: Mapping[str, str],
        clock: Clock,
        cache: str | None = None,
        part: Literal["adapter", "converter"] = "adapter",
    ) -> None:
        facts = runtime_named(runtime)
        self.trials, self.seconds = 0, 0.0
        self._runtime, self._part, self._device, self._place = runtime, part, device, place
        self._patience = Patience(clock, facts.patience)
        self._uploads = Uploads(self._command, cache)
        self._hello: dict[str, Any] = {}
        self._child: _Child | None = None
        self._turn = threading.Lock()
        self._identity: Future[Identity] = Future()
        self.link = Link(place, place.launch({**facts.env, **env}, facts.modules or (runtime,)), clock)

    def open(self, env: Mapping[str, str]) -> None:
        """In a thread, where Ctrl-C cannot come between starting a process and keeping hold of it."""
        threading.Thread(target=self._open, args=(env,), daemon=True).start()

    @property
    def identity(self) -> Identity:
        """Waits for the runtime's first import."""
        return self._identity.result()

    def _open(self, env: Mapping[str, str]) -> None:
        try:
            self._hello = self.link.greet()
            self._raise_reported(self._hello, "")
            self._identity.set_result(self._start(env))
        except BaseException as error:
            self.link.close()
            self._identity.set_exception(error)

    def _raise_reported(self, reply: Mapping[str, Any], log: str) -> None:
        if "error" in reply:
            raise failures.reported(reply, log, self._place, self._runtime, self._hello)

    def _exchange(
        self, command: Mapping[str, Any], buffers: Sequence[Any] = (), request: Mapping[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any] | None]:
        closing, answer = self.link.exchange(command, buffers, request)
        if not closing.get("alive"):
            self._child = None
        self._raise_reported(closing, "")
        self._raise_reported(answer or {}, replies.log_of(closing))
        return closing, answer

    def _command(self, command: Mapping[str, Any], buffers: Sequence[Any] = ()) -> dict[str, Any]:
        return self._exchange(command, buffers)[0]

    def _start(self, env: Mapping[str, str]) -> Identity:
        self._child = None
        command = {"do": "start", "runtime": self._runtime, "part": self._part, "device": self._device}
        closing, answer = self._exchange({**command, "env": dict(env), "seconds": _IMPORT_SECONDS})
        if answer is None:
            ended = self._ending(closing, _IMPORT_SECONDS)
            cause = "This build needs instructions that the processor lacks. " if ended.signal == "SIGILL" else ""
            raise TargetError(
                f"Importing {self._runtime} on {self._place.name} failed: {ended.message}. {cause}"
                f"Check that it imports there on its own, or choose another with --python.{failures.quoted(ended.log)}"
            )
        self._child = _Child(env=env, log=replies.log_of(closing))
        return Identity(
            version=failures.printable(replies.field(answer, "version", str)),
            device=failures.printable(replies.field(answer, "device", str)),
            fingerprint=replies.texts(answer, "fingerprint"),
            settings_are_global=replies.field(answer, "settings_are_global", bool),
        )

    def _ending(self, closing: Mapping[str, Any], limit: float) -> Outcome:
        if closing.get("signal") == "SIGKILL":
            raise failures.out_of_memory(self._place)
        return replies.ending(closing, limit)

    def _child_for(self, env: Mapping[str, str], settings: Mapping[str, Any]) -> _Child:
        child = self._child
        is_tainted = child and self.identity.settings_are_global and child.settings not in (None, settings)
        if child is None or child.env != env or is_tainted:
            self._start(env)
        assert self._child
        return self._child

    def ask(
        self, request: Mapping[str, Any], env: Mapping[str, str], files: Files | None = None, size: int = 0
    ) -> tuple[dict[str, Any], str] | Outcome:
        """The child's answer and what it printed, or the way in which it ended."""
        self._identity.result()
        with self._turn:
            started = time.monotonic()
            try:
                if files is not None:
                    self._uploads.lay_out(files)
                return self._ask(request, env, size)
            finally:
                self.seconds += time.monotonic() - started

    def _ask(
        self, request: Mapping[str, Any], env: Mapping[str, str], size: int
    ) -> tuple[dict[str, Any], str] | Outcome:
        child = self._child_for(env, request["settings"])
        was_used, log = child.jobs > 0, ""
        if request["do"] != "check":
            log, child.log, child.settings = child.log, "", request["settings"]
            child.jobs += 1
        self.trials += request["do"] == "trial"
        limit, started = self._patience.limit(size), time.monotonic()
        closing, answer = self._exchange({"do": "ask", "seconds": limit}, request=request)
        if answer is not None:
            self._patience.finished((time.monotonic() - started) / max(replies.field(answer, "runs", int), 1))
            log += replies.log_of(closing)
            if answer.get("status") == "refused" and _leaves_gpu_unusable(f"{answer.get('message')} {log}"):
                self._child = None
            return answer, log
        if closing.get("hung"):
            self._patience.hung(size)
        elif was_used:
            # An earlier trial may have damaged the heap or filled the memory. Only a fresh process's crash counts.
            first = replies.ending(closing, limit)
            again = self._ask(request, env, size)
            if isinstance(again, Outcome):
                return again
            details = replies.field(again[0], "details", dict) | {"crashed_before": first.message}
            return again[0] | {"details": details}, again[1]
        ended = self._ending(closing, limit)
        return dataclasses.replace(ended, log=log + ended.log)

    def value(self, doing: str, request: Mapping[str, Any], env: Mapping[str, str], files: Files | None = None) -> Any:
        """The answer to a request that is no trial. `doing` begins with who does it, and has {} for how that ended."""
        answer = self.ask(request, env, files, size_of(files or {}))
        if isinstance(answer, Outcome):
            raise failures.CallFailed(
                f"{doing.replace('{}', answer.status)}: {answer.message}.{failures.quoted(answer.log)}"
            )
        return answer[0].get("value")

    def script(self, files: Files, entry: str, argv: Sequence[str], env: Mapping[str, str]) -> dict[str, Any]:
        self._identity.result()
        with self._turn:
            self._uploads.lay_out(files)
            seconds = 2 * self._patience.limit(2**63)
            closing = self._command(
                {"do": "script", "entry": entry, "argv": list(argv), "env": dict(env), "seconds": seconds}
            )
        return {
            "exit": replies.field(closing, "exit", int) if "exit" in closing else None,
            "signal": failures.printable(replies.field(closing, "signal", str)),
            "hung": bool(closing.get("hung")),
            "output": replies.log_of(closing),
        }


def _leaves_gpu_unusable(text: str) -> bool:
    """After these, CUDA fails every later call in the process, which would condemn innocent trials."""
    sticky = ("illegal memory", "illegal_address", "illegaladdress", "illegal instruction", "misaligned address")
    return any(words in text.lower() for words in (*sticky, "device-side assert", "launch fail", "launch_failed"))
