"""The first code to run on the target: it makes the modules that came with it importable, and starts the supervisor."""

from __future__ import absolute_import, division

import base64
import importlib
import json
import sys
import types
import zlib

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401

PACKAGE = "opblame_worker"


class SourceImporter(object):
    """Imports from a mapping of relative paths to source, by both the old and the new import protocol."""

    def __init__(self, sources):
        # type: (dict[str, str]) -> None
        self.sources = sources

    def _path(self, name):
        # type: (str) -> str | None
        parts = name.split(".")
        if parts[0] != PACKAGE:
            return None
        paths = ["/".join(parts[1:] + ["__init__.py"]), "/".join(parts[1:]) + ".py"]
        return next((path for path in paths if path in self.sources), None)

    def find_spec(self, name, path=None, target=None):
        # type: (str, Any, Any) -> Any
        return importlib.import_module("importlib.machinery").ModuleSpec(name, self) if self._path(name) else None

    def create_module(self, spec):
        # type: (Any) -> None
        return None

    def exec_module(self, module):
        # type: (Any) -> None
        path = self._path(module.__name__) or ""
        if path.endswith("__init__.py"):
            module.__path__ = []
            module.__package__ = module.__name__
            if getattr(module, "__spec__", None):
                module.__spec__.submodule_search_locations = []
        exec(compile(self.sources[path], "<opblame>/" + path, "exec", 0, True), module.__dict__)

    def find_module(self, name, path=None):
        # type: (str, Any) -> Any
        return self if self._path(name) else None

    def load_module(self, name):
        # type: (str) -> Any
        if name not in sys.modules:
            sys.modules[name] = types.ModuleType(name)
            try:
                self.exec_module(sys.modules[name])
            except BaseException:
                del sys.modules[name]
                raise
        return sys.modules[name]


def boot(packed):
    # type: (str) -> None
    sources = json.loads(zlib.decompress(base64.b64decode(packed)).decode("utf-8"))
    sys.meta_path.insert(0, SourceImporter(sources))
    importlib.import_module(PACKAGE + ".worker.supervisor").main()
