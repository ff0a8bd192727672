"""Other precisions for the parts of a float16, bfloat16, QDQ, QOperator, dynamic or weight-only model."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from opblame.formats.onnx.graph import OnnxGraph
from opblame.formats.onnx.mixing.assembly import Shelf
from opblame.formats.onnx.mixing.operators import MOVERS
from opblame.formats.onnx.mixing.recipe import for_float16, recipe
from opblame.formats.onnx.mixing.rescaling import rescaled
from opblame.formats.onnx.mixing.rewriting import Rewriting
from opblame.formats.onnx.mixing.roundings import PAIR, Roundings
from opblame.model.graph import Node
from opblame.model.mixing import Apart, Plan, Rounding, Types


class Mixer:
    makes_fixes = True
    keeping = staticmethod(for_float16)

    def __init__(self, graph: OnnxGraph, types: Types, original: OnnxGraph | None) -> None:
        self._graph, self._found = graph, Roundings(graph, types, original)
        self._shelf: Shelf = {}
        self.roundings = self._found.all
        self.remarks = ["The file is in QDQ form, where the model had QLinear ops."] if self._found.is_respelled else []

    def changed(self, plan: Plan) -> OnnxGraph:
        floats = set(self.in_float32(plan))
        return Rewriting(self._found, self._shelf, self._completed(plan), floats, simulated=False).finish()

    def only(self, roundings: Collection[Rounding], plan: Plan) -> OnnxGraph:
        chosen = set(roundings)
        plan = {**plan, **{each: None for each in self.roundings if each not in chosen}}
        floats = {each.node for each, change in plan.items() if change is None and each.kind == "node"}
        return Rewriting(self._found, self._shelf, plan, floats, simulated=True).finish()

    def in_float32(self, plan: Plan) -> Sequence[Node]:
        nodes: list[Node] = []
        for rounding, change in self._completed(plan).items():
            around = self._found.tied[rounding].nodes if rounding in self._found.tied else [rounding.node]
            if change is None or isinstance(change, Apart):
                nodes += (node for node in around if change is None or node.op in (*MOVERS, "Concat"))
        return self._found.topology.ordered(
            node for node in nodes if node.op not in PAIR and not node.reads_only_shapes
        )

    def _completed(self, plan: Plan) -> Plan:
        """A runtime that finds a float weight between two quantisers quantises it, so the second one must go too."""
        lifted = {each.node for each, change in plan.items() if change is None and each.kind == "weight"}
        return {**plan, **{each: None for each in self._found.tied if each.node in lifted}}

    def rescaled(self, peaks: Mapping[str, float]) -> tuple[OnnxGraph, Sequence[Node]] | None:
        return rescaled(self._graph, peaks) if all(map(self._found.half_type, peaks)) else None

    def recipe(self, plan: Plan) -> tuple[list[str], dict[str, Any]]:
        return recipe(self._found, plan, self.in_float32(plan))
