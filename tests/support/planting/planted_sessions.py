"""A stand-in for runtime bugs, inside the real ONNX Runtime's process, so that sessions and reproducers meet it too.

A plant makes `node` wrong by `strength`, in one of the `DISTORTIONS`, for tensors of `dtype`. The rest are conditions:

    hidden      these nodes are in the graph, and their outputs are not exposed
    company     these nodes are in the graph
    after       "shape": the session has been called with another input shape; a number: it has had that many calls
    cured_by    this SessionOptions attribute has not been switched off
"""

import os

import numpy as np
import onnx
from onnx import helper, numpy_helper

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

# Each is the factor that y is multiplied by, as steps from y and the strength s.
DISTORTIONS = {
    "scale": [("Add", "one", "s")],
    "ripple": [("Mul", "y", "often"), ("Sin", "last"), ("Mul", "last", "s"), ("Add", "last", "one")],
}


def applies(plant, model):
    made = {node.name: node.output[0] for node in model.graph.node}
    exposed = {output.name for output in model.graph.output}
    needed = [plant["node"], *plant.get("hidden", ()), *plant.get("company", ())]
    return all(name in made for name in needed) and exposed.isdisjoint(made[name] for name in plant.get("hidden", ()))


def distorted(plant, model):
    model = onnx.ModelProto.FromString(model.SerializeToString())
    place, node = next((i, node) for i, node in enumerate(model.graph.node) if node.name == plant["node"])
    output, node.output[0] = node.output[0], "planted/y"
    for name, value in (("one", 1), ("often", 37), ("s", plant["strength"])):
        model.graph.initializer.append(numpy_helper.from_array(np.array(value, plant["dtype"]), f"planted/{name}"))
    last, steps = None, [*DISTORTIONS[plant["distortion"]], ("Mul", "y", "last")]
    for count, (op, *inputs) in enumerate(steps, 1):
        made = output if count == len(steps) else f"planted/{count}"
        names = [last if name == "last" else f"planted/{name}" for name in inputs]
        model.graph.node.insert(place + count, helper.make_node(op, names, [made]))
        last = made
    return model


def session_type(plant, real=onnxruntime.InferenceSession):
    class Session(real):
        def __init__(self, path, options=None, **keywords):
            super().__init__(path, options, **keywords)
            self.calls, self.wrong = [], None
            if "cured_by" in plant and options is not None and not getattr(options, plant["cured_by"]):
                return
            model = onnx.load_from_string(path) if isinstance(path, bytes) else onnx.load(path)
            if applies(plant, model):
                self.wrong = real(distorted(plant, model).SerializeToString(), options, **keywords)

        def run(self, outputs, feeds, options=None):
            self.calls.append([np.shape(feeds[name]) for name in sorted(feeds)])
            after = plant.get("after", 0)
            is_due = self.calls.count(self.calls[0]) < len(self.calls) if after == "shape" else len(self.calls) > after
            return (self.wrong.run if self.wrong and is_due else super().run)(outputs, feeds, options)

    return Session


def install(plant):
    onnxruntime.InferenceSession = session_type(plant)
