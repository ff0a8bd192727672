"""The ways in which an exported model's inputs may be the original's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, islice, product
from typing import Any, NoReturn

import numpy as np

from opblame.boundary.export.layouts import Order, channel_moves
from opblame.errors import UsageError
from opblame.model.graph import Input
from opblame.model.values import Array, Tensors, is_float
from opblame.samples.binding import input_named
from opblame.samples.given import spell_input

_MOST_WIRINGS = 6
_MOST_TRIED = 10_000


@dataclass(frozen=True)
class Wire:
    """Where one input of the original comes from. With no `dtype`, the array keeps its own."""

    source: str
    order: Order
    dtype: np.dtype[Any] | None = None


Wiring = Mapping[str, Wire]


def wired(wiring: Wiring, feeds: Tensors) -> dict[str, Array]:
    return {
        name: np.array(feeds[wire.source].transpose(wire.order), wire.dtype, order="C") for name, wire in wiring.items()
    }


def wirings(declared: Sequence[Input], feeds: Tensors) -> list[Wiring]:
    """The likeliest first. `feeds` hold real numbers, in the order of the exported model's inputs."""
    if not declared:
        return list(_undeclared(feeds))
    offered = [Input(name, array.dtype, array.shape) for name, array in feeds.items()]
    named = {each.name: twin.name for each in declared if (twin := input_named(each.name, offered))}
    spare = [name for name in feeds if name not in named.values()]
    choices = [
        [wire for name in ([named[each.name]] if each.name in named else spare) for wire in _fitting(each, name, feeds)]
        or _refuse(each, offered)
        for each in declared
    ]
    distinct = (
        wires for wires in islice(product(*choices), _MOST_TRIED) if len({wire.source for wire in wires}) == len(wires)
    )
    names = [each.name for each in declared]
    found: list[Wiring] = [dict(zip(names, wires, strict=True)) for wires in islice(distinct, _MOST_WIRINGS)]
    return found or _refuse(declared[-1], offered)


def exchanges(wiring: Wiring, feeds: Tensors) -> Iterator[tuple[tuple[str, str], Wiring]]:
    """Two inputs of the original that could be taken for each other, and the wiring in which they are."""
    kinds = {name: (array.shape, array.dtype) for name, array in wired(wiring, feeds).items()}
    alike = (
        (one, other) for one, other in combinations(wiring, 2) if kinds[one] == kinds[other] and all(kinds[one][0])
    )
    for one, other in islice(alike, _MOST_WIRINGS):
        yield (one, other), {**wiring, one: wiring[other], other: wiring[one]}


def _undeclared(feeds: Tensors) -> Iterator[Wiring]:
    """An eager model says nothing of its inputs. It is most often in float32, with the channels first."""
    seen = []
    for move, widen in product((0, 1), (True, False)):
        wiring = {
            name: Wire(
                name,
                channel_moves(array.ndim)[move if array.ndim > 3 else 0],
                np.dtype("float32") if widen and is_float(array.dtype) else array.dtype,
            )
            for name, array in feeds.items()
        }
        if wiring not in seen:
            seen.append(wiring)
            yield wiring


def _fitting(wanted: Input, name: str, feeds: Tensors) -> Iterator[Wire]:
    array = feeds[name]
    if wanted.dtype is not None and is_float(array.dtype) and not is_float(wanted.dtype):
        return
    for order in channel_moves(array.ndim):
        if wanted.takes(array.transpose(order).shape):
            yield Wire(name, order, wanted.dtype)


def _refuse(wanted: Input, offered: Sequence[Input]) -> NoReturn:
    raise UsageError(
        f"The original takes {spell_input(wanted)}, and the model has nothing for it among "
        f"{', '.join(map(spell_input, offered))}. Give as --original the model that this one was exported from."
    )
