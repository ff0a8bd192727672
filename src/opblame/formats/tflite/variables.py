"""A model's variables as inputs and outputs, so that a step can be replayed, cut and run by itself."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from opblame.errors import UsageError
from opblame.formats.tflite.parts import Document, Operator, Subgraph, Tensor
from opblame.model.values import Array

_ON_RESOURCES = ("READ_VARIABLE", "ASSIGN_VARIABLE")
_EXPORT = "Export the model with its state as inputs and outputs, or leave --steps out."


def has_variables(document: Document) -> bool:
    once = _called_once(document)
    running = [subgraph for subgraph in document.subgraphs if subgraph not in once]
    assigns = any(each.op == "ASSIGN_VARIABLE" for subgraph in running for each in subgraph.operators)
    return assigns or any(tensor.is_variable for subgraph in running for tensor in subgraph.tensors.values())


def _called_once(document: Document) -> list[Subgraph]:
    calls = (each for each in document.subgraphs[0].operators if each.op == "CALL_ONCE")
    return [document.subgraphs[index] for each in calls for index in each.subgraphs]


def _handles(subgraph: Subgraph) -> dict[str, str]:
    """The variable that each tensor of type RESOURCE stands for."""
    named = ((each.outputs[0], each.options) for each in subgraph.operators if each.op == "VAR_HANDLE")
    parts = ((name, (options.get(key) or b"" for key in ("container", "shared_name"))) for name, options in named)
    return {
        name: "/".join(p.decode(errors="replace") if isinstance(p, bytes) else p for p in path if p)
        for name, path in parts
    }


class Unrolled:
    """`document` takes each variable as an input, first `initial`. `carry` has the input that each output becomes."""

    def __init__(self, document: Document) -> None:
        main = document.subgraphs[0]
        self._tensors, self._handles = dict(main.tensors), _handles(main)
        self._stored = dict(self._first_values(document))
        self.initial: dict[str, Array] = {}
        self._latest: dict[str, str] = {}
        operators = [new for each in main.operators for new in self._in_place_of(each)]
        self.carry = {last: first for first, last in self._latest.items() if first in self.initial and last != first}
        called = {index for each in operators for index in each.subgraphs}
        if any(has_variables(Document([document.subgraphs[index]])) for index in called):
            raise UsageError(f"--steps cannot follow variables that a branch or a loop changes. {_EXPORT}")
        main = replace(
            main, operators=operators, inputs=[*main.inputs, *self.initial], outputs=[*main.outputs, *self.carry]
        )
        self.document = replace(document.with_main(replace(main, tensors=self._tensors)), signatures=())

    @staticmethod
    def _first_values(document: Document) -> Iterator[tuple[str, Array]]:
        for subgraph in _called_once(document):
            handles = _handles(subgraph)
            for each in subgraph.operators:
                if each.op == "ASSIGN_VARIABLE" and (value := subgraph.tensors[each.inputs[1]]).data is not None:
                    yield handles.get(each.inputs[0], ""), value.array

    def _in_place_of(self, operator: Operator) -> list[Operator]:
        if operator.op in ("VAR_HANDLE", "CALL_ONCE"):
            return []
        if self._handles.keys().isdisjoint(operator.inputs):
            return [self._with_updates(operator)]
        if operator.op not in _ON_RESOURCES:
            raise UsageError(f"--steps cannot follow the variable that {operator.key} ({operator.op}) takes. {_EXPORT}")
        stored = self._handles[operator.inputs[0]]
        variable = f"{stored} (variable)"
        if operator.op == "ASSIGN_VARIABLE":
            self._latest[variable] = made = self._like(operator.inputs[1], f"{stored} (assigned)")
            return [self._copy(operator.inputs[1], made)]
        if variable not in self._latest:
            if stored not in self._stored:
                raise UsageError(f"The model does not store the first value of its variable {stored}. {_EXPORT}")
            self._tensors[variable] = replace(self._tensors[operator.outputs[0]], name=variable, label=None)
            self._tensors[variable] = self._tensors[variable].resized(self._stored[stored].shape)
            self._latest[variable], self.initial[variable] = variable, self._stored[stored]
        return [self._copy(self._latest[variable], operator.outputs[0])]

    def _with_updates(self, operator: Operator) -> Operator:
        """A recurrent op writes to its variable tensors in place."""
        updates = []
        for name in (name for name in operator.inputs if name and self._tensors[name].is_variable):
            if name in self.initial:
                raise UsageError(f"--steps cannot follow the variable {name}, which two ops share. {_EXPORT}")
            self._latest[name] = update = self._like(name, f"{name} (updated)")
            self._tensors[update] = replace(self._tensors[update], is_update=True)
            self.initial[name] = self._tensors[name].array
            updates.append(update)
        return replace(operator, outputs=(*operator.outputs, *updates)) if updates else operator

    def _like(self, model: str, name: str) -> str:
        while name in self._tensors:
            name += "'"
        self._tensors[name] = replace(self._tensors[model], name=name, label=None, data=None, is_variable=False)
        return name

    def _copy(self, source: str, made: str) -> Operator:
        shape = Tensor.holding(f"{made} (shape)", np.array(self._tensors[source].shape, np.int32))
        self._tensors[shape.name] = shape
        return Operator(made, "RESHAPE", (source, shape.name), (made,))


def as_written(document: Document) -> Document:
    """In a file, a variable's updated value is the variable itself."""
    main, same = document.subgraphs[0], dict[str, str]()
    if not any(tensor.is_update for tensor in main.tensors.values()):
        return document
    operators = []
    for each in main.operators:
        updates = [name for name in each.outputs if name and main.tensors[name].is_update]
        same |= dict(
            zip(updates, (name for name in each.inputs if name and main.tensors[name].is_variable), strict=False)
        )
        operators.append(replace(each, outputs=tuple(name for name in each.outputs if name not in updates)))
    return document.with_main(
        replace(main, operators=operators, outputs=[same.get(name, name) for name in main.outputs])
    )
