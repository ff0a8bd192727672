"""Flags that several verbs share."""

import argparse
import json
import re
from pathlib import Path
from typing import Any

from opblame.errors import UsageError
from opblame.request import ALLOW, Side

DEFAULT_OUT = Path("opblame-out")
_SECONDS = {"h": 3600.0, "m": 60.0, "s": 1.0, "": 1.0}
_SPAN = r"(\d+(?:\.\d*)?|\.\d+)\s*(?:(h)(?:ours?|r)?|(m)(?:in(?:utes?)?)?|(s)(?:ec(?:onds?)?)?|$)\s*"


def add_out(parser: argparse.ArgumentParser, default: Path | None = DEFAULT_OUT) -> None:
    purpose = "the folder for the report and its files" + (f" (default: {default})" if default else "")
    parser.add_argument("--out", type=Path, default=default, metavar="DIR", help=purpose)


def add_budget(parser: argparse.ArgumentParser, default: str = "10m") -> None:
    purpose = "stop after this long, as in 90s, 10m or 1h30m (default: %(default)s)"
    parser.add_argument("--budget", type=duration, default=default, metavar="TIME", help=purpose)


def add_allow(parser: argparse.ArgumentParser) -> None:
    purpose = f"the error that less precision may cost the outputs, as in 2%% or 0.02 (default: {ALLOW:.0%}%)"
    parser.add_argument("--allow", type=share, default=ALLOW, metavar="SHARE", help=purpose)


def add_placement(parser: argparse.ArgumentParser, side: str = "target") -> None:
    """Adds --python, --ssh, --via, --set and --env; for a side other than the target, --SIDE-python and so on."""
    dashes = _dashes(side)
    group = parser.add_argument_group(f"where and how the {side} runs")
    group.add_argument(f"{dashes}python", metavar="EXE", help="the interpreter that has the runtime")
    link = group.add_mutually_exclusive_group()
    link.add_argument(f"{dashes}ssh", metavar="DEST", help="run on this host, as in user@board")
    link.add_argument(f"{dashes}via", metavar="PREFIX", help="run through a command, as in 'docker exec -i box'")
    for name, parse, purpose in (
        ("set", setting, "a setting, by the runtime's own name; the value is JSON or text"),
        ("env", pair, "an environment variable"),
    ):
        group.add_argument(dashes + name, type=parse, action="append", default=[], metavar="KEY=VALUE", help=purpose)


def placed(arguments: argparse.Namespace, spec: str, side: str = "target") -> Side:
    """The spec with the flags that `add_placement` added for this side."""
    given = _placement(arguments, side)
    return Side(
        spec=spec,
        python=given["python"],
        ssh=given["ssh"],
        via=given["via"],
        settings=dict(given["set"]),
        env=dict(given["env"]),
    )


def reference_of(arguments: argparse.Namespace) -> Side | None:
    if arguments.reference:
        return placed(arguments, arguments.reference, "reference")
    for name, value in _placement(arguments, "reference").items():
        if value:
            raise UsageError(f"--reference-{name} places a reference, but none is named. Add --reference RUNTIME.")
    return None


def pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key.strip() and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form KEY=VALUE")
    return key.strip(), value


def setting(text: str) -> tuple[str, Any]:
    key, value = pair(text)
    try:
        return key, json.loads(value, parse_constant=str)
    except ValueError:
        return key, value


def duration(text: str) -> float:
    if re.fullmatch(f"(?:{_SPAN})+", text.lower()):
        spans = re.findall(_SPAN, text.lower())
        if seconds := sum(float(amount) * _SECONDS["".join(units)] for amount, *units in spans):
            return seconds
    raise argparse.ArgumentTypeError(f"{text!r} is not a time above zero, such as 90s, 10m or 1h30m")


def share(text: str) -> float:
    """A bare 2 might mean 2% or 200%, so a number with no sign must be below 1."""
    if found := re.fullmatch(r"\s*((?:\d+\.?\d*|\.\d+)(?:e-?\d+)?)\s*(%?)\s*", text.lower()):
        value = float(found[1]) / 100 if found[2] else float(found[1])
        if value > 0 and (found[2] or value < 1):
            return value
    raise argparse.ArgumentTypeError(f"{text!r} is not a share above zero, such as 2% or 0.02")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above zero")
    return int(text)


def _dashes(side: str) -> str:
    return "--" if side == "target" else f"--{side}-"


def _placement(arguments: argparse.Namespace, side: str) -> dict[str, Any]:
    prefix = _dashes(side)[2:].replace("-", "_")
    return {name: getattr(arguments, prefix + name) for name in ("python", "ssh", "via", "set", "env")}
