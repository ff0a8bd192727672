import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.networks import Network, noise

import opblame
from opblame.clock import Clock
from opblame.findings import Finding
from opblame.knowledge import issues, sanitizer
from opblame.knowledge.advise import sanitized
from opblame.knowledge.logs import patterns
from opblame.knowledge.tables import table
from opblame.model.graph import Node
from opblame.request import Request, Side
from opblame.targets.connect import connect

TX2 = {"runtime": "tensorflow 1.9.0", "device": "gpu", "board": "quill", "cuda": "9.0"}
OWN = """
[[issues]]
title = "Ours"
source = "ticket 12"
ops = ["Conv"]
attributes = { dilations = [2, 2] }
where = { version = ">=1.10" }
advice = "Ask the platform team."
"""


def nodes(*ops, **attributes):
    return [Node(f"n{index}", f"n{index}", op, (), (), attributes) for index, op in enumerate(ops)]


def test_the_bundled_issues_are_well_formed():
    for entry in table("issues")["issues"]:
        assert issues.problem_with(entry) == ""
        assert entry["affected"] and entry["advice"]
        assert entry.get("log", "killed") in [pattern.id for _, pattern in patterns()]


@pytest.mark.parametrize(
    ("change", "op", "matches"),
    [
        ({}, "SpaceToBatchND", True),
        ({}, "BatchToSpaceND", True),
        ({}, "Conv2D", False),
        ({"cuda": "10.0"}, "SpaceToBatchND", False),
        ({"cuda": "8.0"}, "SpaceToBatchND", False),
        ({"board": "Jetson-AGX"}, "SpaceToBatchND", False),
        ({"device": "cpu"}, "SpaceToBatchND", False),
        ({"runtime": "tflite 1.9.0"}, "SpaceToBatchND", False),
    ],
)
def test_op_and_machine_must_both_fit(change, op, matches):
    assert bool(issues.matching({**TX2, **change}, "unwritten", nodes(op))) == matches


def test_symptom_release_and_attributes_must_fit():
    old, fused = {"runtime": "onnxruntime 1.20.1"}, nodes("Pad", "AveragePool")
    assert [issue.source[-5:] for issue in issues.matching(old, "optimizer", fused)] == ["22177"]
    assert not issues.matching(old, "crash", fused)
    assert not issues.matching({"runtime": "onnxruntime 1.32.0+cpu"}, "optimizer", fused)
    assert issues.matching(old, "kernel", nodes("AveragePool", ceil_mode=1, count_include_pad=1))
    assert not issues.matching(old, "kernel", nodes("AveragePool", ceil_mode=1))


@pytest.mark.parametrize(
    ("cause", "blamed", "wrong", "right"),
    [
        ("kernel", nodes("AveragePool", ceil_mode=1, count_include_pad=1), "1.12.0 1.28.0", "1.29.0"),
        ("crash", nodes("ConvInteger"), "1.9.0 1.21.1", "1.22.0"),
        ("optimizer", nodes("ReduceMean", "Pow", "Sqrt", "Div"), "1.9.0 1.15.1", "1.16.0"),
        ("kernel", nodes("LayerNormalization"), "1.12.0 1.26.0", "1.27.0"),
        ("optimizer", nodes("DequantizeLinear", "Gemm", alpha=2.0), "1.11.0 1.27.0", "1.10.0 1.28.0"),
        ("unwritten", nodes("Resize", mode="linear"), "1.10.0 1.11.1", "1.12.0"),
    ],
)
def test_a_bisected_issue_ends_where_the_fault_does(cause, blamed, wrong, right):
    releases = f"{wrong} {right}".split()
    matched = [each for each in releases if issues.matching({"runtime": f"onnxruntime {each}"}, cause, blamed)]
    assert matched == wrong.split()


def refused_model(folder):
    network = Network(x=noise(1, 1, 8, 8))
    network.add("Conv", "x", noise(1, 1, 3, 3), dilations=[2, 2], auto_pad="SAME_UPPER")
    return network.save(folder)


def test_a_match_is_advice_and_decides_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(issues.FILE).write_text(OWN, encoding="utf-16")
    report = opblame.diagnose(refused_model(tmp_path), target="onnxruntime", until="explain")
    (finding,) = report.findings
    assert (report.verdict, finding.cause) == ("refused", "unsupported")
    ours, bundled = finding.details["known_issues"]
    assert (ours["title"], bundled["source"][-5:]) == ("Ours", "20582")
    assert any("Ask the platform team." in text for text in finding.advice)
    assert any(text.startswith("From the target's output") for text in finding.evidence)


def test_a_broken_file_does_not_cost_the_diagnosis(tmp_path, monkeypatch):
    (tmp_path / "team.toml").write_text(OWN.replace("ops", "opps"))
    monkeypatch.setenv(issues.VARIABLE, str(tmp_path / "team.toml"))
    report = opblame.diagnose(refused_model(tmp_path), target="onnxruntime", until="explain")
    assert report.verdict == "refused"
    assert any("issue 1 has an unknown key 'opps'. Did you mean ops?" in note for note in report.notes)


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ('["Conv"]', '"Conv"', "needs a list of texts for 'ops'"),
        ('["Conv"]', '["Conv("]', "regular expression"),
        ('ops = ["Conv"]', "", "would match every fault"),
        ('ops = ["Conv"]', 'causes = ["bug"]', "unknown cause 'bug'"),
        ('">=1.10"', "1.10", "needs text in quotes"),
        ('">=1.10"', '">=new"', "version range"),
        ('source = "ticket 12"', "", "a title and a source"),
        ("[[issues]]", "[issues]", "above each entry"),
        ("[[issues]]", "version = 2\n[[issues]]", "Upgrade opblame"),
        ("title =", "title", "not valid TOML"),
    ],
)
def test_slips_in_a_file_are_named(old, new, says, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(issues.FILE).write_text(OWN.replace(old, new))
    with pytest.raises(opblame.UsageError, match=says):
        issues.known_issues()


def test_the_reproducer_runs_under_the_sanitizer_on_the_targets_path(tmp_path, monkeypatch):
    """The sanitizer is a stand-in, which prints one error and runs the program. The CPU stands in for a GPU."""
    tool = tmp_path / "compute-sanitizer"
    tool.write_text(
        '#!/bin/sh\necho "========= Invalid __global__ write of size 4"\n'
        'while [ "$2" != repro.py ]; do shift; done\nexec "$@"\n'
    )
    tool.chmod(0o755)
    assert not sanitizer.uses_cuda({"device": "cpu", "compute_capability": "6.2"})
    monkeypatch.setattr(sanitizer, "uses_cuda", lambda facts: True)
    side = Side(spec="onnxruntime", env={"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"})
    (tmp_path / "repro-1").mkdir()
    (tmp_path / "repro-1/repro.py").write_text("print('REPRODUCED')")
    with connect(side, Clock()) as target:
        case = SimpleNamespace(target=target, request=Request(model="", target=side, out=tmp_path))
        finding = sanitized(case, Finding(nodes=("n0",), cause="kernel", summary="", reproducer="repro-1"))
    assert finding.cause == "kernel"
    assert finding.evidence[0].startswith("Under compute-sanitizer: A CUDA kernel made an invalid write")
    assert finding.details["sanitizer"]["output"].split()[-1] == "REPRODUCED"
