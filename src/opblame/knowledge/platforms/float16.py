"""What a device that stores every tensor in float16 will make of a model. An x86 runtime keeps float32 inside."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from opblame.clock import Clock
from opblame.judge.alterations import Overflowing
from opblame.judge.arithmetic import Arithmetic
from opblame.judge.compare import relative_error
from opblame.knowledge.platforms.evaluation import evaluate
from opblame.model.graph import Graph, Node
from opblame.model.topology import Topology
from opblame.model.values import Array, Calculator, Tensors, Value, is_float

LARGEST = float(np.finfo(np.float16).max)
# No activation is this low. It is a mask, which means minus infinity anyway.
_MASK = -1e9
# A clamp that hides an overflow is no part of what the model means.
_UNCLAMPED = Overflowing(Arithmetic())


@dataclass
class Run:
    """One replay. `peaks` are the nodes' results past float16's range, and `losses` what storing each result cost."""

    outputs: dict[str, Array] = field(default_factory=dict)
    peaks: dict[Node, float] = field(default_factory=dict)
    losses: dict[Node, float] = field(default_factory=dict)
    stops_at: Node | None = None


@dataclass(frozen=True)
class Forecast:
    """`overflows` become infinite in a real run. `hidden` would too, once those before them are mended.

    With `keep` in float32, the outputs are `error_if_kept` off. `masks` overflow and do no harm.
    """

    error: float
    overflows: dict[Node, float]
    hidden: dict[Node, float]
    masks: Sequence[Node]
    keep: Sequence[Node]
    error_if_kept: float
    losses: dict[Node, float]
    stops_at: Node | None


def is_half(graph: Graph) -> bool:
    dtypes = (*(each.dtype for each in graph.inputs), *(array.dtype for array in graph.constants.values()))
    return any(dtype == np.float16 for dtype in dtypes)


def forecast(
    graph: Graph, samples: Sequence[Tensors], clock: Clock, *, only_overflows: bool = False
) -> Forecast | None:
    """A float32 model is taken as converted whole. With `only_overflows`, None if no value is out of range."""
    topology, everything = Topology(graph), set(graph.nodes)

    def runs(keep: Collection[Node]) -> list[Run]:
        return [_replay(_Storing(graph, {*keep, *topology.static_nodes}), feeds, clock) for feeds in samples]

    def error_of(found: Sequence[Run]) -> float:
        pairs = (
            (run.outputs[name], wide.outputs[name])
            for run, wide in zip(found, true, strict=True)
            for name in wide.outputs
            if name in run.outputs
        )
        return max((relative_error(*pair) for pair in pairs), default=0.0)

    def around(nodes: Collection[Node]) -> list[Node]:
        """A value must stay wide until it is back in range."""
        readers = (reader for node in nodes for name in node.outputs for reader in topology.consumers.get(name, ()))
        return topology.ordered(node for node in (*nodes, *readers) if not node.reads_only_shapes)

    true = runs(everything)
    if not (large := _largest(true)) and only_overflows:
        return None
    stored = runs(())
    error, overflows = error_of(stored), _largest(stored)
    masks = [node for node, peak in large.items() if peak <= _MASK]
    keep = around([node for node in {**large, **overflows} if node not in masks])
    kept = error_of(runs(keep)) if keep else error
    if masks and kept > 0.01 and (with_masks := error_of(runs(wider := around([*large, *overflows])))) < kept / 2:
        masks, keep, kept = [], wider, with_masks
    overflows = {node: overflows[node] for node in topology.ordered(overflows) if node not in masks}
    hidden = {node: large[node] for node in topology.ordered(large) if node not in overflows and node not in masks}
    losses = {node: max(run.losses.get(node, 0.0) for run in stored) for node in graph.nodes}
    stops_at = next(filter(None, (run.stops_at for run in true)), None)
    return Forecast(error, overflows, hidden, masks, keep, kept, losses, stops_at)


def _largest(runs: Sequence[Run]) -> dict[Node, float]:
    return {node: max((each.peaks.get(node, 0.0) for each in runs), key=abs) for run in runs for node in run.peaks}


def _replay(storing: _Storing, feeds: Tensors, clock: Clock) -> Run:
    run = storing.run
    for node, values in evaluate(cast(Graph, storing), feeds):
        clock.check()
        run.stops_at = run.stops_at or (None if values else node)
        run.outputs |= {
            name: each.wide for name, each in values.items() if name in storing.outputs and each.items is None
        }
    return run


class _Storing:
    """The graph, with what each node reads and writes rounded to float16. Nodes in `keep` neither round nor clamp."""

    def __init__(self, graph: Graph, keep: Collection[Node]) -> None:
        self._graph, self._keep, self._is_half, self.run = graph, keep, is_half(graph), Run()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._graph, name)

    def _is_narrow(self, value: Value | None) -> bool:
        if value is None or value.items is not None or not is_float(value.dtype):
            return False
        return value.dtype == np.float16 or (not self._is_half and value.dtype.itemsize == 4)

    def meaning(self, node: Node, inputs: Sequence[Value | None], calculator: Calculator) -> list[Value]:
        if node not in self._keep:
            inputs = [self._read(name, value) for name, value in zip(node.inputs, inputs, strict=True)]
        results = list(self._graph.meaning(node, inputs, calculator))
        for place, value in enumerate(results):
            if self._is_narrow(value):
                if node in self._keep and value.dtype == np.float16:
                    value = results[place] = _UNCLAMPED(node, inputs, value)
                finite = value.wide[np.isfinite(value.wide)]
                peak = float(max(finite.min(initial=0), finite.max(initial=0), key=abs))
                if abs(peak) >= LARGEST + 16:  # below that it rounds down
                    self.run.peaks[node] = peak
                if node not in self._keep:
                    results[place] = replace(value, array=value.wide.astype(np.float16).astype(np.float64))
                    self.run.losses[node] = relative_error(results[place].array, value.wide)
        return results

    def _read(self, name: str, value: Value | None) -> Value | None:
        if value is None or not self._is_narrow(value) or value.array.dtype == np.float16:
            return value
        # Converters clamp a weight that is too large.
        array = np.clip(value.array, -LARGEST, LARGEST) if name in self._graph.constants else value.array
        return replace(value, array=array.astype(np.float16).astype(np.float64))
