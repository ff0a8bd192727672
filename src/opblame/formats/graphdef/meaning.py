"""What a node means. Plain ops are in `ops`; functions, branches and loops are walked here."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from opblame.formats.graphdef.attributes import attributes_of
from opblame.formats.graphdef.nodes import Functions
from opblame.formats.graphdef.ops.use import MEANINGS, Use
from opblame.formats.graphdef.protos import NodeDef
from opblame.formats.graphdef.tokens import Dataflow
from opblame.formats.tensor_ops import repeat_while
from opblame.model.topology import in_order
from opblame.model.values import Calculator, InvalidOperands, NotReplayable, Tensors, Value, open_if

# Inside a function an output goes by its argument's name. These ops have several, in this order.
_ARGUMENTS = {
    "BroadcastGradientArgs": "r0 r1",
    "CombinedNonMaxSuppression": "nmsed_boxes nmsed_scores nmsed_classes valid_detections",
    "FusedBatchNorm": "y batch_mean batch_variance reserve_space_1 reserve_space_2",
    "FusedBatchNormV2": "y batch_mean batch_variance reserve_space_1 reserve_space_2",
    "FusedBatchNormV3": "y batch_mean batch_variance reserve_space_1 reserve_space_2 reserve_space_3",
    "ListDiff": "out idx",
    "MaxPoolWithArgmax": "output argmax",
    "NonMaxSuppressionV4": "selected_indices valid_outputs",
    "NonMaxSuppressionV5": "selected_indices selected_scores valid_outputs",
    "QuantizeV2": "output output_min output_max",
    "SoftmaxCrossEntropyWithLogits": "loss backprop",
    "SparseSoftmaxCrossEntropyWithLogits": "loss backprop",
    "TensorListConcatV2": "tensor lengths",
    "TensorListPopBack": "output_handle tensor",
    "TopKV2": "values indices",
    "Unique": "y idx",
    "UniqueWithCounts": "y idx count",
}
_COMPLEX = "complex numbers are not replayed"


@dataclass(frozen=True)
class Interpreter:
    calculator: Calculator
    functions: Functions

    def node(self, node: NodeDef, attributes: Mapping[str, Any], inputs: Sequence[Value], outputs: int) -> list[Value]:
        results = self._results(node, attributes, inputs)
        if len(results) < outputs:
            raise NotReplayable(f"output {len(results)} of {node.op} is the kernel's own business")
        return results

    def flow(
        self, defs: Mapping[str, NodeDef], constants: Tensors, given: Mapping[str, Value], outputs: Sequence[str]
    ) -> list[Value]:
        """A loop or a branch made of Switch and Merge nodes."""
        attributes = {name: attributes_of(node) for name, node in defs.items()}

        def compute(node: NodeDef, inputs: Sequence[Value]) -> list[Value]:
            if node.op == "Const":
                return [Value.exact(constants[node.name])]
            return self._results(node, attributes[node.name], inputs)

        try:
            walk = Dataflow(defs, given, compute)
            return open_if(walk.tied, walk.results(outputs))
        except RecursionError:
            raise NotReplayable("its body is too deep to walk") from None

    def _results(self, node: NodeDef, attributes: Mapping[str, Any], inputs: Sequence[Value]) -> list[Value]:
        op = node.op.removeprefix("Stateless").removeprefix("Stateful")
        if node.op in self.functions or op == "PartitionedCall":
            return self._call(attributes.get("f", node.op), inputs)
        if op == "If":
            flag = inputs[0].array
            branch = "then_branch" if (flag.size if flag.ndim else flag.item()) else "else_branch"
            return open_if(inputs[0].radius is not None, self._call(attributes[branch], inputs[1:]))
        if op == "Case":
            index, branches = int(inputs[0].array), attributes["branches"]
            chosen = branches[index if 0 <= index < len(branches) else -1]
            return open_if(inputs[0].radius is not None, self._call(chosen, inputs[1:]))
        if op == "While":
            return repeat_while(
                partial(self._call, attributes["cond"]), partial(self._call, attributes["body"]), list(inputs)
            )
        return self._plain(Use(node, attributes, inputs, self.calculator))

    def _plain(self, use: Use) -> list[Value]:
        if use.name not in MEANINGS:
            raise NotReplayable(f"the replay has no {use.name}")
        if any(value.dtype.kind == "c" for value in use.inputs):
            raise NotReplayable(_COMPLEX)
        try:
            with np.errstate(all="ignore"):
                result = MEANINGS[use.name](use)
        except (ValueError, IndexError) as error:
            raise InvalidOperands(f"{use.name}: {error}") from error
        except (TypeError, KeyError, ArithmeticError) as error:
            raise NotReplayable(f"{use.name}: {error}") from error
        results = [result] if isinstance(result, Value) else list(result)
        if any(value.dtype.kind == "c" for value in results):
            raise NotReplayable(_COMPLEX)
        return open_if(use.is_open or any(value.any_shape for value in use.inputs), results)

    def _call(self, name: str, inputs: Sequence[Value]) -> list[Value]:
        function = self.functions.get(name)
        if function is None or len(inputs) != len(function.signature.input_arg):
            raise NotReplayable(f"the function {name} is missing, or takes lists")
        given = {argument.name: value for argument, value in zip(function.signature.input_arg, inputs, strict=True)}
        defs = {node.name: node for node in function.node_def}
        returned = [function.ret[argument.name] for argument in function.signature.output_arg]
        needs: dict[str, list[str]] = {}
        pending = [each.partition(":")[0] for each in returned if ":" in each]
        while pending:
            if (source := pending.pop()) not in needs:
                needs[source] = [each.partition(":")[0] for each in _read_by(defs[source]) if ":" in each]
                pending += needs[source]
        made: dict[str, list[Value]] = {}

        def value(reference: str) -> Value:
            if ":" not in reference:
                return given[reference]
            source, argument, *index = reference.split(":")
            names = _ARGUMENTS.get(defs[source].op, argument).split()
            port = names.index(argument) + int(index[0] if index else 0)
            if port >= len(made[source]):
                raise NotReplayable(f"{argument} of {defs[source].op} is the kernel's own business")
            return made[source][port]

        for source in in_order(needs):
            node = defs[source]
            if any(attribute.placeholder for attribute in node.attr.values()):
                raise NotReplayable(f"the function {name} is a template")
            made[source] = self._results(node, attributes_of(node), [value(each) for each in _read_by(node)])
        return [value(each) for each in returned]


def _read_by(node: NodeDef) -> list[str]:
    """As a function's body spells them: an argument, or node:output:index."""
    return [name for name in node.input if not name.startswith("^")]
