"""A profile: the draws that a target was given, and the flaws found among them. `profile.json` has no tensor in it."""

from __future__ import annotations

import gzip
import json
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from opblame import outdir
from opblame.errors import UsageError
from opblame.findings import Cause
from opblame.model.draws import SIZE, VALUES, Outline, Recipe, Traits, Use
from opblame.sweep.conditions import Clause, Condition, meets
from opblame.sweep.matching import Matcher, Places, traits_at
from opblame.text import read_text

SCHEMA, FILE, DRAWS = 1, "profile.json", "draws.json.gz"
# "imprecise" is beyond the rounding budget and within float16's. "unclear" failed, and could not be confirmed.
Result = Literal["right", "imprecise", "fell back", "wrong", "refused", "crashed", "unclear"]
RESULTS: tuple[Result, ...] = ("right", "wrong", "refused", "crashed", "fell back", "imprecise", "unclear")
SOUND, FAILING = ("right", "imprecise", "fell back"), ("wrong", "crashed", "refused")
# The right draws that may meet a flaw's condition, for each one that fails.
_MOST_SOUND = 0.2
# So many failing draws vary a size or a value about as much as a witness's neighbours would.
_MANY_DRAWS = 12
# A node that is right before one op after this many others is so after any.
_MANY_OPS = 3


@dataclass(eq=False)
class Row:
    """What became of one draw. `alone` says that it had the model to itself."""

    recipe: Recipe
    outline: Outline
    result: Result
    alone: bool = False
    unsteady: bool = False

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self.outline)


@dataclass(kw_only=True)
class Cure:
    """What made the flaw's own nodes right on the target: a rule's candidate, or else settings."""

    summary: str
    rule: str
    variant: str
    settings: dict[str, Any] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)


@dataclass(kw_only=True, eq=False)
class Flaw:
    """One kind of failure. The `witness` is the draw on which it was confirmed, with its nodes at fault in `places`.

    `failing` and `sound` count the draws that meet the condition. A wrong value that no other runtime gets right has
    a `doubt`, and is not held against any model. `floors` are the sizes from which the shrinker saw it begin.
    `fused_between` has the ops before and after a node that was right there, as its own kernel did not run.
    """

    pattern: Outline
    result: Result
    cause: Cause
    witness: Recipe
    places: Places
    traits: Traits
    condition: Condition = ()
    failing: int = 1
    sound: int = 0
    error: float | None = None
    message: str = ""
    right_on: str = ""
    doubt: str = ""
    floors: dict[str, int] = field(default_factory=dict)
    fused_between: list[list[str]] = field(default_factory=list)
    varied: bool = False
    followed_up: bool = False
    reproducer: str | None = None
    cure: Cure | None = None

    @property
    def ops(self) -> list[str]:
        return [use.op for use in self.pattern]

    @property
    def is_established(self) -> bool:
        """Until its neighbours were tried, a draw or two say too little, and a size may only happen to go with them."""
        is_plain = not any(SIZE in clause.trait or VALUES in clause.trait for clause in self.condition)
        is_enough = self.varied or self.failing >= (_MANY_DRAWS if not is_plain else 2 if self.condition else 3)
        return is_enough and not self.doubt and self.tells_draws_apart

    @property
    def tells_draws_apart(self) -> bool:
        """An op's type alone does so only if no draw of it was right."""
        return self.sound <= (self.failing * _MOST_SOUND if self.condition else 0)

    @property
    def title(self) -> str:
        clauses = [str(clause) for clause in self.condition]
        for number, op in enumerate(self.ops, 1):
            own = f"{op}'s " if self.ops.count(op) == 1 else f"node {number}'s "
            clauses = [clause.replace(f"node {number}: ", own) for clause in clauses]
        title = " + ".join(self.ops) + (f" with {', '.join(clauses)}" if clauses else ", in every draw")
        return f"{title}, unless it is fused away" if self.fused_between else title

    def found_in(self, matcher: Matcher) -> Iterator[Places]:
        matches = (places for places in matcher.places(self.pattern) if not self._is_fused(matcher, places[0]))
        return (places for places in matches if meets(traits_at(matcher.outline, places), self.condition))

    def _is_fused(self, matcher: Matcher, place: int) -> bool:
        if not self.fused_between:
            return False
        before, after = matcher.around(place)
        seen = [first for first, last in self.fused_between if last == after]
        return before in seen or (bool(after) and len(seen) >= _MANY_OPS)

    def is_in(self, matcher: Matcher) -> bool:
        return any(self.found_in(matcher))


