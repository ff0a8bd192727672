"""A trial: the model's real forward if it is whole, else a replay of the chosen steps."""

from __future__ import absolute_import, division

import torch

from ...adapter import Session, refusals
from . import settings
from .arguments import tensors_in
from .replay import replay
from .sketches import can_sketch, sketches
from .tensors import from_array, to_array

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401

_SMALLEST_BLOCK = 512


class TorchSession(Session):
    """The package's `forward` lists the model's inputs, and where each output lies in its result."""

    def __init__(self, live, model, flags, options):
        # type: (Any, Any, dict[str, Any], dict[str, Any]) -> None
        self._live, self._model, self._flags, self._options = live, model, flags, options
        self._plan, self._layouts = model.arguments, model.arguments["layouts"]
        self._constants = {name: self._tensor(name, array) for name, array in self._plan["constants"].items()}
        self._constants.update((name, live.weights[name]) for name in self._plan["weights"])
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
                self._mark_free_blocks()
            replay(self._plan["steps"], values, live, self._layouts, keep=set(outputs))
            if forward:
                live.reset()
                args, kwargs = live.arguments(self._inputs, given)
                results = tensors_in(live.model(*args, **kwargs))
                values.update((name, results[index]) for name, index in forward["picks"].items())
            on_device = [name for name in self._model.sketched if values[name].is_cuda and can_sketch(values[name])]
            sketched = dict(zip(on_device, sketches([values[name] for name in on_device])))
            return [sketched[name] if name in sketched else to_array(values[name]) for name in outputs]

    @property
    def _inputs(self):
        # type: () -> list[str]
        return list(self._plan.get("forward", {}).get("inputs", ()))

    def _mark_free_blocks(self):
        # type: () -> None
        """Leaves the caching allocator no free block but marked ones, in both its pool of small and of large blocks."""
        outputs = [each for each in self._options.get("outputs", ()) if each]
        sizes = [8 * int(torch.Size(each["shape"]).numel()) + _SMALLEST_BLOCK for each in outputs]
        torch.cuda.empty_cache()
        blocks = []
        for size in sizes + [64 << 20]:
            blocks.append(self._marked(size))
        # Gaps between live tensors are found by asking for ever smaller blocks until the allocator must grow.
        for size in (16 << 20, (1 << 20) + _SMALLEST_BLOCK, 1 << 20, 32 << 10, _SMALLEST_BLOCK):
            reserved = _reserved()
            while _reserved() == reserved:
                blocks.append(self._marked(size))
        del blocks[:]

    def _marked(self, size):
        # type: (int) -> Any
        return torch.empty(size, dtype=torch.uint8, device=self._live.device).fill_(self._options["marker"])


def _reserved():
    # type: () -> int
    return int((getattr(torch.cuda, "memory_reserved", None) or torch.cuda.memory_cached)())
