"""ExecuTorch. The misread of a channels-last input is real, and the fault in the delegate is planted."""

import contextlib
import os
import subprocess
from unittest import mock

import numpy as np
import pytest
from support import environments as pinned
from support.sshd import running_sshd
from support.torch_models import FEEDS, MODELS, diagnose_on

import opblame
from opblame.clock import Clock
from opblame.errors import UsageError
from opblame.request import Side
from opblame.targets.connect import connect

pytestmark = pytest.mark.slow

PINS = ("executorch==1.4.1", "torchao==0.18.0", "flatbuffers", "ruamel.yaml", "tabulate", "pyyaml", "packaging")
PINS += ("pandas", "python-dateutil", "six")
CHANNELS_LAST = {"x": np.ascontiguousarray(FEEDS["x"].transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)}


@pytest.fixture(scope="module")
def place():
    python = pinned.python_with(*pinned.TORCH_2)
    return {"python": str(python), "env": {"PYTHONPATH": str(pinned.packages_for(python, *PINS))}}


@pytest.fixture(scope="module")
def xnnpack(place):
    with connect(Side(spec="executorch:xnnpack", **place), Clock(900)) as target:
        yield target


@pytest.fixture(scope="module")
def saved(place, tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    command = [place["python"], "-B", MODELS / "torch_lowered.py", folder]
    subprocess.run(command, env=os.environ | place["env"], check=True, timeout=300)
    return folder


def diagnose_program(target, saved, original, inputs=FEEDS):
    with mock.patch("opblame.verbs.diagnose.connect", lambda *_: contextlib.nullcontext(target)):
        original = original and str(MODELS / original)
        return opblame.diagnose(str(saved / "keyed.pte"), inputs=inputs, target="executorch", original=original)


def test_a_healthy_model_agrees_with_its_placement(xnnpack):
    report = diagnose_on(xnnpack, "torch_lowered.py:healthy")
    assert (report.verdict, report.placement) == ("agrees", {"xnnpack": 5, "portable": 1}), report


def test_the_portable_kernels_agree_over_ssh(place, tmp_path):
    with (
        running_sshd(tmp_path) as sshd,
        connect(Side(spec="executorch", ssh=sshd.destination(), **place), Clock(900)) as target,
    ):
        report = diagnose_on(target, "torch_lowered.py:healthy")
    assert (report.verdict, report.placement) == ("agrees", {"cpu": 6}), report


def test_an_exported_program_agrees(xnnpack, saved):
    report = diagnose_on(xnnpack, saved / "keyed.pt2")
    assert report.verdict == "agrees", report


def test_a_channels_last_input_is_misread(xnnpack, saved):
    lowered = diagnose_on(xnnpack, "torch_lowered.py:healthy", CHANNELS_LAST)
    for report in (lowered, diagnose_program(xnnpack, saved, "torch_lowered.py:keyed", CHANNELS_LAST)):
        assert [(finding.nodes, finding.cause) for finding in report.findings] == [(("x",), "layout")], report
        assert report.output_error > 0.01


def test_a_pte_file_is_held_to_its_original(xnnpack, saved):
    assert diagnose_program(xnnpack, saved, "torch_lowered.py:keyed").verdict == "agrees"
    assert [each.cause for each in diagnose_program(xnnpack, saved, "torch_lowered.py:retrained").findings] == [
        "export"
    ]
    with pytest.raises(UsageError, match=r"--original MODEL\.py:function"):
        diagnose_program(xnnpack, saved, None)


def test_an_op_with_no_kernel_is_located(xnnpack):
    report = diagnose_on(xnnpack, "torch_lowered.py:unsupported")
    assert (report.verdict, [finding.nodes for finding in report.findings]) == ("refused", [("1",)]), report


def test_an_unknown_op_is_bad_usage(xnnpack):
    with pytest.raises(UsageError, match=r"sigmoid\.default"):
        diagnose_on(xnnpack.changed({"portable_ops": "sigmoid"}), "torch_lowered.py:healthy")


def test_a_fault_inside_the_delegate_is_located_and_kept_out_of_it(place, tmp_path):
    with connect(Side(spec="executorch:xnnpack", **place), Clock(900)) as target:
        report = diagnose_on(target, "torch_lowered.py:planted", until="fix", out=tmp_path)
    (finding,) = report.findings
    assert (finding.nodes, finding.cause, finding.reproducer) == (("0.squash",), "kernel", "repro-1"), report
    assert (report.fix.verified, report.fix.set) == (True, {"portable_ops": ["sigmoid.default"]}), report.fix
