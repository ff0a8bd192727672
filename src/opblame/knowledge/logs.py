"""Reads what a runtime or sanitizer printed: what happened, how often, on which machine, and what is not understood."""

from __future__ import annotations

import html
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

from opblame.findings import Cause
from opblame.knowledge import hardware
from opblame.knowledge.tables import table
from opblame.text import straighten

FAILURES = ("refused", "crashed", "differs")
_LONGEST_LINE = 2000
_MOST_FRAMES = 4
_JSON_KEYS = ("log", "MESSAGE", "message", "msg")
_QUOTING = re.compile(r"^(?:> ?)+")
_VARYING = re.compile(r"0x[0-9a-f]+|\d+")
_FRAME = re.compile(r"={5,} (?:Host Frame: ?|(?:Device Frame: ?|at ))(.+)")
_LIBRARY_FRAME = re.compile(r"libcuda(?:rt)?\.so|libc\.so|libpthread|^\[0x")
_ADDRESS = re.compile(r" ?\[0x[0-9a-f]+\]| ?\+ ?0x[0-9a-f]+|^0x[0-9a-f]+ in |\((?!cudaLaunch)[^()]*[,*][^()]*\)")


@dataclass(frozen=True, kw_only=True)
class Pattern:
    id: str
    kind: str
    match: str
    title: str
    source: str
    cause: Cause = "unknown"
    meaning: Sequence[str] = ()
    advice: Sequence[str] = ()
    topic: str = ""
    vague: bool = False


@dataclass
class Event:
    """Lines that say the same thing. `line` and `text` are the first's; `frames` is where it was called from."""

    pattern: Pattern | None
    groups: Mapping[str, str]
    line: int
    text: str
    count: int = 0
    nodes: dict[str, None] = field(default_factory=dict)
    frames: list[str] = field(default_factory=list)
    title: str = ""
    meaning: tuple[str, ...] = ()
    advice: tuple[str, ...] = ()


@dataclass(frozen=True)
class Reading:
    """What a log says. `unrecognised` holds lines that tell of a failure which no pattern explains."""

    lines: int
    facts: Mapping[str, str]
    events: Sequence[Event]
    unrecognised: Sequence[Event]

    def of_kind(self, *kinds: str) -> list[Event]:
        return [event for event in self.events if event.pattern and event.pattern.kind in kinds]


@cache
def patterns() -> list[tuple[re.Pattern[str], Pattern]]:
    return [(re.compile(entry["match"]), Pattern(**entry)) for entry in table("logs")["patterns"]]


@cache
def _expressions(name: str) -> list[re.Pattern[str]]:
    return [re.compile(expression) for expression in table("logs")[name]]


def read_log(text: str, known: Mapping[str, str] | None = None) -> Reading:
    """`known` is the machine's fingerprint, where there is one. It outranks what the log says."""
    lines = [_plain(line) for line in text.removesuffix("\n").split("\n")]
    facts: dict[str, str] = {}
    events: dict[object, Event] = {}
    # A long log is mostly a few lines over and over with other numbers, so dull ones are remembered by their shape.
    dull: Counter[str] = Counter()
    last: Event | None = None
    for number, line in enumerate(lines, 1):
        shape = _VARYING.sub("0", line)
        frame = _FRAME.search(line)
        if frame and last and last.count == 1:
            _add_frame(last, frame[1])
        if not line or (dull[shape] > 3 and "SUMMARY" not in line):  # There the number is the news.
            continue
        facts = {**dict(_facts_in(line)), **facts}
        key, event = _classified(line, number) if not frame else (None, None)
        if event is None:
            dull[shape] += 1
            continue
        last = events.setdefault(key, event)
        last.count += 1
        last.nodes |= event.nodes
    facts = hardware.with_chip({**facts, **(known or {})})
    explained = [_worded(event, facts) for event in _without_vague([e for e in events.values() if e.pattern])]
    signs = [event for key, event in events.items() if isinstance(key, tuple) and key[0] == "signs"]
    echoes = [event for key, event in events.items() if isinstance(key, tuple) and key[0] == "echoes"]
    failed = signs or any(event.pattern and event.pattern.kind in FAILURES for event in explained)
    return Reading(len(lines), facts, explained, signs if failed else echoes)


def _plain(line: str) -> str:
    """As the program printed it, without what a forum, a mail or a web page adds."""
    if line.startswith('{"'):  # Docker and journald keep each line in a JSON record.
        with suppress(ValueError, RecursionError):
            record = json.loads(line)
            line = next((record[key] for key in _JSON_KEYS if isinstance(record.get(key), str)), line)
    if len(line) > _LONGEST_LINE:
        line = f"{line[: _LONGEST_LINE // 2]} ... {line[-_LONGEST_LINE // 2 :]}"
    if re.search("&(?:quot|lt|gt|amp|nbsp|#\\d{1,5}|#x[0-9a-f]{1,4});", line):
        line = html.unescape(line)
    return _QUOTING.sub("", " ".join(straighten(line).split()))


def _groups(match: re.Match[str]) -> dict[str, str]:
    """A name can be used once in an expression, so `node_` is another `node`."""
    return {name.rstrip("_"): value for name, value in match.groupdict().items() if value}


def _facts_in(line: str) -> Iterator[tuple[str, str]]:
    for expression in reversed(_expressions("facts")):
        if match := expression.search(line):
            for name, value in _groups(match).items():
                yield name, re.sub(r" minor: | \(release\), REVISION: ", ".", value)


def _classified(line: str, number: int) -> tuple[object, Event | None]:
    for expression, pattern in patterns():
        if match := expression.search(line):
            groups = _groups(match)
            nodes = dict.fromkeys([groups.pop("node")] if "node" in groups else [])
            return (pattern.id, *sorted(groups.items())), Event(pattern, groups, number, line, nodes=nodes)
    for name in ("echoes", "signs"):
        if any(expression.search(line) for expression in _expressions(name)):
            return (name, _VARYING.sub("0", line)), Event(None, {}, number, line)
    return None, None


def _add_frame(event: Event, frame: str) -> None:
    if len(event.frames) < _MOST_FRAMES and not _LIBRARY_FRAME.search(frame):
        event.frames.append(_ADDRESS.sub("", frame)[:200])


def _without_vague(events: Sequence[Event]) -> Iterator[Event]:
    exact = [(e.pattern.topic, e.groups) for e in events if e.pattern and not e.pattern.vague]
    for event in events:
        assert event.pattern
        topic, groups = event.pattern.topic, event.groups.items()
        if not (event.pattern.vague and any(topic == other and groups <= more.items() for other, more in exact)):
            yield event


def _worded(event: Event, facts: Mapping[str, str]) -> Event:
    assert event.pattern
    words = {**event.groups, "register_limit": hardware.register_limit(facts)}
    event.title = event.pattern.title.format_map(words)
    event.meaning = tuple(sentence.format_map(words) for sentence in event.pattern.meaning)
    event.advice = tuple(sentence.format_map(words) for sentence in event.pattern.advice)
    return event
