"""Attributes that a newer TensorFlow spells out at their default, and that an older one refuses."""

from __future__ import annotations

from collections.abc import Iterator

from opblame.formats.graphdef.attributes import strip
from opblame.formats.graphdef.graph import GraphDefGraph
from opblame.formats.graphdef.protos import copied
from opblame.remedies.rule import Candidate, Rank, Site, rule


@rule("strip-defaults", Rank.RESPELL - 1)
def strip_defaults(site: Site) -> Iterator[Candidate]:
    graph = site.graph
    assert isinstance(graph, GraphDefGraph)
    members = {name: copied(graph.defs[name]) for node in site.nodes for name in graph.units[node]}
    header = copied(graph.header)
    inner = (node for function in header.library.function for node in function.node_def)
    if [name for node in (*members.values(), *inner) for name in strip(node)]:
        defs = {**graph.defs, **members}
        stripped = GraphDefGraph(header, defs, graph.weights, graph.outputs, flags=graph.flags, finals=graph.finals)
        yield Candidate("leave out the default attributes that this release does not know", stripped)
