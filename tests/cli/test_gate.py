"""The gate for CI, on the installed ONNX Runtime."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx.parser
import pytest
from support.reports import AWKWARD_NAME, report
from support.workers import eventually, is_running

from opblame.report.fleet import Result, combine
from opblame.report.junit import to_junit
from opblame.report.stored import read_report
from opblame.testing import assert_agrees

X = {"x": np.linspace(-1, 1, 4, dtype=np.float32)}
DIAGNOSE = [sys.executable, "-m", "opblame", "diagnose", "model.onnx", "--until", "locate"]


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, op in (("model", "Tanh"), ("plugin", "vendor.Mystery")):
        head = '<ir_version: 8, opset_import: ["" : 17, "vendor" : 1]>'
        onnx.save(onnx.parser.parse_model(f"{head} g (float[4] x) => (float[4] y) {{ y = {op}(x) }}"), f"{name}.onnx")


def outcomes(junit):
    return {case.get("name"): case[0].tag for case in ElementTree.fromstring(junit).iter("testcase")}


def test_assert_agrees_passes_a_healthy_model_and_fails_with_the_report():
    assert assert_agrees("model.onnx", "onnxruntime", X).verdict == "agrees"
    with pytest.raises(AssertionError, match=r"(?s)REFUSED.*Mystery"):
        assert_agrees("plugin.onnx", "onnxruntime", X)
    assert sorted(os.listdir()) == ["model.onnx", "plugin.onnx"]


def test_a_target_that_is_down_does_not_stop_the_others():
    Path("opblame.toml").write_text(
        '[targets.down]\nspec = "onnxruntime"\npython = "./absent"\n[groups]\nboards = ["down", "onnxruntime"]\n'
    )
    command = [*DIAGNOSE, "--target", "boards", "--target", "down", "--junit", "ci/junit.xml"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2, done.stderr
    assert "Of 2 targets: 1 agrees, 1 not run." in done.stdout
    assert outcomes(Path("ci/junit.xml").read_bytes()) == {"down": "error", "onnxruntime": "system-out"}
    whole = json.loads(Path("opblame-out/report.json").read_text())
    assert whole["verdict"] == "inconclusive"
    assert read_report(Path("opblame-out", whole["details"]["targets"][1]["folder"])).verdict == "agrees"
    assert 'href="./onnxruntime/report.html"' in Path("opblame-out/report.html").read_text()


def test_terminating_a_fleet_writes_a_report_and_leaves_no_process():
    # A stand-in for a link that never answers.
    via = shlex.join(["sh", "-c", "echo $$ >> pids; exec sleep 300"])
    command = [*DIAGNOSE, "--target", "onnxruntime", "--target", "openvino", "--via", via]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert eventually(lambda: Path("pids").exists() and len(Path("pids").read_text().split()) == 2, 60)
        finally:
            process.send_signal(signal.SIGTERM)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 130
    assert read_report(Path("opblame-out")).details["interrupted"]
    assert eventually(lambda: not any(map(is_running, Path("pids").read_text().split())))


def test_a_fault_outranks_a_target_that_is_down_and_its_paths_lead_to_its_folder():
    whole = combine("m", [Result("a", Path("out/a"), error="No route."), Result("b", Path("out/b"), report())])
    assert whole.verdict == "differs"
    assert (whole.findings[0].reproducer, whole.findings[0].details["target"]) == ("b/repro-1", "b")


def test_junit_is_well_formed_whatever_the_names():
    name = AWKWARD_NAME + "\uffff\udc80"
    results = [
        Result(verdict, Path(), report(verdict=verdict, summary=name)) for verdict in ("crashed", "inconclusive")
    ]
    junit = to_junit(name, [*results, Result("down", Path(), error=name)]).encode()
    assert outcomes(junit) == {"crashed": "failure", "inconclusive": "error", "down": "error"}
    assert ElementTree.fromstring(junit)[0].attrib == {"name": "opblame", "tests": "3", "failures": "1", "errors": "2"}


@pytest.mark.parametrize("targets", [["onnxruntime"], ["onnxruntime", "openvino"]])
def test_a_run_that_cannot_start_leaves_no_earlier_pass_in_junit(targets):
    Path("junit.xml").write_text(to_junit("model.onnx", [Result("earlier", Path(), report(verdict="agrees"))]))
    Path("model.onnx").unlink()
    flags = [word for target in targets for word in ("--target", target)]
    assert subprocess.run([*DIAGNOSE, *flags, "--junit", "junit.xml"], capture_output=True).returncode == 2
    assert outcomes(Path("junit.xml").read_bytes()) == dict.fromkeys(targets, "error")
