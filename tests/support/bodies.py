"""Small models with bodies, and a planted fault that reaches into them."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from opblame.formats.onnx.graph import OnnxGraph
from opblame.formats.onnx.nodes import graphs_in

HEADER = '<ir_version: 9, opset_import: ["": 17, "local": 1]> g '
LOCAL = '<domain: "local", opset_import: ["": 17, "local": 1]> '


def parsed(text, **weights):
    """From ONNX's text syntax, with each node named after its first output."""
    model = onnx.parser.parse_model(HEADER + text.replace("FUNCTION", LOCAL))
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items())
    for scope in scopes(model):
        for node in scope.node:
            node.name = node.output[0]
    return model


def scopes(model):
    """The model's own graph first."""
    return [*graphs_in(model.graph), *(scope for function in model.functions for scope in graphs_in(function))]


@dataclass
class PlantedInBodies:
    """A stand-in for a runtime bug: the real runtime, with the output of the node `name` multiplied by `factor`.

    With `above`, only values above that are. `where` is "anywhere", "outside" of bodies or "inside" them.
    """

    target: object
    name: str
    factor: float = 1.01
    where: str = "anywhere"
    above: float = -np.inf

    def __getattr__(self, name):
        return getattr(self.target, name)

    def run(self, graph, feeds, **options):
        model = onnx.ModelProto.FromString(graph.skeleton.SerializeToString())
        for scope in scopes(model)[
            {"anywhere": slice(None), "outside": slice(1), "inside": slice(1, None)}[self.where]
        ]:
            for place in [place for place, node in enumerate(scope.node) if node.name == self.name]:
                output, scope.node[place].output[0] = scope.node[place].output[0], "right"
                for node in reversed(self._spoiling(output)):
                    scope.node.insert(place + 1, node)
        return self.target.run(OnnxGraph(model, graph.weights), feeds, **options)

    def _spoiling(self, output):
        return [
            helper.make_node("Constant", [], ["planted_factor"], value_float=self.factor),
            helper.make_node("Constant", [], ["planted_bar"], value_float=self.above),
            helper.make_node("Mul", ["right", "planted_factor"], ["wrong"]),
            helper.make_node("Greater", ["right", "planted_bar"], ["is_wrong"]),
            helper.make_node("Where", ["is_wrong", "wrong", "right"], [output]),
        ]
