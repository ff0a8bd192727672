"""A fused function is never its own truth. The models' docstrings say which faults are planted."""

from dataclasses import replace

import numpy as np
import pytest
from support import environments as pinned
from support.torch_models import FEEDS, MODELS, diagnose_on, graph_on, start

import opblame
from opblame.request import Side

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def new():
    with start(pinned.python_with(*pinned.TORCH_2)) as target:
        yield target


@pytest.fixture
def planted():
    """A worker of its own, as a planted fault stays in torch."""
    with start(pinned.python_with(*pinned.TORCH_2)) as target:
        yield target


def blamed(report):
    return [(finding.nodes, finding.cause) for finding in report.findings]


def test_boolean_and_padding_masks_agree_and_every_step_is_judged(new):
    report = diagnose_on(new, "torch_fused.py:healthy")
    assert (report.verdict, blamed(report)) == ("agrees", [])
    assert all(op.budgets is not None for op in report.profile)


@pytest.mark.parametrize("model", ["biased", "biased_in_half", "biased_in_a_script"])
def test_an_additive_mask_read_as_a_boolean_one_is_a_fault(new, model):
    assert blamed(diagnose_on(new, f"torch_fused.py:{model}")) == [(("all.layers.0.inner",), "kernel")]


def test_called_through_new_modules_the_fused_functions_give_the_same(new):
    graph = graph_on(new, "torch_fused.py:healthy")
    spelled_out = replace(graph, resized=True, forward=None)
    assert len({call["op"] for call in spelled_out.calls() if call.get("by_module")}) == 2
    found, true = (new.run(each, FEEDS).tensors for each in (spelled_out, graph))
    for name in graph.outputs:
        np.testing.assert_allclose(found[name], true[name], atol=1e-5)


def test_a_right_reference_is_not_overruled():
    python = str(pinned.python_with(*pinned.TORCH_2))
    sides = {"target": Side(spec="torch", python=python)}
    sides["reference"] = Side(spec="torch", python=python, settings={"backends.mha.set_fastpath_enabled": False})
    report = opblame.diagnose(f"{MODELS}/torch_fused.py:biased_in_half", inputs=FEEDS, until="locate", **sides)
    assert blamed(report) == [(("all.layers.0.inner",), "kernel")]
    assert not any("departs" in note for note in report.notes)


def test_a_fused_function_without_a_kernel_is_not_judged(new):
    report = diagnose_on(new, "torch_fused.py:fused_by_hand")
    assert report.verdict == "inconclusive"
    assert any("cannot vouch for itself" in note for note in report.notes)


def test_a_small_fault_on_nested_tensors_is_named(planted):
    report = diagnose_on(planted, "torch_fused.py:planted_in_nested")
    assert blamed(report) == [(("all.layers.0.inner.layers.0",), "kernel")]


def test_without_a_switch_the_twin_and_the_patch_reach_the_plain_path(planted):
    report = diagnose_on(planted, "torch_fused.py:planted_without_a_switch", until="fix")
    assert blamed(report) == [(("all.layers.0",), "kernel")]
    assert (report.fix.verified, report.fix.summary) == (True, "At all.layers.0, turn the fast path off there only.")
