"""Publicly reported runtime faults and healthy controls, each on the release that has it. See cases/README.md."""

import json
import os
from pathlib import Path

import pytest
from support.environments import python_with

import opblame
from opblame.request import Side

pytestmark = pytest.mark.slow

CASES = {path.parent: json.loads(path.read_text()) for path in sorted(Path(__file__).parent.glob("cases/*/case.json"))}
RUNTIMES = ("onnxruntime", "openvino")


def side(described, case):
    if described.get("machine") == "aarch64":
        python = os.environ.get("AARCH64_PYTHON") or pytest.skip("AARCH64_PYTHON names no emulated Python")
    else:
        python = python_with(described["python"], *described["pip"])
    env = {**described["env"], **case.get("shows_with", {})}
    return Side(spec=described["runtime"], python=str(python), settings=described["set"], env=env)


@pytest.mark.parametrize(
    "folder", [f for f in CASES if CASES[f]["target"]["runtime"] in RUNTIMES], ids=lambda f: f.name
)
def test_the_culprits_are_named(folder):
    case = CASES[folder]
    report = opblame.diagnose(
        str(folder / case["model"]) + ":build" * (case["target"]["runtime"] == "torch"),
        inputs=folder / "inputs.npz",
        target=side(case["target"], case),
        reference=side(case["right_on"], case) if case.get("name_the_reference") else None,
        runs=case.get("runs"),
        until="locate",
    )
    if case.get("depends_on_the_processor") and report.verdict == "agrees":
        pytest.skip("the fault does not show on this processor")
    named, culprits = {node for finding in report.findings for node in finding.nodes}, set(case["culprits"])
    assert report.verdict == case["verdict"]
    assert named <= culprits
    assert len(named) >= min(2, len(culprits))
