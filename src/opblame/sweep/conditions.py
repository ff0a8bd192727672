"""The condition of a failure: the fewest traits that tell the draws that have it from those that do not."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from heapq import nlargest
from itertools import permutations, product
from operator import and_
from typing import Literal, NamedTuple

from opblame.model.draws import CONTEXT, SIZE, VALUES, Trait, Traits

# What a clause costs, in failing draws that it must win. Those that often only happen to go with a failure cost more.
_COSTS = {
    f"{SIZE}channels": 2.5,
    SIZE: 3.0,
    VALUES: 2.5,
    CONTEXT: 1.2,
    "opset": 1.3,
    "automatic padding": 1.4,
    "type of": 0.95,
    " is the default": 1.02,
}
# A right draw that meets the condition costs this many. Some are right by luck, as where a Relu hides the fault.
_COST_OF_A_SOUND_DRAW = 6.0
_MOST_BOUNDS, _MOST_CLAUSES, _BEAM = 12, 6, 8


class Clause(NamedTuple):
    trait: str
    relation: Literal["=", ">=", "<="]
    value: Trait

    def holds(self, traits: Traits) -> bool:
        found = traits.get(self.trait)
        if self.relation == "=" or found is None or isinstance(found, str) or isinstance(self.value, str):
            return found == self.value
        return found >= self.value if self.relation == ">=" else found <= self.value

    def __str__(self) -> str:
        name = self.trait.replace(SIZE, "").replace(VALUES, "").replace(CONTEXT, "")
        if isinstance(self.value, bool):
            return name if self.value else _denied(name)
        value = f"{self.value:g}" if isinstance(self.value, float) else self.value
        return {"=": f"{name}={value}", ">=": f"{name} from {value}", "<=": f"{name} up to {value}"}[self.relation]


Condition = tuple[Clause, ...]


def _denied(statement: str) -> str:
    for verb, denial in (("is", "is not"), ("are", "are not"), ("has", "does not have"), ("takes in", "leaves out")):
        if f" {verb} " in statement:
            return statement.replace(f" {verb} ", f" {denial} ", 1)
    return f"not ({statement})"


def meets(traits: Traits, condition: Condition) -> bool:
    return all(clause.holds(traits) for clause in condition)


def learn(witness: Traits, failing: Sequence[Traits], sound: Sequence[Traits]) -> Condition:
    """It holds for the witness, for as many of the `failing` and as few of the `sound` as its clauses are worth.

    A bound lies at a value that was seen to fail, so nothing is claimed of the gap beside it.
    """
    failing = [witness, *failing]
    masks = dict(_masks(failing, sound))
    clauses = list(_cheapest(masks, len(failing), len(sound)))
    for clause in sorted(clauses, key=_cost, reverse=True):  # a later clause may have made it needless
        others = reduce(and_, (masks[other] for other in clauses if other != clause), -1)
        if others >> len(failing) == (others & masks[clause]) >> len(failing):
            clauses.remove(clause)
    for low, high in permutations(list(clauses), 2):
        if low.relation == ">=" and high == low._replace(relation="<="):
            clauses = [low._replace(relation="=") if each == low else each for each in clauses if each != high]
    kept = [traits for traits in failing if meets(traits, tuple(clauses))]
    return (*clauses, *_types_tried(witness, kept, clauses))


def worth(condition: Condition, failing: int, sound: int) -> float:
    return failing - _COST_OF_A_SOUND_DRAW * sound - sum(map(_cost, condition))


def _masks(failing: Sequence[Traits], sound: Sequence[Traits]) -> Iterator[tuple[Clause, int]]:
    """Each clause that holds for the first draw, with a bit for each draw that it holds for."""
    for name, value in failing[0].items():
        by_value: dict[Trait, int] = defaultdict(int)
        for place, traits in enumerate((*failing, *sound)):
            if name in traits:
                by_value[traits[name]] |= 1 << place
        for clause in _clauses(name, value, failing):
            admitted = [mask for each, mask in by_value.items() if clause.holds({name: each})]
            if len(admitted) < len(by_value) or clause.relation == "=":
                yield clause, sum(admitted)


def _cheapest(masks: Mapping[Clause, int], failing: int, sound: int) -> Condition:
    """A beam search that goes on from the conditions with the best information gain, as FOIL measures it."""
    failed, costs = (1 << failing) - 1, {clause: _cost(clause) for clause in masks}

    def yields(mask: int) -> float:
        return worth((), (mask & failed).bit_count(), (mask >> failing).bit_count())

    def gain(mask: int) -> float:
        covered = (mask & failed).bit_count()
        return covered * math.log(covered / mask.bit_count() * (failing + sound) / failing)

    everything = (1 << failing + sound) - 1
    beam, best, most = {everything: (0.0, Condition())}, Condition(), yields(everything)
    for _ in range(_MOST_CLAUSES):
        longer: dict[int, tuple[float, Condition]] = {}
        for (mask, (cost, condition)), (clause, own) in product(beam.items(), masks.items()):
            new, total = mask & own, cost + costs[clause]
            if new >> failing != mask >> failing and total < longer.get(new, (math.inf,))[0]:
                longer[new] = total, (*condition, clause)
        for mask, (cost, condition) in longer.items():
            if yields(mask) - cost > most:
                best, most = condition, yields(mask) - cost
        hopeful = (mask for mask in longer if mask >> failing and (mask & failed).bit_count() - longer[mask][0] > most)
        beam = {mask: longer[mask] for mask in nlargest(_BEAM, hopeful, key=lambda mask: gain(mask) - longer[mask][0])}
    return best


def _types_tried(witness: Traits, kept: Sequence[Traits], known: list[Clause]) -> list[Clause]:
    """A failure that was seen in one unusual type says nothing of the others."""
    types = (
        Clause(name, "=", witness[name]) for name in ("type of input 0", "node 1: type of input 0") if name in witness
    )
    return [each for each in types if each not in known and each.value != "float32" and all(map(each.holds, kept))]


def _clauses(name: str, value: Trait, failing: Sequence[Traits]) -> Iterator[Clause]:
    if isinstance(value, bool | str):
        yield Clause(name, "=", value)
        return
    seen = sorted({x for traits in failing if isinstance(x := traits.get(name), int | float)})
    is_measure = SIZE in name or VALUES in name
    if not is_measure and (value in (0, 1) or "rank of" in name):  # of clauses that do equally well, the first is kept
        yield Clause(name, "=", value)
    below, above = [x for x in seen if x <= value], [x for x in reversed(seen) if x >= value]
    yield from (Clause(name, ">=", x) for x in below[:: 1 + len(below) // _MOST_BOUNDS])
    yield from (Clause(name, "<=", x) for x in above[:: 1 + len(above) // _MOST_BOUNDS])
    if not is_measure:
        yield Clause(name, "=", value)


def _cost(clause: Clause) -> float:
    if clause.value is False and (VALUES in clause.trait or clause.trait.endswith(" is computed")):
        return 5.0  # the lack of something unusual
    return next((cost for part, cost in _COSTS.items() if part in clause.trait), 1.0)
