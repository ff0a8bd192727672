"""The replay's verdict on tensors that are already in hand."""

from dataclasses import dataclass

from opblame.formats.onnx.graph import OnnxGraph
from opblame.judge.arithmetic import Arithmetic
from opblame.judge.replay import Replay
from opblame.model.trial import Outcome


class Nobody:
    """A stand-in for a target, which lends the replay nothing."""

    label = "nobody"

    def run(self, graph, feeds):
        return Outcome(status="refused")


@dataclass(frozen=True)
class Verdict:
    comparisons: list
    unjudged: list
    readings: set

    @property
    def budgets(self):
        return max((comparison.deviation.budgets for comparison in self.comparisons), default=0.0)


def judge(model, feeds, observed, lowered=None):
    replay = Replay(Nobody(), arithmetic=Arithmetic(lowered or {}))
    steps = list(replay.sweep(OnnxGraph.from_proto(model), feeds, observed))
    return Verdict(
        [comparison for step in steps for comparison in step.comparisons],
        [loan.reason for loan in replay.loans.values() if not loan.node.random],
        set().union(*replay.readings.values()),
    )