@dataclass(kw_only=True)
class Profile:
    """`reached` of the `planned` draws are behind the sweep. `scope` tells one plan from another."""

    target: str
    format: str
    settings: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    scope: str = ""
    planned: int = 0
    reached: int = 0
    seconds: float = 0.0
    versions: dict[str, bool] = field(default_factory=dict)
    flaws: list[Flaw] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)

    @property
    def established(self) -> list[Flaw]:
        return [flaw for flaw in self.flaws if flaw.is_established]

    def table(self) -> dict[str, Counter[Result]]:
        """By op. A draw of several nodes that fails counts against those at fault only, if they are known."""
        table: dict[str, Counter[Result]] = defaultdict(Counter)
        for row in self.rows:
            ops, result = {use.op for use in row.outline}, row.result
            if result in FAILING:
                flaw = next(
                    (flaw for flaw in self.established if flaw.result == result and flaw.is_in(row.matcher)), None
                )
                ops = set(flaw.ops) if flaw else ops if len(ops) == 1 else set()
                result = result if flaw or (row.alone and result == "refused") else "unclear"
            for op in ops:
                table[op][result] += 1
        return dict(sorted(table.items()))


def is_profile(path: Path) -> bool:
    return (path / FILE).is_file() or path.name == FILE


def write_profile(profile: Profile, folder: Path) -> None:
    """Into a draft's folder, where both names have been claimed."""
    stored = {key: value for key, value in vars(profile).items() if key not in ("flaws", "rows")}
    flaws = [{"title": flaw.title, **asdict(flaw)} for flaw in profile.flaws]
    whole = {"generator": "opblame", "schema": SCHEMA, **stored, "ops": profile.table(), "flaws": flaws}
    outdir.write_atomically(folder / FILE, json.dumps(whole, indent=1) + "\n")
    rows = [[row.recipe, row.outline, row.result, row.alone, row.unsteady] for row in profile.rows]
    (folder / DRAWS).write_bytes(gzip.compress(json.dumps(rows).encode(), compresslevel=4, mtime=0))


def read_profile(path: Path) -> Profile:
    folder = path.parent if path.name == FILE else path
    if not (folder / FILE).is_file():
        raise UsageError(f"{folder} has no {FILE}. Make one with: opblame selftest --target SPEC --out {folder}")
    try:
        stored = json.loads(read_text(folder / FILE))
        if stored["schema"] != SCHEMA:
            raise UsageError(f"{folder} has schema {stored['schema']!r}, and this opblame reads {SCHEMA}. Upgrade it.")
        rows = [
            Row(_recipe(recipe), _outline(outline), *rest[:3])
            for recipe, outline, *rest in json.loads(gzip.decompress((folder / DRAWS).read_bytes()))
        ]
        parts: dict[str, Any] = {"flaws": list(map(_flaw, stored["flaws"])), "rows": rows}
        return Profile(**_known(Profile, stored) | parts)
    except (AttributeError, EOFError, LookupError, OSError, RecursionError, TypeError, ValueError, zlib.error) as error:
        raise UsageError(
            f"{folder} is not a whole profile ({type(error).__name__}: {error}). "
            f"Copy both {FILE} and {DRAWS} again, or run opblame selftest again."
        ) from error


def _known(kind: Any, stored: dict[str, Any]) -> dict[str, Any]:
    """A later release may have added fields."""
    return {key: value for key, value in stored.items() if key in kind.__dataclass_fields__}


def _recipe(stored: list[Any]) -> Recipe:
    family, seed, version, changes = stored
    return Recipe(family, seed, version, tuple((place, choice) for place, choice in changes))


def _outline(stored: list[Any]) -> Outline:
    return [Use(*use) for use in stored]


def _flaw(stored: dict[str, Any]) -> Flaw:
    parts: dict[str, Any] = {
        "pattern": _outline(stored["pattern"]),
        "witness": _recipe(stored["witness"]),
        "places": tuple(stored["places"]),
        "condition": tuple(Clause(*clause) for clause in stored["condition"]),
        "cure": stored["cure"] and Cure(**_known(Cure, stored["cure"])),
    }
    return Flaw(**_known(Flaw, stored) | parts)
