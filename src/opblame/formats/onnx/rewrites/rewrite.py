"""Rules that replace one node at a time.

    @rewrite("square-by-mul", Rank.LOWER, "Pow", "square with Mul")
    def square(op: Op) -> Result:
        return op.x * op.x if op[1].constant == 2 else None

None means that the rule is not about this use of the op.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from onnx import AttributeProto

from opblame.formats.onnx.nodes import attribute_value, domain_of
from opblame.formats.onnx.rewrites.builder import Builder, input_names, schema_of
from opblame.formats.onnx.rewrites.facts import Facts
from opblame.formats.onnx.rewrites.tensor import Tensor
from opblame.model.graph import Node
from opblame.model.values import NotReplayable
from opblame.remedies.rule import Candidate, Declined, Rule, Site

Result = Tensor | Sequence[Tensor | None] | None
ANY_OP = "*"


class Op:
    """The node that is being replaced. `opset` is the one that it was written in."""

    def __init__(self, builder: Builder, node: Node) -> None:
        self.builder, self.node, self.type = builder, node, node.op
        self.proto = builder.graph.protos[node]
        self.domain = domain_of(self.proto.domain)
        self.opset = builder.graph.opsets.get("", 13)
        self.schema = None if self.domain else schema_of(node.op, self.opset)
        self.inputs = [builder.tensor(name) if name else None for name in self.proto.input]
        self.outputs = [builder.tensor(name) for name in node.outputs]

    def __getitem__(self, place: int) -> Tensor:
        if (tensor := self.optional(place)) is None:
            raise Declined("one of its inputs is omitted")
        return tensor

    def optional(self, place: int) -> Tensor | None:
        return self.inputs[place] if place < len(self.inputs) else None

    @property
    def x(self) -> Tensor:
        return self[0]

    @property
    def y(self) -> Tensor:
        return self.outputs[0]

    @property
    def given(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor is not None]

    def get(self, name: str, default: Any = None) -> Any:
        """A parameter, whether this opset has it as an attribute or an input. Omitted, it is the schema's default."""
        if name in self.node.attributes:
            return self.node.attributes[name]
        if self.schema is None:
            return default
        if name in self.schema.attributes:
            stated = self.schema.attributes[name].default_value
            return default if stated.type == AttributeProto.UNDEFINED else attribute_value(stated)
        names = input_names(self.schema)
        tensor = self.optional(names.index(name)) if name in names else None
        return default if tensor is None else tensor.constant.tolist()

    @property
    def axis(self) -> int:
        axis = self.get("axis", 0)
        return int(axis[0] if isinstance(axis, list) else axis) % max(self.x.rank, 1)

    def again(self, *inputs: Any, **changes: Any) -> list[Tensor]:
        """The same op with other leading inputs and other parameters. None leaves one out."""
        operands = [*inputs, *self.inputs[len(inputs) :]]
        names = input_names(self.schema) if self.schema else []
        operands = [None if names[i:] and names[i] in changes else each for i, each in enumerate(operands)]
        count = max(place for place, name in enumerate(self.node.outputs) if name) + 1
        domain = self.proto.domain if self.domain or self.schema else "ai.onnx"
        results = self.builder.emit(self.type, operands, {**self.node.attributes, **changes}, count, domain)
        return [
            replace(new, known_dtype=old.known_dtype) if new.known_dtype is None else new
            for new, old in zip(results, self.outputs, strict=False)
        ]


Way = Callable[[Op], Result]


@dataclass(frozen=True, eq=False)
class NodeRule(Rule):
    """A rule on single nodes. `ways` maps each summary, where {op} is the op's type, to what it makes of a node."""

    ops: str
    ways: Mapping[str, Way]

    def fits(self, node: Node) -> bool:
        return self.ops == ANY_OP or node.op in self.ops.split()


def rewrites(name: str, rank: int, ops: str, variants: Mapping[str, Any]) -> Callable[[Callable[..., Result]], Rule]:
    """One candidate for each summary. Its value is the function's second argument."""

    def decorate(function: Callable[..., Result]) -> Rule:
        def way(variant: Any) -> Way:
            return lambda op: function(op, variant)

        made = NodeRule(name, rank, lambda site: _propose(made, site), ops, {s: way(v) for s, v in variants.items()})
        return made

    return decorate


def rewrite(name: str, rank: int, ops: str, summary: str) -> Callable[[Way], Rule]:
    return lambda function: rewrites(name, rank, ops, {summary: None})(lambda op, _: function(op))


def _propose(rule: NodeRule, site: Site) -> Iterator[Candidate]:
    """Each candidate replaces all of the site's nodes that it can."""
    if not (nodes := list(filter(rule.fits, site.nodes))):
        return
    facts, refusal, proposed = Facts(site), None, False
    for summary, way in rule.ways.items():
        builder, replaced = Builder(facts, rule.name), []
        for node in nodes:
            try:
                if substitute(builder, node, way):
                    replaced.append(node.op)
            except Declined as declined:
                refusal = declined
        if replaced:
            proposed = True
            yield Candidate(summary.format(op=" and ".join(dict.fromkeys(replaced))), builder.finish(), variant=way)
    if refusal is not None and not proposed:
        raise refusal


def substitute(builder: Builder, node: Node, way: Way) -> bool:
    builder.begin(node)
    try:
        result = way(Op(builder, node))
    except NotReplayable as error:
        raise Declined(str(error)) from error
    if result is not None:
        builder.replace(node, [result] if isinstance(result, Tensor) else result)
    return result is not None
