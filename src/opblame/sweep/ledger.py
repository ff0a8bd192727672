"""The rows and flaws of a sweep in progress, and what the rows say of each flaw."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace

from opblame.model.draws import CONTEXT, Recipe, Traits
from opblame.sweep.conditions import Clause, learn, meets, worth
from opblame.sweep.matching import Matcher, part_of, traits_at
from opblame.sweep.profile import FAILING, SOUND, Flaw, Profile, Row

_URGENCY = {"wrong": 0, "crashed": 0, "refused": 1}
# In failing draws, as a clause's is.
_COST_OF_A_FUSION = 2.5


class Ledger:
    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.rows: dict[Recipe, Row] = {}
        self._by_op: dict[str, list[Row]] = defaultdict(list)
        self._learnt_from: dict[Flaw, object] = {}
        for row in profile.rows:
            self._index(row)

    def record(self, row: Row) -> None:
        self.profile.rows.append(row)
        self._index(row)

    def _index(self, row: Row) -> None:
        self.rows[row.recipe] = row
        for op in row.matcher.by_op:
            self._by_op[op].append(row)

    def flaw_in(self, matcher: Matcher) -> Flaw | None:
        flaws = (flaw for flaw in self.profile.flaws if flaw.pattern[0].op in matcher.by_op)
        return next((flaw for flaw in flaws if flaw.is_in(matcher)), None)

    def is_explained(self, row: Row) -> bool:
        """A refusal explains nothing of a draw that ran. A wrong shape may well explain a later node's refusal."""
        flaws = (flaw for flaw in self.profile.flaws if flaw.pattern[0].op in row.matcher.by_op)
        able = (flaw for flaw in flaws if flaw.result == row.result or len(row.outline) > len(flaw.pattern))
        is_witness = any(flaw.witness == row.recipe for flaw in self.profile.flaws)
        return is_witness or any(
            flaw.is_in(row.matcher) for flaw in able if row.result != "wrong" or flaw.result == "wrong"
        )

    def unexplained(self) -> list[Row]:
        """Wrong values before refusals, each op's first before any op's second, and then in the order of the sweep."""
        turns: dict[tuple[str, str], int] = defaultdict(int)
        for flaw in self.profile.flaws:
            turns[flaw.witness.family, flaw.result] += 1
        ranked = []
        for row in (row for row in self.profile.rows if row.result in FAILING and not self.is_explained(row)):
            kind = row.recipe.family, row.result
            ranked.append(((turns[kind] + 2 * _URGENCY[row.result], len(row.outline) > 1), row))
            turns[kind] += 1
        return [row for _, row in sorted(ranked, key=lambda pair: pair[0])]

    def suspected(self, ops: Container[str]) -> list[Flaw]:
        """Flaws in doubt, for the wrong draws of one of these ops that there was no time to confirm."""
        flaws: list[Flaw] = []
        for row in (row for row in self.unexplained() if row.result == "wrong" and len(row.outline) == 1):
            if row.outline[0].op in ops and not any(flaw.is_in(row.matcher) for flaw in flaws):
                pattern, traits = part_of(row.outline, (0,)), traits_at(row.outline, (0,))
                flaw = Flaw(
                    pattern=pattern, result="wrong", cause="unknown", witness=row.recipe, places=(0,), traits=traits
                )
                flaw.doubt = "the sweep ended before it was confirmed"
                self.learn(flaw)
                flaws.append(flaw)
        return flaws

    def learn(self, flaw: Flaw) -> None:
        rows = min((self._by_op[op] for op in flaw.ops), key=len)
        if self._learnt_from.get(flaw) == (state := ([row.result for row in rows], dict(flaw.floors))):
            return
        self._learnt_from[flaw] = state
        # An imprecise draw may have this very fault, on values that make little of it.
        right = [row for row in rows if row.result in SOUND and (row.result, flaw.result) != ("imprecise", "wrong")]
        own = (row for row in rows if row.result == flaw.result and row.recipe != flaw.witness)
        failed = [row for row in own if self._speaks_of(row, flaw)]
        flaw.fused_between = []
        _fit(flaw, failed, right)
        if len(flaw.pattern) == 1 and (flaw.condition or flaw.sound):
            # A node that is right inside a pattern may have been fused away, which says nothing of its own kernel.
            other = replace(flaw)
            _fit(other, failed, [row for row in right if len(row.outline) == 1])
            around = {row.matcher.around(place) for row in right for (place,) in other.found_in(row.matcher)}
            other.fused_between = sorted(map(list, around - {("", "")}))
            other.failing = 1 + sum(other.is_in(row.matcher) for row in failed)
            if _worth(other) > _worth(flaw):
                vars(flaw).update(vars(other))

    def _speaks_of(self, row: Row, flaw: Flaw) -> bool:
        """A larger draw may have failed at other nodes."""
        if len(row.outline) > len(flaw.pattern) and row.recipe.family != flaw.witness.family:
            return False
        smaller = (other for other in self.profile.flaws if len(other.pattern) < len(flaw.pattern))
        return not any(other.result == row.result and other.is_in(row.matcher) for other in smaller)

    def _widen(self, flaw: Flaw) -> None:
        """The last node may matter only as one more reader of a tensor. Then draws with another reader fail too."""
        if len(flaw.pattern) < 3 or (row := self.rows.get(flaw.witness)) is None:
            return
        places = flaw.places[:-1]
        wider = replace(
            flaw, pattern=part_of(row.outline, places), places=places, traits=traits_at(row.outline, places)
        )
        self.learn(wider)
        del self._learnt_from[wider]
        is_about_readers = any("readers" in clause.trait and clause.value is True for clause in wider.condition)
        failed = (row.matcher for row in self._by_op[flaw.ops[0]] if row.result == flaw.result)
        has_other_readers = any(wider.is_in(each) and not any(each.places(flaw.pattern)) for each in failed)
        if is_about_readers and has_other_readers and wider.sound <= flaw.sound:
            vars(flaw).update(vars(wider))

    def settle(self) -> None:
        """Learns every condition from all the rows, and drops each flaw that has turned out to be part of another."""
        flaws = self.profile.flaws
        for flaw in flaws:
            self.learn(flaw)
            self._widen(flaw)
        for flaw in sorted(flaws, key=lambda flaw: (flaw.followed_up, flaw.failing)):
            alike = (other for other in flaws if other is not flaw and _is_alike(flaw, other))
            wider = (other for other in alike if other.failing >= flaw.failing or other.followed_up > flaw.followed_up)
            if any(meets(flaw.traits, other.condition) for other in wider):
                flaws.remove(flaw)


