"""The process that imports the runtime. It answers requests until it is killed or the runtime brings it down."""

from __future__ import absolute_import, division

import errno
import importlib
import os
import runpy
import select
import sys
import traceback

from . import machine, wire
from .adapter import BadUsage, Refused, Unavailable, describe
from .hints import Any  # noqa: F401

_PACKAGE = __name__.partition(".")[0]
# A trial that follows sooner would only have to ask for the same memory again.
_IDLE_SECONDS = 0.3
_KINDS = ((BadUsage, "usage"), (Unavailable, "unavailable"), (Refused, "refused"), (MemoryError, "memory"))


def failure(error):
    # type: (BaseException) -> dict[str, Any]
    """The reply for the exception being handled."""
    kind = next((kind for cls, kind in _KINDS if isinstance(error, cls)), "internal")
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        kind = "disk"
    return {"error": kind, "message": _text(traceback.format_exc() if kind == "internal" else describe(error))}


def _text(message):
    # type: (Any) -> Any
    return message.decode("utf-8", "replace") if isinstance(message, bytes) else message


def flush():
    # type: () -> None
    """Gets what Python and C have printed into the log before the reply leaves."""
    sys.stdout.flush()
    sys.stderr.flush()
    machine.call_libc("fflush", None)


def _start(runtime, part, device, replies):
    # type: (str, str, str, Any) -> Any
    """The adapter, or None. Either way the host has been told. `part` is "adapter" or "converter"."""
    importing, adapter = "numpy", None
    try:
        importlib.import_module("numpy")
        importing = runtime
        module = importlib.import_module("%s.runtimes.%s.remote.%s" % (_PACKAGE, runtime, part))
        adapter = (module.Runtime if part == "adapter" else module.Converter)(device)
        fingerprint = machine.fingerprint(with_gpu=adapter.device.lower() != "cpu")
        fingerprint.update(adapter.fingerprint())
        reply = {
            "version": str(adapter.version),
            "device": adapter.device,
            "settings_are_global": adapter.settings_are_global,
            "fingerprint": fingerprint,
        }
    except (BadUsage, Unavailable) as error:
        reply, adapter = failure(error), None
    except Exception as error:
        traceback.print_exc()
        message = _text("%s: %s" % (type(error).__name__, describe(error)))
        reply, adapter = {"error": "import", "module": importing, "message": message}, None
    flush()
    wire.write_frame(replies, reply)
    return adapter


def serve(command, store, requests, replies):
    # type: (dict[str, Any], Any, Any, Any) -> None
    adapter = _start(command["runtime"], command["part"], command["device"], replies)
    if adapter is None:
        return
    # These need numpy, whose absence has a message of its own above.
    from . import packing, trial

    def answer(request):
        # type: (dict[str, Any]) -> Any
        if request["do"] == "check":
            return {"value": adapter.check(request["settings"])}
        if request["do"] == "trial":
            return trial.run_trial(adapter, request, store.job, trial.Held(store.held), heartbeat)
        operation = getattr(adapter, "do_" + request["operation"])
        return {"value": operation(store.job, request["settings"], **request["arguments"])}

    def heartbeat():
        # type: () -> None
        wire.write_all(replies, wire.HEARTBEAT)

    def respond(request):
        # type: (dict[str, Any]) -> None
        session = None
        try:
            reply = answer(request)
            session = reply.pop("session", None)
            flush()
            packing.send(replies, reply)
        except Exception as error:
            flush()
            wire.write_frame(replies, failure(error))
        if session is not None:
            session.close()

    try:
        while True:
            respond(packing.receive(requests))
            if not wire.uninterrupted(select.select, [requests], [], [], _IDLE_SECONDS)[0]:
                machine.return_free_memory()
    except MemoryError as error:  # Half a request is still in the pipe, so this process cannot go on.
        wire.write_frame(replies, failure(error))


def run_script(folder, entry, argv):
    # type: (str, str, list[str]) -> int
    """As `python entry` would, in a process that has imported nothing. Returns the exit status."""
    os.chdir(folder)
    sys.path.insert(0, folder)
    sys.argv = [entry] + argv
    try:
        runpy.run_path(os.path.join(folder, entry), run_name="__main__")
    except SystemExit as leaving:
        if leaving.code is None or isinstance(leaving.code, int):
            return leaving.code or 0
        sys.stderr.write("%s\n" % leaving.code)
        return 1
    return 0
