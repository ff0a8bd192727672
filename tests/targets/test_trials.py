"""Repeats, held tensors, blobs and siblings, on the stand-in runtime."""

import gc

import ml_dtypes
import numpy as np
import pytest
from support import environments as pinned
from support.workers import echo

from opblame.errors import TargetError, UsageError
from opblame.model.package import Blob
from opblame.targets.failures import CallFailed
from opblame.worker.sketch import sketch

X = {"x": np.arange(4, dtype=np.float32)}
PYTHONS = [
    pytest.param(None, id="own"),
    pytest.param(pinned.TENSORFLOW_1_9_PYTHON_2, id="2.7", marks=pytest.mark.slow),
    pytest.param(pinned.TENSORFLOW_1_9, id="3.6", marks=pytest.mark.slow),
]


@pytest.mark.parametrize("environment", PYTHONS)
def test_every_kind_of_tensor_travels_to_any_python_and_back(start, environment):
    target = start(python=environment and pinned.python_with(*environment), env={"GREETING": "grüß"})
    feeds = {
        "scalar": np.array(1.5, np.float16),
        "empty": np.zeros((0, 3), np.int64),
        "/strided:0": np.arange(12.0).reshape(3, 4).T,
        "größe": np.array([True, False]),
        "$": np.array([1j], np.complex64),
        "text": np.array([["é", ""]], object),
        "bytes": np.array([b"\xff\0"], object),
        "sequence": [np.ones(2, np.uint8), np.ones((1, 1), np.uint8)],
    }
    big = np.random.default_rng(0).normal(size=100_001).astype(np.float32)
    outcome = target.run(echo(*feeds, "big"), feeds | {"big": big}, runs=2, sketch=["big", "text"], hold=["größe"])
    assert repr(outcome.tensors) == repr(feeds) and outcome.unlike_first == 0
    np.testing.assert_allclose(outcome.sketches["big"], sketch(big), rtol=1e-9)

    crash = target.run(echo("x"), X, options={"fault": "segfault"})
    assert (crash.status, crash.signal, crash.log) == ("crashed", "SIGSEGV", "last words\n")
    assert target.run(echo("größe"), {}, held=["größe"]).tensors["größe"].tolist() == [True, False]
    assert target.run(echo("x"), X, options={"fault": "refuse", "message": "nö"}).message == "nö"
    assert target.run(echo("x"), X, runs=2, options={"drift": [0, 1]}).unlike_first == 1
    seen = target.call("inspect", {"größe": [b"a", Blob(b"\xff"), b"c"]}, name="GREETING", echo={1: None, 2: [0.5]})
    assert (seen["files"], seen["env"], seen["echo"]) == ({"größe": b"a\xffc"}, "grüß", {1: None, 2: [0.5]})
    assert target.call("script", {"s.py": b"print('ok')"}, entry="s.py")["output"] == "ok\n"


def test_types_that_numpy_lacks_go_as_float32_and_scalars_as_arrays(start):
    feeds = {"x": np.array([1.5], ml_dtypes.bfloat16), "y": np.int8(3)}
    expected = {"x": np.array([1.5], np.float32), "y": np.array(3, np.int8)}
    assert repr(start().run(echo("x", "y"), feeds).tensors) == repr(expected)


def test_variants_are_copies_and_hold_the_furthest(start):
    feeds = X | {"steady": np.array([np.nan])}
    outcome = start().run(echo("x", "steady"), feeds, runs=9, options={"drift": [0, 1, 1, 0, 2, 3, 50, 4, 0]})
    assert (outcome.runs, outcome.unlike_first, outcome.unstable) == (9, 6, ["x"])
    assert outcome.tensors["x"][0] == 0
    assert [variant["x"][0] for variant in outcome.variants] == [50, 4, 3]
    assert all(variant.keys() == feeds.keys() for variant in outcome.variants)


