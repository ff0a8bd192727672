"""The forecast of float16 on the desktop, against runs that store float16."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import deployed, trained
from support.environments import TORCH_2, packages_for, python_with
from support.networks import Network, noise

from opblame.cli.main import main


def check(model, inputs, out, platform="float16"):
    status = main(["check", str(model), "--platform", platform, "--inputs", str(inputs), "--out", str(out)])
    return status, json.loads((out / "report.json").read_text())


def checked(network, folder, platform="float16"):
    np.savez(folder / "in.npz", **network.feeds)
    return check(network.save(folder), folder / "in.npz", folder / "out", platform)


def two_norms(dtype, size):
    network = Network(x=(noise(4, 16) * size).astype(dtype))
    x = "x"
    for _ in range(2):
        mean = network.add("ReduceMean", network.add("Mul", x, x), axes=[-1])
        x = network.add("Mul", network.add("Div", x, network.add("Sqrt", mean)), dtype(size))
    return network


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_an_overflow_and_the_one_that_it_hides_are_listed_with_the_nodes_to_keep(tmp_path, dtype, capsys):
    status, report = checked(two_norms(dtype, 180), tmp_path)
    (finding,) = report["findings"]
    assert (status, finding["cause"], finding["details"]["keep"]) == (1, "overflow", ["n0", "n1", "n5", "n6"])
    assert [each["node"] for each in finding["details"]["overflows"]] == ["n0", "n5"]
    assert "node_block_list=keep" in capsys.readouterr().out


def test_small_values_pass(tmp_path):
    assert checked(two_norms(np.float32, 10), tmp_path)[0] == 0


def test_a_mask_is_no_fault(tmp_path):
    network = Network(x=noise(4, 8), mask=np.float32([0] * 6 + [1] * 2))
    network.add("Softmax", network.add("Add", "x", network.add("Mul", "mask", np.float32(-3e38))))
    status, report = checked(network, tmp_path)
    assert status == 0 and any("no harm" in note for note in report["notes"])


def test_values_that_vanish_are_a_drift(tmp_path):
    network = Network(x=noise(4, 8))
    network.add("Mul", network.add("Mul", network.add("Mul", "x", np.float32(1e-4)), np.float32(1e-4)), np.float32(1e4))
    (finding,) = checked(network, tmp_path)[1]["findings"]
    assert (finding["cause"], finding["nodes"]) == ("precision", ["n1"])


@pytest.mark.parametrize(("dtype", "status"), [(np.float32, 0), (np.float16, 1)])
def test_on_a_platform_only_a_float16_model_is_blocked(tmp_path, dtype, status):
    found, report = checked(two_norms(dtype, 180), tmp_path, "tensorrt-10.1")
    assert (found, any("Built in float16" in note for note in report["notes"])) == (status, not status)


def test_it_asks_for_samples(tmp_path, capsys):
    model = two_norms(np.float32, 1).save(tmp_path)
    assert main(["check", str(model), "--platform", "fp16", "--out", str(tmp_path / "out")]) == 2
    assert "--inputs" in capsys.readouterr().err


def export_t5(folder):
    python = python_with(*TORCH_2)
    beside = os.pathsep.join(str(packages_for(python, *group.split())) for group in deployed.FOR_THE_BUILDER)
    folder.mkdir(exist_ok=True)
    env = {**os.environ, "PYTHONPATH": beside, "HF_HUB_DISABLE_TELEMETRY": "1", "USE_HUB_KERNELS": "0"}
    subprocess.run([python, "-P", Path(trained.__file__).with_name("t5_in_half.py"), folder], env=env, check=True)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["float16", "float32"])
def test_the_overflows_of_a_real_run_of_flan_t5_are_foreseen(tmp_path, kind):
    """The float32 export lacks the clamps and the casts of the float16 one, so more overflows in it."""
    folder = trained.cached("flan-t5-small", export_t5)
    ops = {"mm": "MatMul", "add": "Add"}
    real = {(module, ops[op]) for module, op in json.loads((folder / "overflows.json").read_text())}
    (finding,) = check(folder / f"{kind}.onnx", folder / "in.npz", tmp_path)[1]["findings"]
    named = [each["node"] for each in finding["details"]["overflows"] if kind == "float32" or not each["hidden"]]
    foreseen = {(".".join(name.split("/")[1:-1]), name.split("/")[-1].partition("_")[0]) for name in named}
    assert real and (real == foreseen if kind == "float16" else real <= foreseen)
