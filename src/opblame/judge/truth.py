"""The true values inside a piece of a model, and the smaller pieces that they can feed."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from opblame.judge.alterations import Alteration, Overflowing
from opblame.judge.arithmetic import limits
from opblame.judge.replay import Replay, Replayed
from opblame.model.editing import editor_of
from opblame.model.graph import Node
from opblame.model.topology import Topology
from opblame.model.trial import Piece
from opblame.model.values import Array, Tensors, Value, is_float
from opblame.worker.machine import return_free_memory
from opblame.worker.sketch import sketch

# The tensors that one trial may expose, and that the host keeps between trials.
WINDOW_BYTES = 112 * 2**20
# What is kept gives way to an op's inputs, result and temporaries in float64.
_COPIES_AT_WORK = 5
_HALF_RANGE = limits(np.dtype("float16")).largest


@dataclass
class Survey:
    """One float64 pass over a piece. `windows` are runs of nodes whose tensors fit in memory together.

    `peaks` has the largest finite size of each tensor that float16 could not hold.
    `numeric` are the tensors that have a sketch. `sketches` stops at a quantised model's first levels.
    `raw` are integers with no float activation or narrow weight behind them, such as an image on its way to a Cast.
    """

    kept: dict[str, Any] = field(default_factory=dict)
    outputs: dict[str, Any] = field(default_factory=dict)
    types: dict[str, tuple[np.dtype[Any], tuple[int, ...]]] = field(default_factory=dict)
    sketches: dict[str, Array] = field(default_factory=dict)
    numeric: set[str] = field(default_factory=set)
    windows: list[list[Node]] = field(default_factory=lambda: [[]])
    peaks: dict[str, float] = field(default_factory=dict)
    out_of_reach: list[Node] = field(default_factory=list)
    raw: set[str] = field(default_factory=set)
    size: int = 0

    def bytes_of(self, name: str) -> int:
        dtype, shape = self.types[name]
        return math.prod(shape) * dtype.itemsize

    @property
    def is_single_precision(self) -> bool:
        return not any(map(is_narrow, self._working_types))

    @property
    def is_half_precision(self) -> bool:
        return any(is_float(dtype) and dtype.itemsize == 2 for dtype in self._working_types)

    @property
    def is_quantized(self) -> bool:
        return any(map(_is_level, self._working_types))

    @property
    def _working_types(self) -> list[np.dtype[Any]]:
        """Raw integers are data, unless they are all that the piece computes with."""
        past_raw = [dtype for name, (dtype, _) in self.types.items() if name not in self.raw]
        return past_raw or [dtype for dtype, _ in self.types.values()]


def is_narrow(dtype: np.dtype[Any]) -> bool:
    return dtype.itemsize < 4 and dtype != np.bool_


def _is_level(dtype: np.dtype[Any]) -> bool:
    return is_narrow(dtype) and dtype.itemsize == 1


class _Spent:
    """The kept tensors that were made in the open window and read only there. They can be made again, unless random."""

    def __init__(self, topology: Topology, kept: dict[str, Any]) -> None:
        self._topology, self._kept = topology, kept
        self._unread: dict[str, int] = {}
        self._names: deque[str] = deque()
        self._bytes = 0

    def add(self, node: Node) -> None:
        if not node.random:
            self._unread |= {name: len(self._topology.consumers.get(name, ())) for name in node.outputs}
        for name in (name for name in dict.fromkeys(node.inputs) if name in self._unread and name in self._kept):
            self._unread[name] -= 1
            if not self._unread[name] and name not in self._topology.graph.outputs:
                self._names.append(name)
                self._bytes += getattr(self._kept[name], "nbytes", 0)

    def make_room(self, most_bytes: int) -> None:
        while self._names and self._bytes > most_bytes:
            self._bytes -= getattr(self._kept.pop(self._names.popleft()), "nbytes", 0)

    def close_window(self) -> None:
        self.make_room(-1)
        self._unread.clear()


class Truth:
    """A piece's true values. `between_steps` is told the bytes of each step of the survey, and may raise."""

    def __init__(
        self, piece: Piece, replay: Replay, between_steps: Callable[[int], object] = lambda size: None
    ) -> None:
        self.piece, self.replay, self._between_steps = piece, replay, between_steps
        self.topology = Topology(piece.graph)

    @cached_property
    def survey(self) -> Survey:
        graph, survey, in_window = self.piece.graph, Survey(), 0
        is_quantized, spent = False, _Spent(self.topology, survey.kept)
        for step in self.replay.sweep(graph, self.piece.feeds, bounded=False):
            self._between_steps(size := sum(value.array.size * value.dtype.itemsize for value in step.values.values()))
            if not step.values:
                survey.out_of_reach.append(step.node)
                continue
            if in_window and in_window + size > WINDOW_BYTES:
                spent.close_window()
                survey.windows.append([])
                in_window = 0
            spent.make_room(WINDOW_BYTES - _COPIES_AT_WORK * size)
            survey.windows[-1].append(step.node)
            in_window, survey.size = in_window + size, survey.size + size
            if all(self._is_raw(survey, name) for name in step.node.inputs if name):
                survey.raw.update(name for name, value in step.values.items() if value.dtype.kind in "iu")
            for name, value in step.values.items():
                self._record(survey, name, value)
                is_quantized = is_quantized or (_is_level(value.dtype) and name not in survey.raw)
                if name in survey.numeric and not is_quantized:
                    survey.sketches[name] = sketch(survey.kept[name])
            spent.add(step.node)
        if len(survey.windows) > 1:
            spent.close_window()
            return_free_memory()
        given = {
            **self.piece.feeds,
            **{name: graph.constants[name] for name in graph.outputs if name in graph.constants},
        }
        survey.outputs |= {name: given[name] for name in graph.outputs if name in given}
        return survey

    @property
    def known_types(self) -> Mapping[str, tuple[np.dtype[Any], tuple[int, ...]]]:
        """The survey's types if it has been made. Asking starts no work."""
        return self.survey.types if "survey" in vars(self) else {}

    @property
    def overflowing(self) -> list[str]:
        """The tensors whose true values are past what the target can store."""
        survey, stored_as = self.survey, self.replay.arithmetic.stored_as
        return [name for name, peak in survey.peaks.items() if peak > limits(stored_as(survey.types[name][0])).largest]

    @cached_property
    def outputs(self) -> Tensors:
        """What the piece is meant to give. A clamp that hides an overflow is no part of that."""
        if not self.overflowing:
            return self.survey.outputs
        return {**self.survey.outputs, **self.outputs_if(Overflowing(self.replay.arithmetic))}

    def steps_if(self, alter: Alteration, *, bounded: bool = False) -> Iterator[Replayed]:
        """A replay in which each node's results are altered. It teaches the diagnosis nothing."""
        replay = replace(self.replay, alter=alter, loans={}, hearsay={})
        return replay.sweep(self.piece.graph, self.piece.feeds, bounded=bounded)

    def outputs_if(self, alter: Alteration, *, bounded: bool = False) -> dict[str, Any]:
        graph, steps = self.piece.graph, self.steps_if(alter, bounded=bounded)
        made = ((name, value) for step in steps for name, value in step.values.items() if name in graph.outputs)
        return {name: value.wide if value.items is None else value.stored() for name, value in made}

    def forget(self) -> None:
        """For when the replay has changed its reading of an op."""
        for name in ("survey", "outputs"):
            vars(self).pop(name, None)

    def _record(self, survey: Survey, name: str, value: Value) -> None:
        survey.kept[name] = stored = value.stored()
        survey.types[name] = (value.dtype, value.shape)
        if name in self.piece.graph.outputs:
            survey.outputs[name] = stored if value.items is not None else value.wide
        if value.items is None and value.dtype.kind in "fiub":
            survey.numeric.add(name)
        if value.items is None and is_float(value.dtype) and value.dtype.itemsize > 1:
            array = value.array if value.array.dtype.kind == "f" else value.wide
            if not -_HALF_RANGE <= array.min(initial=0) <= array.max(initial=0) <= _HALF_RANGE:
                survey.peaks[name] = float(np.abs(array[np.isfinite(array)]).max(initial=0))

    def _is_raw(self, survey: Survey, name: str) -> bool:
        if name in self.piece.graph.constants:
            return not is_narrow(self.piece.graph.constants[name].dtype)
        fed = self.piece.feeds.get(name)
        return name in survey.raw or (isinstance(fed, np.ndarray) and fed.dtype.kind in "iu")

    def values(self, names: Iterable[str]) -> dict[str, Any] | None:
        """In the model's own types. None if one lies behind a node that nobody can compute."""
        names = list(names)
        if all(name in self.piece.feeds for name in names):
            return {name: self.piece.feeds[name] for name in names}
        known = {**self.survey.kept, **self.piece.feeds}
        if missing := [name for name in names if name not in known]:
            nodes = self.topology.ancestors(missing, until=known)
            for step in self.replay.sweep(self.piece.graph, known, bounded=False, nodes=nodes):
                known |= {name: value.stored() for name, value in step.values.items() if name in missing}
        return {name: known[name] for name in names} if all(name in known for name in names) else None

    def part(
        self, nodes: Collection[Node], outputs: Sequence[str] | None = None, given: Tensors | None = None
    ) -> Piece | None:
        """Those nodes, fed the values in `given` or else true ones. None where the graph cannot be cut there.

        With no `outputs`, as few tensors are exposed as will make every node run.
        """
        graph, topology, given = self.piece.graph, self.topology, given or {}
        nodes = topology.ordered(nodes)
        while sealed := [
            name for name in topology.needs(nodes) if name in topology.producers and not graph.can_expose(name)
        ]:
            nodes = topology.ordered([*nodes, *(topology.producers[name] for name in sealed)])
        needs = topology.needs(nodes)
        outputs = [name for name in (topology.sinks(nodes) if outputs is None else outputs) if graph.can_expose(name)]
        values = self.values(name for name in needs if name not in given)
        if values is None or not outputs:
            return None
        values |= {name: given[name] for name in needs if name in given}
        # Activations are never made constants: a runtime would fold the node away, and its kernel would not run.
        before = [found for truth in self._earlier if (found := truth.values(needs)) is not None]
        constants = {name: values[name] for name in needs if self._is_folded(name, values[name], before)}
        *earlier, feeds = ({name: step[name] for name in needs if name not in constants} for step in (*before, values))
        cut = graph.cut(nodes, feeds, outputs, constants)
        if varying := _varying_axes(feeds, earlier):
            cut = editor_of(cut).with_open_axes(cut, varying)
        return Piece(cut, feeds, earlier)

    @cached_property
    def _earlier(self) -> list[Truth]:
        return [Truth(Piece(self.piece.graph, feeds), self.replay) for feeds in self.piece.earlier]

    def exposing(self, nodes: Sequence[Node]) -> Piece | None:
        """Those nodes, with every tensor that they make exposed."""
        outputs = [name for node in nodes for name in self.topology.used_outputs(node)]
        return self.part(self.topology.with_constants(nodes), outputs)

    def _is_folded(self, name: str, array: Any, before: Sequence[Tensors]) -> bool:
        is_static = self.topology.producers.get(name) in self.topology.static_nodes and isinstance(array, np.ndarray)
        return is_static and all(np.array_equal(step[name], array) for step in before)


def _varying_axes(feeds: Tensors, earlier: Sequence[Tensors]) -> dict[str, set[int]]:
    varying: dict[str, set[int]] = {}
    for name, array in ((name, step[name]) for step in earlier for name in step if isinstance(step[name], np.ndarray)):
        for axis, (size, last) in enumerate(zip(array.shape, feeds[name].shape, strict=False)):
            if size != last:
                varying.setdefault(name, set()).add(axis)
    return varying
