"""Planted faults: a stand-in for runtime bugs at chosen nodes. The real runtime runs a model altered on the way."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from opblame.formats.onnx.graph import OnnxGraph
from opblame.formats.onnx.weights import Weight
from opblame.judge.replay import Replay
from opblame.model.graph import Sealed
from opblame.model.trial import Piece
from opblame.search.bench import Bench
from opblame.search.first_look import searches


@dataclass(frozen=True)
class Plant:
    """Multiplies the last node's output by `factor`. With several nodes it acts as a fusion: only if all are there
    and nothing between them is exposed."""

    nodes: tuple
    factor: object

    def applies(self, graph):
        present = {node.name: node for node in graph.nodes}
        hidden = (name in present and present[name].outputs[0] not in graph.outputs for name in self.nodes[:-1])
        return self.nodes[-1] in present and all(hidden)


class Planted:
    def __init__(self, target, *plants):
        self._target, self._plants = target, plants

    def __getattr__(self, name):
        return getattr(self._target, name)

    def changed(self, settings, env=None):
        return Planted(self._target.changed(settings, env), *self._plants)

    def run(self, graph, feeds, **options):
        if isinstance(graph, Sealed):
            return self._target.run(graph, feeds, **options)
        skeleton, weights = onnx.ModelProto(), dict(graph.weights)
        skeleton.CopyFrom(graph.skeleton)
        for plant in (plant for plant in self._plants if plant.applies(graph)):
            place, node = next((i, node) for i, node in enumerate(skeleton.graph.node) if node.name == plant.nodes[-1])
            output, node.output[0] = node.output[0], f"{node.output[0]}_right"
            weights[f"{output}_factor"] = Weight.of(
                numpy_helper.from_array(np.asarray(plant.factor), f"{output}_factor")
            )
            skeleton.graph.node.insert(
                place + 1, helper.make_node("Mul", [node.output[0], f"{output}_factor"], [output])
            )
        return self._target.run(OnnxGraph(skeleton, weights), feeds, **options)


def search(target, graph, *samples):
    """The whole search on a live target, of the worst sample."""
    _, found = next(searches(Bench(target, Replay(target)), [Piece(graph, feeds) for feeds in samples], runs=1))
    found.run()
    return found


def blamed(found):
    return [tuple(node.name for node in fault.nodes) for fault in found.faults]
