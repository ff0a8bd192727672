"""What each model calls its inputs and outputs. A name that both use says which tensor is which."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping

from opblame.samples.binding import plain_name

# Frameworks and converters number tensors so, each in an order of its own.
_NUMBERED = re.compile(r"(identity|(stateful)?partitionedcall|placeholder)(_\d+)*|((in|out)puts?|args?)?(_?\d+)+")


def is_chosen(name: str) -> bool:
    return not _NUMBERED.fullmatch(plain_name(name))


def namesakes(original: Mapping[str, str], exported: Mapping[str, str]) -> dict[str, tuple[str, str]]:
    """From each model's tensors by name: the original's and the exported one for each name that both have."""
    ours, theirs = _telling(original), _telling(exported)
    return {theirs[key]: (original[name], exported[theirs[key]]) for key, name in ours.items() if key in theirs}


def _telling(named: Mapping[str, str]) -> dict[str, str]:
    counts = Counter(map(plain_name, named))
    return {plain_name(name): name for name in named if counts[plain_name(name)] == 1 and is_chosen(name)}
