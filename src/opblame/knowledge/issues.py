"""Faults that others have reported. A match is advice beside the evidence: it never decides a verdict or a cause."""

from __future__ import annotations

import difflib
import os
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from opblame.errors import UsageError
from opblame.findings import Cause
from opblame.knowledge import hardware
from opblame.knowledge.tables import table
from opblame.targets.spec import release_in
from opblame.text import read_text

if TYPE_CHECKING:
    from opblame.model.graph import Node

FILE = "opblame-issues.toml"
VARIABLE = "OPBLAME_ISSUES"
VERSION = 1
_KEYS = {
    **dict.fromkeys(("title", "source", "advice", "affected", "unaffected", "message", "log", "check"), str),
    **dict.fromkeys(("runtimes", "ops", "causes", "dtypes"), list),
    **dict.fromkeys(("attributes", "where"), dict),
    "only": bool,
}
_KIND_NAMES = {str: "text in quotes", list: "a list of texts", dict: "a table", bool: "true or false"}


@dataclass(frozen=True, kw_only=True)
class Issue:
    title: str
    source: str
    advice: str = ""
    affected: str = ""
    unaffected: str = ""
    runtimes: Sequence[str] = ()
    ops: Sequence[str] = ()
    only: bool = False
    attributes: Mapping[str, Any] = field(default_factory=dict)
    dtypes: Sequence[str] = ()
    causes: Sequence[str] = ()
    message: str = ""
    log: str = ""
    where: Mapping[str, str] = field(default_factory=dict)
    check: str = ""

    def shown(self) -> dict[str, str]:
        return {key: getattr(self, key) for key in ("title", "source", "affected", "unaffected", "advice")}

    def releases(self) -> list[str]:
        return [f"{how}: {text}." for how, text in (("Seen in", self.affected), ("Not in", self.unaffected)) if text]

    def told(self) -> str:
        return " ".join(filter(None, [self.advice, *self.releases(), f"Source: {self.source}"]))

    def is_about(self, facts: Mapping[str, str], *, if_unknown: bool = False) -> bool:
        """Whether a machine with this fingerprint can have it. `if_unknown` is the answer for a fact that is absent."""
        facts = _completed(facts)
        wanted = {**self.where, **({"runtime": f"^({'|'.join(self.runtimes)})$"} if self.runtimes else {})}
        return all(_holds(test, facts[key]) if key in facts else if_unknown for key, test in wanted.items())

    def fits(self, nodes: Sequence[Node]) -> bool:
        left = list(nodes)
        for op in self.ops:
            found = next((node for node in left if re.fullmatch(op, node.op, re.I)), None)
            if found is None:
                return False
            left.remove(found)
        if self.only and not all(re.fullmatch("|".join(self.ops), node.op, re.I) for node in left):
            return False
        return not self.attributes or any(self._has_attributes(node) for node in nodes)

    def _has_attributes(self, node: Node) -> bool:
        for name, wanted in self.attributes.items():
            found = node.attributes.get(name)
            found = found.tolist() if found is not None and hasattr(found, "tolist") else found
            found = list(found) if isinstance(found, tuple) else found
            if found is None or not (re.search(wanted, str(found)) if isinstance(wanted, str) else found == wanted):
                return False
        return True


def matching(
    facts: Mapping[str, str], cause: str, nodes: Sequence[Node] = (), dtypes: Collection[str] = (), said: str = ""
) -> list[Issue]:
    """The issues that fit a fault. `said` is the target's message and output."""
    return [
        issue
        for issue in known_issues()
        if issue.is_about(facts)
        and (not issue.causes or cause in issue.causes)
        and issue.fits(nodes)
        and set(issue.dtypes) <= set(dtypes)
        and re.search(issue.message, said)
    ]


