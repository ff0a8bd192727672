import json
import os
from pathlib import Path

import pytest

from opblame import outdir
from opblame.errors import UsageError


def run(out, keep=(), stamp="ours"):
    with outdir.prepare(out, keep) as draft:
        folder, stem = outdir.claim(Path(draft.path), "repro-1"), outdir.claim(Path(draft.path), "fixed")
        folder.mkdir()
        for path in (folder / "repro.py", stem.with_suffix(".onnx"), stem.with_suffix(".onnx.data")):
            path.write_text(stamp)
        assert outdir.move_in(draft, [])


def contents(out):
    files = (path for path in out.rglob("*") if path.is_file() and path.name != outdir.LEDGER)
    return {str(path.relative_to(out)): path.read_text() for path in files}


def test_a_second_run_replaces_the_first(tmp_path):
    run(tmp_path, stamp="first")
    run(tmp_path, keep=[tmp_path.parent], stamp="second")
    assert contents(tmp_path) == dict.fromkeys(["repro-1/repro.py", "fixed.onnx", "fixed.onnx.data"], "second")


def test_a_run_with_no_findings_leaves_no_stale_fix_but_a_failed_one_loses_nothing(tmp_path):
    run(tmp_path)
    with outdir.prepare(tmp_path) as draft:
        outdir.claim(Path(draft.path), "fixed").with_suffix(".onnx").write_text("half")
    assert list(contents(tmp_path).values()) == ["ours"] * 3
    with outdir.prepare(tmp_path) as draft:
        outdir.move_in(draft, [])
    assert contents(tmp_path) == {}


def test_a_file_that_the_user_saves_during_the_run_stays(tmp_path):
    with outdir.prepare(tmp_path) as draft:
        outdir.claim(Path(draft.path), "fixed").with_suffix(".onnx").write_text("ours")
        (tmp_path / "fixed.onnx").write_text("mine")
        assert not outdir.move_in(draft, [("report", f"{draft.name}/fixed.onnx".encode(), b"fixed.onnx")])
    found = contents(tmp_path)
    assert (found["fixed.onnx"], found[found["report"]]) == ("mine", "ours")


def test_a_run_leaves_the_draft_of_one_that_is_still_going(tmp_path):
    with outdir.prepare(tmp_path) as going:
        run(tmp_path)
        assert Path(going.path).is_dir()


def test_a_file_system_without_links(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "link")
    run(tmp_path, stamp="first")
    run(tmp_path, stamp="second")
    assert list(contents(tmp_path).values()) == ["second"] * 3


def test_files_that_the_user_made_changed_or_added_stay(tmp_path):
    (tmp_path / "fixed.onnx").write_text("mine")
    run(tmp_path, stamp="first")
    (tmp_path / "repro-1/notes.txt").write_text("mine")
    (tmp_path / "fixed-2.onnx").write_text("edited")
    before = contents(tmp_path)
    run(tmp_path)
    run(tmp_path)
    added = ["repro-1-2/repro.py", "fixed-3.onnx", "fixed-3.onnx.data"]
    assert contents(tmp_path) == before | dict.fromkeys(added, "ours")


@pytest.mark.parametrize("read", ["fixed.onnx", "repro-1/repro.py"])
def test_an_earlier_result_that_is_diagnosed_stays_for_good(tmp_path, read):
    run(tmp_path, stamp="first")
    run(tmp_path, keep=[tmp_path / read])
    run(tmp_path)
    assert contents(tmp_path)[read] == "first"


def test_links_and_a_tampered_ledger_lead_nowhere(tmp_path):
    out = tmp_path / "out"
    run(out)
    (tmp_path / "precious").write_text("mine")
    ledger = json.loads((out / outdir.LEDGER).read_text())
    ledger["written"]["../precious"] = ledger["written"]["fixed"]
    (out / outdir.LEDGER).write_text(json.dumps(ledger))
    (out / "fixed.onnx").unlink()
    (out / "fixed.onnx").symlink_to(tmp_path / "precious")
    run(out)
    assert (tmp_path / "precious").read_text() == "mine"


def test_a_file_is_no_folder(tmp_path):
    (tmp_path / "model.onnx").write_text("mine")
    with pytest.raises(UsageError, match="another folder"):
        outdir.prepare(tmp_path / "model.onnx")


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "report").write_text("old")
    with pytest.raises(TypeError):
        outdir.write_atomically(tmp_path / "report", None)
    assert contents(tmp_path) == {"report": "old"}


@pytest.mark.parametrize("word", ["{}", "x={}", "a=b={}", "{}:build", "x=~/fixed.onnx"])
def test_an_earlier_result_stays_however_its_path_is_written(tmp_path, monkeypatch, word):
    monkeypatch.setenv("HOME", str(tmp_path))
    run(tmp_path, stamp="first")
    run(tmp_path, keep=outdir.paths_in([word.format(tmp_path / "fixed.onnx")]))
    assert contents(tmp_path)["fixed.onnx"] == "first"
