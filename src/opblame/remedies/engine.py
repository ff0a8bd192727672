"""The search for one fix that cures every fault."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from opblame.dossier import Dossier
from opblame.errors import OutOfTime
from opblame.findings import Fix
from opblame.remedies.choice import Chooser
from opblame.remedies.delivery import deliver, names
from opblame.remedies.plan import Fixed, Remedy, Task, Unfit, for_each
from opblame.remedies.rule import Rank
from opblame.remedies.verify import Verification, Verifier
from opblame.search.case import Case
from opblame.search.locate import Search

# A fix that is right and loses more digits than it need is kept in reserve while this many others are verified.
_TRIES_FOR_NEARER = 4
_MUCH_NEARER = 4


def find_fix(case: Case, dossier: Dossier) -> None:
    if not case.search.faults:
        return
    engine = FixSearch(case, dossier)
    try:
        engine.run()
    except (OutOfTime, KeyboardInterrupt):
        dossier.fix = engine.result("The search for a fix was cut short.")
        raise
    dossier.fix = engine.result(f"Nothing that was tried makes {engine.stuck} right on this target.")


@dataclass(frozen=True)
class Solution:
    plan: dict[Task, Remedy]
    fixed: Fixed
    verification: Verification


class FixSearch:
    """The choice of a remedy for each fault. One that cures its piece and fails in the whole model is ruled out."""

    def __init__(self, case: Case, dossier: Dossier) -> None:
        self._case, self._notes = case, dossier.notes
        self._verifier = Verifier(case)
        self._chooser = Chooser(self._verifier.bench, case.target)
        self._tasks = [Task(fault, case.search.truth, case.target) for fault in case.search.faults]
        self._diagnosed = len(self._tasks)
        self._cures: dict[Task, Iterator[Remedy]] = {}
        self._plan: dict[Task, Remedy] = {}
        self._ruled_out: set[tuple[Task | tuple[str, ...], Remedy]] = set()
        self._best: Solution | None = None
        self.stuck = "the model"

    def run(self) -> None:
        tries = _TRIES_FOR_NEARER
        while all(task in self._plan or self._choose(task) for task in self._tasks):
            if self._best is not None:
                tries -= 1
                if tries < 0 or any(remedy.rule.rank >= Rank.LEVEL for remedy in self._plan.values()):
                    return
            if self._try_plan():
                return

    def result(self, failure: str) -> Fix:
        if (best := self._best) is None:
            cured = (
                f"For {names([task])} alone this works: {remedy.summary}."
                for task, remedy in self._plan.items()
                if (task, remedy) in self._chooser.shown
            )
            return Fix(summary=failure, evidence=tuple(cured), dropped=tuple(self._chooser.dropped))
        if hidden := [task for task in self._tasks[self._diagnosed :] if task in best.plan]:
            self._notes.append(f"A fault at {names(hidden)} showed only once the others were fixed. The fix covers it.")
        return deliver(self._case, best.plan, best.fixed, best.verification, self._chooser.dropped)

    def _choose(self, task: Task) -> bool:
        proven = (r for other, r in self._plan.items() if other.kind == task.kind or r.is_setting)
        untried = (each for each in dict.fromkeys(proven) if self._is_open(task, each))
        remedy = next((each for each in untried if self._chooser.cures(task, each)), None)
        if remedy is None:
            cures = self._cures.setdefault(task, self._chooser.cures_of(task))
            remedy = next((each for each in cures if self._is_open(task, each)), None)
        if remedy is None:
            self.stuck = names([task])
            return False
        self._plan[task] = remedy
        return True

    def _is_open(self, task: Task, remedy: Remedy) -> bool:
        return self._ruled_out.isdisjoint([(task, remedy), (task.kind, remedy)])

    def _try_plan(self) -> bool:
        """Whether the search is over."""
        plan = {task: self._plan[task] for task in self._tasks}
        try:
            fixed, fixes = for_each(plan, [sample.graph for sample in self._case.samples])
        except Unfit as unfit:
            self._chooser.drop(plan[unfit.task].summary, str(unfit))
            self._ruled_out.add((unfit.task, self._plan.pop(unfit.task)))
            return False
        self._case.bench.progress("Verifying the fix on the whole model")
        one_kind = len({task.kind for task in plan}) == 1
        verification = self._verifier.verify(fixes, blame=not (one_kind and self._case.search.healed))
        if verification.problem:
            self._learn(verification, fixed)
            return False
        if self._best is None or verification.error * _MUCH_NEARER < self._best.verification.error:
            self._best = Solution(plan, fixed, verification)
        if verification.near or not one_kind:
            return True
        self._rule_out(self._tasks[0], None)
        return False

    def _learn(self, verification: Verification, fixed: Fixed) -> None:
        search = verification.search
        faults = search.faults if search else []
        blamed = [fixed.authors[node] for fault in faults for node in fault.nodes if node in fixed.authors]
        if search is not None and faults and not blamed and self._adopt(search):
            return
        for task in dict.fromkeys(blamed or self._tasks[-1:]):
            self._rule_out(task, verification.problem)

    def _adopt(self, search: Search) -> bool:
        """Takes on faults that the first ones hid, or that only another sample shows."""
        known = {task.fault.nodes for task in self._tasks}
        new = [fault for fault in search.faults if fault.nodes not in known]
        self._tasks += [Task(fault, search.truth, self._case.target) for fault in new]
        return bool(new)

    def _rule_out(self, task: Task, why: str | None) -> None:
        if (remedy := self._plan.get(task)) is None:
            return
        if why is not None:
            self._chooser.drop(remedy.summary, why)
        self._ruled_out.add((task.kind, remedy))
        self._plan = {t: r for t, r in self._plan.items() if self._is_open(t, r)}
