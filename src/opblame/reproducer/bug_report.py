"""`README.md`: a bug report that is ready to paste."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from opblame.model.graph import Node
from opblame.model.learnt import Learnt
from opblame.model.plugins import runtime_named
from opblame.model.trial import Piece
from opblame.model.values import spell
from opblame.reproducer.manifest import Manifest
from opblame.text import printable

_MOST_NODES, _LONGEST_OUTPUT = 20, 1500
_BY_PYTHON = (
    "Run `python repro.py` in this folder. It needs only numpy and the runtime.",
    "The values in `expected` of `data.npz`, each to within `allowed`, which covers rounding.",
)
_BY_SHELL = (
    "Run `sh repro.sh`, or `python repro.py` where the converter fails. The command is at the top of the script.",
    "The first number on each line of `expected.txt`, to within the second, which covers rounding.",
)


def bug_report(
    summary: str,
    learnt: Learnt,
    piece: Piece,
    manifest: Manifest,
    fingerprint: Mapping[str, str],
    unset: Sequence[str],
    output: str,
) -> str:
    """It quotes nothing of the finding that holds one of the user's names. `unset` are variables left out."""
    setup = {**fingerprint, "settings": json.dumps(manifest.settings), "environment": json.dumps(manifest.env)}
    facts = [f"The result is right with {learnt.cure.name}."] if learnt.cure else []
    if learnt.equals:
        facts.append(f"In the full model, the result is that of {learnt.equals}.")
    if learnt.right_on:
        facts.append(f"{learnt.right_on} gets it right.")
    steps, expected = _BY_SHELL if runtime_named(manifest.runtime).shell_script else _BY_PYTHON
    nodes = [_node(node, piece) for node in piece.graph.nodes[:_MOST_NODES]]
    held = " and ".join(manifest.holds)
    sections = [
        f"# {manifest.runtime} {manifest.release}: {printable(summary)}",
        "## Environment",
        _block(f"{key}: {value}" for key, value in setup.items() if value != "{}"),
        "## Steps",
        steps + (f" It was run with {', '.join(unset)} set for that machine." if unset else ""),
        _block([*nodes, "..."] if len(piece.graph.nodes) > _MOST_NODES else nodes),
        "## Expected",
        expected if manifest.symptom == "differs" else "The model loads and runs.",
        "## Actual",
        _block(output[-_LONGEST_OUTPUT:].strip().splitlines()),
        " ".join(facts),
        f"This folder holds {held} from the original model." if held else "All names and values here are made up.",
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _node(node: Node, piece: Piece) -> str:
    def operand(name: str) -> str:
        array = piece.feeds.get(name, piece.graph.constants.get(name))
        if not isinstance(array, np.ndarray):
            return name or "-"
        short = array.size == 1 or (array.size <= 8 and array.ndim == 1)
        return str(array).replace("\n", "") if short and name not in piece.feeds else f"{name}: {spell(array)}"

    simple = {key: value for key, value in node.attributes.items() if isinstance(value, int | float | str | list)}
    operands = [*map(operand, node.inputs), *(f"{key}={value}"[:80] for key, value in simple.items())]
    return f"{', '.join(node.outputs)} = {node.op}({', '.join(operands)})"


def _block(lines: Iterable[str]) -> str:
    text = "\n".join(map(printable, lines))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"
