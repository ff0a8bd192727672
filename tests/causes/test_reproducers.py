"""Reproducers of real faults, and the script around a stand-in for a runtime."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import environments
from support.faulty import Faulty, examine
from support.networks import Network, noise

import opblame
from opblame.errors import UsageError
from opblame.judge.compare import compare
from opblame.model.values import Value
from opblame.reproducer.loader import Loader
from opblame.reproducer.manifest import Manifest
from opblame.reproducer.script import script, telling_words
from opblame.reproducer.tolerance import tolerance_for
from opblame.request import Side

CASES = Path(__file__).parents[1] / "cases"
REFUSAL = "Node 'conv_7' in /src/conv.cc:12 failed: Dilation not supported for this kind of padding"


def says(folder, python=sys.executable):
    done = subprocess.run([python, folder / "repro.py"], capture_output=True, text=True, check=True)
    return done.stdout.splitlines()


def diagnose(model, inputs, out, target="onnxruntime"):
    report = opblame.diagnose(model, inputs=inputs, target=target, out=out, until="shrink")
    return report.findings[0], out / report.findings[0].reproducer


def test_a_real_optimiser_fault_gets_its_pass_and_a_reproducer_that_can_say_no(tmp_path):
    case = CASES / "double-qdq"
    finding, folder = diagnose(case / "model.onnx", case / "inputs.npz", tmp_path)
    assert (finding.cause, finding.details["switch"]["name"]) == ("optimizer", "DoubleQDQPairsRemover off")
    assert says(folder)[-1] == "REPRODUCED"
    manifest = Manifest.read(folder)
    assert (manifest.runtime, manifest.symptom, manifest.holds) == ("onnxruntime", "differs", [])
    cured = {**finding.details["switch"]["set"], "a_setting_of_another_release": 1}
    (folder / "repro.py").write_text((folder / "repro.py").read_text().replace("SETTINGS = {}", f"SETTINGS = {cured}"))
    assert says(folder)[-2:] == ["The result is right.", "NOT REPRODUCED"]


def test_a_reproducer_is_small_and_holds_nothing_of_the_users(tmp_path):
    weight = noise(64, 32, 3, 3, seed=5)
    network = Network(secret_input=noise(1, 32, 40, 40))
    network.add("Conv", "secret_input", weight, dilations=[2, 2], auto_pad="SAME_UPPER")
    model = network.model(shapes={"secret_input": ["secret_batch", 32, 40, 40]})
    model.graph.node[0].name = model.graph.node[0].doc_string = model.graph.name = model.producer_name = "secret"
    onnx.save(model, tmp_path / "secret.onnx")
    target = Side(spec="onnxruntime", env={"API_TOKEN": "secret"})
    finding, folder = diagnose(tmp_path / "secret.onnx", network.feeds, tmp_path / "out", target)
    held = b"".join(path.read_bytes() for path in folder.iterdir())
    assert (finding.cause, says(folder)[-1]) == ("unsupported", "REPRODUCED")
    assert len(held) < 20_000
    assert b"secret" not in held
    assert not np.isin(onnx.numpy_helper.to_array(onnx.load(folder / "model.onnx").graph.initializer[0]), weight).any()


@pytest.mark.slow
def test_real_unwritten_memory_is_proven_and_gone_in_a_later_release(tmp_path):
    case, python = CASES / "resize-nhwc", environments.python_with(*environments.ONNXRUNTIME_1_11)
    finding, folder = diagnose(
        case / "model.onnx", case / "inputs.npz", tmp_path, Side(spec="onnxruntime", python=python)
    )
    assert finding.details["unwritten"] == {"elements": 27, "of": 81}
    assert (says(folder, python)[-1], says(folder)[-1]) == ("REPRODUCED", "NOT REPRODUCED")


@pytest.fixture(params=["own", pytest.param("2.7", marks=pytest.mark.slow)])
def python(request):
    own = request.param == "own"
    return sys.executable if own else environments.python_with(*environments.TENSORFLOW_1_9_PYTHON_2)


@pytest.mark.parametrize(
    ("symptom", "start", "run", "expected"),
    [
        ("differs", "pass", "return [inputs[0] + 1]", "REPRODUCED"),
        ("differs", "pass", "return [inputs[0] * np.nan]", "REPRODUCED"),
        ("differs", "pass", "return [inputs[0][:2]]", "REPRODUCED"),
        ("differs", "pass", "return [inputs[0] + np.array([0, 0, 9])]", "NOT REPRODUCED"),
        ("differs", "pass", "os.abort()", "INCONCLUSIVE"),
        ("crashed", "pass", "os.abort()", "REPRODUCED"),
        ("crashed", "os.abort()", "pass", "INCONCLUSIVE"),
        ("crashed", "pass", "pass", "NOT REPRODUCED"),
        ("hung", "pass", "time.sleep(60)", "REPRODUCED"),
        ("refused", "pass", f"raise RuntimeError({REFUSAL.replace('7', '9')!r})", "REPRODUCED"),
        ("refused", "pass", "raise RuntimeError('Node failed: unsupported model IR version')", "INCONCLUSIVE"),
        ("refused", "import no_such_runtime", "pass", "INCONCLUSIVE"),
    ],
)
def test_the_script_tells_its_symptom_from_others(tmp_path, python, symptom, start, run, expected):
    name = "\"'''\n\\é{0}%s"
    code = f"def start():\n    assert len(NAME) == {len(name)}\n    {start}\n"
    code += f"def run(inputs):\n    {run}\nload = lambda: run"
    x = noise(3)
    tolerance = tolerance_for(compare("y", x + 1, Value(x, x.dtype, np.array([1e-7, 1e-7, np.inf]))))
    np.savez(tmp_path / "data.npz", input_0=x, expected=tolerance.expected, allowed=tolerance.allowed)
    own = {"differs": {"OUTPUT": 0, "FEWEST_WRONG": 1}, "refused": {"WORDS": telling_words(REFUSAL)}}.get(symptom, {})
    constants = {"RUNTIME": "stand-in", "ENV": {}, "SYMPTOM": symptom, "INPUT_COUNT": 1, "RUNS": 1, "MARKER": 0x5A}
    seconds = 0.2 if symptom == "hung" else 60
    (tmp_path / "repro.py").write_text(script(Loader(code, {"NAME": name}), {**constants, **own, "SECONDS": seconds}))
    *_, before, last = says(tmp_path, python)
    assert (before.startswith("INCONCLUSIVE"), last) == (
        (True, "NOT REPRODUCED") if expected == "INCONCLUSIVE" else (False, expected)
    )


@pytest.mark.parametrize(
    ("true", "wrong"),
    [(np.complex64([3 + 4j, 1]), np.complex64([3 - 4j, 1])), (np.array(["é".encode()], object), np.array(["e"]))],
    ids=["complex", "text"],
)
def test_the_script_judges_what_is_not_a_real_number(tmp_path, true, wrong):
    tolerance = tolerance_for(compare("y", wrong, Value.exact(true)))
    constants = {"RUNTIME": "stand-in", "ENV": {}, "SYMPTOM": "differs", "INPUT_COUNT": 1, "RUNS": 1, "MARKER": None}
    constants |= {"OUTPUT": 0, "FEWEST_WRONG": 1, "SECONDS": 60}
    echo = Loader("start = str\nload = lambda: list", {})
    (tmp_path / "repro.py").write_text(script(echo, constants, kind=tolerance.expected.dtype.kind))
    for given, verdict in ((wrong, "REPRODUCED"), (tolerance.expected, "NOT REPRODUCED")):
        np.savez(tmp_path / "data.npz", input_0=given, expected=tolerance.expected, allowed=tolerance.allowed)
        assert says(tmp_path)[-1] == verdict


def test_the_tolerance_lies_well_between_the_budget_and_the_error():
    true = Value(np.ones(4), np.dtype("float32"), np.full(4, 1e-6))
    allowed = tolerance_for(compare("y", np.full(4, 1.0004, np.float32), true)).allowed
    np.testing.assert_allclose(allowed, 4e-5, rtol=0.01)


@pytest.mark.parametrize("stored", [None, "[]", "{", json.dumps({"schema": 2})])
def test_a_manifest_that_cannot_be_read_is_a_usage_error(tmp_path, stored):
    if stored is not None:
        (tmp_path / "repro.json").write_text(stored)
    with pytest.raises(UsageError, match=r"repro\.json"):
        Manifest.read(tmp_path)


def test_a_fault_that_the_script_does_not_show_gets_no_folder(runtime, tmp_path):
    """A planted fault is not in the runtime, so no script can show it."""
    network = Network(x=noise(5, 8))
    network.add("Exp", "x")
    (finding,), notes = examine(Faulty(runtime, lambda result, trial: result * 2), network, out=tmp_path)
    assert (finding.reproducer, list(tmp_path.iterdir())) == (None, [])
    assert "has no reproducer" in notes[0]


def test_a_wrong_sequence_gets_no_script_that_would_fail_every_runtime(runtime, tmp_path):
    network = Network(x=noise(5, 8))
    network.add("SplitToSequence", "x")
    target = Faulty(runtime, lambda result, trial: [item * 2 for item in result])
    (finding,), notes = examine(target, network, out=tmp_path)
    assert (finding.cause, finding.reproducer) == ("kernel", None)
    assert "has no reproducer" in notes[-1]