def test_spare_time_buys_at_most_200_runs(start):
    target = start()
    assert target.run(echo("x"), X, spare_seconds=60).runs == 200
    assert target.run(echo("x"), X, runs=300, spare_seconds=60).runs == 300


def test_held_tensors_last_for_one_trial_unless_held_again(start):
    target = start()
    first = target.run(echo("x"), X, hold=["x"], sketch=["x"])
    assert not first.tensors and first.sketches.keys() == {"x"}
    target.run(echo(), {}, held=["x"], hold=["x"])
    assert target.run(echo("x"), {}, held=["x"]).tensors["x"].tolist() == [0, 1, 2, 3]
    with pytest.raises(TargetError, match="did not hold x"):
        target.run(echo("x"), {}, held=["x"])


def test_a_blob_is_sent_once_survives_a_crash_and_goes_when_dropped(start):
    target, weight = start(), Blob(np.arange(250_000, dtype=np.float32).reshape(500, 500).data)
    assert target.run(echo("x", files={"model": [weight]}), X, options={"fault": "exit"}).message.endswith("status 7")
    sent = target.cost.bytes_sent
    assert target.call("inspect", {"model": [b"<", weight]})["files"]["model"] == b"<" + weight.data.tobytes()
    assert sent > 1_000_000 and target.cost.bytes_sent - sent < 2_000
    del weight
    gc.collect()
    assert target.call("inspect", {"other": Blob(b"1")})["blobs"] == 1


def test_the_weight_cache_spares_the_second_upload_and_is_not_trusted(start, tmp_path):
    def upload():
        target = start(env={"OPBLAME_WEIGHT_CACHE": str(tmp_path)})
        assert target.call("inspect", {"w": Blob(b"w" * 1_000_000)})["files"]["w"] == b"w" * 1_000_000
        assert not target.env
        return target.cost.bytes_sent > 1_000_000

    assert upload() and not upload()
    (cached,) = tmp_path.glob("*/*")
    cached.write_bytes(b"x" * 1_000_000)
    assert upload()


def test_siblings_share_the_connection_and_the_cost(start):
    target = start(env={"A": "1"})
    sibling = target.changed({"mode": "fast"}, {"B": "2"})
    own, other, back = (each.call("inspect", name="B") for each in (target, sibling, target))
    assert (own["env"], other["env"], back["env"]) == (None, "2", None)
    assert other["settings"] == {"mode": "fast"} and sibling.env == {"A": "1", "B": "2"}
    assert own["supervisor"] == other["supervisor"]
    assert target.changed({"mode": "slow"}).call("inspect")["pid"] != back["pid"], "its settings are global"
    sibling.run(echo("x"), X)
    assert target.cost.target_runs == 1


def test_a_variable_that_is_read_at_start_gets_a_new_process(start, tmp_path):
    (tmp_path / "extra.py").write_text("print('found')")
    sibling = start().changed({}, {"PYTHONPATH": str(tmp_path)})
    assert sibling.call("script", {"s.py": b"import extra"}, entry="s.py")["output"] == "found\n"


def test_a_script_runs_in_a_clean_process_beside_its_files(start):
    target = start()
    script = b"import sys; print(open('data').read(), sys.argv[1:], 'numpy' in sys.modules); sys.exit(3)"
    done = target.call("script", {"s.py": script, "data": b"hello"}, entry="s.py", argv=["-v"])
    assert done == {"exit": 3, "signal": "", "hung": False, "output": "hello ['-v'] False\n"}
    assert target.call("script", {"s.py": b"import os; os.abort()"}, entry="s.py")["signal"] == "SIGABRT"
    with pytest.raises(CallFailed, match="crashed in the step 'abort': killed by SIGABRT"):
        target.call("abort")
    with pytest.raises(TargetError, match="leads out of"):
        target.call("inspect", {"../x": b""})


def test_another_format_is_a_usage_error(start):
    with pytest.raises(UsageError, match="planted runs onnx models, and this one is caffe"):
        start().require_format("caffe")
