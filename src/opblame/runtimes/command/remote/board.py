"""Files and programs on a device that has only a shell. Each step is a shell of its own, through the host's login."""

from __future__ import absolute_import, division

import os
import posixpath
import shlex
import subprocess
import uuid

from ....worker.adapter import Unavailable
from ....worker.hints import Any  # noqa: F401


class Board(object):
    """Paths are relative to `folder`, which the host made and will remove."""

    def __init__(self, told):
        # type: (dict[str, Any]) -> None
        self.folder, self.name, self._shell, self._env = told["folder"], told["name"], told["shell"], told["env"]
        self._mark = uuid.uuid4().hex

    def path(self, name):
        # type: (str) -> str
        return str(posixpath.join(self.folder, name))

    def _quoted(self, name):
        # type: (str) -> str
        return shlex.quote(self.path(name))

    def _talk(self, script, data=b""):
        # type: (str, Any) -> bytes
        """What the script prints. `data` waits until the shell has read all of it, since a shell reads ahead."""
        child = subprocess.Popen(self._shell, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        assert child.stdin and child.stdout
        mark = self._mark.encode()
        try:
            child.stdin.write(
                os.fsencode("{ echo %s; { %s\n} && printf %s; exit; }\n" % (self._mark, script, self._mark))
            )
            child.stdin.flush()
        except OSError:
            pass
        for line in iter(child.stdout.raw.readline, b""):  # type: ignore[attr-defined]
            if line.rstrip().endswith(mark):
                break
        printed, said = child.communicate(data)
        if not printed.endswith(mark):
            raise Unavailable(
                "The shell on %s stopped short: %s. Check the link, and that its disk has room."
                % (self.name, said.decode("utf-8", "replace").strip()[-300:] or "it said nothing")
            )
        return printed[: -len(mark)]

    def remove(self, name):
        # type: (str) -> None
        self._talk("rm -rf %s" % self._quoted(name))

    def put(self, name, data, then="true"):
        # type: (str, Any, str) -> None
        folder = self._quoted(posixpath.dirname(name))
        self._talk("mkdir -p %s && cat > %s && %s" % (folder, self._quoted(name), then), data)

    def put_twice(self, stem, header, data):
        # type: (str, bytes, Any) -> None
        """As `stem.bin`, and after the header as `stem.npy`. The data crosses the link once."""
        octal = "".join("\\%03o" % byte for byte in header)
        paths = self._quoted(stem + ".bin"), self._quoted(stem + ".npy")
        self.put(stem + ".bin", data, "{ printf '%s' && cat %s; } > %s" % (octal, paths[0], paths[1]))

    def run(self, words, wanted, env=()):
        # type: (list[str], list[str], Any) -> tuple[int, str, dict[str, bytes]]
        """The exit status, what the program printed, and those of the `wanted` files in outputs/ that it wrote."""
        pid, log, outputs = (self._quoted(name) for name in ("pid", "log", "outputs"))
        exports = "".join("export %s=%s; " % (key, shlex.quote(value)) for key, value in dict(env, **self._env).items())
        steps = [
            '[ ! -f %s ] || kill -9 "$(cat %s)" 2>/dev/null' % (pid, pid),  # One that hung.
            "rm -rf %s && mkdir %s || exit" % (outputs, outputs),
            "( %sexec %s ) </dev/null >%s 2>&1 &" % (exports, " ".join(map(shlex.quote, words)), log),
            "echo $! >%s; wait $! 2>/dev/null; echo $?; rm -f %s; cat %s" % (pid, pid, log),
            "for name in %s; do" % " ".join(wanted or ["-"]),
            '[ ! -f %s/$name ] || { echo "-%s$name"; cat %s/$name || exit; }; done' % (outputs, self._mark, outputs),
        ]
        parts = self._talk("\n".join(steps)).split(("-" + self._mark).encode())
        status, _, printed = parts[0].decode("utf-8", "replace").partition("\n")
        named = (each.partition(b"\n") for each in parts[1:])
        return int(status), printed, {name.decode(): data for name, _, data in named}
