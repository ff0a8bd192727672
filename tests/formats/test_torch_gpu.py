"""PyTorch on a real GPU. This Python needs torch with CUDA, torchvision and transformers, and the example nvcc."""

import sys
from pathlib import Path

import numpy as np
import pytest
from support.torch_models import diagnose_on, graph_on, start

from opblame.report.terminal import as_text
from opblame.worker.sketch import sketch

pytestmark = pytest.mark.gpu

EXAMPLE = Path(__file__).parents[2] / "examples" / "cuda_space_to_batch" / "model.py"
IMAGE = {"x": np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)}
WORDS = {
    "input_ids": np.random.default_rng(0).integers(0, 1000, (2, 32)),
    "attention_mask": (np.arange(32) < np.array([[32], [20]])).astype(np.int64),
}


@pytest.fixture(scope="module")
def gpu():
    with start(sys.executable, "cuda") as target:
        yield target


def diagnose_large(target, model):
    return diagnose_on(target, f"torch_large.py:{model}", WORDS if model.startswith("bert") else IMAGE)


def has_tf32(target):
    return float(target.fingerprint["compute_capability"]) >= 8


@pytest.mark.parametrize("model", ["resnet50", "bert"])
def test_healthy_models_agree_with_tf32_noted(gpu, model):
    report = diagnose_large(gpu, model)
    assert report.verdict == "agrees", report
    assert sum(op.budgets is not None for op in report.profile) >= 100
    assert any("tf32" in note for note in report.notes) == has_tf32(gpu)


@pytest.mark.parametrize(
    "model", ["mobilenet", "resnet50_in_float16", "resnet50_in_bfloat16", "bert_in_tf32", "bert_in_float16"]
)
def test_tensor_cores_are_not_accused(model):
    with start(sys.executable, "cuda") as target:  # these models set flags that would outlast them
        report = diagnose_large(target, model)
    assert report.verdict == "agrees", report


@pytest.mark.parametrize("model", ["layers", "writes", "sequences", "mixed_precision"])
def test_every_kind_of_step_agrees(gpu, model):
    report = diagnose_on(gpu, f"torch_healthy.py:{model}")
    assert report.verdict == "agrees", report


def test_a_fault_planted_in_one_cuda_module_is_found(gpu):
    report = diagnose_large(gpu, "planted_resnet50")
    assert [finding.nodes for finding in report.findings] == [("layer3.2.conv2",)], report


def test_no_setting_is_verified_for_outputs_that_float16_lost(gpu, tmp_path):
    report = diagnose_on(gpu, "torch_large.py:efficientnet_under_autocast", IMAGE, until="fix", out=tmp_path)
    print(as_text(report))
    assert (report.verdict, report.findings[0].cause, report.output_error) == ("differs", "precision", 1.0), report
    assert not report.fix.verified or report.fix.output_error < 0.1, report.fix


def test_a_compilers_fault_is_not_put_down_to_tf32(gpu, tmp_path):
    report = diagnose_on(gpu, "torch_large.py:miscompiled_resnet18", IMAGE, until="fix", out=tmp_path)
    print(as_text(report))
    assert [(each.nodes, each.cause) for each in report.findings] == [(("layer2.0.relu",), "optimizer")], report
    assert any("tf32" in note for note in report.notes) == has_tf32(gpu)
    assert report.fix.verified and report.fix.patch, report.fix


def test_a_compilers_fault_in_bfloat16_is_patched(gpu, tmp_path):
    tokens = {"tokens": np.random.default_rng(0).integers(0, 100, (1, 16))}
    report = diagnose_on(gpu, "torch_miscompiled.py:decoder_with_a_gelu", tokens, until="fix", out=tmp_path)
    assert [finding.nodes for finding in report.findings] == [("layers.1.mlp.act",)], report
    assert report.fix.verified and report.fix.patch, report.fix


def test_sketches_made_on_the_device_match_the_hosts(gpu):
    feeds = {"x": np.random.default_rng(0).standard_normal((301, 4, 9, 10), np.float32)}
    graph = graph_on(gpu, "torch_healthy.py:small", feeds)
    for special in (0, np.inf):
        feeds["x"][0, 0, 0, 0] = special
        (whole,), (found,) = (
            gpu.run(graph, feeds).tensors.values(),
            gpu.run(graph, feeds, sketch=graph.outputs).sketches.values(),
        )
        np.testing.assert_allclose(found, sketch(whole), rtol=1e-9, atol=1e-9)


def test_the_unchecked_launch_is_named_proven_bounded_and_fixed(gpu, tmp_path):
    image = {"x": np.random.default_rng(0).random((1, 3, 32, 32), np.float32)}
    report = diagnose_on(gpu, f"{EXAMPLE}:build", image, until="fix", out=tmp_path)
    (finding,) = report.findings
    assert (finding.nodes, finding.cause) == (("space_to_batch",), "unwritten"), report
    assert finding.details["unwritten"] == {"elements": 640 * 32 * 32, "of": 640 * 32 * 32}
    threshold = finding.details["threshold"]
    assert (threshold["axis"], max(threshold["right"]), min(threshold["wrong"])) == (1, 542, 543)
    assert finding.reproducer, report
    assert any("compute-sanitizer" in line and "LaunchOutOfResources" in line for line in finding.evidence), report
    assert report.fix.verified and "542 channels" in report.fix.summary, report.fix
