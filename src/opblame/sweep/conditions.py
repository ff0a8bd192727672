"""The condition of a failure: the fewest traits that tell the draws that have it from those that do not."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from opblame.model.draws import CONTEXT, SIZE, VALUES, Trait, Traits

# Where several traits tell the draws apart equally well, the likeliest to be the cause is kept.
_PLAUSIBLE = {
    f"{SIZE}channels": 0.6,
    SIZE: 0.5,
    VALUES: 0.6,
    CONTEXT: 0.85,
    "opset": 0.9,
    "automatic padding": 0.8,
    "type of": 1.05,
}
_MOST_BOUNDS, _MOST_WEIGHED = 12, 300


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
    """It holds for the witness, for as many of the `failing` as it can, and for no `sound` draw that can be told apart.

    A bound lies at a value that was seen to fail, so nothing is claimed of the gap beside it.
    """
    kept, left, clauses = [witness, *failing], list(sound), list[Clause]()
    while left and (best := _best(witness, kept, left[:: 1 + len(left) // _MOST_WEIGHED])):
        clauses.append(best)
        kept, left = list(filter(best.holds, kept)), list(filter(best.holds, left))
    for clause in sorted(clauses, key=_plausibility):
        others = tuple(other for other in clauses if other is not clause)
        if sum(meets(traits, others) for traits in sound) == len(left):
            clauses.remove(clause)
    kept = [traits for traits in (witness, *failing) if meets(traits, tuple(clauses))]
    return (*clauses, *_types_tried(witness, kept, clauses))


def _types_tried(witness: Traits, kept: Sequence[Traits], known: list[Clause]) -> list[Clause]:
    """A failure that was seen in one unusual type says nothing of the others."""
    types = (
        Clause(name, "=", witness[name]) for name in ("type of input 0", "node 1: type of input 0") if name in witness
    )
    return [each for each in types if each not in known and each.value != "float32" and all(map(each.holds, kept))]


def _best(witness: Traits, failing: Sequence[Traits], sound: Sequence[Traits]) -> Clause | None:
    """By FOIL's information gain."""
    best, most, before = None, -math.inf, len(failing) / (len(failing) + len(sound))
    for name, value in witness.items():
        for clause in _clauses(name, value, failing):
            if (admitted := sum(map(clause.holds, sound))) < len(sound):
                covered = sum(map(clause.holds, failing))
                gain = covered * math.log(covered / (covered + admitted) / before) * _plausibility(clause)
                if gain > most:
                    best, most = clause, gain
    return best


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


def _plausibility(clause: Clause) -> float:
    if clause.trait.endswith(" is the default"):
        return 0.98
    if clause.value is False and (VALUES in clause.trait or clause.trait.endswith(" is computed")):
        return 0.3  # the lack of something unusual
    return next((weight for part, weight in _PLAUSIBLE.items() if part in clause.trait), 1.0)
