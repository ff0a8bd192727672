"""An op as its definition: ONNX's own function body, or the model's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from onnx import FunctionProto, TypeProto, helper

from opblame.formats.onnx.nodes import attribute_value, called, constant_value, domain_of, subgraphs
from opblame.formats.onnx.rewrites.rewrite import ANY_OP, Op, Result, rewrite
from opblame.formats.onnx.rewrites.tensor import Tensor
from opblame.remedies.rule import Declined, Rank

# Their definitions overflow where the ops do not. Other rules spell them safely.
_OVERFLOWING = ("ReduceLogSumExp", "Softplus")


def _body(op: Op) -> FunctionProto | None:
    if own := called(op.proto, op.builder.graph.functions):
        return own
    schema: Any = op.schema
    if schema is None:
        return None
    if versions := [each for each in schema.function_opset_versions if each <= op.opset]:
        return FunctionProto.FromString(schema.get_function_with_opset_version(max(versions)))
    if versions := [each for each in schema.context_dependent_function_opset_versions if each <= op.opset]:
        types = [
            helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) if x else TypeProto()
            for x in op.inputs
        ]
        body = schema.get_context_dependent_function_with_opset_version(
            max(versions), op.proto.SerializeToString(), [each.SerializeToString() for each in types]
        )
        return FunctionProto.FromString(body) if body else None
    return None


def _inlined(op: Op, body: FunctionProto, arguments: Mapping[str, Any]) -> list[Tensor | None]:
    builder, scope = op.builder, dict(zip(body.input, op.inputs, strict=False))
    for node in body.node:
        if any(subgraphs(node)):
            raise Declined("its definition has control flow")
        inputs = [scope.get(name) for name in node.input]
        attributes = {
            each.name: arguments.get(each.ref_attr_name) if each.ref_attr_name else attribute_value(each)
            for each in node.attribute
        }
        if node.op_type == "Constant":
            results = [builder.constant(constant_value(attributes))]
        elif node.op_type == "CastLike" and inputs[0] and inputs[1]:
            results = [inputs[0].cast(inputs[1].dtype)]
        else:
            results = builder.emit(node.op_type, inputs, attributes, len(node.output), domain_of(node.domain))
        scope.update(zip(node.output, results, strict=True))
    return [scope.get(name) for name in body.output]


@rewrite("function-body", Rank.LOWER + 1, ANY_OP, "replace the {op} with its definition in simpler ops")
def function_body(op: Op) -> Result:
    if op.type in _OVERFLOWING or (body := _body(op)) is None or not body.node:
        return None
    defaults = {each.name: attribute_value(each) for each in body.attribute_proto}
    defaults |= {name: op.get(name) for name in (op.schema.attributes if op.schema else ())}
    return _inlined(op, body, {**defaults, **op.node.attributes})
