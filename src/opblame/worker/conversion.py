"""What a runtime's converter provides."""

from __future__ import absolute_import, division

import io
import os
import shutil
import subprocess
import tempfile

from .adapter import Adapter, Crashed, Model, Refused, signal_name
from .hints import Any  # noqa: F401
from .machine import call_libc

_LAST_LINES = 3


class ConverterAdapter(Adapter):
    """A converter, with a `version` and a `check` as a runtime has. The constructor finds it."""

    def convert(self, model, settings, folder):
        # type: (Model, dict[str, Any], str) -> tuple[str, dict[str, Any]]
        """Writes the runtime's files in the empty `folder`. Returns the one to load, and arguments for the adapter.

        Among those, "precision" is as a session's, and "warnings" are lines of the converter's for the report.
        """
        raise NotImplementedError

    def do_convert(self, job, settings, format, entry, outputs, arguments):
        # type: (str, dict[str, Any], str, str, list[str], dict[str, Any]) -> dict[str, Any]
        model, folder = Model(format, job, os.path.join(job, entry), outputs, arguments, {}), tempfile.mkdtemp()
        try:
            made, more = self.convert(model, settings, folder)
            return {"entry": made, "arguments": more, "files": files_in(folder)}
        except Refused as error:
            return {"status": "refused", "message": error.args[0]}
        except Crashed as error:
            return {"status": "crashed", "message": error.args[0], "signal": error.args[1]}
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def files_in(folder):
    # type: (str) -> dict[str, Any]
    found = {}
    for path in (os.path.join(root, name) for root, _, names in os.walk(folder) for name in names):
        with io.open(path, "rb") as file:
            found[os.path.relpath(path, folder)] = memoryview(file.read())
    return found


def run_converter(name, program, made, cwd=None):
    # type: (str, Any, Any, str | None) -> list[str]
    """The lines that it printed. Its exit status of 0 proves nothing, so `made()` must hold too.

    `program` is a command's words, or a function to call in a process of its own.
    """

    def called():
        # type: () -> None
        program()
        call_libc("fflush", None)

    words, before = (["true"], called) if callable(program) else (program, None)
    with io.open(os.devnull) as nothing, tempfile.TemporaryFile() as log:
        child = subprocess.Popen(words, cwd=cwd, preexec_fn=before, stdin=nothing, stdout=log, stderr=log)
        child.wait()
        log.seek(0)
        lines = [line.strip() for line in log.read().decode("utf-8", "replace").splitlines() if line.strip()]
    said = " | ".join(line[:300] for line in lines[-_LAST_LINES:])
    if child.returncode < 0:
        signal = signal_name(-child.returncode)
        raise Crashed("%s was killed by %s: %s" % (name, signal, said), signal)
    if child.returncode or not made():
        how = "exited with status %d" % child.returncode if child.returncode else "wrote no model"
        raise Refused("%s %s: %s" % (name, how, said))
    return lines
