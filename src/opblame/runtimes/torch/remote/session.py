"""A trial: the model's real forward if it is whole, else a replay of the chosen steps."""

from __future__ import absolute_import, division

import torch

from ....worker.adapter import Session, refusals
from ....worker.hints import Any  # noqa: F401
from . import settings, twin
from .arguments import tensors_in
from .marking import mark_free_memory
from .replay import replay
from .sketches import can_sketch, sketches
from .tensors import from_array, is_float, to_array


class TwinSession(Session):
    """The whole model on the CPU in float64."""

    def __init__(self, live, model):
        # type: (Any, Any) -> None
        self._live, self._outputs, self._forward = live, model.outputs, model.arguments["forward"]

    def run(self, feeds):
        # type: (dict[str, Any]) -> list[Any]
        live, names = self._live, self._forward["inputs"]
        narrow = next((weight.dtype for weight in live.weights.values() if is_float(weight)), torch.float32)
        live.reset()
        with torch.no_grad(), refusals(), twin.twinned(live.model, narrow, kept=live.widened):
            args, kwargs = live.arguments(
                names, [twin.widened(from_array(feeds[name], {}, twin.CPU)) for name in names]
            )
            results = tensors_in(live.model(*args, **kwargs))
            return [to_array(results[self._forward["picks"][name]]) for name in self._outputs]


class TorchSession(Session):
    """A model or a cut. The package's `forward` lists the model's inputs, and where each output lies in its result."""

    def __init__(self, live, model, flags, options):
        # type: (Any, Any, dict[str, Any], dict[str, Any]) -> None
        self._live, self._model, self._flags, self._options = live, model, flags, options
        self._plan, self._layouts = model.arguments, model.arguments["layouts"]
        self._constants = {name: self._tensor(name, array) for name, array in self._plan["constants"].items()}
        self._constants.update((name, live.weights[name]) for name in self._plan["weights"])
        self._plugs = []  # type: list[Any]
        with settings.applied(flags):
            self.precision = {"contraction": "tf32"} if settings.uses_tf32(live.device) else {}

    def _tensor(self, name, array):
        # type: (str, Any) -> Any
        return from_array(array, self._layouts.get(name, {}), self._live.device)

    def run(self, feeds):
        # type: (dict[str, Any]) -> list[Any]
        live, outputs, forward = self._live, self._model.outputs, self._plan.get("forward")
        values = dict(self._constants)
        values.update((name, self._tensor(name, array)) for name, array in feeds.items())
        given = [self._tensor(name, feeds[name]) if self._plan["steps"] else values[name] for name in self._inputs]
        with settings.applied(self._flags), torch.no_grad(), refusals():
            live.reset()
            if "marker" in self._options and live.device.type == "cuda":
                self._plugs = []
                self._plugs = mark_free_memory(live.device, self._options["marker"], self._options.get("outputs", ()))
            self._replay(values)
            if forward:
                live.reset()
                args, kwargs = live.arguments(self._inputs, given)
                self._forward(args, kwargs, values)
            on_device = [name for name in self._model.sketched if values[name].is_cuda and can_sketch(values[name])]
            sketched = dict(zip(on_device, sketches([values[name] for name in on_device])))
            return [sketched[name] if name in sketched else to_array(values[name]) for name in outputs]

    def _replay(self, values):
        # type: (dict[str, Any]) -> None
        replay(self._plan["steps"], values, self._live, self._layouts, keep=set(self._model.outputs))

    def _forward(self, args, kwargs, values):
        # type: (Any, dict[str, Any], dict[str, Any]) -> None
        results = tensors_in(self._live.model(*args, **kwargs))
        values.update((name, results[index]) for name, index in self._plan["forward"]["picks"].items())

    @property
    def _inputs(self):
        # type: () -> list[str]
        return list(self._plan.get("forward", {}).get("inputs", ()))