def matching_log(facts: Mapping[str, str], pattern: str, line: str) -> list[Issue]:
    """The issues that leave this line. A log tells little of its machine, so one fact must fit and none conflict."""
    return [
        issue
        for issue in known_issues()
        if ((issue.log and issue.log == pattern) or (issue.message and re.search(issue.message, line)))
        and issue.is_about(facts, if_unknown=True)
        and (not issue.where or issue.where.keys() & facts.keys())
        and ("board" not in issue.where or facts.keys() & {"board", "tegra"})
    ]


def known_issues() -> list[Issue]:
    """The user's own first."""
    own = [issue for path in _user_files() for issue in _load(path)]
    return [*own, *(Issue(**entry) for entry in table("issues")["issues"])]


def _completed(facts: Mapping[str, str]) -> dict[str, str]:
    runtime, _, version = facts.get("runtime", "").partition(" ")
    whole = {**hardware.with_chip(facts), "runtime": runtime, "version": version}
    if chip := hardware.chip_of(facts):  # A TX2's device tree calls it "quill".
        whole["board"] += f" {chip.title}"
    return {key: value for key, value in whole.items() if value}


def _is_range(test: str) -> bool:
    return test.lstrip().startswith(("<", ">", "==", "!=", "~="))


def _holds(test: str, fact: str) -> bool:
    if not _is_range(test):
        return re.search(test, fact, re.I) is not None
    return (release := release_in(fact)) is not None and SpecifierSet(test).contains(release)


def _user_files() -> Iterator[Path]:
    here = Path.cwd()
    nearest = next((folder / FILE for folder in (here, *here.parents) if os.path.isfile(folder / FILE)), None)
    named = [Path(name).expanduser() for name in os.environ.get(VARIABLE, "").split(os.pathsep) if name]
    yield from dict.fromkeys(path.absolute() for path in [*named, nearest] if path)


def _load(path: Path) -> Iterator[Issue]:
    try:
        document = tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}. Correct that line.") from None
    if document.pop("version", VERSION) != VERSION:
        raise UsageError(f"{path} is not of version {VERSION}, the one that this opblame reads. Upgrade opblame.")
    entries = document.pop("issues", [])
    if document or not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise UsageError(f"{path} may hold only `version` and [[issues]] tables. Put [[issues]] above each entry.")
    for number, entry in enumerate(entries, 1):
        if problem := problem_with(entry):
            raise UsageError(f"{path}: issue {number} {problem}")
        yield Issue(**entry)


def problem_with(entry: Mapping[str, Any]) -> str:
    for key, value in entry.items():
        if key not in _KEYS:
            close = difflib.get_close_matches(key, _KEYS, 1)
            return f"has an unknown key '{key}'. " + (f"Did you mean {close[0]}?" if close else "Remove it.")
        texts = not isinstance(value, list) or all(isinstance(each, str) for each in value)
        if not (isinstance(value, _KEYS[key]) and texts):
            return f"needs {_KIND_NAMES[_KEYS[key]]} for '{key}'."
    if not (entry.get("title") and entry.get("source")):
        return "needs a title and a source."
    if not any(entry.get(key) for key in ("ops", "causes", "message", "log")):
        return "would match every fault. Give it ops, causes or a message."
    if unknown := set(entry.get("causes", ())) - set(get_args(Cause)):
        return f"has the unknown cause '{unknown.pop()}'. Choose from {', '.join(get_args(Cause))}."
    if "check" in entry and (entry["check"] not in ("blocker", "warning") or len(entry.get("ops", ())) != 1):
        return 'may have check = "blocker" or "warning", and then exactly one entry in `ops`.'
    tests = list(entry.get("where", {}).values())
    if not all(isinstance(test, str) for test in tests):
        return 'needs text in quotes for each value of `where`, as in cuda = "==9.0".'
    patterns = [value for value in entry.get("attributes", {}).values() if isinstance(value, str)]
    for text in (*tests, *patterns, *entry.get("ops", ()), *entry.get("runtimes", ()), entry.get("message", "")):
        try:
            SpecifierSet(text) if text in tests and _is_range(text) else re.compile(text)
        except (InvalidSpecifier, re.error) as error:
            return f"has '{text}', which is neither a version range nor a regular expression: {error}."
    return ""
