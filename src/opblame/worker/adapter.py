"""What a runtime's module provides, and the ways in which it says no."""

from __future__ import absolute_import, division

import contextlib
import difflib
import signal

from .hints import Any  # noqa: F401


class Refused(Exception):
    """The runtime would not load or run this model. Any other exception is taken for a fault of opblame's.

    An optional second argument is the details. With {"see_log": True}, the reason is what the runtime printed last.
    """


class Crashed(Exception):
    """A program that the adapter started was killed. The arguments are a message and the signal's name."""


class Built(Exception):
    """The runtime accepted the model and cannot execute it here. An optional second argument is the details."""


class BadUsage(Exception):
    """A setting, device or file cannot be used as the user gave it."""


class Unavailable(Exception):
    """The runtime or the device does not work on this machine, whatever the model."""


def describe(error):
    # type: (BaseException) -> str
    try:
        return str(error).strip() or type(error).__name__
    except UnicodeError:
        return repr(error)


def signal_name(number):
    # type: (int) -> str
    names = [name for name in dir(signal) if name.startswith("SIG") and "_" not in name]
    return next((name for name in sorted(names) if getattr(signal, name) == number), "signal %d" % number)


@contextlib.contextmanager
def refusals():
    # type: () -> Any
    """Goes around calls into the runtime, and nothing else."""
    try:
        yield
    except (Refused, Crashed, Built, BadUsage, Unavailable):
        raise
    except Exception as error:
        raise Refused(describe(error))


def executed(lines, **scope):
    # type: (Any, **Any) -> dict[str, Any]
    """The names after running a runtime's `lines`. So the code that a fix shows is the code that was verified."""
    exec("\n".join(lines), scope)
    return scope


def unknown(kind, name, known, advice=""):
    # type: (str, str, Any, str) -> BadUsage
    """The error for a name that is not among those known, with the nearest one."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(str(name).lower(), list(by_lower), 1)
    hint = "Did you mean %s?" % by_lower[close[0]] if close else advice or "Choose from %s." % ", ".join(sorted(known))
    return BadUsage("%s '%s'. %s" % (kind, name, hint))


def as_bool(key, value):
    # type: (str, Any) -> bool
    word = str(value).lower()
    if word not in ("true", "false", "1", "0"):
        raise BadUsage("The setting %s takes true or false, not '%s'." % (key, value))
    return word in ("true", "1")


def as_int(key, value):
    # type: (str, Any) -> int
    try:
        return int(str(value))
    except ValueError:
        raise BadUsage("The setting %s takes a whole number, not '%s'." % (key, value))


def as_names(key, value):
    # type: (str, Any) -> list[str]
    if isinstance(value, str):
        value = [name.strip(" '\"") for name in value.strip("[]").split(",")]
    if not isinstance(value, list) or not all(isinstance(name, str) for name in value):
        raise BadUsage("The setting %s takes names separated by commas, not '%s'." % (key, value))
    return [name for name in value if name]


class Model(object):
    """A package on disk. `path` is its entry, `outputs` are the runtime's names, and `arguments` is the package's.

    `feeds` is what the model is about to be run on, for runtimes that must know shapes in order to load.
    `sketched` are the outputs for which `Session.run` may give a `sketch.Sketched`, made on the device.
    """

    def __init__(self, format, folder, path, outputs, arguments, feeds):
        # type: (str, str, str, list[str], dict[str, Any], dict[str, Any]) -> None
        self.format = format
        self.folder = folder
        self.path = path
        self.outputs = outputs
        self.arguments = arguments
        self.feeds = feeds
        self.sketched = []  # type: list[str]


def placed(device, on_cpu, took_none, instead="cpu"):
    # type: (str, Any, bool, str) -> dict[str, Any]
    """The `details` of a session on an accelerator. `on_cpu` has the user's names of the nodes that fell back."""
    return {"placement": {"device": device, "on_cpu": sorted(set(on_cpu)), "took_none": took_none, "instead": instead}}


class Session(object):
    """A loaded model. `precision` and `details` are read after the last run, and go into the Outcome."""

    precision = {}  # type: dict[str, str]
    details = {}  # type: dict[str, Any]

    def run(self, feeds):
        # type: (dict[str, Any]) -> list[Any]
        """The model's outputs in order: arrays, or lists of arrays. They may be views that the next run overwrites."""
        raise NotImplementedError

    def close(self):
        # type: () -> None
        """Frees what garbage collection would not."""


class Adapter(object):
    """A runtime on one device. The constructor imports it, and raises Unavailable or BadUsage if it must.

    `Target.call("freeze", files, **arguments)` runs the method `do_freeze(self, folder, settings, **arguments)`,
    where `folder` holds the files until it returns. Arguments and results are JSON with arrays and bytes in it.
    """

    version = ""
    # True if settings cannot be taken back, so that other settings need another process.
    settings_are_global = False
    # True if a model is loaded for the shapes of `Model.feeds`, so that other shapes need another load.
    loads_for_shapes = False

    def __init__(self, device):
        # type: (str) -> None
        self.device = device

    def fingerprint(self):
        # type: () -> dict[str, str]
        """What the runtime knows better than the machine does, such as "cuda" and "cudnn"."""
        return {}

    def check(self, settings):
        # type: (dict[str, Any]) -> dict[str, Any]
        """The settings as typed JSON. Raises BadUsage for an unknown key or a value that does not fit."""
        raise NotImplementedError

    def takes(self, key, value):
        # type: (str, Any) -> bool
        """Whether this release has a setting that another one has typed. A reproducer passes over the rest."""
        try:
            return bool(self.check({key: value}))
        except BadUsage:
            return False

    def load(self, model, settings, options):
        # type: (Model, dict[str, Any], dict[str, Any]) -> Session
        raise NotImplementedError
