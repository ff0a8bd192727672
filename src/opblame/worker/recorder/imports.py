"""Runs at the start of each of the application's Pythons, and installs a hook when its runtime is imported."""

from __future__ import absolute_import, division

import os
import sys

from ..hints import Any  # noqa: F401

settings = {}  # type: dict[str, Any]


def start(own_file, out, calls, hooks):
    # type: (str, bytes, int, dict[str, str]) -> None
    home = os.path.realpath(os.path.dirname(own_file))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != home]
    settings.update(out=getattr(os, "fsdecode", str)(out), calls=calls)
    watcher = Watcher(hooks)
    sys.meta_path.insert(0, watcher)
    for name in [name for name in hooks if name in sys.modules]:
        watcher.imported(name)
    _run_the_shadowed_sitecustomize()


def _run_the_shadowed_sitecustomize():
    # type: () -> None
    settings["module"] = sys.modules.pop("sitecustomize")  # Python 2 empties a module that nothing refers to.
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if "sitecustomize" not in str(error):
            raise
    finally:
        sys.modules.setdefault("sitecustomize", settings["module"])


class Watcher(object):
    """Finds nothing itself: it lets the usual finders work, and acts once the module has run."""

    def __init__(self, hooks):
        # type: (dict[str, str]) -> None
        self._hooks = hooks
        self._busy = set()  # type: set[str]

    def imported(self, name):
        # type: (str) -> None
        package = __name__.rpartition(".")[0]
        try:
            __import__(package + ".tap")
            hook = "%s.runtimes.%s.remote.hook" % (package.partition(".")[0], self._hooks[name])
            guarded = sys.modules[package + ".tap"].guarded
            guarded(name, lambda: __import__(hook) and sys.modules[hook].install(sys.modules[name]))
        except Exception:  # The recorder's own files are gone, as when the application outlives its launcher.
            pass

    def _unwatched(self, name, action):
        # type: (str, Any) -> Any
        self._busy.add(name)
        try:
            return action()
        finally:
            self._busy.discard(name)

    def find_spec(self, name, path=None, target=None):
        # type: (str, Any, Any) -> Any
        if name not in self._hooks or name in self._busy:
            return None
        finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
        specs = (finder.find_spec(name, path, target) for finder in finders)
        spec = self._unwatched(name, lambda: next((spec for spec in specs if spec is not None), None))
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec, self)
        return spec

    def find_module(self, name, path=None):
        # type: (str, Any) -> Any
        if sys.version_info[0] > 2 or name not in self._hooks or name in self._busy:
            return None
        return self if self._unwatched(name, lambda: __import__("pkgutil").find_loader(name)) else None

    def load_module(self, name):
        # type: (str) -> Any
        self._unwatched(name, lambda: __import__(name))
        self.imported(name)
        return sys.modules[name]


class _Loader(object):
    """Stands in for a module's loader until the module runs."""

    def __init__(self, spec, watcher):
        # type: (Any, Watcher) -> None
        self._spec, self._loader, self._watcher = spec, spec.loader, watcher

    def __getattr__(self, name):
        # type: (str) -> Any
        return getattr(self._loader, name)

    def exec_module(self, module):
        # type: (Any) -> None
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        self._watcher.imported(self._spec.name)
