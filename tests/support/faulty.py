"""A stand-in for runtime bugs that depend on sizes, values or settings. The real runtime's results are altered."""

from dataclasses import replace
from types import SimpleNamespace

from support.planted import search

from opblame.causes.describe import describe
from opblame.causes.explain import explain
from opblame.clock import Clock
from opblame.formats.onnx.graph import OnnxGraph
from opblame.reproducer.stage import reproduce
from opblame.request import Request, Side
from opblame.search.case import Case


class Faulty:
    """`alter(result, trial)` changes each output. A trial has `graph`, `x` (its feed), `settings` and `marker`."""

    def __init__(self, target, alter):
        self._target, self._alter = target, alter

    def __getattr__(self, name):
        return getattr(self._target, name)

    def changed(self, settings, env=None):
        return Faulty(self._target.changed(settings, env), self._alter)

    def run(self, graph, feeds, **how):
        outcome = self._target.run(graph, feeds, **how)
        marker = (how.get("options") or {}).get("marker")
        trial = SimpleNamespace(graph=graph, x=next(iter(feeds.values())), settings=self.settings, marker=marker)
        altered = {name: self._alter(array.copy(), trial) for name, array in outcome.tensors.items()}
        return replace(outcome, tensors=altered)


def examine(target, network, *, shrink=True, clock=None, out=None):
    """The findings and notes of a network on a live or altered target."""
    found = search(target, OnnxGraph.from_proto(network.model()), network.feeds)
    request = Request(model="", target=Side(spec=""), out=out)
    case = Case(request, clock or Clock(), target, None, [found.truth.piece], found)
    findings, notes = [describe(fault, found.truth.known_types) for fault in found.faults], []
    explain(case, findings, notes)
    if shrink:
        reproduce(case, findings, notes)
    return findings, notes
