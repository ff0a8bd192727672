"""A trial under torch.compile."""

from __future__ import absolute_import, division

import contextlib
import importlib
import json

import torch

from ....worker.adapter import BadUsage, Unavailable, describe, unknown
from ....worker.hints import Any  # noqa: F401
from .arguments import tensors_in
from .functions import Functions, check_writes, fresh_copies
from .session import TorchSession
from .watching import Watch

_MISSING_TOOLS = {
    "InvalidCxxCompiler": "Inductor needs a C++ compiler on the target. Install g++, or name one with --env CXX=PATH.",
    "TritonMissing": "Inductor needs Triton for a GPU. Install it beside torch on the target.",
}
# What the last whole model was compiled for.
_last = [None]  # type: list[Any]


class CompiledSession(TorchSession):
    """The whole model as its user compiles it, or a cut as functions that are compiled in the same way."""

    def __init__(self, live, model, flags, options):
        # type: (Any, Any, dict[str, Any], dict[str, Any]) -> None
        TorchSession.__init__(self, live, model, flags, options)
        self._backend, self._dynamo = flags.get("compile"), importlib.import_module("torch._dynamo")
        if self._backend and self._backend not in self._dynamo.list_backends(()):  # the model's file may register it
            raise unknown("torch.compile has no back end", self._backend, self._dynamo.list_backends(()))
        self._watched = self._plan.get("forward", {}).get("watched", {})
        self._functions = None  # type: Any
        # Compiled code is not guarded against a change of settings, and after eight variants none is made at all.
        key = (live, flags) if "forward" in self._plan and not self._watched else None
        if key is None or key != _last[0]:
            self._dynamo.reset()
            self._dynamo.utils.counters.clear()
        _last[0] = key

    def _replay(self, values):
        # type: (dict[str, Any]) -> None
        if "forward" in self._plan:
            return TorchSession._replay(self, values)
        if self._functions is None:
            self._functions = Functions(self._live, self._plan, self._model.outputs, self._backend)
            check_writes(self._live, self._plan, values, lambda given: self._functions.run(given, compiled=False))
        with _needing_tools():
            values.update(self._functions.run(fresh_copies(self._live, values)))

    def _forward(self, args, kwargs, values):
        # type: (Any, dict[str, Any], dict[str, Any]) -> None
        watch = Watch(self._live.modules, self._watched.values())
        with contextlib.closing(watch), self._live.compilers.compiled(self._backend) as model, _needing_tools():
            results = tensors_in(model(*args, **kwargs))
        values.update((name, results[index]) for name, index in self._plan["forward"]["picks"].items())
        values.update((name, watch.at(place)) for name, place in self._watched.items())
        if self._backend is not False and not self._dynamo.utils.counters["stats"]["unique_graphs"]:
            said = "torch.compile made no graph of this model, so it ran eagerly. --env TORCH_LOGS=dynamo shows why."
            self.details = {"notes": [said]}


@contextlib.contextmanager
def _needing_tools():
    # type: () -> Any
    try:
        yield
    except Exception as error:
        for name, advice in _MISSING_TOOLS.items():
            if name in type(error).__name__ or name in describe(error):
                raise Unavailable(advice)
        raise


def checked_backend(value):
    # type: (Any) -> Any
    if not hasattr(getattr(torch, "compiler", None), "disable"):
        raise BadUsage("The setting compile needs torch 2.1 or later, and this is %s." % torch.__version__)
    if value is not False and (not value or value is True or not hasattr(value, "lower")):
        raise BadUsage("The setting compile takes a back end's name, such as inductor, or false. It got %r." % (value,))
    return value


def portable_keywords(compilers):
    # type: (Any) -> dict[str, Any]
    """For each compiled module. None where they hold an object, such as a back end of the user's own."""
    found = {}
    for path, keywords in compilers.keywords.items():
        try:
            found[path] = json.loads(json.dumps(keywords))
        except (TypeError, ValueError):
            found[path] = None
    return found
