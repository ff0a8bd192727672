"""The runtime's switches as remedies."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from opblame.model.declarations import Runtime
from opblame.model.learnt import Switch
from opblame.remedies.rule import Candidate, Rank, Rule

SETTING = "setting"
_RANKS = {"pass": Rank.ONE_PASS, "precision": Rank.ONE_PASS + 5, "level": Rank.LEVEL, "threads": Rank.THREADS}


def setting_rules(cure: Switch | None, switches: Sequence[Switch], runtime: Runtime) -> Iterator[Rule]:
    """Single passes are not tried again: the search for the cause has named the ones that matter, if any do."""
    if cure is not None:
        found = _rule(cure, runtime)
        yield replace(found, rank=Rank.LEVEL - 1) if Rank.LEVEL <= found.rank < Rank.EVERYTHING_OFF else found
    yield from (_rule(switch, runtime) for switch in switches if switch.kind != "pass" and switch != cure)


def _rule(switch: Switch, runtime: Runtime) -> Rule:
    everything = any(switch.settings.get(key) == value for key, value in runtime.everything_off.items())
    variant = repr((switch.settings, switch.env))
    candidate = Candidate(f"run with {switch.name}", settings=switch.settings, env=switch.env, variant=variant)
    return Rule(SETTING, Rank.EVERYTHING_OFF if everything else _RANKS[switch.kind], lambda site: [candidate])