def _fit(flaw: Flaw, failed: Iterable[Row], right: Iterable[Row]) -> None:
    """Where the pattern fits a failing draw in several ways, only one need be at fault: the most like the witness."""
    context = {item for item in flaw.traits.items() if CONTEXT in item[0]}
    fits = filter(None, (list(_matches(flaw, row)) for row in failed))
    failing = [max(ways, key=lambda traits: len(context & traits.items())) for ways in fits]
    sound = [traits for row in right for traits in _matches(flaw, row)]
    condition = learn(flaw.traits, failing, sound)
    lowered = tuple(_at_its_floor(clause, flaw) for clause in condition)
    is_too_low = any(meets(traits, lowered) and not meets(traits, condition) for traits in sound)
    flaw.condition = condition if is_too_low else lowered
    flaw.failing = 1 + sum(meets(traits, flaw.condition) for traits in failing)
    flaw.sound = sum(meets(traits, flaw.condition) for traits in sound)


def _worth(flaw: Flaw) -> float:
    return worth(flaw.condition, flaw.failing, flaw.sound) - _COST_OF_A_FUSION * len(flaw.fused_between)


def _is_alike(flaw: Flaw, other: Flaw) -> bool:
    return (flaw.pattern, flaw.result, bool(flaw.doubt)) == (other.pattern, other.result, bool(other.doubt))


def _matches(flaw: Flaw, row: Row) -> Iterator[Traits]:
    return (traits_at(row.outline, places) for places in row.matcher.places(flaw.pattern))


def _at_its_floor(clause: Clause, flaw: Flaw) -> Clause:
    floor = flaw.floors.get(clause.trait)
    is_above = floor is not None and clause.relation == ">=" and isinstance(clause.value, int) and clause.value > floor
    return clause._replace(value=floor) if floor is not None and is_above else clause
