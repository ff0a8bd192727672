"""torch.compile. The back ends in torch_miscompiled.py have planted faults, and the one in torch_shift.py is real."""

import subprocess

import numpy as np
import pytest
from support import environments as pinned
from support.torch_models import FEEDS, MODELS, diagnose_on, start

from opblame.errors import UsageError

pytestmark = pytest.mark.slow

TOKENS = {"tokens": np.random.default_rng(0).integers(0, 100, (1, 16))}
# The fix, applied and run with no opblame.
PLAIN_RUN = """
import runpy, sys, torch, torch_miscompiled
torch.manual_seed(0)
model, x = torch_miscompiled.convolutions(), torch.randn(2, 4, 9, 10)
true = model._orig_mod(x)
assert not torch.allclose(model(x), true, atol=1e-3)
torch.compiler.reset()
assert torch.allclose(runpy.run_path(sys.argv[1])["apply"](model)(x), true, atol=1e-6)
"""


@pytest.fixture(scope="module")
def python():
    return pinned.python_with(*pinned.TORCH_2)


@pytest.fixture(scope="module")
def target(python):
    with start(python) as started:
        yield started


def planted(target, name, **options):
    return diagnose_on(target, f"torch_miscompiled.py:{name}", TOKENS if "decoder" in name else FEEDS, **options)


@pytest.mark.parametrize(
    ("model", "culprit"),
    [
        ("first_of_its_kind", "1"),
        ("in_one_graph", "3"),
        ("fused", "4"),
        ("one_block_wrapped", "1.act"),
        ("one_block_in_place", "1.act"),
        ("one_forward", "1.act"),
        ("decoder_with_a_gelu", "layers.1.mlp.act"),
        ("decoder_with_a_subtraction", "layers.1"),
        ("decoder_by_name", "layers.0.mlp.act"),
    ],
)
def test_the_changed_module_alone_is_named(target, model, culprit):
    report = planted(target, model)
    assert [finding.nodes for finding in report.findings] == [(culprit,)], report


@pytest.mark.parametrize("model", ["healthy_blocks", "decoder", "convolutions"])
def test_a_sound_back_end_agrees_also_in_place_of_the_models_own(target, model):
    report = planted(target.changed({"compile": "aot_eager"}), model)
    assert report.verdict == "agrees", report
    assert not any("no graph" in note for note in report.notes)


def test_a_back_ends_refusal_is_located(target):
    report = planted(target, "refusing", until="explain")
    (finding,) = report.findings
    assert (report.verdict, finding.nodes, finding.details["stage"]) == ("refused", ("3",), "the back end planted")


def test_the_patch_works_without_opblame(target, python, tmp_path):
    report = planted(target, "convolutions", until="fix", out=tmp_path)
    (finding,) = report.findings
    assert (finding.nodes, finding.cause, finding.reproducer) == (("3",), "optimizer", "repro-1")
    assert report.fix.verified
    subprocess.run([python, "-B", "-c", PLAIN_RUN, tmp_path / report.fix.patch], cwd=MODELS, check=True, timeout=300)


def test_a_fault_of_the_models_own_code_gets_a_reproducer_and_a_narrow_patch(target, tmp_path):
    report = planted(target, "decoder_by_name", until="fix", out=tmp_path)
    assert report.findings[0].reproducer
    assert report.fix.verified
    assert "keep_eager(model, 'layers.0.mlp.act')\n    return" in (tmp_path / report.fix.patch).read_text()


def test_inductors_pass_is_named_for_a_write_to_a_graphs_input(target):
    clip = {"x": np.random.default_rng(0).standard_normal((4, 8, 12, 12), np.float32)}
    report = diagnose_on(target.changed({"compile": "inductor"}), "torch_shift.py:build", clip, until="explain")
    (finding,) = report.findings
    assert (finding.nodes, finding.details["stage"]) == (("shift",), "Inductor's pass remove_noop_ops")


@pytest.mark.parametrize(("value", "said"), [("inducter", "Did you mean"), (True, "takes a back end's name")])
def test_a_wrong_back_end_is_bad_usage(target, value, said):
    with pytest.raises(UsageError, match=said):
        planted(target.changed({"compile": value}), "healthy_blocks")


def test_a_model_that_was_not_compiled_after_all_is_noted(target):
    report = planted(target.changed({"compile": "eager"}), "never_compiled")
    assert any("made no graph" in note for note in report.notes), report
