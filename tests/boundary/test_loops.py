"""`record` and `compare` beyond the first calls. Most applications here are numpy, calling the real journal."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.bodies import parsed
from support.recordings import APPS, causes, compared, record

from opblame.worker.recorder import folder, journal, trail

TABLES = np.random.default_rng(1).standard_normal((3, 200, 16)).astype(np.float32)


@pytest.fixture
def recorder(monkeypatch):
    """Starts a recording, and gives a function that records one call."""

    def start(out, calls=4, exit=0):
        folder.begin(out, {"exit": exit})
        monkeypatch.setitem(journal.settings, "out", str(Path(out).resolve()))
        monkeypatch.setitem(journal.settings, "calls", calls)
        monkeypatch.setattr(journal.atexit, "register", lambda *_: None)
        monkeypatch.setattr(journal.surroundings, "libraries", dict)
        model = journal.Model("onnxruntime", "model.onnx", {"sha256": "0" * 64})

        def call(inputs, outputs):
            end = model.begin([journal.tensor(*each) for each in inputs.items()])
            if end and outputs is not None:
                end([journal.tensor(*each) for each in outputs.items()])

        return call

    return start


def decode(call, steps=40, feed=None, give=None, warm_ups=0):
    """A decoder with a cache. `feed` and `give` may change a step's inputs and outputs in place."""
    feeds = {"ids": np.int64([[3, 1, 4]]), "positions": np.int64([[0, 1, 2]])}
    feeds |= {name: np.zeros((1, 0, 16), np.float32) for name in ("past_k", "past_v")}
    for _ in range(warm_ups):
        call({**feeds, "ids": np.int64([[0, 0, 0]])}, {"logits": np.ones((1, 3, 200), np.float32)})
    before = feeds
    for step in range(1, steps + 1):
        if feed:
            feed(step, feeds, before)
        new = TABLES[0][feeds["ids"]] + TABLES[1][feeds["positions"]]
        keys, values = (np.concatenate([feeds[name], x], 1) for name, x in (("past_k", new), ("past_v", np.sin(new))))
        outputs = {"logits": (new + values.mean(1)) @ TABLES[2].T, "present_k": keys, "present_v": values}
        if give:
            give(step, outputs)
        call(feeds, outputs or None)
        if not outputs:
            return
        before, feeds = feeds, {"ids": outputs["logits"][:, -1:].argmax(-1), "positions": np.int64([[step + 2]])}
        feeds |= {"past_k": outputs["present_k"], "past_v": outputs["present_v"]}


def from_step(first, change):
    return lambda step, tensors, *before: tensors.update(change(tensors, *before) if step >= first else {})


def noisy(share):
    random = np.random.default_rng(0)
    return from_step(1, lambda made: {k: x * np.float32(random.normal(1, share, x.shape)) for k, x in made.items()})


def told(report):
    return " ".join([report["summary"], *(line for each in report["findings"] for line in each["evidence"])])


@pytest.mark.parametrize("flags", [(), ("--via", "env")], ids=["local", "via"])
def test_a_real_loop_whose_positions_wrap(flags):
    text = "(int64[1] position, float[1,20] past) => (float[1,20] y) {p = Cast<to=1>(position) y = Add(past, p)}"
    onnx.save(parsed(text), "model.onnx")
    for out, wrap in (("good", 99), ("bad", 99), ("bad", 32)):
        assert record(out, sys.executable, APPS / "loop_app.py", wrap, flags=flags).returncode == 0
    status, report = compared("good", "bad")
    assert (status, report["first_bad_step"], causes(report)) == (1, 33, [("unknown", ["position"])])
    assert "'position' is 0 (int64[1]), and on the good side 32" in told(report)
    assert [path.name for path in Path("bad").glob("model-*")] == ["model-1"], "the earlier trail was replaced too"


@pytest.mark.parametrize(
    ("step", "change", "cause", "names"),
    [
        (30, lambda fed, _: {"positions": fed["positions"] * 0}, "unknown", ["positions"]),
        (2, lambda fed, _: {"positions": fed["positions"] + 1}, "unknown", ["positions"]),
        (2, lambda fed, _: {"past_k": fed["past_v"], "past_v": fed["past_k"]}, "binding-order", ["past_k", "past_v"]),
        (2, lambda _, old: {"past_k": old["past_k"], "past_v": old["past_v"]}, "state", ["past_k", "past_v"]),
        (19, lambda fed, _: {"past_k": fed["past_k"][:, -19:]}, "state", ["past_k"]),
        (1, lambda fed, _: {"past_v": np.ones((1, 8, 16), np.float32)}, "unknown", ["past_v"]),
        (1, lambda fed, _: {"ids": fed["ids"] + 7}, "unknown", ["ids"]),
    ],
    ids=["wrapped", "off by one", "swapped", "never carried", "window", "first state", "prompt"],
)
def test_the_first_input_that_departs_is_the_only_finding(recorder, step, change, cause, names):
    decode(recorder("good"))
    decode(recorder("bad"), feed=from_step(step, change), give=noisy(1e-6), warm_ups=2)
    status, report = compared("good", "bad")
    assert (status, report["first_bad_step"], causes(report)) == (1, step, [(cause, names)])


def test_rounding_in_a_carried_state_is_no_difference(recorder):
    decode(recorder("good"), warm_ups=3)
    decode(recorder("bad"), steps=35, give=noisy(1e-4))
    status, report = compared("good", "bad")
    assert (status, report["summary"]) == (0, "The inputs and outputs agree in 35 calls.")
    assert "The good side has 40 steps and the bad side 35." in " ".join(report["notes"])
    assert len(report["charts"][0]["rows"]) == 35


