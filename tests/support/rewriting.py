"""Rewrites applied to seeded one-node models, and judged by the replay of the original."""

from dataclasses import dataclass

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper
from support.judging import Nobody
from support.op_cases import Dice, Stored, ints
from support.op_families import FAMILIES

from opblame.formats.onnx.graph import OnnxGraph
from opblame.judge.replay import Replay
from opblame.judge.truth import Truth
from opblame.model.trial import Piece
from opblame.remedies.rule import Declined, Site


def _logical(d, op):
    d.use((11, 13))
    shape = d.shape()
    return d.node(op, d.tensor(*shape, dtype=bool), *[d.tensor(shape[-1], dtype=bool)] * (op != "Not"))


def _special(d, op):
    d.use((11, 20), ("float32",))
    x = d.random.choice([np.inf, -np.inf, np.nan, 0, 1], (3, 9)).astype(d.dtype)
    return d.node(op, x, **(d.maybe(detect_negative=d.flag(), detect_positive=d.flag()) if op == "IsInf" else {}))


def _shaping(d, op):
    d.use((11, 13))
    x = d.tensor(3, 1, 4, 1)
    if op == "Concat":
        return d.node(op, *(d.tensor(3, d.between(0, 3), 2) for _ in range(d.between(2, 5))), axis=d.pick(1, -2))
    if op == "Reshape":
        return d.node(op, x, ints(d.pick([0, -1], [-1], [2, -1, 3])))
    axes = d.pick([1], [-1, 1], *[None] * (op == "Squeeze"))
    return d.node(op, x, axes and ints(axes)) if d.opset >= 13 else d.node(op, x, **({"axes": axes} if axes else {}))


def _resize(d, op):
    """The shared family has no channels-last tensors."""
    if d.flag():
        return FAMILIES[op](d, op)
    d.use((13, 18))
    wanted = d.pick([Stored(np.float32([1, 2, 3, 1]))], [None, ints([2, 7, 3, 3])])
    return d.node(op, d.tensor(2, 4, 5, 3), None, *wanted, mode=d.pick("nearest", "linear"))


def _any_tensor(d, op):
    if op == "Shape" and d.flag():
        d.use((15,))
        return d.node(op, d.tensor(2, 3, 4), start=int(d.random.integers(-3, 2)), **d.maybe(end=-1))
    d.use((11, 13))
    return d.node(op, d.tensor(*d.shape()))


def _double(d, op):
    d.use((13,), ("float64", "float32"))
    return d.node(op, d.tensor(*d.shape()))


def _integer_product(d, op):
    case = FAMILIES[op](d, op)
    if d.flag():
        case.model.graph.node[0].input[2] = ""
    return case


def _constant_branches(d, op):
    d.use((11, 13), ("float32",))
    shape = d.pick((), (1,), (2, 3))

    def branch(name):
        constant = helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.asarray(d.tensor(*shape))))
        return helper.make_graph([constant], name, [], [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)])

    return d.node(op, np.full(d.pick((), (1,)), d.flag(), bool), then_branch=branch("yes"), else_branch=branch("no"))


DRAWS = {
    **FAMILIES,
    **dict.fromkeys(("And", "Or", "Xor", "Not"), _logical),
    **dict.fromkeys(("IsInf", "IsNaN"), _special),
    **dict.fromkeys(("Concat", "Reshape", "Squeeze", "Unsqueeze"), _shaping),
    **dict.fromkeys(("Shape", "Size", "Dropout"), _any_tensor),
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), _integer_product),
    "If": _constant_branches,
    "Resize": _resize,
    "Tanh": _double,
}


@dataclass(frozen=True)
class Use:
    summary: str
    site: Site
    feeds: dict


def use_of(op, seed, *, dynamic=False, plain=False, newest=22):
    """None where the drawn node has no result. With `dynamic`, no size of the first input is stated."""
    case = DRAWS[op](Dice(op, seed, newest, plain), op)
    model = ModelProto()
    model.CopyFrom(case.model)
    for axis, dim in enumerate(model.graph.input[0].type.tensor_type.shape.dim if dynamic else ()):
        dim.dim_param = f"size{axis}"
    site = site_of(OnnxGraph.from_proto(model), case.feeds)
    return site and Use(case.summary + " dynamic" * dynamic, site, case.feeds)


def site_of(graph, feeds):
    survey = Truth(Piece(graph, feeds), Replay(Nobody())).survey
    seen = {**survey.types, **{name: (x.dtype, x.shape) for name, x in feeds.items()}}
    return None if survey.out_of_reach else Site(graph, graph.nodes, seen)


def candidates(rule, site):
    found = []
    try:
        found.extend(rule.propose(site))
    except Declined as declined:
        assert str(declined)
    return found


def replayed(graph, feeds):
    """Each tensor is rounded to its own type, as on a runtime."""
    replay, known = Replay(Nobody()), dict(feeds)
    for node in graph.nodes:
        read = {name: known[name] for name in node.inputs if name in known}
        (step,) = replay.sweep(graph, read, bounded=False, nodes=[node])
        assert step.values, replay.loans[node].reason
        known |= {name: np.asarray(value.stored()) for name, value in step.values.items()}
    return {name: known[name] for name in graph.outputs}


def budgets(original, feeds, outputs):
    """How far these outputs are from the original's truth. Up to 1 is rounding."""
    comparisons = [each for step in Replay(Nobody()).sweep(original, feeds, outputs) for each in step.comparisons]
    assert len(comparisons) == len(outputs)
    assert all(each.actual.dtype == each.expected.dtype for each in comparisons)
    return max(each.deviation.budgets for each in comparisons)
