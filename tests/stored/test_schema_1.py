"""What the first release stored still opens whole, and is still replaced by a later run. See README.md."""

import json
import shutil
import tomllib
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from support.recordings import record
from support.reports import report

import opblame
from opblame.knowledge.issues import known_issues
from opblame.report.folder import publish
from opblame.report.stored import read_report, to_json
from opblame.reproducer.manifest import Manifest
from opblame.samples.recording import read_recording
from opblame.sweep.profile import read_profile
from opblame.targets.config import expand, resolve

CASE = Path(__file__).parents[1] / "cases/pad-avgpool-fusion"


@pytest.fixture(autouse=True)
def copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "schema-1", tmp_path / "stored"))


def holds(found, stored):
    """Later releases may add fields."""
    if isinstance(stored, dict):
        return all(key in found and holds(found[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(found) == len(stored) and all(map(holds, found, stored))
    return found == stored


@pytest.mark.parametrize("folder", ["diagnosis", "recording"])
def test_a_report(folder):
    stored = json.loads(Path(folder, "report.json").read_text())
    assert holds(json.loads(to_json(read_report(Path(folder)))), stored)


def test_a_reproducers_manifest():
    folder = Path("diagnosis/repro-1")
    assert holds(asdict(Manifest.read(folder)), json.loads((folder / "repro.json").read_text()))


def test_the_ledger_still_says_what_may_be_replaced():
    Path("diagnosis/repro-1/mine.txt").write_text("mine")
    publish(report(), Path("diagnosis"))
    assert not Path("diagnosis/fixed.onnx").exists()
    assert Path("diagnosis/repro-1/repro.py").exists()


def test_a_recording():
    recording, stored = read_recording(Path("recording")), json.loads(Path("recording/model-1/calls.json").read_text())
    (model,) = recording.models
    (call,) = model.calls
    assert (recording.exit, model.file.read_bytes()) == (0, (CASE / "model.onnx").read_bytes())
    for key in ("runtime", "name", "device", "python", "sha256", "settings", "environment", "libraries"):
        assert getattr(model, key) == stored[key]
    np.testing.assert_array_equal(call.inputs[0].array, np.load(CASE / "inputs.npz")["x0"], strict=True)
    (expected,) = np.load(CASE / "expected.npz").values()
    np.testing.assert_allclose(call.outputs[0].array, expected, atol=1e-5)


def test_a_recording_is_replaced_whole():
    shutil.copytree("recording/model-1", "again")
    shutil.copytree("recording/model-1", "recording/model-2")
    record("recording", "sh", "-c", 'cp -r again "$(echo recording/.opblame-recording-*)/model-1"')  # a stand-in
    assert sorted(path.name for path in Path("recording").iterdir()) == ["model-1", "recording.json", "report.json"]


def test_named_targets():
    board, box = map(resolve, expand("all"))
    settings = {"disabled_optimizers": ["Pad_Fusion"]}
    assert board == opblame.Side(
        spec="onnxruntime==1.10.0:cuda",
        ssh="nvidia@board",
        python="env/bin/python",
        settings=settings,
        env={"THREADS": "4"},
    )
    assert box == opblame.Side(spec="openvino", via="docker exec -i box")


def test_the_users_known_issues():
    (ours,) = (issue for issue in known_issues() if issue.source == "ticket 12")
    (stored,) = tomllib.loads(Path("opblame-issues.toml").read_text())["issues"]
    assert holds(asdict(ours), stored)


def test_a_profile():
    profile, stored = read_profile(Path("profile")), json.loads(Path("profile/profile.json").read_text())
    assert [flaw.title for flaw in profile.established] == [flaw["title"] for flaw in stored["flaws"]] != []
    assert profile.table() == stored["ops"]
    assert {row.result for row in profile.rows if profile.flaws[0].is_in(row.matcher)} == {profile.flaws[0].result}
