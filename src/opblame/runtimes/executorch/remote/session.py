"""A trial: the model or a cut is lowered and run, or a .pte file is run as it is."""

from __future__ import absolute_import, division

import importlib
import io

import torch

from ....worker.adapter import Refused, placed
from ....worker.hints import Any  # noqa: F401
from ...torch.remote.arguments import tensors_in
from ...torch.remote.functions import check_writes
from ...torch.remote.session import TorchSession
from ...torch.remote.tensors import copy_of
from .lowering import Lowered, Program
from .modules import Cut, Whole

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
# The last whole model that was lowered, by what it was lowered for. Verifying runs it again and again.
_last = {}  # type: dict[str, Any]


class LoweredSession(TorchSession):
    """The whole model is fed with the strides that it was given. The option `memory_format` changes them."""

    def __init__(self, live, model, backend, settings, options):
        # type: (Any, Any, str, dict[str, Any], dict[str, Any]) -> None
        TorchSession.__init__(self, live, model, live.flags, options)
        self._backend, self._settings = backend, settings
        self._cut = None  # type: Any

    def _replay(self, values):
        # type: (dict[str, Any]) -> None
        if "forward" in self._plan:
            given = {name: values[name] for name in self._inputs}  # a replay drops what it has finished with
            TorchSession._replay(self, values)
            return values.update(given)
        names = [name for name in values if name not in self._constants]
        inputs = [values[name].contiguous() for name in names]
        if self._cut is None:
            cut = Cut(self._live, self._plan, self._constants, names, self._model.outputs)
            check_writes(self._live, self._plan, values, lambda _: dict(zip(cut.outputs, cut(*inputs))))
            self._cut = cut, Lowered(cut, inputs, self._backend, self._settings)
        values.update(self._results(self._cut[0], self._cut[1], inputs))

    def _forward(self, args, kwargs, values):
        # type: (Any, dict[str, Any], dict[str, Any]) -> None
        live, inputs = self._live, [values[name] for name in self._inputs]
        whole = Whole(live, self._plan["forward"])
        key = (live, self._settings, self._plan["forward"], [(each.shape, each.dtype) for each in inputs])
        if _last.get("key") != key:
            _last.clear()
            examples = [_laid_out(x, format).clone() for x, format in zip(inputs, self._exported_formats())]
            _last.update(lowered=Lowered(whole, examples, self._backend, self._settings), key=key)
        values.update(self._results(whole, _last["lowered"], self._as_asked(inputs)))

    def _exported_formats(self):
        # type: () -> list[str]
        """An exported program keeps its examples. Any other model is exported on contiguous ones."""
        leaves = importlib.import_module("torch.utils._pytree").tree_leaves(self._live.example)
        formats = ["contiguous" if x.is_contiguous() else "channels-last" for x in leaves if torch.is_tensor(x)]
        return formats or ["contiguous"] * len(self._inputs)

    def _as_asked(self, inputs):
        # type: (list[Any]) -> list[Any]
        format = self._options.get("memory_format")
        laid_out = [_laid_out(each, format) if format else each for each in inputs]
        self.details = {"laid_out": [name for name, old, new in zip(self._inputs, inputs, laid_out) if new is not old]}
        return laid_out

    def _results(self, module, lowered, inputs):
        # type: (Any, Any, list[Any]) -> Any
        if self._backend != "cpu":
            portable = filter(None, map(module.name_of, lowered.portable))
            self.details = dict(self.details, **placed(self._backend, portable, not lowered.has_delegate, "portable"))
        return zip(module.outputs, lowered.run(inputs)[-len(module.outputs) :])  # overwritten inputs come first


class ProgramSession(LoweredSession):
    """A .pte file. Its original says in which order an export puts the outputs."""

    def _forward(self, args, kwargs, values):
        # type: (Any, dict[str, Any], dict[str, Any]) -> None
        pytree = importlib.import_module("torch.utils._pytree")
        inputs = self._live.arguments(self._inputs, self._as_asked([copy_of(values[name]) for name in self._inputs]))
        ordered = [each for each in pytree.tree_leaves(inputs) if torch.is_tensor(each)]
        with io.open(self._model.path, "rb") as file:
            results = Program(file.read()).run(ordered)
        own = self._live.model(*args, **kwargs)
        places = [id(each) for each in pytree.tree_leaves(own) if torch.is_tensor(each)]
        if len(results) < len(places):
            raise Refused("the program gives %d tensors, and the original %d" % (len(results), len(places)))
        by_tensor, tensors = dict(zip(places, results[-len(places) :])), tensors_in(own)
        values.update((name, by_tensor[id(tensors[at])]) for name, at in self._plan["forward"]["picks"].items())


def _laid_out(tensor, format):
    # type: (Any, str) -> Any
    if format == "channels-last" and tensor.dim() in _CHANNELS_LAST:
        return tensor.contiguous(memory_format=_CHANNELS_LAST[tensor.dim()])
    return tensor.contiguous()
