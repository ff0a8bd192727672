"""An If as a choice between values."""

from __future__ import annotations

from onnx import GraphProto, numpy_helper

from opblame.formats.onnx.nodes import attribute_value, constant_value
from opblame.formats.onnx.rewrites.rewrite import Op, Result, rewrite
from opblame.model.values import Array
from opblame.remedies.rule import Declined, Rank


def _constant_results(branch: GraphProto) -> list[Array | None]:
    known = {each.name: numpy_helper.to_array(each) for each in branch.initializer}
    for node in branch.node:
        if node.op_type == "Constant":
            known[node.output[0]] = constant_value({each.name: attribute_value(each) for each in node.attribute})
        elif node.op_type == "Identity" and node.input[0] in known:
            known[node.output[0]] = known[node.input[0]]
    return [known.get(each.name) for each in branch.output]


@rewrite("if-by-where", Rank.LOWER, "If", "choose between the branches' constants with Where")
def if_by_where(op: Op) -> Result:
    """Only constants: a branch that computes may be valid only where it is taken."""
    results = {each.name: _constant_results(each.g) for each in op.proto.attribute}
    chosen = []
    for yes, no in zip(results["then_branch"], results["else_branch"], strict=True):
        if yes is None or no is None:
            return None
        if yes.shape != no.shape:
            raise Declined("its branches give different shapes")
        condition = op.x.reshape([]) if yes.ndim == 0 else op.x.reshape([1])
        chosen.append(op.builder.Where(condition, op.builder.constant(yes), op.builder.constant(no)))
    return chosen
