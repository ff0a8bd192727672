"""`selftest`, `check --profile` and `compare`, on a real runtime with planted faults."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import support.op_cases
from onnx import TensorProto, helper

from opblame.cli.main import main
from opblame.formats.onnx.draws import drawer
from opblame.sweep.profile import read_profile

PLANTED = {"PYTHONPATH": str(Path(support.op_cases.__file__).parent / "wide_fault"), "WRONG_FROM": "543"}
HEALTHY = ["--target", "onnxruntime", "--set", "intra_op_num_threads=1"]
FAULTY = [*HEALTHY, *(word for pair in PLANTED.items() for word in ("--env", "=".join(pair)))]


def run(*words, out):
    status = main([*map(str, words), "--out", str(out)])
    return status, json.loads((out / "report.json").read_text())


def sweep(*words, out, rounds=6):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(drawer, "_ROUNDS", drawer._ROUNDS[:rounds])
        return run("selftest", *words, out=out)


def model_of(folder, *nodes):
    """Each node is (name, op, channels, attributes), with an input and an output of its own."""

    def tensor(name, channels):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, channels, 4, 4])

    graph = helper.make_graph(
        [helper.make_node(op, [f"{name}_in"], [f"{name}_out"], name=name, **more) for name, op, _, more in nodes],
        "mine",
        *([tensor(f"{name}_{end}", channels) for name, _, channels, _ in nodes] for end in ("in", "out")),
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), folder / "m.onnx")
    return folder / "m.onnx"


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    out = tmp_path_factory.mktemp("faulty")
    assert sweep(*FAULTY, "--ops", "Sigmoid", "LeakyRelu", out=out)[0] == 1
    return out


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    out = tmp_path_factory.mktemp("healthy")
    status, report = sweep(*HEALTHY, "--ops", "Sigmoid,LeakyRelu", out=out)
    assert (status, report["findings"], report["details"]["finished"]) == (0, [], True)
    return out


def test_each_planted_fault_is_one_finding_with_its_condition(faulty):
    report = json.loads((faulty / "report.json").read_text())
    assert [finding["summary"] for finding in report["findings"]] == [
        "Wrong: Sigmoid with channels of input 0 from 543.",
        "Crashes: LeakyRelu with alpha from 1.5.",
    ]
    assert "<td>Sigmoid</td>" in (faulty / "report.html").read_text()


def test_a_reproducer_shows_the_fault(faulty):
    wrong = next(flaw for flaw in read_profile(faulty).flaws if flaw.result == "wrong")
    script = faulty / wrong.reproducer / "repro.py"
    said = subprocess.run([sys.executable, script], env=os.environ | PLANTED, capture_output=True, text=True).stdout
    assert said.splitlines()[-1] == "REPRODUCED"


def test_check_names_only_the_nodes_that_meet_a_condition_and_its_fix_works_there(faulty, tmp_path):
    nodes = [("narrow", "Sigmoid", 542, {}), ("wide", "Sigmoid", 543, {})]
    nodes += [("gentle", "LeakyRelu", 8, {"alpha": 0.1}), ("steep", "LeakyRelu", 8, {"alpha": 2.0})]
    status, report = run("check", model_of(tmp_path, *nodes), "--profile", faulty, "--fix", out=tmp_path / "out")
    assert (status, [finding["nodes"] for finding in report["findings"]]) == (1, [["wide"], ["steep"]])
    assert all(finding["details"]["rewritten"] for finding in report["findings"])
    assert not report["fix"]["verified"]
    fixed = tmp_path / "out" / report["fix"]["model"]
    assert run("diagnose", fixed, *FAULTY, out=tmp_path / "there")[1]["verdict"] == "agrees"


def test_an_op_that_was_never_tried_is_no_pass(faulty, tmp_path):
    assert run("check", model_of(tmp_path, ("a", "Sigmoid", 8, {})), "--profile", faulty, out=tmp_path / "a")[0] == 0
    status, report = run("check", model_of(tmp_path, ("a", "Tanh", 8, {})), "--profile", faulty, out=tmp_path / "b")
    assert (status, report["findings"], report["details"]["untried"]) == (3, [], ["Tanh"])


def test_compare_says_what_is_mended_and_what_is_broken(faulty, healthy, tmp_path):
    def fates(old, new):
        status, report = run("compare", old, new, out=tmp_path)
        return status, [flaw["fate"] for flaw in report["details"]["flaws"]]

    assert fates(faulty, healthy) == (0, ["mended", "mended"])
    assert fates(healthy, faulty) == (1, ["broken", "broken"])
    assert fates(faulty, faulty) == (0, ["unchanged", "unchanged"])


@pytest.mark.slow
def test_resuming_keeps_the_draws_and_reproducers(faulty, tmp_path):
    before = read_profile(out := Path(shutil.copytree(faulty, tmp_path / "again")))
    sweep(*FAULTY, "--ops", "Sigmoid", "LeakyRelu", "--resume", out=out, rounds=8)
    after = read_profile(out)
    recipes = [row.recipe for row in after.rows]
    assert recipes[: len(before.rows)] == [row.recipe for row in before.rows]
    assert len(set(recipes)) == len(recipes) > len(before.rows)
    assert [flaw.reproducer for flaw in after.flaws] == [flaw.reproducer for flaw in before.flaws]
    assert all((out / flaw.reproducer / "repro.py").is_file() for flaw in after.flaws)


@pytest.mark.slow
def test_like_reaches_sizes_that_the_model_does_not_and_keeps_no_name(tmp_path):
    model = model_of(tmp_path, ("secret", "Sigmoid", 400, {}))
    status, report = sweep(*FAULTY, "--like", model, out=(out := tmp_path / "out"), rounds=30)
    assert (status, report["findings"][0]["details"]["condition"]) == (1, ["channels of input 0 from 543"])
    rows = read_profile(out).rows
    assert any(row.outline[0].traits["size:channels of input 0"] == 800 for row in rows if "like" in row.recipe.family)
    assert not any(b"secret" in path.read_bytes() for path in out.rglob("*") if path.is_file())
    assert "secret" not in repr([(row.recipe, row.outline) for row in rows])


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["selftest", *HEALTHY, "--ops", "conv"], "Did you mean Conv"),
        (["selftest", *HEALTHY, "--resume"], "has no profile.json"),
        (["selftest", *HEALTHY, "--witness-python", "python"], "Add --witness"),
        (["check", "m.onnx", "--profile", "cut"], "is not a whole profile"),
        (["compare", "cut", "x.npy"], "Only one side is a profile"),
    ],
)
def test_bad_usage_names_the_next_step(words, said, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cut").mkdir()
    (tmp_path / "cut" / "profile.json").write_text('{"schema": 1, "fla')
    np.save("x.npy", np.zeros(3))
    assert main(words) == 2
    assert said in capsys.readouterr().err
