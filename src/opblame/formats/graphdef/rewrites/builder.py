"""What a rewrite of one node is written with. Sizes are computed in the graph, so dynamic ones stay dynamic."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from opblame.formats.graphdef.edit import GraphEdit
from opblame.formats.graphdef.graph import GraphDefGraph
from opblame.model.graph import Node
from opblame.model.values import Array
from opblame.remedies.rule import Candidate, Declined, Rule, Site

INT = np.dtype("int32")


class Unneeded(Exception):
    """The node does not have what the rewrite would take out."""


class Builder:
    """A maker of one node's replacement. New nodes compute in `dtype` unless they are told another."""

    def __init__(self, site: Site, editor: GraphEdit, node: Node) -> None:
        self.site, self.editor, self.node = site, editor, node
        self.inputs, self.get = node.inputs, node.attributes.get
        self.dtype: np.dtype[Any] = self.get("T") or self.get("Tparams") or np.dtype("float32")

    def __call__(self, op: str, *inputs: Any, **attributes: Any) -> str:
        """A float among the inputs is a constant of the node's type, and whole numbers are int32."""
        operands = (np.asarray(each, self.dtype) if isinstance(each, float) else each for each in inputs)
        return self.editor.add(op, list(operands), **{"T": self.dtype, **attributes})

    def ints(self, op: str, *inputs: Any, **attributes: Any) -> str:
        return self(op, *inputs, T=INT, **attributes)

    def like(self, *inputs: Any, **attributes: Any) -> str:
        return self.editor.like(self.node, inputs, **attributes)

    def constant(self, index: int, what: str) -> Array:
        if self.inputs[index] not in self.editor.graph.constants:
            raise Declined(f"it computes its {what} as it runs")
        return self.editor.graph.constants[self.inputs[index]]

    def seen(self, tensor: str) -> tuple[int, ...]:
        """Its shape in one run. Only the rank is sure to hold in the next."""
        if tensor in self.editor.graph.constants:
            return self.editor.graph.constants[tensor].shape
        if tensor not in self.site.seen:
            raise Declined("the shape of its input is not known")
        return self.site.seen[tensor][1]

    def rank(self, index: int = 0) -> int:
        return len(self.seen(self.inputs[index]))

    def cast(self, tensor: str, source: Any, goal: Any) -> str:
        return tensor if source == goal else self("Cast", tensor, T=None, SrcT=source, DstT=goal)

    def concat(self, parts: Sequence[Any], axis: int = 0, **attributes: Any) -> str:
        if len(parts) == 1:
            return self("Identity", parts[0], **attributes)
        return self("ConcatV2", *parts, axis, N=len(parts), **attributes)

    def vector(self, *parts: Any) -> str:
        return self.concat(parts, T=INT)

    def pick(self, vector: str, places: Sequence[int]) -> str:
        return self("GatherV2", vector, np.array(places, INT), 0, T=None, Tparams=INT, Tindices=INT, Taxis=INT)

    def sizes(self, tensor: str, axes: Sequence[int]) -> str:
        return self.pick(self("Shape", tensor), axes)

    def gather(self, tensor: str, indices: Any, axis: int) -> str:
        return self("GatherV2", tensor, indices, axis, T=None, Tparams=self.dtype, Tindices=INT, Taxis=INT)

    def sliced(self, tensor: str, index: Sequence[slice], **attributes: Any) -> str:
        """As numpy slices the leading axes."""
        begin, end = [each.start or 0 for each in index], [each.stop or 0 for each in index]
        masks = {
            f"{side}_mask": sum(1 << axis for axis, each in enumerate(index) if getattr(each, field) is None)
            for side, field in (("begin", "start"), ("end", "stop"))
        }
        steps = [each.step or 1 for each in index]
        return self("StridedSlice", tensor, begin, end, steps, Index=INT, **masks, **attributes)

    def transposed(self, tensor: str, order: Sequence[int]) -> str:
        return self("Transpose", tensor, list(order))

    def total(self, terms: Sequence[str], op: str = "Add") -> str:
        result = terms[0]
        for term in terms[1:]:
            result = self(op, result, term)
        return result


def graph_at(site: Site) -> GraphDefGraph:
    assert isinstance(site.graph, GraphDefGraph)
    return site.graph


Rewrite = Callable[[Builder], str]


def rewritten(site: Site, nodes: Sequence[Node], scope: str, function: Rewrite) -> GraphDefGraph | None:
    """None if no node needs it. A node whose later outputs are read is left alone."""
    editor, changed = GraphEdit(graph_at(site), scope), False
    for node in nodes:
        if len(node.outputs) > 1:
            raise Declined("more than its first output is used")
        try:
            editor.replace(node, function(Builder(site, editor, node)))
        except Unneeded:
            continue
        changed = True
    return editor.finish() if changed else None


def rewrite(name: str, rank: int, ops: str, summary: str) -> Callable[[Rewrite], Rule]:
    """A rule from a function that builds one node's replacement, and returns the last node that it adds.

    In the summary, {op} is the node's op. Each op among the culprits gets a candidate of its own.
    """

    def make(function: Rewrite) -> Rule:
        def propose(site: Site) -> Iterator[Candidate]:
            for op in dict.fromkeys(node.op for node in site.nodes if node.op in ops.split()):
                nodes = [node for node in site.nodes if node.op == op]
                if graph := rewritten(site, nodes, name.replace("-", "_"), function):
                    yield Candidate(summary.format(op=op), graph, variant=op)

        return Rule(name, rank, propose)

    return make
