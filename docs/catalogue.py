"""Writes rewrites.md from the rules. Run `python docs/catalogue.py` after adding or changing one."""

import ast
import inspect
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from opblame.model.plugins import formats
from opblame.remedies.rule import Rank, Rule, rules_for

PAGE = Path(__file__).with_name("rewrites.md")
INTRODUCTION = """\
# Rewrites

<!-- Written by docs/catalogue.py. Change the rules, and run it again. -->

These are the rules that `diagnose` tries on a fault's nodes, in the order that it tries them. [Fixes](fixes.md) has the
ranks, the settings that are tried between them, and what "verified" means.

A report's `Fix` line repeats the last column: "put a Max(x, x) between the Pad and the AveragePool, so that they stay
apart" is ONNX's rule `barrier`. Where the Ops column is empty, the rule decides from the nodes themselves. A rule may
decline a node that it lists, and `fix.dropped` in `report.json` then says why.
"""


def page() -> str:
    lines = [INTRODUCTION]
    for name, declared in formats().items():
        if rules := rules_for(name):
            lines += [f"## {declared.title}\n", "| Rule | Rank | Ops | Proposes to |", "|---|---|---|---|"]
            lines += [*map(row, rules), ""]
    return "\n".join(lines)


def row(rule: Rule) -> str:
    ops, summaries = described(rule)
    if not summaries:
        raise ValueError(f"The rule {rule.name} has no summary or docstring to show.")
    rank = max((each for each in Rank if each <= rule.rank + 1), default=min(Rank))  # one less is first of its rank
    said = "; ".join(dict.fromkeys(summary.replace("{op}", "*op*") for summary in summaries))
    cells = (f"`{rule.name}`", rank.name.lower(), ", ".join(sorted(set(ops) - {"*"})), said)
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def described(rule: Rule) -> tuple[list[str], list[str]]:
    """A format's shorthand is given the ops and summaries. A plain `@rule` has its summaries in its body."""
    given = {**inspect.getclosurevars(rule.propose).nonlocals, **vars(rule)}
    ops = given.get("ops", ())
    if "ways" in given or "summary" in given:
        summaries = list(given.get("ways") or [given["summary"]])
    else:
        summaries = list(summaries_in(rule.propose)) or (inspect.getdoc(rule.propose) or "").splitlines()[:1]
    return ops.split() if isinstance(ops, str) else list(ops), summaries


def summaries_in(function: Callable[..., object]) -> Iterator[str]:
    """The clauses in the function, and in the module's tables that it reads."""
    tables = [value for value in inspect.getclosurevars(function).globals.values() if isinstance(value, dict)]
    trees = [ast.parse(inspect.getsource(function)), *(ast.Constant(text) for text in texts_of(tables))]
    return (text for tree in trees for text in literals(tree) if re.match(r"[a-z]+ \S+ \S", text))


def texts_of(value: object) -> list[str]:
    if isinstance(value, dict | list | tuple):
        return [text for item in (value.values() if isinstance(value, dict) else value) for text in texts_of(item)]
    return [value] if isinstance(value, str) else []


def literals(node: ast.AST) -> Iterator[str]:
    """Without the reasons for declining, and the fragments that a summary is put together from."""
    match node:
        case ast.Raise():
            return
        case ast.Assign(targets=[ast.Name(id=name)]) if name not in ("summary", "ways"):
            return
        case ast.Constant(value=str(text)):
            yield text
        case ast.JoinedStr(values=parts):
            yield re.sub(
                "…+", "…", "".join(str(each.value) if isinstance(each, ast.Constant) else "…" for each in parts)
            )
        case _:
            for child in ast.iter_child_nodes(node):
                yield from literals(child)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
