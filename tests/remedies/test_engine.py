"""The search for a fix. Its faults are planted, so that each test decides what cures them."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from support.environments import ONNXRUNTIME_1_12, python_with
from support.networks import Network, noise
from support.planted import Plant, Planted

import opblame
from opblame import outdir
from opblame.clock import Clock
from opblame.dossier import Dossier
from opblame.errors import OutOfTime
from opblame.formats.onnx.graph import OnnxGraph
from opblame.formats.onnx.rewrites.rewrite import rewrite
from opblame.judge.replay import Replay
from opblame.model.trial import Outcome, Piece
from opblame.remedies import choice
from opblame.remedies.delivery import code_for
from opblame.remedies.engine import find_fix
from opblame.remedies.rule import Rank, rules_for
from opblame.request import Request, Side
from opblame.search.bench import Bench
from opblame.search.case import Case
from opblame.search.first_look import searches


class Faulty:
    """A stand-in for a runtime with a bug: it scales the result of each node for which `is_wrong` holds."""

    def __init__(self, target, is_wrong):
        self._target, self._is_wrong = target, is_wrong

    def __getattr__(self, name):
        return getattr(self._target, name)

    def changed(self, settings, env=None):
        return Faulty(self._target.changed(settings, env), self._is_wrong)

    def run(self, graph, feeds, earlier=(), **options):
        """Its bug has no memory, so each step is a trial of its own."""
        return replace(self._step(graph, feeds, options), earlier=[self._step(graph, x, options) for x in earlier])

    def _step(self, graph, feeds, options):
        wrong = (node for node in graph.nodes if self._is_wrong(node, graph, feeds, self.settings))
        plants = [Plant((node.name,), np.float32(1.5)) for node in wrong]
        return Planted(self._target, *plants).run(graph, feeds, **options)


def ops_are_wrong(*ops):
    return lambda node, *_: node.op in ops


def diagnosed(target, network, *samples, out=None, shapes=None):
    graph = OnnxGraph.from_proto(network.model(shapes=shapes))
    pieces = [Piece(graph, feeds) for feeds in samples or [network.feeds]]
    _, search = next(searches(Bench(target, Replay(target)), pieces, runs=1))
    search.run()
    request = Request(model="model.onnx", target=Side(spec="onnxruntime"), out=out)
    dossier = Dossier(request, Clock(), search=search)
    dossier.finish("locate")
    if out:
        outdir.prepare(out)
    return Case(request, dossier.clock, target, None, pieces, search), dossier


def fix_of(*arguments, **options):
    case, dossier = diagnosed(*arguments, **options)
    find_fix(case, dossier)
    return dossier.fix


def chain(*ops, x=None):
    network, tensor = Network(x=noise(2, 3, 5) if x is None else x), "x"
    for op in ops:
        tensor = network.add(op, tensor)
    return network


def first(monkeypatch, rule):
    monkeypatch.setattr(choice, "rules_for", lambda format: (rule, *rules_for(format)))


def test_several_faults_get_one_model(runtime, tmp_path):
    network = chain("Sin", "Softsign", "Cos", "Softsign", "Sin", "HardSwish", "Cos")
    fix = fix_of(Faulty(runtime, ops_are_wrong("Softsign", "HardSwish")), network, out=tmp_path)
    assert (fix.verified, fix.model, fix.set) == (True, "fixed.onnx", {})
    assert "At n1, n3, compute the Softsign from other elementwise ops." in fix.summary
    assert "Run the Softsign on flattened tensors: the result is still wrong." in fix.dropped
    assert fix.latency_ms_before > 0 and fix.latency_ms_after > 0
    fixed, original = onnx.load(tmp_path / fix.model), network.model()
    onnx.checker.check_model(fixed, full_check=True)
    assert (fixed.graph.input, fixed.graph.output) == (original.graph.input, original.graph.output)
    assert {node.op_type for node in fixed.graph.node}.isdisjoint({"Softsign", "HardSwish"})
    results = [runtime.run(OnnxGraph.from_proto(each), network.feeds).tensors["t6"] for each in (fixed, original)]
    np.testing.assert_allclose(*results, rtol=1e-5)


def test_with_no_cure_it_says_so_and_writes_nothing(runtime, tmp_path):
    fix = fix_of(Faulty(runtime, ops_are_wrong("Sin", "Softsign")), chain("Softsign", "Sin", "Cos"), out=tmp_path)
    assert (fix.verified, fix.model, fix.set) == (False, None, {})
    assert fix.summary == "Nothing that was tried makes n1 right on this target."
    assert fix.evidence == ("For n0 alone this works: compute the Softsign from other elementwise ops.",)
    assert "ORT_DISABLE_ALL" in fix.dropped[-1]
    assert not list(tmp_path.glob("fixed*"))


def test_the_mildest_level_is_taken(runtime):
    def is_wrong(node, graph, feeds, settings):
        level = settings.get("graph_optimization_level")
        return node.op == "Sin" and level not in ("ORT_ENABLE_BASIC", "ORT_DISABLE_ALL")

    fix = fix_of(Faulty(runtime, is_wrong), chain("Cos", "Sin"))
    assert (fix.verified, fix.model, fix.set) == (True, None, {"graph_optimization_level": "ORT_ENABLE_BASIC"})
    assert "options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC" in fix.code


def test_a_cure_of_the_piece_must_hold_in_the_whole_model(runtime):
    def is_wrong(node, graph, feeds, settings):
        return node.op == "Softsign" and (node.name == "n1" or any(other.op == "Cos" for other in graph.nodes))

    fix = fix_of(Faulty(runtime, is_wrong), chain("Cos", "Softsign", "Sin"))
    assert fix.summary == "At n1, compute the Softsign from other elementwise ops."
    assert "Run the Softsign on flattened tensors: in the whole model the result is still wrong." in fix.dropped


def test_a_fault_that_only_another_sample_shows_is_fixed_too(runtime):
    def is_wrong(node, graph, feeds, settings):
        single = all(len(x) == 1 for x in feeds.values())
        return node.op == ("Softsign" if single else "HardSwish")

    samples = [{"x": noise(batch, 3, 5)} for batch in (1, 2)]
    target, shapes = Faulty(runtime, is_wrong), {"x": ["batch", 3, 5]}
    case, dossier = diagnosed(target, chain("Softsign", "Sin", "HardSwish"), *samples, shapes=shapes)
    find_fix(case, dossier)
    assert len(dossier.findings) == 1
    assert dossier.fix.verified and "n0" in dossier.fix.summary and "n2" in dossier.fix.summary
    assert "on all 2 samples" in dossier.fix.evidence[0]
    assert "other sizes of its dynamic dimensions" in dossier.fix.evidence[1]
    assert "showed only once the others were fixed" in dossier.notes[-1]


def branches(target, *ops, out):
    """A case in which each sample takes another branch, and so has a graph of its own. The last is diagnosed."""
    networks = [chain(op, x=noise(2, 3, 5, seed=seed)) for seed, op in enumerate(ops)]
    for network, op in zip(networks, ops, strict=True):
        network.nodes[0].name = op
    case, dossier = diagnosed(target, networks[-1], out=out)
    others = [Piece(OnnxGraph.from_proto(network.model()), network.feeds) for network in networks[:-1]]
    find_fix(replace(case, samples=[*others, *case.samples]), dossier)
    return dossier.fix


def test_a_fix_on_a_branch_that_the_first_sample_does_not_take_is_delivered(runtime, tmp_path):
    fix = branches(Faulty(runtime, ops_are_wrong("Softsign")), "Sin", "Softsign", out=tmp_path)
    assert (fix.verified, fix.model) == (True, "fixed.onnx")


def test_rewrites_on_branches_that_exclude_each_other_are_not_one_fix(runtime, tmp_path):
    fix = branches(Faulty(runtime, ops_are_wrong("Softsign", "HardSwish")), "HardSwish", "Softsign", out=tmp_path)
    assert (fix.verified, fix.model) == (False, None)


def test_a_setting_is_verified_on_every_branch(runtime, tmp_path):
    def is_wrong(node, graph, feeds, settings):
        return node.op == ("Cos" if settings.get("graph_optimization_level") == "ORT_ENABLE_EXTENDED" else "Sin")

    fix = branches(Faulty(runtime, is_wrong), "Cos", "Sin", out=tmp_path)
    assert not fix.verified


def test_inputs_that_cannot_be_redrawn_are_not_called_fresh(runtime):
    fix = fix_of(Faulty(runtime, ops_are_wrong("Softsign")), chain("Softsign", x=noise(1, 4)))
    assert fix.evidence[1] == "The whole model could not be compared with the original on fresh inputs."


def test_a_rewrite_that_fits_only_the_given_values_is_dropped(runtime, monkeypatch):
    x = noise(2, 3, 5)
    first(monkeypatch, rewrite("cheat", Rank.RESPELL, "Softsign", "recite")(lambda op: op.x * 0 + x / (1 + abs(x))))
    fix = fix_of(Faulty(runtime, ops_are_wrong("Softsign")), chain("Softsign", "Sin", x=x))
    assert fix.verified and "recite" not in fix.summary
    assert fix.dropped[0] == "Recite: on fresh inputs it departs from the original."


def test_a_rewrite_that_freezes_a_dimension_is_dropped(runtime, monkeypatch):
    frozen = rewrite("cheat", Rank.RESPELL, "Softsign", "freeze")(lambda op: (op.x / (op.x.Abs() + 1)).part(0, 0, 2))
    first(monkeypatch, frozen)
    fix = fix_of(Faulty(runtime, ops_are_wrong("Softsign")), chain("Softsign", "Sin"), shapes={"x": ["batch", 3, 5]})
    assert fix.verified and "freeze" not in fix.summary
    assert fix.dropped[0] == "Freeze: at other sizes of the dynamic dimensions it departs from the original."


def test_a_rule_that_fails_costs_only_its_own_fix(runtime, monkeypatch):
    first(monkeypatch, rewrite("broken", Rank.RESPELL, "Softsign", "fail")(lambda op: op.inputs[5]))
    fix = fix_of(Faulty(runtime, ops_are_wrong("Softsign")), chain("Softsign"))
    assert fix.verified
    assert fix.dropped[0].startswith("The rewrite broken does not apply: it failed with IndexError")


def test_a_new_fault_cannot_hide_in_a_wide_budget(runtime):
    """Each (x + x) - x is exact, and widens the budget of the whole graph until it excuses any error."""

    def is_wrong(node, graph, feeds, settings):
        return node.op == "Softsign" and (node.name == "n0" or any(other.op == "Sub" for other in graph.nodes))

    network = chain("Softsign", x=noise(4, 64))
    tensor = "t0"
    for _ in range(24):
        tensor = network.add("Sub", network.add("Add", tensor, tensor), tensor)
    target = Faulty(runtime, is_wrong)
    case, dossier = diagnosed(target, network)
    assert case.bench.judge(case.samples[0], case.search.untouched) is None
    find_fix(case, dossier)
    assert dossier.fix.summary == "At n0, compute the Softsign from other elementwise ops."
    assert "rounding does not explain" in dossier.fix.dropped[0]


def test_a_fix_that_crashes_on_marked_memory_is_not_verified(runtime, monkeypatch):
    case, dossier = diagnosed(Faulty(runtime, ops_are_wrong("Softsign")), chain("Softsign", "Cos"))
    case.search.faults[0].learnt.unwritten = True
    run = Faulty.run

    def crashing(self, graph, feeds, **how):
        crashes = how.get("options") and any(node.op == "Cos" for node in graph.nodes)
        return Outcome(status="crashed") if crashes else run(self, graph, feeds, **how)

    monkeypatch.setattr(Faulty, "run", crashing)
    find_fix(case, dossier)
    assert not dossier.fix.verified


def test_a_spent_budget_leaves_an_unverified_fix(runtime):
    case, dossier = diagnosed(Faulty(runtime, ops_are_wrong("Softsign")), chain("Softsign"))
    case.bench.replay = replace(case.bench.replay, clock=Clock(0))
    with pytest.raises(OutOfTime):
        find_fix(case, dossier)
    assert (dossier.fix.verified, dossier.fix.summary) == (False, "The search for a fix was cut short.")


def test_the_lines_of_code_apply_the_settings():
    import onnxruntime

    settings = {
        "disabled_optimizers": ["ConstantFolding"],
        "session.disable_prepacking": 1,
        "graph_optimization_level": "ORT_ENABLE_BASIC",
        "intra_op_num_threads": 1,
    }
    scope = {"onnxruntime": onnxruntime, "model": chain("Sin").model().SerializeToString(), "providers": None}
    exec("\n".join(code_for("onnxruntime", settings, {})), scope)
    options = scope["session"].get_session_options()
    assert options.get_session_config_entry("session.disable_prepacking") == "1"
    assert (options.graph_optimization_level.name, options.intra_op_num_threads) == ("ORT_ENABLE_BASIC", 1)


def test_a_model_that_is_too_new_gets_an_older_version(tmp_path):
    model = chain("Sin", "Softmax").model()
    model.ir_version = 99
    onnx.save(model, tmp_path / "model.onnx")
    report = opblame.diagnose(tmp_path / "model.onnx", target="onnxruntime", out=tmp_path / "out")
    assert (report.verdict, report.findings[0].nodes, report.fix.verified) == ("refused", (), True)
    assert onnx.load(tmp_path / "out" / report.fix.model).ir_version == 8
    assert onnx.load(tmp_path / "model.onnx") == model


@pytest.mark.slow
def test_a_new_opset_is_converted_for_an_old_release(tmp_path):

    network = Network(opset=20, x=noise(1, 2, 9, 9))
    x = network.add("Conv", network.add("Gelu", "x"), noise(2, 2, 3, 3), auto_pad="SAME_UPPER", dilations=[2, 2])
    network.add("ReduceMean", x, [-1])
    target = Side(spec="onnxruntime", python=str(python_with(*ONNXRUNTIME_1_12)))
    fix = opblame.diagnose(network.save(tmp_path), target=target).fix
    assert fix.verified
    assert fix.summary == "Convert the model to opset 17. At n1, give the Conv explicit pads instead of auto_pad."
