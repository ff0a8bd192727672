"""Where a model is compiled, and how. Reproducers hold a copy of this."""

from __future__ import absolute_import, division

import contextlib
import sys

import torch

from ....worker.hints import Any  # noqa: F401


class Compilers(object):
    """Takes torch.compile's wrappers off a model, which leaves the user's own modules under their own names.

    `model` is what is left. `keywords` has torch.compile's for each module that was compiled, by its path.
    A `backend` below is the setting `compile`: None leaves the model as it came, and False runs it eagerly.
    """

    def __init__(self, model):
        # type: (Any) -> None
        self._root, self._wrappers = {"": model}, []  # type: dict[str, Any], list[Any]
        self.keywords = {}  # type: dict[str, dict[str, Any]]
        self._disabled = set()  # type: set[str]
        if "torch._dynamo" in sys.modules:
            self._take_off(self._root, "", "")
        self.model = self._root[""]

    def _take_off(self, table, key, path):
        # type: (Any, str, str) -> None
        while "_orig_mod" in table[key]._modules:
            self._replace(table, key, table[key]._orig_mod, path, table[key].dynamo_ctx)
        module = table[key]
        for name in ("_compiled_call_impl", "forward"):
            method = getattr(module, name, None)
            function = getattr(method, "__func__", method)
            if getattr(function, "_torchdynamo_disable", False):
                self._disabled.add(path)
            elif _context_of(function) is not None:
                plain = function._torchdynamo_orig_callable  # type: ignore[union-attr]
                plain = plain if function is method else plain.__get__(module)
                vars(module)[name] = method
                self._replace(vars(module), name, plain if name == "forward" else None, path, _context_of(function))
        for name, child in list(module._modules.items()):
            if child is not None:
                self._take_off(module._modules, name, path + "." + name if path else name)

    def _replace(self, table, key, plain, path, context):
        # type: (Any, str, Any, str, Any) -> None
        compiles = context.callback is not None
        if compiles:
            self.keywords.setdefault(path, _keywords_of(context))
        else:
            self._disabled.add(path)
        self._wrappers.append((table, key, table[key], plain, compiles))
        table[key] = plain

    def put_back(self, compiling=True):
        # type: (bool) -> Any
        """The model as it came. Without `compiling`, it gets only the wrappers that keep a module eager."""
        for table, key, wrapper, _, compiles in reversed(self._wrappers):
            if compiling or not compiles:
                table[key] = wrapper
        return self._root[""]

    @contextlib.contextmanager
    def compiled(self, backend):
        # type: (Any) -> Any
        """The whole model, to be called."""
        try:
            model = self.put_back(backend is None)
            yield torch.compile(model, **self._with(backend)) if backend else model
        finally:
            for table, key, _, plain, _ in self._wrappers:
                table[key] = plain

    def keywords_at(self, path, backend):
        # type: (str, Any) -> dict[str, Any] | None
        """For a call that the module at `path` makes. None if it runs eagerly."""
        parts = path.split(".")
        around = [".".join(parts[:count]) for count in range(len(parts) + 1)]
        if backend is False or self._disabled.intersection(around):
            return None
        if backend:
            return self._with(backend)
        return next((self.keywords[each] for each in around if each in self.keywords), None)

    def _with(self, backend):
        # type: (str) -> dict[str, Any]
        """Options belong to one back end. How the model is traced stays."""
        own = self.keywords.get("", {})
        kept = {key: own[key] for key in own if key in ("dynamic", "fullgraph") or own["backend"] == backend}
        return dict(kept, backend=backend)


def _context_of(function):
    # type: (Any) -> Any
    if not hasattr(function, "_torchdynamo_orig_callable") or not getattr(function, "__closure__", None):
        return None
    cell = dict(zip(function.__code__.co_freevars, function.__closure__)).get("self")
    return cell.cell_contents if cell is not None and hasattr(cell.cell_contents, "callback") else None


def _keywords_of(context):
    # type: (Any) -> dict[str, Any]
    backend = context.callback
    for link in ("_torchdynamo_orig_backend", "_torchdynamo_orig_callable"):  # its name in new and in old releases
        while hasattr(backend, link):
            backend = getattr(backend, link)
    found = {"backend": backend, "dynamic": getattr(backend, "dynamic", None)}
    if hasattr(backend, "compiler_fn"):
        registered = sys.modules["torch._dynamo.backends.registry"]._COMPILER_FNS.get(backend.compiler_name)
        found["backend"] = backend.compiler_name if registered is backend.compiler_fn else backend.compiler_fn
        found.update(backend.kwargs)
    elif getattr(backend, "compiler_name", "") == "inductor":
        found.update(backend="inductor", options=backend.config or None)
    found["fullgraph"] = getattr(context, "fullgraph", None) or None
    return {key: value for key, value in found.items() if value is not None}
