"""Keeping the faulty nodes on the CPU, and the rest on the device."""

from __future__ import annotations

from collections.abc import Iterator

from opblame.formats.onnx.graph import OnnxGraph
from opblame.formats.onnx.packing import copied
from opblame.remedies.rule import Candidate, Rank, Site, rule

# A mark is exact and needs no node's name. Assigning by name would also move every node whose name holds that one.
_MARK_KEY, _MARK, _SETTING = "layer_ann", "keep_on_cpu", "session.layer_assignment_settings"


@rule("on-the-cpu", Rank.MOVE - 1)
def on_the_cpu(site: Site) -> Iterator[Candidate]:
    graph, target = site.graph, site.target
    if target is None or target.runtime != "onnxruntime" or target.device == "cpu" or not site.nodes:
        return
    assert isinstance(graph, OnnxGraph)
    model = copied(graph.skeleton)
    protos = {tuple(proto.output): proto for proto in model.graph.node}
    for node in site.nodes:
        marks = protos[tuple(graph.protos[node].output)].metadata_props
        (next((each for each in marks if each.key == _MARK_KEY), None) or marks.add(key=_MARK_KEY)).value = _MARK
    by_node = {node: protos[tuple(proto.output)] for node, proto in graph.protos.items()}
    marked = OnnxGraph(model, graph.weights, by_node, graph.types)
    setting = ";".join(filter(None, (target.settings.get(_SETTING), f"cpu(={_MARK})")))
    yield Candidate("run it on the CPU, and the rest on the device", marked, settings={_SETTING: setting})
