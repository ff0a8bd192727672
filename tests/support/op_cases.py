"""Seeded one-node models, from the draws of `opblame selftest`."""

import numpy as np
from onnx import ModelProto, helper, numpy_helper

from opblame.formats.onnx.draws.dice import FAMILIES, MICROSOFT, Dice, OpCase, Stored, family, ints

__all__ = ["FAMILIES", "MICROSOFT", "Dice", "Stored", "draw", "family", "ints", "roughened"]


def draw(op, seed, newest=22, plain=False):
    return FAMILIES[op](Dice(op, seed, newest, plain), op)


def roughened(case):
    """The same case with real rounding errors in its float32 inputs, which the op's budget must carry."""
    model = ModelProto()
    model.CopyFrom(case.model)
    graph, before = model.graph, []
    for name, array in case.feeds.items():
        if array.dtype == np.float32 and array.size:
            graph.initializer.append(numpy_helper.from_array(np.float32(77.7 * np.abs(array).mean()), f"{name}_shift"))
            before.append(helper.make_node("Add", [name, f"{name}_shift"], [f"{name}_raised"]))
            before.append(helper.make_node("Sub", [f"{name}_raised", f"{name}_shift"], [f"{name}_rough"]))
            graph.node[0].input[list(graph.node[0].input).index(name)] = f"{name}_rough"
    for node in reversed(before):
        graph.node.insert(0, node)
    return OpCase(model, case.feeds, f"rough {case.summary}")
