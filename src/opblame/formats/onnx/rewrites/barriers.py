"""Keeping nodes from being fused, with ops that change no value and that optimisers do not see through."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from opblame.formats.onnx.rewrites.builder import Builder
from opblame.formats.onnx.rewrites.facts import Facts
from opblame.formats.onnx.rewrites.tensor import Tensor
from opblame.model.graph import Node
from opblame.remedies.rule import Candidate, Declined, Rank, Site, rule

Barrier = Callable[[Tensor], Tensor]
Cuts = Mapping[Node, Sequence[str]]

_MOST_SINGLE_CUTS = 12


def plain(x: Tensor) -> Tensor:
    """Runtimes remove Identity, and adding 0 or multiplying by 1. They keep this."""
    if x.dtype == np.bool_:
        return x | x
    if x.dtype.kind in "iu" and x.dtype.itemsize < 4:
        return plain(x.cast(np.int32)).cast(x.dtype)
    return x.Max(x) if x.is_float or x.builder.opset >= 12 else x.Neg().Neg()


def flattened(x: Tensor) -> Tensor:
    """Transposes and layout changes are pushed through elementwise ops, but not through this."""
    return replace(
        plain(x.reshape([-1])).Reshape(x.Shape(), allowzero=1 if x.builder.opset >= 14 else None), shape=x.shape
    )


def opaque(x: Tensor, source: Tensor | None = None) -> Tensor:
    """Picks the only item of a list by an index that is computed from `source` in each run, so it is never folded."""
    first = (source or x).Reshape([-1]).part(0, 0, 1).cast(np.float32).reduce("Sum", [0])  # also of an empty tensor
    zero = first.unsqueeze(0).ArgMax(axis=1, keepdims=0).squeeze(0)  # TensorRT takes no ArgMax of a vector
    return x.unsqueeze(0).Gather(zero, axis=0)


def _separated(facts: Facts, cuts: Cuts, barrier: Barrier, summary: str, edge: Hashable = None) -> Iterator[Candidate]:
    builder = Builder(facts, "barrier")
    try:
        for node, names in cuts.items():
            builder.begin(node)
            builder.rewire(node, {name: barrier(builder.tensor(name)) for name in names})
    except Declined:
        return
    if cuts:
        yield Candidate(summary, builder.finish(), variant=(barrier, edge))


def _inner_edges(facts: Facts, nodes: Sequence[Node]) -> dict[Node, list[str]]:
    inside = set(nodes)
    edges = {
        node: [name for name in dict.fromkeys(node.inputs) if facts.topology.producers.get(name) in inside]
        for node in nodes
    }
    return {node: names for node, names in edges.items() if names}


@rule("barrier", Rank.RESPELL - 1)  # one barrier is less than respelling every node of a region
def between(site: Site) -> Iterator[Candidate]:
    facts = Facts(site)
    edges = _inner_edges(facts, site.nodes)
    single = [(node, name) for node, names in edges.items() for name in names]
    seen: Counter[tuple[str, str]] = Counter()
    for node, name in sorted(single, key=lambda edge: facts.is_constant(edge[1]))[:_MOST_SINGLE_CUTS]:
        seen[ends := (facts.topology.producers[name].op, node.op)] += 1
        which = f" (pair {seen[ends]})" if seen[ends] > 1 else ""
        summary = f"put a Max(x, x) between the {ends[0]} and the {ends[1]}{which}, so that they stay apart"
        yield from _separated(facts, {node: [name]}, plain, summary, (ends, seen[ends]))
    if len(single) > 1:
        yield from _separated(facts, edges, plain, "put a Max(x, x) between all of the nodes, so that they stay apart")
    yield from _separated(facts, edges, flattened, "flatten and restore the tensors between the nodes")
    yield from _separated(facts, edges, opaque, "pass the tensors between the nodes through a Gather")


@rule("isolate", Rank.LOWER + 5)
def around(site: Site) -> Iterator[Candidate]:
    """For what a runtime does to the nodes because of their neighbours, such as reusing a buffer or a layout."""
    facts = Facts(site)
    cuts = {
        node: [name for name in dict.fromkeys(node.inputs) if name and not facts.is_constant(name)]
        for node in site.nodes
    }
    for name in facts.topology.frontier(site.nodes):
        for reader in facts.topology.consumers.get(name, ()):
            if name not in cuts.setdefault(reader, []):
                cuts[reader].append(name)
    cuts = {node: names for node, names in cuts.items() if names}
    yield from _separated(facts, cuts, flattened, "flatten and restore every tensor that goes in or out")
    yield from _separated(facts, cuts, opaque, "pass every tensor that goes in or out through a Gather")
