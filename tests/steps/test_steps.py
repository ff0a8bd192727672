"""`diagnose --steps`. The faults here are PLANTED, in the models or in support/runtimes/tiring."""

import os

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support.networks import noise
from support.stateful import FIRST, decoder, recurrent, written
from support.workers import plant_runtime

import opblame
from opblame.errors import OutOfTime, UsageError
from opblame.request import Side

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture
def tiring(monkeypatch):
    plant_runtime(monkeypatch)
    return lambda **faults: Side(spec="tiring", settings=faults)


def found(report):
    return report.first_bad_step, [(each.cause, *each.nodes) for each in report.findings]


def plain_loop(model, steps):
    import onnxruntime

    session, tokens = onnxruntime.InferenceSession(model), []
    feeds = {**FIRST, "position_ids": np.int64([[0, 1, 2, 3]]), "past": np.zeros((1, 0, 8), np.float32)}
    for place in range(4, 4 + steps):
        logits, past = session.run(None, feeds)
        tokens.append(int(logits[0, -1].argmax()))
        feeds = {"input_ids": np.int64([tokens[-1:]]), "position_ids": np.int64([[place]]), "past": past}
    return " ".join(map(str, tokens))


def test_a_healthy_decoder_writes_what_a_plain_loop_does_and_one_step_is_searched(tmp_path):
    report = opblame.diagnose(model := decoder(tmp_path / "m.onnx"), target="onnxruntime", inputs=FIRST, steps=50)
    assert (report.verdict, report.first_bad_step) == ("agrees", None)
    assert report.details["steps"]["true_text"] == plain_loop(model, 50)
    assert report.cost.target_runs <= 5
    assert len(report.charts[0].rows) == 50
    assert 0 < report.output_error < 1e-5


def test_clamped_positions_get_their_step_their_node_and_both_texts(tmp_path):
    bad = decoder(tmp_path / "bad.onnx", "Min(position_ids, last)", last=np.int64(15))
    good = decoder(tmp_path / "good.onnx")
    report = opblame.diagnose(bad, original=good, target="onnxruntime", inputs=FIRST, steps=30, until="locate")
    assert found(report) == (14, [("export", "place")])
    errors = [error for _, error in report.charts[0].rows]
    assert report.charts[0].marked == 13
    assert max(errors[:13]) < 1e-5 < 1e-2 < errors[13]
    told = report.details["steps"]
    assert told["true_text"] == plain_loop(good, 30)
    assert told["other_tokens"][0] >= 14
    assert not told["true_text"].startswith(told["target_text"] + " ")
    assert any(note.startswith(f"The texts part at step {told['other_tokens'][0]}.") for note in report.notes)


def test_a_table_that_the_export_cut_short_is_its_fault_and_without_an_original_is_the_users(tmp_path):
    short, options = (
        decoder(tmp_path / "short.onnx", places=12),
        {"target": "onnxruntime", "inputs": FIRST, "steps": 20},
    )
    report = opblame.diagnose(short, original=decoder(tmp_path / "good.onnx"), **options)
    assert found(report) == (10, [("export", "where")])
    with pytest.raises(UsageError, match=r"(?s)In step 10: .*--steps 9 will do"):
        opblame.diagnose(short, **options)


def test_a_kernel_that_fails_on_long_rows_is_fixed_over_all_steps(tmp_path, tiring):
    model, target = decoder(tmp_path / "m.onnx"), tiring(wrong_from=12)
    report = opblame.diagnose(model, target=target, inputs=FIRST, steps=20, out=tmp_path / "out")
    assert found(report) == (9, [("kernel", "weights")])
    assert report.fix.verified
    assert any("all 20 steps" in line for line in report.fix.evidence)
    fixed = tmp_path / "out" / report.fix.model
    assert opblame.diagnose(fixed, original=model, target=target, inputs=FIRST, steps=20).verdict == "agrees"


def test_a_fix_is_not_verified_while_a_later_step_is_wrong(tmp_path, tiring):
    model, target = decoder(tmp_path / "m.onnx"), tiring(wrong_from=8, concat_at=15)
    report = opblame.diagnose(model, target=target, inputs=FIRST, steps=16, out=tmp_path / "out")
    assert found(report) == (5, [("kernel", "weights")])
    if report.fix.verified:  # it found a rewrite for the later fault too
        assert any("present" in note and "only once the others were fixed" in note for note in report.notes)
        again = opblame.diagnose(tmp_path / "out" / report.fix.model, target=target, inputs=FIRST, steps=16)
        assert again.verdict == "agrees"


def test_a_fault_of_one_step_is_not_put_down_to_those_that_inherit_it(tmp_path, tiring):
    report = opblame.diagnose(
        decoder(tmp_path / "m.onnx"), target=tiring(concat_at=10), inputs=FIRST, steps=20, until="locate"
    )
    assert found(report) == (7, [("kernel", "present")])


def test_a_slight_fault_is_traced_back_from_the_step_where_it_stands_out(tmp_path, tiring):
    target = tiring(wrong_from=9, worse_from=20, excess=5e-5)
    report = opblame.diagnose(decoder(tmp_path / "m.onnx"), target=target, inputs=FIRST, steps=24, until="locate")
    assert found(report) == (6, [("kernel", "weights")])


