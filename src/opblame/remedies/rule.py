"""What a remedy is. A format's rules are the `@rule` functions in the modules of its `rewrites` package."""

from __future__ import annotations

import importlib
import importlib.util
import pkgutil
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cache
from typing import TYPE_CHECKING, Any

from opblame.model.plugins import format_named

if TYPE_CHECKING:
    import numpy as np

    from opblame.model.graph import Graph, Node
    from opblame.model.learnt import Tried
    from opblame.model.values import Array
    from opblame.targets.target import Target


class Rank(IntEnum):
    """From the narrowest remedy to the bluntest."""

    RESPELL = 10  # the same op said another way, or the pattern as one op
    SEPARATE = 20  # the same ops, kept from being fused
    REARRANGE = 30  # the same op on another layout, rank or size
    LOWER = 40  # simpler ops
    MOVE = 50  # one node in a wider type or on another device
    ONE_PASS = 60
    COSTLY = 70  # a lowering that multiplies the node's time or memory
    LEVEL = 80
    THREADS = 90
    EVERYTHING_OFF = 100


class Declined(Exception):
    """The rule is meant for these nodes and cannot be used. The message is a clause: "its scales are not constant"."""


@dataclass(frozen=True)
class Site:
    """The nodes to remedy, in running order. All else is optional: a rewrite needs no target and no fault.

    `seen` and `value` are the types and true values in one run. A size there may be another in the next run, unless
    the graph fixes it. Where `graph` is a body, `close` puts a rewrite of it back in the model.
    """

    graph: Graph
    nodes: Sequence[Node]
    seen: Mapping[str, tuple[np.dtype[Any], tuple[int, ...]]] = field(default_factory=dict)
    value: Callable[[str], Array | None] = lambda tensor: None
    limits: Sequence[Tried] = ()
    target: Target | None = None
    close: Callable[[Graph], Graph] = lambda graph: graph


@dataclass(frozen=True)
class Candidate:
    """One proposed change. `summary` is an imperative clause with no node names: "give the pads explicitly".

    `variant` tells it from its rule's other candidates, so that what cured a small piece is found again for the whole
    model and for alike faults. `graph` keeps the inputs, the outputs and the keys of the nodes that it leaves alone.
    With a `patch`, that source is the deliverable and `graph` is only run; it includes any patch that the site's
    graph already carried. `added` are its new nodes, which `candidates` fills in.
    """

    summary: str
    graph: Graph | None = None
    patch: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    variant: Hashable = None
    added: Collection[Node] = ()


Proposer = Callable[[Site], Iterable[Candidate]]


@dataclass(frozen=True)
class Rule:
    """A way to propose remedies, the best first. It yields none for nodes that it is not about, or raises Declined."""

    name: str
    rank: int
    propose: Proposer


def candidates(propose: Proposer, site: Site) -> Iterator[Candidate]:
    """Raises Declined. A rule that trips over an odd node must not cost the diagnosis, or the other rules' fixes."""
    try:
        for candidate in propose(site):
            if (graph := candidate.graph) is None:
                yield candidate
            else:
                yield replace(candidate, graph=site.close(graph), added=set(graph.nodes).difference(site.graph.nodes))
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise Declined(f"it failed with {error!r}, which is a bug in opblame") from error


def rule(name: str, rank: int) -> Callable[[Proposer], Rule]:
    return lambda propose: Rule(name, rank, propose)


@cache
def rules_for(format: str) -> tuple[Rule, ...]:
    """The narrowest first. Within a rank, by module name and then as written."""
    if (declared := format_named(format).rewrites) is None:
        return ()
    package = declared.get()
    found = pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    members = (each for module in found for each in vars(importlib.import_module(module.name)).values())
    return tuple(sorted(dict.fromkeys(each for each in members if isinstance(each, Rule)), key=lambda each: each.rank))


def rule_named(format: str, name: str) -> Rule:
    return {each.name: each for each in rules_for(format)}[name]
