"""Named targets and groups of them, from `opblame.toml`."""

from __future__ import annotations

import dataclasses
import difflib
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opblame.errors import UsageError
from opblame.model.plugins import runtimes
from opblame.request import Side
from opblame.text import read_text, straighten

FILE = "opblame.toml"
VERSION = 1
_TARGET_KEYS = {"spec": str, "python": str, "ssh": str, "via": str, "set": dict, "env": dict}


@dataclass(frozen=True)
class Config:
    path: Path
    targets: Mapping[str, Side]
    groups: Mapping[str, list[str]]


def expand(spec: str | Side) -> list[Side]:
    """A group's members, still by their names; anything else alone. A Side's flags apply to every member."""
    side = Side(spec=spec) if isinstance(spec, str) else spec
    config = _config_for(side.spec)
    if config is None:
        return [side]
    return [dataclasses.replace(side, spec=member) for member in dict.fromkeys(_members(config, side.spec, ()))]


def resolve(side: Side) -> Side:
    """A named target as its entry says, under the flags given with it. `NAME:DEVICE` chooses another device."""
    config = _config_for(side.spec)
    if config is None:
        return side
    name, _, device = side.spec.partition(":")
    if name in config.groups:
        members = ", ".join(_members(config, name, ()))
        raise UsageError(f"'{name}' is a group, and one target is needed here. Choose from {members}.")
    if name not in config.targets:
        names = [*config.targets, *config.groups, *runtimes()]
        raise UsageError(f"'{name}' is neither a runtime nor a target in {config.path}. {_hint(name, names)}")
    named = config.targets[name]
    moved = side.ssh is not None or side.via is not None
    return Side(
        spec=f"{named.spec.partition(':')[0]}:{device}" if device else named.spec,
        python=side.python or named.python,
        ssh=side.ssh if moved else named.ssh,
        via=side.via if moved else named.via,
        settings={**named.settings, **side.settings},
        env={**named.env, **side.env},
    )


def _is_runtime(spec: str) -> bool:
    return re.split("[=:]", spec)[0].strip().lower() in runtimes()


def _config_for(spec: str) -> Config | None:
    """The file can name commands to run, so it is not even read unless the user asks for one of its names."""
    if _is_runtime(spec) or not re.fullmatch(r"[\w.-]+(:.+)?", spec):
        return None
    here = Path.cwd()
    return next((load(folder / FILE) for folder in (here, *here.parents) if (folder / FILE).exists()), None)


def _members(config: Config, spec: str, inside: tuple[str, ...]) -> Iterator[str]:
    name, colon, device = spec.partition(":")
    if name in inside:
        raise UsageError(f"{config.path}: the group '{name}' contains itself. Remove it from '{inside[-1]}'.")
    if name not in config.groups:
        yield spec
        return
    for member in config.groups[name]:
        yield from _members(config, member.partition(":")[0] + colon + device if device else member, (*inside, name))


def load(path: Path) -> Config:
    document = _parse(path)
    version = document.get("version", VERSION)
    if version != VERSION or isinstance(version, bool):
        raise UsageError(f"{path} has version = {version!r}, and this opblame reads {VERSION}. Upgrade opblame.")
    _check_table(path, "the file", document, {"version": int, "targets": dict, "groups": dict})
    targets = {name: _target(path, name, entry) for name, entry in document.get("targets", {}).items()}
    groups = document.get("groups", {})
    for name in (*targets, *groups):
        if _is_runtime(name) or (name in targets and name in groups) or not re.fullmatch(r"[\w.-]+", name):
            raise UsageError(
                f"{path}: '{name}' cannot be a name. Use letters, digits, dots and dashes, "
                "and a name that no runtime, target or group has."
            )
    for name, members in groups.items():
        if not (isinstance(members, list) and members and all(isinstance(member, str) for member in members)):
            raise UsageError(f'{path}: the group \'{name}\' must list its targets, as in {name} = ["tx2", "nano"].')
        for member in members:
            if not _is_runtime(member) and member.partition(":")[0] not in (*targets, *groups):
                hint = _hint(member, [*targets, *groups, *runtimes()])
                raise UsageError(f"{path}: the group '{name}' lists '{member}', which is not defined. {hint}")
    return Config(path, targets, groups)


def _parse(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError):
        # Curly quotes inside a proper string are meant, so they are straightened only on lines that fail with them.
        lines = [line if _parses(line) else straighten(line) for line in text.split("\n")]
    try:
        return tomllib.loads("\n".join(lines))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}. Correct that line.") from None


def _parses(line: str) -> bool:
    try:
        tomllib.loads(line)
    except (tomllib.TOMLDecodeError, RecursionError):
        return False
    return True


def _check_table(path: Path, where: str, table: Mapping[str, Any], kinds: Mapping[str, type]) -> None:
    for key, value in table.items():
        if key not in kinds:
            raise UsageError(f"{path}: {where} has an unknown key '{key}'. {_hint(key, kinds)}")
        if not isinstance(value, kinds[key]):
            wanted = {str: "text in quotes", dict: "a table", int: "a whole number"}[kinds[key]]
            raise UsageError(f"{path}: '{key}' in {where} must be {wanted}.")


def _target(path: Path, name: str, entry: Any) -> Side:
    where = f"[targets.{name}]"
    if isinstance(entry, dict):
        _check_table(path, where, entry, _TARGET_KEYS)
    if not isinstance(entry, dict) or not _is_runtime(entry.get("spec", "")):
        known = ", ".join(runtimes())
        raise UsageError(f'{path}: {where} needs spec = "RUNTIME[==VERSION][:DEVICE]", with one of {known}.')
    if "ssh" in entry and "via" in entry:
        raise UsageError(f"{path}: {where} has both ssh and via. Keep one, as in via = 'ssh HOST docker exec -i NAME'.")
    python = entry.get("python")
    if python and "/" in python and not python.startswith("~") and not entry.keys() & {"ssh", "via"}:
        python = str(path.parent / python)
    env = {key: str(int(value) if isinstance(value, bool) else value) for key, value in entry.get("env", {}).items()}
    settings = dict(_flattened(entry.get("set", {})))
    return Side(
        spec=entry["spec"], python=python, ssh=entry.get("ssh"), via=entry.get("via"), settings=settings, env=env
    )


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads `session.disable_prepacking = 1` as a table inside a table, and `2024-01-01` as a date."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value if isinstance(value, str | int | float | list) else str(value)


def _hint(name: str, known: Iterable[str]) -> str:
    known = list(known)
    close = difflib.get_close_matches(name, known, 1)
    return f"Did you mean {close[0]}?" if close else f"Choose from {', '.join(known)}."
