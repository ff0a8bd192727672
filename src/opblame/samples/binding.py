"""Decides which of the given tensors goes to which input."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence

import numpy as np

from opblame.errors import UsageError
from opblame.model.graph import Input
from opblame.samples.fitting import fits
from opblame.samples.given import Given, spell_input
from opblame.text import listed


def _without_port(name: str) -> str:
    return name.removesuffix(":0")


def plain_name(name: str) -> str:
    """What is left of a tensor's name after a converter or a file's name has changed it."""
    return re.sub(r"\W+", "_", _without_port(name).removeprefix("serving_default_")).strip("_").casefold()


_SPELLINGS: tuple[Callable[[str], str], ...] = (str, _without_port, plain_name)


def input_named(name: str, inputs: Sequence[Input]) -> Input | None:
    """The one input with this name, allowing for `:0` and for what a file's name cannot hold."""
    for spelling in _SPELLINGS if name else ():
        alike = [wanted for wanted in inputs if spelling(wanted.name) == spelling(name)]
        if alike:
            return alike[0] if len(alike) == 1 else None
    return None


def bind(
    tensors: Sequence[Given], inputs: Sequence[Input], origin: str, optional: Collection[str] = ()
) -> tuple[dict[str, Given], list[str]]:
    """One tensor for each input, and notes: by name, else by place where they are numbered, else by what fits.

    The inputs in `optional` may stay without one.
    """
    bound: dict[str, Given] = {}
    exact = {wanted.name for wanted in inputs}
    for given in sorted(tensors, key=lambda given: given.name not in exact):
        wanted = input_named(given.name, inputs)
        if wanted and wanted.name not in bound:
            bound[wanted.name] = given
        elif wanted and bound[wanted.name].name != wanted.name:
            raise UsageError(f"Both {bound[wanted.name].origin} and {given.origin} name {wanted.name!r}. Keep one.")
    spare = [given for given in tensors if given not in bound.values()]
    unfed = [wanted for wanted in inputs if wanted.name not in bound]
    nameless = [given for given in spare if not given.binding]
    if len(nameless) != len(unfed):
        unfed = [wanted for wanted in unfed if wanted.name not in optional]
    if not unfed:
        unused = listed(repr(given.name) for given in spare)
        return bound, [f"Left out, because the model has no such input: {unused}."] if spare else []
    if len(nameless) != len(unfed):
        has = f" It has {listed(repr(given.name) for given in tensors)}." if tensors else ""
        raise UsageError(
            f"{origin} has nothing named for the model's input {listed(map(spell_input, unfed))}.{has} "
            "Use the model's names in the file, or give each input as NAME=PATH."
        )
    matched = dict(zip((wanted.name for wanted in unfed), _match(nameless, unfed), strict=True))
    pairs = listed(f"{given.name} as {name!r}" for name, given in matched.items())
    return bound | matched, [f"Unnamed tensors were fed thus: {pairs}."] if len(unfed) > 1 else []


def _match(tensors: list[Given], inputs: list[Input]) -> list[Given]:
    if len(inputs) == 1:
        return tensors
    numbered = all(given.numbered for given in tensors)
    if numbered and all(map(fits, tensors, inputs)):
        return tensors
    for test in (fits, _fits_with_its_own_type):
        choices = [[given for given in tensors if test(given, wanted)] for wanted in inputs]
        if forced := _by_elimination(choices):
            return forced
    if numbered or any(not any(fits(given, wanted) for wanted in inputs) for given in tensors):
        return tensors  # Fitting them in order fails, and says why.
    raise UsageError(
        f"It is ambiguous which of {listed(given.origin for given in tensors)} goes to which of "
        f"{listed(map(spell_input, inputs))}. Give each as NAME=PATH."
    )


def _fits_with_its_own_type(given: Given, wanted: Input) -> bool:
    return isinstance(given.data, np.ndarray) and given.data.dtype == wanted.dtype and fits(given, wanted)


def _by_elimination(choices: list[list[Given]]) -> list[Given] | None:
    settled: dict[int, Given] = {}
    while len(settled) < len(choices):
        for place, options in enumerate(choices):
            left = [given for given in options if given not in settled.values()]
            if place not in settled and len(left) == 1:
                settled[place] = left[0]
                break
        else:
            return None
    return [settled[place] for place in range(len(choices))]