def test_a_refusal_in_a_later_step(tmp_path, tiring):
    model = decoder(tmp_path / "m.onnx")
    report = opblame.diagnose(model, target=tiring(refuse_from=14), inputs=FIRST, steps=20, until="locate")
    assert (report.verdict, *found(report)) == ("refused", 11, [("unsupported", "weights")])


def test_a_fault_that_needs_the_sessions_earlier_calls(tmp_path, tiring):
    model, frames = recurrent(tmp_path / "m.onnx"), {"x": noise(10, 8)}
    report = opblame.diagnose(model, target=tiring(stale_after=6), inputs=frames, steps=10, until="locate")
    assert found(report) == (7, [("state", "stateN")])


def test_a_reference_is_the_truth(tmp_path, tiring):
    options = {"inputs": FIRST, "steps": 12, "until": "locate"}
    model, faulty = decoder(tmp_path / "m.onnx"), tiring(wrong_from=12)
    assert found(opblame.diagnose(model, target=faulty, reference="onnxruntime", **options)) == (
        9,
        [("kernel", "weights")],
    )
    assert opblame.diagnose(model, target=faulty, reference=faulty, **options).verdict == "agrees"


def test_a_chaotic_state_accuses_nobody(tmp_path):
    model = recurrent(tmp_path / "m.onnx", gain=6, width=64)
    report = opblame.diagnose(model, target="onnxruntime", inputs={"x": noise(1, 64)}, steps=100)
    assert (report.verdict, report.findings) == ("agrees", ())
    assert report.output_error > 0.1
    assert any("magnifies rounding" in note for note in report.notes)


def test_a_sum_in_float16_that_drifts_from_its_original(tmp_path):
    text = "({0}[1,16] x, {0}[1,16] state) => ({0}[1,16] state_out) {{state_out = Add(state, x)}}"
    half, single = (written(tmp_path / f"{kind}.onnx", text.format(kind)) for kind in ("float16", "float"))
    first = {"x": np.full((1, 16), 0.25, np.float16), "state": np.full((1, 16), 1000, np.float16)}
    report = opblame.diagnose(half, original=single, target="onnxruntime", inputs=first, steps=60)
    assert found(report) == (41, [("precision", "state")])  # each 0.25 is lost, and 41 of them are 1% of the sum


def test_names_that_do_not_pair_need_carry(tmp_path):
    model = written(tmp_path / "m.onnx", "(float[1,4] x, float[1,4] a) => (float[1,4] b) {b = Add(a, x)}")
    options = {"target": "onnxruntime", "inputs": {"x": noise(3, 4)}}
    with pytest.raises(UsageError, match="no output 'c' for --carry"):
        opblame.diagnose(model, steps=3, carry={"c": "a"}, **options)
    with pytest.raises(UsageError, match="Add --steps"):
        opblame.diagnose(model, carry={"b": "a"}, **options)
    with pytest.raises(UsageError, match="--carry OUTPUT=INPUT"):
        opblame.diagnose(model, steps=3, target="onnxruntime")
    assert opblame.diagnose(model, steps=5, carry={"b": "a"}, **options).verdict == "agrees"


def test_top1_counts_the_tokens_of_all_steps(tmp_path):
    good, model = decoder(tmp_path / "good.onnx"), onnx.load(tmp_path / "good.onnx")
    (head,) = (each for each in model.graph.initializer if each.name == "head")
    head.CopyFrom(numpy_helper.from_array(np.int8(np.rint(numpy_helper.to_array(head))), "levels"))
    model.graph.node.insert(0, helper.make_node("Cast", ["levels"], ["head"], "head", to=1))
    onnx.save(model, coarse := tmp_path / "coarse.onnx")
    options = {"original": good, "target": "onnxruntime", "inputs": FIRST, "steps": 40, "metric": "top1"}
    others = (report := opblame.diagnose(coarse, allow=0.01, **options)).details["steps"]["other_tokens"]
    assert found(report) == (others[0], [("quantization",)])
    assert opblame.diagnose(coarse, allow=len(others) / 40 + 0.01, **options).verdict == "agrees"


def test_steps_that_were_right_when_the_time_ran_out_are_no_verdict(tmp_path, monkeypatch):
    def late(*_):
        raise OutOfTime

    monkeypatch.setattr("opblame.verbs.step_search.built_up", late)
    report = opblame.diagnose(decoder(tmp_path / "m.onnx"), target="onnxruntime", inputs=FIRST, steps=4)
    assert (report.verdict, report.first_bad_step) == ("inconclusive", None)


def test_a_fix_of_the_precision_holds_over_all_steps(tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(good := recurrent(tmp_path / "good.onnx", gain=1, width=64), coarse := tmp_path / "coarse.onnx")
    options = {
        "original": good,
        "target": "onnxruntime",
        "inputs": {"x": noise(20, 64) / 4},
        "steps": 20,
        "allow": 0.003,
    }
    report = opblame.diagnose(coarse, out=tmp_path / "out", **options)
    assert (report.first_bad_step, report.fix.verified) == (2, True)  # the first step's state is zero
    assert any("all 20 steps" in line for line in report.fix.evidence)
    assert opblame.diagnose(tmp_path / "out" / report.fix.model, **options).verdict == "agrees"
