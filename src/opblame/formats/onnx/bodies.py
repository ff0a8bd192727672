"""The passes that If, Loop, Scan, SequenceMap and function calls make through their bodies."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from opblame.formats.onnx import lifting
from opblame.formats.onnx.graph import OnnxGraph
from opblame.formats.onnx.meaning import Interpreter, Scope
from opblame.model import bodies
from opblame.model.graph import Graph, Node
from opblame.model.values import Calculator, NotReplayable, Tensors, Value


class _OnlyPass(Exception):
    """A branch or a function has no later pass, so it need not be replayed."""


class Bodies(bodies.Bodies):
    def follow(
        self,
        graph: Graph,
        node: Node,
        inputs: Sequence[Value | None],
        calculator: Calculator,
        seen: Callable[[bodies.Pass], None],
    ) -> None:
        assert isinstance(graph, OnnxGraph)
        scope, counts = dict(zip(node.inputs, inputs, strict=True)), Counter[str]()
        around = {
            label: {
                name: value.stored()
                for name, theirs in lifting.outer_names(graph, node, label).items()
                if theirs not in graph.constants and (value := scope[theirs]) is not None
            }
            for label in node.bodies
        }

        def tell(label: str, given: Scope) -> None:
            own = {name: value.stored() for name, value in given.items() if value is not None}
            seen(bodies.Pass(label, counts[label], {**around[label], **own}))

        def entering(label: str, given: Scope) -> None:
            counts[label] += 1
            tell(label, given)
            if label != "body":
                raise _OnlyPass

        with suppress(NotReplayable, _OnlyPass):
            interpreter = Interpreter(calculator, graph.opsets, graph.functions, entering=entering)
            interpreter.node(graph.protos[node], node.attributes, scope)
        for label in (label for label in node.bodies if not counts[label] and node.op in ("If", "Loop")):
            first = [Value.exact(np.int64(0)), Value.exact(True), *inputs[2:]]
            tell(label, dict(zip((each.name for each in node.attributes[label].input), first, strict=False)))

    def body(self, graph: Graph, node: Node, label: str, feeds: Tensors, *, exact: bool = False) -> Graph:
        assert isinstance(graph, OnnxGraph)
        return lifting.lifted(graph, node, label, feeds, exact=exact)

    def with_body(self, graph: Graph, node: Node, label: str, body: Graph) -> Graph:
        assert isinstance(graph, OnnxGraph)
        assert isinstance(body, OnnxGraph)
        return lifting.put_back(graph, node, label, body)
