"""Finding the nodes of a failure again, in another draw or in a real model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from opblame.model.draws import CONTEXT, Outline, Traits, Use

Places = tuple[int, ...]


def part_of(outline: Outline, places: Sequence[int]) -> list[Use]:
    """Those nodes with the links among them, and no traits: a pattern."""
    new = {old: place for place, old in enumerate(places)}
    return [
        Use(use.op, [new[at] for at in use.reads if at in new], [new[at] for at in use.beside if at in new], {})
        for use in (outline[place] for place in places)
    ]


def traits_at(outline: Outline, places: Sequence[int]) -> Traits:
    """One node's kernel cannot depend on its neighbours."""
    if len(places) == 1:
        return {name: value for name, value in outline[places[0]].traits.items() if not name.startswith(CONTEXT)}
    own = {
        f"node {number}: {name}": value
        for number, place in enumerate(places, 1)
        for name, value in outline[place].traits.items()
        if number < len(places) or "output has" not in name
    }
    return own | {f"{CONTEXT}the nodes are in that order": list(places) == sorted(places)}


class Matcher:
    def __init__(self, outline: Outline) -> None:
        self.outline = outline
        self.by_op = defaultdict(list)
        for place, use in enumerate(outline):
            self.by_op[use.op].append(place)

    @cached_property
    def _neighbours(self) -> list[set[int]]:
        return _neighbours(self.outline)

    def around(self, place: int) -> tuple[str, str]:
        """The ops of the first node that this one reads and of the first that reads it, or "" where there is none."""
        readers = (other for other in self._neighbours[place] if place in self.outline[other].reads)
        before, after = min(self.outline[place].reads, default=None), min(readers, default=None)
        return "" if before is None else self.outline[before].op, "" if after is None else self.outline[after].op

    def places(self, pattern: Outline) -> Iterator[Places]:
        """Each set of nodes that has the pattern's ops, and at least its links."""
        if len(pattern) == 1:
            yield from zip(self.by_op.get(pattern[0].op, ()))
        elif len(pattern) <= len(self.outline) and all(use.op in self.by_op for use in pattern):
            yield from self._extended(pattern, _neighbours(pattern), {})

    def _extended(self, pattern: Outline, near: list[set[int]], chosen: dict[int, int]) -> Iterator[Places]:
        if not (left := [at for at in range(len(pattern)) if at not in chosen]):
            yield tuple(chosen[at] for at in range(len(pattern)))
            return
        at = next((at for at in left if not near[at].isdisjoint(chosen)), left[0])
        anchor = next((chosen[other] for other in near[at] if other in chosen), None)
        for place in self.by_op[pattern[at].op] if anchor is None else sorted(self._neighbours[anchor]):
            more = {**chosen, at: place}
            if self.outline[place].op == pattern[at].op and place not in chosen.values() and self._fits(pattern, more):
                yield from self._extended(pattern, near, more)

    def _fits(self, pattern: Outline, chosen: dict[int, int]) -> bool:
        for at, place in chosen.items():
            reads = (chosen[other] for other in pattern[at].reads if other in chosen)
            beside = (sorted((place, chosen[other])) for other in pattern[at].beside if other in chosen)
            if not all(other in self.outline[place].reads for other in reads):
                return False
            if not all(first in self.outline[second].beside for first, second in beside):
                return False
        return True


def _neighbours(outline: Outline) -> list[set[int]]:
    found = [{*use.reads, *use.beside} for use in outline]
    for place, use in enumerate(outline):
        for other in (*use.reads, *use.beside):
            found[other].add(place)
    return found
