"""A shell on a device that may have no Python. It holds the login and a folder, which goes when the shell does."""

from __future__ import annotations

import contextlib
import secrets
import shlex
import subprocess
import threading
from collections.abc import Mapping
from typing import Any

from opblame.clock import Clock
from opblame.errors import TargetError
from opblame.targets import failures
from opblame.targets.transport import NOT_ON_A_TERMINAL, Place

# The folder's path goes into the user's command, so it has no character that a shell would read.
_SCRIPT = """{{ {not_on_a_terminal}
for home in {chosen} "$TMPDIR" /tmp /data/local/tmp; do
  case $home in ''|[!/]*|*[!A-Za-z0-9_./-]*) continue;; esac
  if mkdir -m 700 "$home/opblame-{token}" 2>/dev/null; then folder=$home/opblame-{token}; break; fi
done
trap '[ -z "$folder" ] || {{ kill -9 "$(cat "$folder/pid")"; rm -rf "$folder"; }} >/dev/null 2>&1' EXIT
trap exit HUP INT TERM
printf '\\n%s|%s|%s|%s|%s\\n' ready''-{token} "$folder" "$(uname -s)" "$(uname -r)" "$(uname -m)"; }}
"""
_PATIENCE = 5.0


class Shell:
    """`address` is what the worker here needs to open further shells there, and `facts` are the device's."""

    def __init__(self, place: Place, env: Mapping[str, str], clock: Clock) -> None:
        try:
            self._process = subprocess.Popen(
                place.shell, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, bufsize=0
            )
        except OSError as error:
            raise failures.not_launched(place, place.shell[0], error) from None
        alarm = threading.Timer(min(max(clock.left, 0), threading.TIMEOUT_MAX), self._process.kill)
        alarm.daemon = True
        try:
            alarm.start()
            folder, *facts = self._greeting(place, env.get("TMPDIR", ""), clock)
            if not folder:
                raise TargetError(
                    f"No temporary folder can be made on {place.name}. Name one whose path has only letters, digits "
                    "and _.-/ with --env TMPDIR=PATH."
                )
        except BaseException:
            self.close()
            raise
        finally:
            alarm.cancel()
        self.address: dict[str, Any] = {"shell": place.shell, "folder": folder, "name": place.name}
        self.facts = dict(zip(("os", "kernel", "architecture"), facts, strict=False))

    def _greeting(self, place: Place, chosen: str, clock: Clock) -> list[str]:
        assert self._process.stdin and self._process.stdout
        token, said = secrets.token_hex(8), ""
        script = _SCRIPT.format(not_on_a_terminal=NOT_ON_A_TERMINAL, chosen=shlex.quote(chosen), token=token)
        with contextlib.suppress(BrokenPipeError):  # What the command printed says more.
            self._process.stdin.write(script.encode())
        for line in (failures.printable(each.decode(errors="replace")) for each in self._process.stdout):
            if line.startswith(f"ready-{token}|"):
                return line.strip().split("|")[1:]
            said = (said + line)[-16_000:]
        if clock.left <= 0:
            raise failures.silent(place)
        raise failures.not_started(place, self._process.wait(), said, needs="cat, mkdir and rm")

    def close(self) -> None:
        assert self._process.stdin and self._process.stdout
        self._process.stdin.close()
        try:
            self._process.wait(_PATIENCE)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._process.stdout.close()
