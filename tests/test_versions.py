import json
import random
from pathlib import Path

import pytest
from packaging.version import Version

import opblame
from opblame.cli.main import main
from opblame.clock import Clock
from opblame.reproducer.manifest import Manifest
from opblame.verbs import versions
from opblame.versions.bisection import next_to_try, spells
from opblame.versions.releases import releases_between

CASE = Path(__file__).parent / "cases/pad-avgpool-fusion"


def bisected(states, seen_in=None, every=False):
    releases, wrong = range(len(states)), {}
    while (release := next_to_try(releases, wrong, seen_in, every)) is not None:
        assert release not in wrong
        wrong[release] = {"x": True, ".": False, "?": None}[states[release]]
    return [(s.right_before, s.first, s.last, s.right_after) for s in spells(releases, wrong)], len(wrong)


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        ("....xxx.....", [(3, 4, 6, 7)]),
        ("xxxxx...", [(None, 0, 4, 5)]),
        ("?..?x?..?", [(2, 4, 4, 6)]),
        ("xxx", [(None, 0, 2, None)]),
        ("....", []),
        ("??", []),
    ],
)
def test_both_edges_are_found(states, expected):
    assert bisected(states)[0] == expected


def test_few_releases_are_tried_unless_all_are_asked_for():
    assert bisected("." * 20 + "x" * 9 + "." * 35, seen_in=22)[1] <= 13
    assert bisected("xx.xxxxx", every=True) == ([(None, 0, 1, 2), (2, 3, 7, None)], 8)


def test_any_one_spell_is_found_around_any_skipped_releases():
    generator = random.Random(3)
    for _ in range(300):
        first, last = sorted(generator.sample(range(30), 2))
        states = ["?" if generator.random() < 0.2 else "x" if first <= i < last else "." for i in range(30)]
        assert bisected(states, generator.randrange(40))[0] == bisected(states, every=True)[0]


def reproducer(folder, script):
    folder.mkdir()
    Manifest(
        runtime="onnxruntime", release="1.20.1", device="cpu", format="onnx", symptom="differs", cause="kernel"
    ).write(folder)
    (folder / "repro.py").write_text(script)
    return str(folder)


def test_a_release_that_cannot_be_installed_is_skipped_and_listed(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(versions, "releases_between", lambda *_: [Version("1.0.0"), Version("1.1.0")])
    assert main(["versions", reproducer(tmp_path / "repro", ""), "--from", "1.0"]) == 3
    said = capsys.readouterr().out
    assert "No release ran." in said
    assert "Skipped 1.1.0: ONNX Runtime 1.1.0 is too old" in said


def test_a_folder_that_is_no_reproducer(tmp_path, capsys):
    assert main(["versions", str(tmp_path), "--from", "1.8"]) == 2
    assert "repro-N folder" in capsys.readouterr().err


@pytest.mark.slow
def test_the_index_lists_releases_of_every_python():
    listed = releases_between("onnxruntime", "cpu", Version("1.10"), Version("1.11"), Clock())
    assert list(map(str, listed)) == ["1.10.0", "1.11.0", "1.11.1"]


@pytest.mark.slow
def test_a_release_that_fails_another_way_is_not_called_fixed(tmp_path, capsys):
    script = f"print({versions.INCONCLUSIVE!r} + ' the model does not load')\nprint('NOT REPRODUCED')"
    assert main(["versions", reproducer(tmp_path / "repro", script), "--from", "1.20.1", "--to", "1.20.1"]) == 3
    assert "the model does not load" in capsys.readouterr().out


@pytest.mark.slow
def test_the_release_that_fixed_a_real_fault_is_found(tmp_path):
    inputs = next(CASE.glob("input*.npz"))
    opblame.diagnose(CASE / "model.onnx", inputs=inputs, target="onnxruntime==1.20.1", out=tmp_path, until="shrink")
    span = ["--from", "1.20.1", "--to", "1.21.0", "--out", str(tmp_path / "versions")]
    assert main(["versions", str(tmp_path / "repro-1"), *span]) == 1
    report = json.loads((tmp_path / "versions/report.json").read_text())
    assert report["summary"] == "Wrong in 1.20.1, the oldest that ran, fixed in 1.21.0."
