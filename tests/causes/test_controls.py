"""Each claim about a fault against the same trial without the change. The faults are planted."""

from support.faulty import Faulty, examine
from support.networks import Network, noise
from support.planted import Plant, Planted, search

from opblame.causes import second_opinion
from opblame.formats.onnx.graph import OnnxGraph
from opblame.reproducer import folder
from opblame.reproducer.script import script
from opblame.search.recheck import Recheck


def exponential(*shape):
    network = Network(x=noise(*shape))
    network.add("Exp", "x")
    return network


def test_a_fault_that_any_resizing_cures_has_no_threshold(runtime):
    only_as_given = Faulty(runtime, lambda result, trial: result * (2 if trial.x.shape == (3, 16) else 1))
    (finding,), _ = examine(only_as_given, exponential(3, 16))
    assert "threshold" not in finding.details

    from_16 = Faulty(runtime, lambda result, trial: result * (2 if trial.x.shape[1] >= 16 else 1))
    (finding,), _ = examine(from_16, exponential(1, 16))
    assert min(finding.details["threshold"]["wrong"]) == 16


class WrongWithAVariable(Planted):
    """Every release of this runtime is wrong while FAST is set."""

    def set_up_with(self, settings, env):
        return WrongWithAVariable(self._target.set_up_with(settings, env), *self._plants)

    def run(self, graph, feeds, **options):
        return (super() if "FAST" in self.env else self._target).run(graph, feeds, **options)


def test_another_release_is_asked_with_the_targets_environment(runtime):
    network, plant = exponential(2, 3), Plant(("n0",), noise(2, 3))
    target = WrongWithAVariable(runtime.changed({}, {"FAST": "1"}), plant)
    found = search(target, OnnxGraph.from_proto(network.model()), network.feeds)
    found.bench.replay.stand_in = lambda graph: WrongWithAVariable(runtime, plant)
    opinion = second_opinion.explain(Recheck(found.bench, found.faults[0]))
    assert opinion.details["second_opinion"]["sides_with"] == "target"


def test_a_reproducer_that_fails_to_run_says_so(runtime, tmp_path, monkeypatch):
    def with_a_keyword_that_the_release_lacks(*given, **options):
        return script(*given, **options).replace("onnxruntime.SessionOptions()", "onnxruntime.SessionOptions(absent=1)")

    faulty = Faulty(runtime, lambda result, trial: result * 2)
    assert "it did not show the fault" in examine(faulty, exponential(2, 3), out=tmp_path)[1][-1]
    monkeypatch.setattr(folder, "script", with_a_keyword_that_the_release_lacks)
    note = examine(faulty, exponential(2, 3), out=tmp_path)[1][-1]
    assert "it failed to run" in note
    assert "absent" in note
