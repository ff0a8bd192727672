"""Computing ahead what no input can change, and the reverse."""

from __future__ import annotations

from collections.abc import Iterator

from opblame.formats.onnx.rewrites.barriers import opaque
from opblame.formats.onnx.rewrites.builder import Builder
from opblame.formats.onnx.rewrites.facts import Facts
from opblame.formats.onnx.rewrites.rewrite import ANY_OP, Op, Result, rewrite
from opblame.remedies.rule import Candidate, Rank, Site, rule


@rewrite("fold-constants", Rank.REARRANGE, ANY_OP, "store the {op}'s constant result in the model")
def fold_constants(op: Op) -> Result:
    """This includes shape arithmetic, where the shapes are fixed."""
    values = [each.value if each.name else None for each in op.outputs]
    if values[0] is None:
        return None
    return [None if value is None else op.builder.constant(value) for value in values]


@rule("fold-inputs", Rank.REARRANGE)
def fold_inputs(site: Site) -> Iterator[Candidate]:
    facts, folded = Facts(site), False
    builder, inside = Builder(facts, "fold-inputs"), set(site.nodes)
    for node in site.nodes:
        made = (name for name in node.inputs if facts.topology.producers.get(name, node) not in inside)
        values = {name: value for name in made if (value := facts.value(name)) is not None}
        if values:
            folded = True
            builder.begin(node)
            builder.rewire(node, {name: builder.constant(value) for name, value in values.items()})
    if folded:
        yield Candidate("store the inputs that never change as constants", builder.finish())


@rewrite("hide-constants", Rank.COSTLY, ANY_OP, "hide from the runtime that the {op}'s parameters are constant")
def hide_constants(op: Op) -> Result:
    """A runtime packs constant weights ahead of time, and picks special kernels for constant operands."""
    facts = op.builder.facts
    hidden = [each for each in op.given if facts.is_constant(each.name) and each.shape and 0 not in each.shape]
    hidden = hidden or [each for each in op.given if facts.is_constant(each.name) and each.shape == ()]
    live = [each for each in op.given if not facts.is_constant(each.name)]
    live = live or [op.builder.tensor(each.name) for each in facts.graph.inputs]
    if not hidden or not live:
        return None
    return op.again(*(opaque(each, live[0]) if each in hidden else each for each in op.inputs))
