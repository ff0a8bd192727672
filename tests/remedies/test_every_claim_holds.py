"""Seeded property: "verified", every hint and every curing switch hold in a plain run that opblame has no part in.

Most remedies on offer do nothing. The faults are planted inside the real ONNX Runtime.
"""

import numpy as np
import onnx
import pytest
from support import plants, trained
from support.networks import Network, noise

import opblame
from opblame.causes import explain
from opblame.model.learnt import Switch
from opblame.remedies import choice
from opblame.remedies.rule import Candidate, Rank, Rule

CURE = Switch("level", "the arena off", {"enable_cpu_mem_arena": False})
IDLE = [
    Switch("precision", "exact int4", {"mlas.qnbit.force_fp32": 1}),
    Switch("level", "another log level", {"log_verbosity_level": 1}),
    Switch("threads", "one thread", {"intra_op_num_threads": 1}),
]


def only_for_the_whole_model(site):
    """It is never tried on the fault's own piece."""
    if len(site.graph.nodes) > len(site.nodes) + 2:
        yield Candidate("run with a new log id", settings={"logid": "new"})


IDLE_RULES = (
    Rule("same", Rank.RESPELL, lambda site: [Candidate("keep the graph", graph=site.graph)]),
    Rule("whole", Rank.MOVE, only_for_the_whole_model),
)


@pytest.fixture(autouse=True)
def mostly_idle_remedies(monkeypatch):
    for module in (explain, choice):
        monkeypatch.setattr(module, "switches", lambda target: [*IDLE, CURE])
    monkeypatch.setattr(choice, "rules_for", lambda format: IDLE_RULES)


def layers(dtype, seed):
    network, x = Network(x=noise(4, 16, seed=seed, dtype=dtype)), "x"
    for layer in range(6):
        x = network.add("Tanh", network.add("MatMul", x, noise(16, 16, seed=seed + layer, dtype=dtype) / 4))
    return network


def claims_of(report, model, out):
    """Each as the model and settings that are said to give the right result."""
    by_words = {f"run with {each.name}": each.settings for each in (*IDLE, CURE)}
    hints = (line.partition("this works: ")[2][:-1] for line in report.fix.evidence if "this works" in line)
    claims = [(model, by_words.get(words, {})) for words in hints]
    claims += [(model, each.details["switch"]["set"]) for each in report.findings if "switch" in each.details]
    if report.fix.verified:
        claims.append((out / report.fix.model if report.fix.model else model, report.fix.set))
    return claims


@pytest.mark.parametrize("seed", range(8))
def test_what_is_said_to_cure_a_planted_fault_does(tmp_path, seed):
    generator, dtype, is_curable = np.random.default_rng(seed), (np.float32, np.float16)[seed // 4], seed % 3 == 0
    model = layers(dtype, seed).save(tmp_path, shapes={"x": ["rows", 16]})
    samples = [{"x": noise(rows, 16, dtype=dtype)} for rows in (4, 3)]
    plant = plants.draw_plant(model, plants.KINDS[seed % 4], np.dtype(dtype).name, generator, far=3)
    plant, _ = plants.just_strong_enough(plant, model, samples, 0.05)
    plant |= {"cured_by": "enable_cpu_mem_arena"} if is_curable else {}

    report = opblame.diagnose(model, target=plants.target_with(plant), inputs=samples)
    assert (report.verdict, report.fix.verified) == ("differs", is_curable)
    claims, healthy = claims_of(report, model, tmp_path), plants.plain_run(model, samples)
    assert bool(claims) == is_curable
    for path, settings in claims:
        assert plants.moved(plants.plain_run(path, samples, plant, **settings), healthy) < 0.005


@pytest.mark.parametrize("seed", range(2))
def test_no_setting_is_said_to_cure_what_quantisation_lost(tmp_path, monkeypatch, seed):
    monkeypatch.setattr("opblame.remedies.precision.mending.mend_precision", lambda case, dossier: False)
    network = layers(np.float32, seed)
    onnx.save(network.model(), original := tmp_path / "original.onnx")
    trained.quantize(original, model := tmp_path / "int8.onnx", {"x": network.feeds["x"] / 10})
    assert plants.moved(*(plants.plain_run(each, [network.feeds]) for each in (model, original))) > 0.1
    report = opblame.diagnose(model, original=original, target="onnxruntime", inputs=network.feeds)
    assert (report.findings[0].cause, claims_of(report, model, tmp_path)) == ("calibration", [])
