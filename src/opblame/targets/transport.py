"""How a Python is started in a place: here, through ssh, or behind a command prefix."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from opblame.errors import UsageError
from opblame.targets.payload import RECEIVER

NO_PYTHON = "opblame: no Python"
IS_TERMINAL = "opblame: a terminal"
# Exits with 0 if numpy and any of the modules named can be found, without importing them.
_FINDER = (
    "import sys;sys.path[:]=filter(None,sys.path);import importlib as i;"
    "f=i.import_module('importlib.util').find_spec if sys.version_info[0]>2 "
    "else i.import_module('pkgutil').find_loader;"
    "sys.exit(not(f('numpy') and any(map(f,sys.argv[1:]))))"
)


def _say(text: str) -> str:
    """With quotes in the middle, so that an echo of the script is not taken for its output."""
    return "echo " + text.replace(":", "'':") + " >&2"


NOT_ON_A_TERMINAL = f"if [ -t 0 ]; then {_say(IS_TERMINAL)}; exit 1; fi"


@dataclass(frozen=True, kw_only=True)
class Launch:
    """How a worker is started. `script` is for the standard input of the shell that `command` starts."""

    command: Sequence[str]
    env: Mapping[str, str] | None = None
    script: bytes = b""


@dataclass(frozen=True, kw_only=True)
class Place:
    python: str | None = None
    ssh: str | None = None
    via: str | None = None
    ssh_options: Sequence[str] = ()

    @property
    def is_local(self) -> bool:
        return self.ssh is None and self.via is None

    @property
    def name(self) -> str:
        """For messages: "on {name}"."""
        if self.ssh is not None:
            return ssh_words(self.ssh)[-1]
        return "this machine" if self.via is None else f"the machine behind '{self.via}'"

    def launch(self, env: Mapping[str, str], modules: Sequence[str]) -> Launch:
        if self.is_local:
            python = os.path.expanduser(self.python or sys.executable)
            return Launch(command=[python, "-c", RECEIVER], env={**os.environ, **env})
        return Launch(command=self.shell, script=self._script(env, modules).encode())

    @property
    def shell(self) -> list[str]:
        """The far command is the one word `sh`, and the rest goes to its standard input.

        So it does not matter which login shell the user has, nor whether the prefix splits its arguments again, as ssh
        and adb do.
        """
        return ["sh"] if self.is_local else [*self._prefix(), "sh"]

    def _prefix(self) -> list[str]:
        if self.ssh is not None and self.via is not None:
            raise UsageError(
                "--ssh and --via cannot be combined. Put it all in one: --via 'ssh HOST docker exec -i NAME'."
            )
        if self.ssh is None:
            return _words("--via", self.via or "")
        *options, destination = ssh_words(self.ssh)
        # ssh keeps the first value that it is given for an option, so the user's come first.
        ours = ["RemoteCommand=none", "ConnectTimeout=30", "ServerAliveInterval=15", "ServerAliveCountMax=8"]
        return ["ssh", *options, *self.ssh_options, "-T", *(f"-o{option}" for option in ours), "--", destination]

    def _script(self, env: Mapping[str, str], modules: Sequence[str]) -> str:
        steps = [NOT_ON_A_TERMINAL]
        steps += [f"export {key}={shlex.quote(value)}" for key, value in env.items()]
        if self.python:
            home, rest = ('"$HOME"/', self.python[2:]) if self.python.startswith("~/") else ("", self.python)
            steps.append(f"opblame_python={home}{shlex.quote(rest)}")
        else:
            # Old boards have two Pythons, and the runtime in only one of them.
            steps.append(
                'opblame_python=; for opblame_try in python3 python python2; do command -v "$opblame_try" >/dev/null '
                '|| continue; : "${opblame_python:=$opblame_try}"; '
                f'if "$opblame_try" -B -c {shlex.quote(_FINDER)} {shlex.join(modules)} </dev/null >/dev/null 2>&1; '
                "then opblame_python=$opblame_try; break; fi; done"
            )
        steps.append(f'command -v "${{opblame_python:-python3}}" >/dev/null || {{ {_say(NO_PYTHON)}; exit 1; }}')
        steps.append(f'exec "$opblame_python" -B -c {shlex.quote(RECEIVER)}')
        return "{ " + "\n".join(steps) + "; }\n"


def has_module(python: str, module: str) -> bool:
    """Whether that Python of this machine has it, and numpy."""
    command = [os.path.expanduser(python), "-B", "-c", _FINDER, module]
    return not subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode


def portable(env: Mapping[str, str]) -> dict[str, str]:
    """Without the variables that belong to one machine, or to nobody else's eyes."""
    private = r"^(DY)?LD_|^PYTHON|^OPBLAME_|PATH$|HOME$|TOKEN|SECRET|PASSW|CREDENTIAL|_KEY|PROXY"
    return {key: value for key, value in env.items() if not re.search(private, key, re.IGNORECASE)}


def checked_env(env: Mapping[str, object]) -> dict[str, str]:
    for key, value in env.items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", key) or "\0" in str(value):
            raise UsageError(f"'{key}' cannot be set as an environment variable. Write --env NAME=VALUE.")
    return {key: str(value) for key, value in env.items()}


def _words(flag: str, text: str) -> list[str]:
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise UsageError(f"{flag} '{text}' cannot be split into words: {str(error).lower()}.") from None
    if not words:
        raise UsageError(f"{flag} is empty. Give it a value, or leave it out to run on this machine.")
    return words


def ssh_words(text: str) -> list[str]:
    words = _words("--ssh", text)
    if words[-1].startswith("-") or (len(words) > 1 and not words[0].startswith("-")):
        raise UsageError(f"--ssh '{text}' must be a destination, after any options: --ssh '-p 2222 user@host'.")
    if port := re.fullmatch(r"([^:/]+):(\d+)", words[-1]):
        return [*words[:-1], "-p", port[2], port[1]]
    return words
