"""`report.json`: strict JSON, in which a number that is not finite is the string "NaN", "Infinity" or "-Infinity"."""

import json
import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, TypeVar

from opblame.errors import UsageError
from opblame.findings import Chart, Cost, Deviation, Finding, Fix, Op, OpError, Report
from opblame.text import read_text

SCHEMA = 1
HEAD = {"generator": "opblame", "schema": SCHEMA}
_Part = TypeVar("_Part", Chart, Cost, Deviation, Finding, Fix, Op, OpError, Report)


def to_json(report: Report) -> str:
    return json.dumps(HEAD | _plain(report), indent=1, allow_nan=False) + "\n"


def read_report(path: Path) -> Report:
    """Loads a `report.json`, or the one in a folder. Fields that a later release added are left out."""
    path = path / "report.json" if path.is_dir() else path
    try:
        stored = json.loads(read_text(path))
        if stored["schema"] != SCHEMA:
            raise UsageError(f"{path} has schema {stored['schema']!r}, and this opblame reads {SCHEMA}. Upgrade it.")
        return _build(
            Report,
            stored,
            findings=tuple(map(_finding, stored["findings"])),
            fix=stored["fix"] and _build(Fix, stored["fix"]),
            differences={key: tuple(pair) for key, pair in stored.get("differences", {}).items()},
            profile=tuple(_build(OpError, op) for op in stored.get("profile", ())),
            charts=tuple(
                _build(Chart, each, rows=tuple(map(tuple, each["rows"]))) for each in stored.get("charts", ())
            ),
            cost=_build(Cost, stored["cost"]),
        )
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise UsageError(f"{path} is not a whole opblame report ({error!r}). Run the command again.") from error


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value) if field.name != "exhibit"}
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return [_plain(item) for item in sorted(value, key=str)]
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if value is None or isinstance(value, str | int):
        return value
    if hasattr(value, "tolist") and type(listed := value.tolist()) is not type(value):
        return _plain(listed)
    return str(value)


def _finding(stored: Mapping[str, Any]) -> Finding:
    deviation = stored.get("deviation")
    ops = tuple(_build(Op, op) for op in stored.get("ops", ()))
    return _build(Finding, stored, ops=ops, deviation=deviation and _build(Deviation, deviation))


def _build(kind: type[_Part], stored: Mapping[str, Any], **parts: Any) -> _Part:
    values: dict[str, Any] = {}
    for field in fields(kind):
        if field.name in stored:
            value = stored[field.name]
            if isinstance(value, str) and str(field.type).startswith("float"):
                value = float(value)
            values[field.name] = tuple(value) if isinstance(value, list) else value
    return kind(**values | parts)
