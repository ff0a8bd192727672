"""What the usual names say of a model's inputs: which hold its state, its tokens, their mask and their places."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from enum import Enum, auto

from opblame.errors import UsageError
from opblame.model.graph import Input
from opblame.model.values import is_float
from opblame.samples.binding import plain_name
from opblame.text import listed


class Role(Enum):
    TOKENS = auto()
    MASK = auto()
    POSITIONS = auto()
    TOKEN_TYPES = auto()
    # How many tokens came before this step's, and how many there are with them.
    LENGTH_BEFORE = auto()
    LENGTH_AFTER = auto()
    # Whether the cache holds anything yet.
    HAS_CACHE = auto()
    RATE = auto()
    # An encoder's result, and its mask.
    ENCODED = auto()
    ENCODED_MASK = auto()
    # A state that gains a row with each token, and one that keeps its size.
    CACHE = auto()
    STATE = auto()


# The first pattern that is a whole name gives its role. Each is for floats (True), other types (False) or any.
_PATTERNS: tuple[tuple[Role, str, bool | None], ...] = (
    (Role.HAS_CACHE, "use_cache(_branch)?", False),
    (Role.ENCODED, "encoder_(hidden_states?|outputs?)", True),
    (Role.ENCODED_MASK, "encoder_(attention_)?mask", False),
    (Role.MASK, "(decoder_|input_)?(attention_|attn_|causal_)?mask", None),
    (Role.POSITIONS, "(decoder_|cache_|input_)?pos(itions?)?(_ids)?", False),
    (Role.TOKEN_TYPES, "(token_type|segment)_ids", False),
    (Role.LENGTH_BEFORE, "(past|cache)_(seq(uence)?_)?len(gth)?|start_pos|offset", False),
    (Role.LENGTH_AFTER, "total_seq(uence)?_len(gth)?", False),
    (Role.TOKENS, "(decoder_)?(input_)?(ids|idx|tokens?|token_ids?)", False),
    (Role.RATE, "sr|sampl(e|ing)_rate", False),
    (Role.CACHE, r"(\w+_)?(past|cached?|kv)(_\w+|\d*)", None),
    (Role.STATE, r"(?!hidden_states$)(\w+_)?(states?|hidden|cell|mem(ory|s)?|[hc]x?)(_?(\d+|in|[hc]))*", None),
)
# The words by which a state's input and output differ.
_BEFORE_OR_AFTER = re.compile(r"in|inputs?|out|outputs?|past|present|prev|previous|new|next|updated|init|initial|r")


def role_of(wanted: Input) -> Role | None:
    name, floats = plain_name(wanted.name), None if wanted.dtype is None else is_float(wanted.dtype)
    fitting = ((role, pattern) for role, pattern, kind in _PATTERNS if None in (kind, floats) or kind == floats)
    return next((role for role, pattern in fitting if re.fullmatch(pattern, name)), None)


def with_role(inputs: Sequence[Input], *roles: Role) -> list[Input]:
    return [each for each in inputs if role_of(each) in roles]


def carry_of(inputs: Sequence[Input], outputs: Sequence[str], named: Mapping[str, str]) -> dict[str, str]:
    """By output, the input that it becomes: those that the user `named`, and the others whose names pair up."""
    for kind, given, known in (("output", named, outputs), ("input", named.values(), [each.name for each in inputs])):
        if unknown := [name for name in given if name not in known]:
            raise UsageError(f"The model has no {kind} {unknown[0]!r} for --carry. Its {kind}s are {listed(known)}.")
    if len(set(named.values())) < len(named):
        raise UsageError("--carry gives one input two outputs. Name each input once.")
    found = dict(named)
    for wanted in with_role(inputs, Role.CACHE, Role.STATE):
        alike = [name for name in outputs if name not in found and _is_later(name, wanted.name)]
        if len(alike) == 1 and wanted.name not in found.values():
            found[alike[0]] = wanted.name
    return found


def _is_later(output: str, state: str) -> bool:
    after, before = _stem(output), _stem(state)
    if not before:  # `past` and `present`
        return not after and "present" in output.lower()
    return after in (before, before + "n", re.sub("0$", "n", before), re.sub("^([hc])[0x]$", r"\1", before))


def _stem(name: str) -> str:
    words = re.sub("(past|present)_key_values", "", plain_name(name)).split("_")
    return "".join(word for word in words if not _BEFORE_OR_AFTER.fullmatch(word))
