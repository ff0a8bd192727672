"""Settings are paths under torch. They hold for one job and are then taken back, so one process serves them all."""

from __future__ import absolute_import, division

import contextlib
import numbers

import torch

from ....worker.adapter import BadUsage, as_bool, as_int, describe, executed, unknown
from ....worker.hints import Any  # noqa: F401
from .loading import GETTERS, lines

# What chooses kernels, and a model's own code may change.
_WATCHED = sorted(GETTERS) + [
    "backends.mkldnn.enabled",
    "backends.cudnn.enabled",
    "backends.cudnn.benchmark",
    "backends.cudnn.deterministic",
    "backends.cudnn.allow_tf32",
    "backends.cuda.matmul.allow_tf32",
    "backends.quantized.engine",
]
_PARSERS = {bool: as_bool, int: as_int}  # type: dict[Any, Any]


def resolve(path):
    # type: (str) -> Any
    found = torch
    for part in filter(None, path.split(".")):
        found = getattr(found, part)
    return found


def read(key):
    # type: (str) -> Any
    """None where this release lacks it."""
    if key == "compile":  # a session applies it
        return None
    try:
        found = resolve(key)
        return resolve(GETTERS[key])() if key in GETTERS else found
    except (AttributeError, AssertionError, RuntimeError):
        return None


def write(key, value):
    # type: (str, Any) -> None
    executed(lines({key: value}), torch=torch)


def current():
    # type: () -> dict[str, Any]
    values = {key: read(key) for key in _WATCHED}
    return {key: value for key, value in values.items() if value is not None}


def changes(before):
    # type: (dict[str, Any]) -> dict[str, Any]
    return {key: value for key, value in current().items() if before.get(key) != value}


def check(settings):
    # type: (dict[str, Any]) -> dict[str, Any]
    typed = {}
    for key, value in settings.items():
        now = read(key)
        if not isinstance(now, (numbers.Number, str)) or key.endswith("__"):
            raise unknown("torch %s has no setting" % torch.__version__, key, list(current()))
        typed[key] = _PARSERS[type(now)](key, value) if type(now) in _PARSERS else value
        try:
            with applied({key: typed[key]}):
                pass
        except Exception as error:
            raise BadUsage("torch refuses the setting %s=%s: %s" % (key, value, describe(error)))
    return typed


@contextlib.contextmanager
def applied(settings):
    # type: (dict[str, Any]) -> Any
    before = {key: read(key) for key in settings}
    keys = [key for key in settings if before[key] is not None and before[key] != settings[key]]
    try:
        for key in keys:
            write(key, settings[key])
        yield
    finally:
        for key in keys:
            write(key, before[key])


def uses_tf32(device):
    # type: (Any) -> bool
    if device.type != "cuda" or torch.cuda.get_device_capability(device)[0] < 8:
        return False
    convolutions = ["backends.cudnn.allow_tf32", "backends.cudnn.conv.fp32_precision"]
    products = ["backends.cuda.matmul.allow_tf32", "backends.cuda.matmul.fp32_precision"]
    keys = products + convolutions if read("backends.cudnn.enabled") else products
    return any(read(key) in (True, "tf32") for key in keys)


def autocast_type(device):
    # type: (Any) -> str | None
    try:
        enabled, dtype = torch.is_autocast_enabled(device.type), torch.get_autocast_dtype(device.type)
    except (TypeError, AttributeError):  # before 2.4, each device had functions of its own
        on_cpu = device.type == "cpu"
        enabled = getattr(torch, "is_autocast_cpu_enabled" if on_cpu else "is_autocast_enabled", bool)()
        dtype = getattr(torch, "get_autocast_%s_dtype" % ("cpu" if on_cpu else "gpu"), lambda: torch.float16)()
    return str(dtype).split(".")[-1] if enabled else None
