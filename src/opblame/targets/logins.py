"""One ssh login to a destination, shared by a target and its reference, so that a password is asked for once."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Sequence

_logins: dict[tuple[str, ...], Login] = {}
_registry = threading.Lock()


class Login:
    """Hold `turn` until the far shell has answered: a second ssh can share the connection only once it is up."""

    def __init__(self, words: Sequence[str]) -> None:
        self.turn = threading.Lock()
        self.options: list[str] = []
        self._words, self._users, self._folder = tuple(words), 0, ""
        if os.name == "posix" and not self._user_shares_connections():
            # A socket's path holds about 100 characters, which TMPDIR alone may exceed.
            with contextlib.suppress(OSError):
                self._folder = tempfile.mkdtemp(prefix="opblame-", dir="/tmp")
                # Should we be killed, the connection ends by itself soon after its last session.
                self.options = ["-oControlMaster=auto", f"-oControlPath={self._folder}/ssh", "-oControlPersist=2"]

    @staticmethod
    def join(words: Sequence[str]) -> Login:
        """`words` are ssh's options and then the destination."""
        with _registry:
            if tuple(words) not in _logins:
                _logins[tuple(words)] = Login(words)
            login = _logins[tuple(words)]
            login._users += 1
            return login

    def leave(self) -> None:
        with _registry:
            self._users -= 1
            if self._users:
                return
            del _logins[self._words]
        if self._folder:
            if os.listdir(self._folder):
                self._ssh(*self.options, "-O", "exit")
            shutil.rmtree(self._folder, ignore_errors=True)

    def _user_shares_connections(self) -> bool:
        lines = self._ssh("-G").splitlines()
        return any(line.startswith("controlpath ") and line != "controlpath none" for line in lines)

    def _ssh(self, *options: str) -> str:
        command = ["ssh", *self._words[:-1], *options, "--", self._words[-1]]
        try:
            return subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=10
            ).stdout
        except (OSError, subprocess.TimeoutExpired):
            return ""  # The login proper will meet the same trouble, and report it.
