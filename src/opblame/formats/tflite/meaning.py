"""What an operator means. Plain ops are looked up in a table; those that call subgraphs are walked here."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from opblame.formats.tensor_ops import repeat_while
from opblame.formats.tflite.ops.use import MEANINGS, Use
from opblame.formats.tflite.parts import Document, Operator, Subgraph
from opblame.formats.tflite.quantization import stored_as
from opblame.model.values import Calculator, InvalidOperands, NotReplayable, Value, open_if


def meaning(
    document: Document, subgraph: Subgraph, operator: Operator, inputs: Sequence[Value | None], calculator: Calculator
) -> list[Value]:
    if operator.op in ("IF", "WHILE", "STABLEHLO_COMPOSITE"):
        return _control_flow(document, operator, [value for value in inputs if value is not None], calculator)
    name = operator.custom_code or operator.op
    if name not in MEANINGS:
        raise NotReplayable(f"opblame has no specification of {name}")
    use = Use(operator, subgraph.tensors, inputs, calculator)
    try:
        result = MEANINGS[name](use)
    except (ValueError, IndexError, ZeroDivisionError) as error:
        raise InvalidOperands(f"{name}: {error}") from error
    except KeyError as error:
        raise NotReplayable(f"it lacks the option {error}") from error
    results = [result] if isinstance(result, Value) else result
    open_ended = any(value is not None and value.any_shape for value in inputs) or use.is_steered_by_a_tie
    values = [
        stored_as(calculator, operator.op, value, subgraph.tensors[output]) if output else value
        for value, output in zip(results, operator.outputs, strict=False)
    ]
    return open_if(open_ended, values)


def _control_flow(document: Document, operator: Operator, inputs: list[Value], calculator: Calculator) -> list[Value]:
    def run(option: str, given: Sequence[Value]) -> list[Value]:
        return _walk(document, document.subgraphs[operator.options[f"{option}_subgraph_index"]], given, calculator)

    if operator.op == "STABLEHLO_COMPOSITE":
        return run("decomposition", inputs)
    if operator.op == "IF":
        return open_if(inputs[0].radius is not None, run("then" if inputs[0].array.item() else "else", inputs[1:]))
    return repeat_while(partial(run, "cond"), partial(run, "body"), inputs)


def _walk(document: Document, subgraph: Subgraph, inputs: Sequence[Value], calculator: Calculator) -> list[Value]:
    known = dict(zip(subgraph.inputs, inputs, strict=True))

    def value_of(name: str) -> Value:
        if name not in known and subgraph.tensors[name].is_variable:
            raise NotReplayable("its body keeps state")
        return known.get(name) or Value.exact(subgraph.tensors[name].array)

    for operator in subgraph.operators:
        given = [value_of(name) if name else None for name in operator.inputs]
        known.update(zip(operator.outputs, meaning(document, subgraph, operator, given, calculator), strict=False))
    return [value_of(name) for name in subgraph.outputs]
