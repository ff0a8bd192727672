"""A message for each way in which a target fails to start or is lost."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from opblame.errors import OpblameError, TargetError, UsageError
from opblame.model.plugins import runtime_named
from opblame.targets.transport import IS_TERMINAL, NO_PYTHON, Place


class OutOfMemory(TargetError):
    """The trial did not fit in the target's memory. The connection still works, so a smaller one can follow."""


class CallFailed(TargetError):
    """The runtime refused, crashed or hung in one of an adapter's other jobs. The connection still works."""


_SSH = {
    r"IDENTIFICATION HAS CHANGED|Host key for .* has changed": (
        "The host key of {name} is not the one on record. If the device was reflashed or replaced, remove the old key "
        "with `ssh-keygen -R HOST` and connect once with ssh. If not, another machine is answering at its address."
    ),
    r"Host key verification failed": (
        "The host key of {name} is not known yet. Connect once with plain ssh, check the key and accept it."
    ),
    r"Permission denied \(|Permission denied, please|Too many authentication failures": (
        "The login to {name} failed. Check the user name, and the key or password, with plain ssh."
    ),
    r"Could not resolve hostname": "The name {name} could not be resolved. Check its spelling, or use the address.",
    r"connect to host .*Connection refused": (
        "{name} refused the connection. Check the port, and that sshd runs on the device."
    ),
    r"connect to host .*(timed out|No route|unreachable)|timed out during banner": (
        "{name} does not answer. Check that the device is on and on this network."
    ),
}


def printable(text: str) -> str:
    """A target's words without colours or anything else that would drive a terminal."""
    text = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", text)
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "", text)


def quoted(text: str, lines: int = 3) -> str:
    last = [line.strip()[:400] for line in printable(text).splitlines() if line.strip()][-lines:]
    return "".join(f"\n  {line}" for line in last)


def not_launched(place: Place, program: str, error: OSError) -> TargetError:
    if place.is_local:
        return TargetError(
            f"The Python '{program}' cannot be run: {error.strerror}. "
            "Give --python an interpreter, such as .venv/bin/python."
        )
    remedy = "Install OpenSSH's client" if place.ssh else "Check the first word of --via"
    return TargetError(f"'{program}' cannot be run: {error.strerror}. {remedy}.")


def not_started(place: Place, status: int | None, said: str, needs: str = "Python 2.7 or 3.5+") -> TargetError:
    """For a command that ended before the worker's greeting."""
    if NO_PYTHON in said:
        what = f"at '{place.python}'" if place.python else "(tried python3, python and python2)"
        return TargetError(f"There is no Python on {place.name} {what}. Give its path there with --python.")
    if IS_TERMINAL in said:
        return TargetError(f"'{place.via or place.ssh}' opens a terminal, which mangles data. Drop its -t and keep -i.")
    for pattern, message in _SSH.items():
        if not place.is_local and re.search(pattern, said):
            return TargetError(message.format(name=place.name) + quoted(said, 1))
    if place.is_local:
        return TargetError(
            f"'{place.python}' did not start as Python 2.7 or 3.5+ (exit status {status}). "
            f"Check that it runs on its own.{quoted(said)}"
        )
    if place.via and status == 0:
        return TargetError(
            f"'{place.via}' ended without reading its input. It must run the command that follows it and pass standard "
            f"input on, as `docker exec -i NAME` does with -i.{quoted(said)}"
        )
    return TargetError(
        f"No worker started on {place.name} (exit status {status}). "
        f"Check that `{_shell(place)}` gives a shell, with {needs}.{quoted(said)}"
    )


def silent(place: Place) -> TargetError:
    return TargetError(
        f"No answer came from {place.name} within the time limit. Check that `{_shell(place)}` gives a shell, "
        "and that no start-up file there waits for input."
    )


def _shell(place: Place) -> str:
    return f"{place.via or f'ssh {place.ssh}'} sh"


def lost(place: Place, status: int | None, said: str) -> TargetError:
    if status in (-9, 137):
        return TargetError(
            f"The worker on {place.name} was killed, most likely for lack of memory. "
            "Free some memory there or add swap, and run again."
        )
    if place.is_local:
        return TargetError(f"The worker ended unexpectedly (exit status {status}). Run again.{quoted(said)}")
    return TargetError(
        f"The link to {place.name} dropped. Check the network, and whether the device restarted, "
        f"then run again.{quoted(said, 1)}"
    )


def out_of_memory(place: Place) -> OutOfMemory:
    return OutOfMemory(
        f"The runtime on {place.name} ran out of memory or was killed (SIGKILL, which is how Linux frees memory). "
        "Free some memory there, add swap or use smaller inputs."
    )


def is_lack_of_memory(refusal: str) -> bool:
    """A request for a terabyte or more is a miscalculated shape, and so a fault."""
    words = (
        r"out of memory|OOM when allocating|(Failed to|can't|Cannot) allocate (memory|\d+ bytes)|bad.alloc|"
        r"ALLOC_FAILED|OUT_OF_(DEVICE_)?MEMORY"
    )
    return bool(re.search(words, refusal, re.IGNORECASE)) and not re.search(r"(size|allocate) \d{13}", refusal)


def short_of_memory(label: str, refusal: str) -> OutOfMemory:
    return OutOfMemory(
        f"{label} ran out of memory. Stop whatever else uses the device, or use smaller inputs.{quoted(refusal, 1)}"
    )


def reported(reply: Mapping[str, Any], log: str, place: Place, runtime: str, hello: Mapping[str, Any]) -> OpblameError:
    """For an error that the worker describes itself."""
    kind, message = reply["error"], printable(str(reply.get("message", "")))[-4000:]
    if kind == "usage":
        return UsageError(message)
    if kind == "unavailable":
        return TargetError(message + quoted(log))
    if kind == "refused":
        return CallFailed(message)
    if kind == "memory":
        return out_of_memory(place)
    if kind == "disk":
        folder = printable(str(hello.get("folder", "the temporary folder")))
        return TargetError(
            f"The disk on {place.name} is full or cannot be written ({folder}: {message}). "
            "Free some space, or choose another folder with --env TMPDIR=PATH."
        )
    if kind == "system":
        return TargetError(f"The system on {place.name} refused the worker: {message}. Put that right and run again.")
    if kind == "import":
        return _not_importable(str(reply.get("module")), message, place, runtime, hello)
    return TargetError(f"opblame's worker failed; this says nothing about {runtime}. Please report it:\n{message}")


def _not_importable(module: str, message: str, place: Place, runtime: str, hello: Mapping[str, Any]) -> TargetError:
    python = printable(f"Python {hello.get('python')} ({hello.get('executable')}) on {place.name}")
    facts = runtime_named(runtime)
    missing = re.search(r"No module named '?([\w.]+)", message)
    names = ("numpy",) if module == "numpy" else (runtime, *facts.modules)
    if not missing or missing[1].split(".")[0] not in names:
        return TargetError(
            f"{python} cannot import {'numpy' if module == 'numpy' else runtime}. "
            f"Repair that installation, or choose another with --python.{quoted(message)}"
        )
    if module == "numpy":
        return TargetError(f"{python} has no numpy. Install it there, or choose another Python with --python.")
    build = (
        f", or name a release ({runtime}==VERSION) for opblame to install" if place.is_local and facts.recipe else ""
    )
    return TargetError(
        f"{runtime} is not installed in {python}. Run `pip install {facts.package}` there, "
        f"or choose another Python with --python{build}."
    )
