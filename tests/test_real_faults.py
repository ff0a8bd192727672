"""Publicly reported runtime faults and healthy controls, each on the release that has it. See cases/README.md."""

import json
import os
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.aarch64 import emulated_python
from support.environments import python_with

import opblame
from opblame.clock import Clock
from opblame.model.load import load_model
from opblame.targets.connect import connect

pytestmark = pytest.mark.slow

CASES = {path.parent: json.loads(path.read_text()) for path in sorted(Path(__file__).parent.glob("cases/*/case.json"))}


def side(described, case):
    if described.get("machine") == "aarch64":
        python = os.environ.get("AARCH64_PYTHON") or emulated_python(*described["pip"])
    else:
        python = python_with(described["python"], *described["pip"])
    env = {**described["env"], **case.get("shows_with", {})}
    return opblame.Side(spec=described["runtime"], python=str(python), settings=described["set"], env=env)


def last_line_of_reproducer(folder, place):
    env = {**os.environ, **place.env}
    done = subprocess.run([place.python, "repro.py"], cwd=folder, env=env, capture_output=True, text=True)
    return done.stdout.splitlines()[-1]


def shows_here(folder, place):
    """A race that shows in fewer than one run in twenty could be missed by chance."""
    command = [place.python, "-I", Path(__file__).parent / "support" / "plain_run.py", folder]
    done = subprocess.run(command, env={**os.environ, **place.env}, capture_output=True, text=True, check=True)
    return float(done.stdout) >= 0.05


def error_with(fix, model, out, folder, target):
    """Against the case's own expected outputs, and not against the replay that the fix was verified with."""
    if fix.patch:
        sources = f"{str(folder / 'model.py')!r}, {str(out / fix.patch)!r}"
        (out / "patched.py").write_text(
            f"import runpy\nmodel, patch = map(runpy.run_path, [{sources}])\n"
            "def build():\n    return patch['apply'](model['build']())\n"
        )
    path = f"{out / 'patched.py'}:build" if fix.patch else str(out / fix.model) if fix.model else model
    feeds, expected = dict(np.load(folder / "inputs.npz")), list(np.load(folder / "expected.npz").values())
    place = replace(target, settings={**target.settings, **fix.set}, env={**target.env, **fix.env})
    with connect(place, Clock()) as runner:
        graph = load_model(path, (), runner).graph_for(feeds)
        outcome = runner.run(graph, dict(zip((each.name for each in graph.inputs), feeds.values(), strict=True)))
    pairs = zip(outcome.tensors.values(), expected, strict=True)
    return max(np.abs(found - true).max() / np.abs(true).max() for found, true in pairs)


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_a_real_fault_is_located_explained_reproduced_and_fixed(folder, tmp_path):
    case = CASES[folder]
    target = side(case["target"], case)
    if case.get("depends_on_the_processor") and not shows_here(folder, target):
        pytest.skip("a plain run does not show the fault on this processor")
    model = str(folder / case["model"]) + ":build" * (target.spec == "torch")
    reference = side(case["right_on"], case) if case.get("name_the_reference") else None
    report = opblame.diagnose(
        model, inputs=folder / "inputs.npz", target=target, reference=reference, runs=case.get("runs"), out=tmp_path
    )
    named, culprits = {node for finding in report.findings for node in finding.nodes}, set(case["culprits"])
    assert report.verdict == case["verdict"]
    assert named <= culprits
    assert len(named) >= min(2, len(culprits))
    if not culprits:
        return

    (finding,) = report.findings
    assert finding.cause in case["causes"]
    assert last_line_of_reproducer(tmp_path / finding.reproducer, target) == "REPRODUCED"
    if "right_on" in case:
        assert last_line_of_reproducer(tmp_path / finding.reproducer, side(case["right_on"], case)) == "NOT REPRODUCED"
    if finding.cause == "kernel":
        assert sum(path.stat().st_size for path in (tmp_path / finding.reproducer).iterdir()) < 20_000
    assert report.fix.verified
    assert "ORT_DISABLE_ALL" not in report.fix.set.values()
    assert error_with(report.fix, model, tmp_path, folder, target) <= 1e-4