def test_outputs_that_depart_first_point_to_the_runtime(recorder):
    decode(recorder("good"))
    decode(recorder("bad"), give=from_step(25, lambda made: {"present_v": made["present_v"] * np.float32(1.01)}))
    status, report = compared("good", "bad")
    assert (status, report["first_bad_step"], causes(report)) == (1, 25, [("unknown", ["present_v"])])
    assert "--calls 25" in report["next_step"] and "opblame diagnose" in report["next_step"]


def test_a_mask_among_the_logits_hides_nothing(recorder):
    def masked(factor):
        def give(step, made):
            made["logits"] *= np.float32(factor if step == 9 else 1)
            made["logits"][..., :5] = -3e38

        return give

    decode(recorder("good"), give=masked(1))
    decode(recorder("bad"), give=masked(1.05))
    assert compared("good", "bad")[1]["first_bad_step"] == 9


def test_a_near_tie_accuses_no_one_and_sampling_is_told_from_it(recorder):
    def tied(winner):
        def give(step, made):
            if step == 12:
                made["logits"][..., :2] = 50
                made["logits"][..., winner] += 1e-4

        return give

    decode(recorder("good"), give=tied(0))
    decode(recorder("bad"), give=tied(1))
    status, report = compared("good", "bad")
    assert (status, report["findings"]) == (3, []) and "step 13, at a near tie" in report["summary"]
    decode(recorder("sampled"), give=tied(0), feed=from_step(13, lambda fed, _: {"ids": np.int64([[77]])}))
    assert "is the likeliest" in told(compared("good", "sampled")[1])


@pytest.mark.parametrize(("exit", "verdict"), [(-11, "crashed"), (-2, "agrees")])
def test_a_late_call_that_never_returns_is_a_crash_unless_the_user_stopped_it(recorder, exit, verdict):
    decode(recorder("good"))
    decode(recorder("bad", exit=exit), give=lambda step, made: made.clear() if step == 20 else None)
    report = compared("good", "bad")[1]
    assert report["verdict"] == verdict and "step 20" in " ".join([report["summary"], *report["notes"]])


def test_a_stream_that_begins_with_silence_shows_its_scale_later(recorder):
    sound = np.float32([np.zeros(64)] * 6 + list(np.random.default_rng(0).normal(0, 0.1, (6, 64))))
    for out, scale in (("good", 1), ("bad", 32768)):
        call, state = recorder(out), np.zeros(32, np.float32)
        for chunk in sound * np.float32(scale):
            call({"sound": chunk, "state": state}, {"stateN": (state := np.cos(state + chunk[:32]))})
    report = compared("good", "bad")[1]
    assert (report["first_bad_step"], causes(report)) == (7, [("input-scale", ["sound"])])
    assert report["findings"][0]["advice"] == ["x = x / 32768"]


def classify(call, order, spoilt=None):
    for number in order:
        x = np.random.default_rng(number).random((1, 48), np.float32)
        call({"x": x}, {"y": np.exp(x) * np.float32(1.1 if number == spoilt else 1)})


def test_separate_calls_are_paired_by_their_inputs_to_the_end(recorder):
    classify(recorder("good"), range(30))
    classify(recorder("shuffled"), [1, 0, 3, 2, *range(29, 3, -1)])
    classify(recorder("spoilt"), range(30), spoilt=21)
    classify(recorder("other"), [*range(12), 99, *range(13, 30)])
    assert compared("good", "shuffled")[1]["summary"] == "The inputs and outputs agree in 30 calls."
    status, report = compared("good", "spoilt")
    assert (status, report["first_bad_step"]) == (1, None) and "At call 22" in report["summary"]
    status, report = compared("good", "other")
    assert (status, report["next_step"]) == (3, "Record both sides again with --calls 13.")


def test_a_trail_has_a_limit_and_says_so(recorder, monkeypatch):
    monkeypatch.setattr(trail, "MOST_CALLS", 10)
    for out in ("good", "bad"):
        decode(recorder(out))
    report = compared("good", "bad")[1]
    assert "10 calls" in report["summary"] and "more calls than the 10" in " ".join(report["notes"])


def test_older_recordings_are_followed_as_far_as_they_go(recorder):
    for out, feed in (("good", None), ("bad", from_step(30, lambda fed, _: {"positions": fed["positions"] * 0}))):
        decode(recorder(out, calls=40), feed=feed)
        manifest = json.loads((path := Path(out, "model-1/calls.json")).read_text())
        path.write_text(json.dumps({key: value for key, value in manifest.items() if key != "trail"}))
    assert compared("good", "bad")[1]["first_bad_step"] == 30


@pytest.mark.parametrize(
    ("tail", "status"),
    [
        ('{"call": 41, "inp', 0),
        ("[]\n", 2),
        ('{"call": 41, "inputs": [{"values": ["a"]}]}\n', 2),
        ('{"call": 41, "inputs": [{"shape": [-1]}]}\n', 2),
    ],
)
def test_a_trail_may_end_in_half_a_line_and_other_damage_is_named(recorder, capsys, tail, status):
    for out in ("good", "bad"):
        decode(recorder(out))
    with sorted(Path("bad/model-1").glob("*.jsonl"))[-1].open("a") as file:
        file.write(tail)
    assert compared("good", "bad")[0] == status
    assert ("is damaged" in capsys.readouterr().err) == bool(status)
