"""The three kinds of work in a sweep: new draws, the conditions of those that failed, and reproducers and cures."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from opblame.clock import Clock
from opblame.errors import TargetError
from opblame.model.draws import Draw, Drawer, Recipe
from opblame.model.graph import Graph
from opblame.model.trial import Runner
from opblame.request import Progress
from opblame.search.locate import Search
from opblame.sweep.batches import Batches, unclear_on_a_slip
from opblame.sweep.confirming import Confirmer
from opblame.sweep.following import follow_up
from opblame.sweep.ledger import Ledger
from opblame.sweep.matching import Matcher
from opblame.sweep.packing import Waiting
from opblame.sweep.profile import Flaw, Profile
from opblame.targets.target import Target
from opblame.text import counted

_DRAWS_AT_A_TIME, _FEW_DRAWS, _MOST_WAITING = 384, 24, 1200
_MOST_NEIGHBOURS, _FLAWS_VARIED_TOGETHER = 64, 4
# A refusal that has been seen this often is not provoked again. Each costs a load of its own.
_SURE = 6
_MOST_SECONDS_A_FLAW = 60.0


class Sweeper:
    """Each kind of work stops once the clock is past `until`, and says whether any is left."""

    def __init__(
        self,
        profile: Profile,
        plan: Sequence[Recipe],
        target: Target,
        drawer: Drawer,
        witness: Callable[[Graph], Runner | None],
        clock: Clock,
        progress: Progress,
    ) -> None:
        self.profile, self.ledger, self.notes = profile, Ledger(profile), list[str]()
        self._plan, self._target, self._drawer, self._clock, self._progress = plan, target, drawer, clock, progress
        self._batches = Batches(target, drawer, clock, self.ledger.record, self.notes)
        self._confirmer = Confirmer(self._batches, witness)
        self._searches: dict[Flaw, Search] = {}
        self._waiting, self._next = Waiting(self._batches.odds), profile.reached
        self._places: dict[Recipe, int] = {}
        self._seconds = {"safest": 0.0, "earliest": 0.0}

    @property
    def left(self) -> int:
        return len(self._plan) - self._next + len(self._waiting.draws)

    def draw(self, until: float) -> bool:
        """Half of the time goes to breadth, and half to the draws in their order, however many loads they take."""
        waiting = self._waiting
        waiting.remove([draw for draw in waiting.draws if self._is_foregone(draw)], ran=False)
        while (started := self._clock.spent) < until and self.left:
            self._progress(
                f"Drawing: {len(self.profile.rows):,} run, {counted(len(self.profile.flaws), 'flaw')} so far"
            )
            way = min(self._seconds, key=self._seconds.__getitem__)
            batch = waiting.safest() if way == "safest" else waiting.earliest()
            is_thin = not batch or (way == "safest" and len(batch) < _FEW_DRAWS)
            if is_thin and self._next < len(self._plan) and len(waiting.draws) < _MOST_WAITING:
                self._refill()
            else:
                self._batches.load(batch, waiting)
            self._seconds[way] += self._clock.spent - started
            self.profile.reached = next((self._places[draw.recipe] for draw in waiting.draws), self._next)
        return bool(self.left)

    def _refill(self) -> None:
        for planned in self._plan[self._next : self._next + _DRAWS_AT_A_TIME]:
            self._clock.check()
            recipe = planned._replace(version=self._version_for(planned.version))
            draw = None if recipe in self.ledger.rows else self._drawer.draw(recipe)
            if draw is not None and self._takes(draw.version) and not self._is_foregone(draw):
                self._waiting.add([draw])
                self._places[recipe] = self._next
            self._next += 1

    def _is_foregone(self, draw: Draw) -> bool:
        flaw = self.ledger.flaw_in(Matcher(draw.outline))
        return flaw is not None and flaw.result != "wrong" and flaw.failing >= _SURE and not flaw.sound

    def _version_for(self, wanted: int) -> int:
        """The nearest older one that the target takes, or else the nearest newer."""
        known = sorted({wanted, *self._drawer.versions}, key=lambda version: (version > wanted, abs(version - wanted)))
        if (found := next(filter(self._takes, known), None)) is None:
            piece = self._drawer.blank(wanted)
            said = self._target.run(piece.graph, piece.feeds).message
            raise TargetError(
                f"{self._target.label} does not run even a model of one node. Mend that first. It says: {said}"
            )
        return found

    def _takes(self, version: int) -> bool:
        if str(version) not in self.profile.versions:
            piece = self._drawer.blank(version)
            self.profile.versions[str(version)] = self._target.run(piece.graph, piece.feeds).status in ("ran", "built")
        return self.profile.versions[str(version)]

    def inquire(self, until: float) -> bool:
        """Failures are confirmed before any is varied, so that a slow target names as many as it can."""
        self.ledger.settle()
        halfway = (self._clock.spent + until) / 2
        for limit in (halfway, until):
            for row in self.ledger.unexplained():
                if self._clock.spent < limit and not self.ledger.is_explained(row):
                    self._confirm(row.recipe)
            unvaried = sorted((flaw for flaw in self.profile.flaws if not flaw.varied), key=_urgency)
            for start in range(0, len(unvaried), _FLAWS_VARIED_TOGETHER):
                if self._clock.spent < until:
                    self._vary(unvaried[start : start + _FLAWS_VARIED_TOGETHER], until)
            self.ledger.settle()
        return bool(self.ledger.unexplained()) or not all(flaw.varied for flaw in self.profile.flaws)

    def _confirm(self, recipe: Recipe) -> None:
        row = self.ledger.rows[recipe]
        self._progress(f"Confirming a failure of {recipe.family}")
        with unclear_on_a_slip(row, self.notes):
            if (draw := self._drawer.draw(recipe)) is None:
                row.result = "unclear"
            elif (search := self._confirmer.search(draw, row)).faults:
                self.profile.flaws.append(flaw := self._confirmer.flaw(draw, search))
                self._searches[flaw] = search
                self.ledger.learn(flaw)

    def _vary(self, flaws: Sequence[Flaw], until: float) -> None:
        self._progress(f"Finding the condition of {' + '.join(flaws[0].ops)}")
        neighbours, waiting = {flaw: self._neighbours(flaw) for flaw in flaws}, Waiting(self._batches.odds)
        waiting.add({draw.recipe: draw for draws in neighbours.values() for draw in draws}.values())
        # On a slow target, the last few would cost a load each.
        enough = (self._clock.spent + until) / 2
        while (batch := waiting.safest()) and self._clock.spent < (until if len(batch) > 2 else enough):
            self._batches.load(batch, waiting)
        for flaw, draws in neighbours.items():
            flaw.varied = sum(draw.recipe not in self.ledger.rows for draw in draws) <= len(draws) / 2
            self.ledger.learn(flaw)

    def _neighbours(self, flaw: Flaw) -> list[Draw]:
        """The witness again, with one choice changed at a time."""
        if flaw.doubt or (witness := self._drawer.draw(recipe := flaw.witness)) is None:
            return []
        seen, found = [witness.outline], list[Draw]()
        changed = [recipe._replace(changes=(*recipe.changes, other)) for other in witness.others]
        for each in (each for each in changed if each not in self.ledger.rows):
            if (draw := self._drawer.draw(each)) and draw.outline not in seen and self._takes(draw.version):
                seen.append(draw.outline)
                found.append(draw)
        return found[:: 1 + len(found) // _MOST_NEIGHBOURS]

    def follow_up(self, until: float, out: Path) -> bool:
        waiting = sorted((flaw for flaw in self.profile.established if not flaw.followed_up), key=_urgency)
        for place, flaw in enumerate(waiting):
            if (left := until - self._clock.spent) <= 0:
                return True
            self._progress(f"Shrinking, reproducing and curing {' + '.join(flaw.ops)}")
            if (search := self._searches.pop(flaw, None) or self._searched_again(flaw)) is None:
                flaw.followed_up = True
                continue
            witness = self._confirmer.witness(search.truth.piece.graph) if flaw.right_on else None
            seconds = min(_MOST_SECONDS_A_FLAW, left / min(8, 1.5 * (len(waiting) - place)))
            self.notes += follow_up(flaw, search, self._target, witness, out, seconds)
        return False

    def _searched_again(self, flaw: Flaw) -> Search | None:
        if (draw := self._drawer.draw(flaw.witness)) is None or (row := self.ledger.rows.get(flaw.witness)) is None:
            return None
        if not (search := self._confirmer.search(draw, row)).faults:
            flaw.doubt = "it did not show again"
        return search if search.faults else None


def _urgency(flaw: Flaw) -> bool:
    """Otherwise in the order found, which is that of how much the ops are used."""
    return flaw.result == "refused"
