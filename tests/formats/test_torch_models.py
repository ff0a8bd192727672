"""PyTorch models on the oldest and the newest release. Those in torch_planted.py have planted faults."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import environments as pinned
from support.torch_models import FEEDS, MODELS, diagnose_on, graph_on, start

import opblame
from opblame.errors import UsageError
from opblame.formats.torch.program import Program
from opblame.formats.torch.rewrites import patch
from opblame.knowledge.switches import switches
from opblame.request import Side

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def old():
    with start(pinned.python_with(*pinned.TORCH_1_0)) as target:
        yield target


@pytest.fixture(scope="module")
def new():
    with start(pinned.python_with(*pinned.TORCH_2)) as target:
        yield target


@pytest.fixture
def planted():
    """A worker of its own, as a planted fault stays in torch."""
    with start(pinned.python_with(*pinned.TORCH_1_0)) as target:
        yield target


def blamed(report):
    return [(finding.nodes, finding.cause) for finding in report.findings]


ANYWHERE = ["layers", "tensor_functions", "writes", "sequences"]


@pytest.mark.parametrize(
    ("release", "model"),
    [*(("old", name) for name in ANYWHERE), *(("new", name) for name in [*ANYWHERE, "mixed_precision", "quantised"])],
)
def test_healthy_models_agree_and_every_step_is_judged(request, release, model):
    report = diagnose_on(request.getfixturevalue(release), f"torch_healthy.py:{model}")
    assert (report.verdict, blamed(report)) == ("agrees", [])
    assert all(op.budgets is not None for op in report.profile)


def test_on_python_2():
    with start(pinned.python_with(*pinned.TORCH_1_4_PYTHON_2)) as target:
        assert diagnose_on(target, "torch_healthy.py:writes").verdict == "agrees"
        report = diagnose_on(target, "torch_planted.py:between_modules", until="fix")
    assert blamed(report) == [(("1",), "kernel")]
    assert report.fix.verified, report.fix


def test_common_layers_do_not_rest_on_the_releases_own_float64(new, monkeypatch):
    asked, twin = set(), Program.twin
    monkeypatch.setattr(Program, "twin", lambda self, step, *rest: asked.add(step["op"]) or twin(self, step, *rest))
    diagnose_on(new, "torch_healthy.py:layers")
    rare = {"interpolate", "local_response_norm", "lp_pool2d", "max_pool2d", "tanhshrink"}
    assert asked == rare


def test_steps_are_named_by_module(old):
    nodes = graph_on(old, "torch_healthy.py:small").nodes
    block = [("0.conv", "Conv2d"), ("0.norm", "BatchNorm2d"), ("0.relu", "ReLU"), ("0", "__iadd__"), ("0.relu", "ReLU")]
    assert [(node.name, node.op) for node in nodes[:5]] == block
    assert len({node.key for node in nodes}) == 11


@pytest.mark.parametrize(
    ("model", "verdict", "cause"),
    [
        ("by_type", "differs", "kernel"),
        ("by_type_in_a_block", "differs", "kernel"),
        ("in_every_type", "differs", "kernel"),
        ("crashing", "crashed", "crash"),
    ],
)
def test_the_module_is_named(planted, model, verdict, cause):
    report = diagnose_on(planted, f"torch_planted.py:{model}")
    assert (report.verdict, blamed(report), report.details["healed"]) == (verdict, [(("1",), cause)], True)


@pytest.mark.parametrize(
    ("model", "cause", "fix"),
    [
        ("between_modules", "kernel", "At 1, make the inputs contiguous."),
        ("refusing", "unsupported", "At 1, run it on at most one sample at a time."),
        ("unwritten", "unwritten", "At 1, compute it in float64."),
    ],
)
def test_a_fault_is_explained_reproduced_and_patched(planted, tmp_path, model, cause, fix):
    report = diagnose_on(planted, f"torch_planted.py:{model}", until="fix", out=tmp_path)
    assert blamed(report) == [(("1",), cause)]
    assert (tmp_path / report.findings[0].reproducer / "repro.py").exists()
    assert (report.fix.verified, report.fix.summary) == (True, fix)
    assert "def apply(model):" in (tmp_path / report.fix.patch).read_text()


@pytest.mark.parametrize("model", ["resized_to_one_pixel", "pooled_past_the_edge"])
def test_a_real_fault_is_named_and_patched(old, model):
    report = diagnose_on(old, f"torch_real.py:{model}", until="fix")
    assert blamed(report) == [(("2",), "kernel")]
    assert report.fix.verified, report.fix


def test_a_real_read_past_the_input_is_named_and_patched(new):
    report = diagnose_on(new, "torch_real.py:median_of_a_broadcast", until="fix")
    ((nodes, cause),) = blamed(report)
    assert nodes == ("2",)
    assert cause in ("kernel", "nondeterministic", "unwritten")  # by what happens to lie after the input in memory
    assert (report.fix.verified, report.fix.summary) == (True, "At 2, make the inputs contiguous.")


@pytest.mark.parametrize(
    ("model", "release"),
    [("resized_by_a_fraction", "1.6"), ("sampled_with_default_corners", "1.3"), ("resized_and_sampled", "1.6")],
)
def test_a_meaning_that_has_since_changed_is_noted(old, new, model, release):
    before, since = (diagnose_on(target, f"torch_real.py:{model}") for target in (old, new))
    assert (before.verdict, since.verdict) == ("agrees", "agrees")
    assert [f"changed in PyTorch {release}" in " ".join(each.notes) for each in (before, since)] == [True, False]


def test_an_overflow_inside_a_module_is_not_blamed_on_a_kernel(new):
    assert blamed(diagnose_on(new, "torch_planted.py:overflowing")) == [(("1",), "overflow")]


def test_a_lazy_module_must_have_its_weights(new):
    with pytest.raises(UsageError, match="Run the model once"):
        diagnose_on(new, "torch_planted.py:lazy")


def test_sketching_with_torch_matches_numpy(new):
    """The code that a GPU runs, on the CPU."""
    script = b"""
import numpy as np, torch
from opblame_worker.runtimes.torch.remote.sketches import sketch, sketches
tensors = [torch.randn(3, 50001).t(), torch.randn(7).half(), torch.randn(65536), torch.tensor([1, np.inf])]
for found, tensor in zip(sketches(tensors), tensors):
    np.testing.assert_allclose(found.sketch, sketch.sketch(tensor.numpy()), atol=1e-9)
"""
    result = new.call("script", {"check.py": script}, entry="check.py")
    assert result["exit"] == 0, result["output"]


def test_training_mode_is_the_finding(old):
    report = diagnose_on(old, "torch_planted.py:training")
    assert report.verdict == "differs"
    assert blamed(report) == [(("0.0.norm", "0.1.norm", "1", "2.0.norm", "2.1.norm"), "train-mode")]


@pytest.mark.parametrize(("bias", "findings"), [("0", []), ("1e-6", [(("2",), "weights")])])
def test_both_sides_must_hold_the_same_weights(bias, findings):
    python = str(pinned.python_with(*pinned.TORCH_1_0))
    sides = {"target": Side(spec="torch", python=python)}
    sides["reference"] = Side(spec="torch", python=python, env={"PLANTED_BIAS": bias})
    report = opblame.diagnose(f"{MODELS}/torch_planted.py:other_weights", inputs=FEEDS, **sides)
    assert (report.verdict, blamed(report)) == ("differs" if findings else "agrees", findings)


def test_sibling_modules_and_weights_travel_to_another_machine(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "__init__.py").write_text("from torch.nn import Linear\n")
    np.save(tmp_path / "bias.npy", np.ones(3, np.float32))
    (tmp_path / "net.py").write_text(
        f"import numpy, torch\nfrom parts import Linear\nassert not __file__.startswith({str(tmp_path)!r})\n"
        "def build():\n    net = Linear(10, 3)\n    net.bias.data = torch.from_numpy(numpy.load('bias.npy'))\n"
        "    return net\n"
    )
    side = Side(spec="torch", python=str(pinned.python_with(*pinned.TORCH_1_0)), via="env")
    assert opblame.diagnose(f"{tmp_path}/net.py:build", inputs=FEEDS, target=side).verdict == "agrees"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    script = (
        f"import sys, torch; sys.path.insert(0, {str(MODELS)!r}); from torch_healthy import small\n"
        "model, x = small(), torch.ones(2, 4, 9, 10)\n"
        "torch.jit.trace(model, x).save('traced.pt'); torch.save(model.state_dict(), 'weights.pt')\n"
        "torch.export.save(torch.export.export(model, (x,)), 'exported.pt2')\n"
        "torch.jit.script(torch.nn.Sequential(model[0].conv, model[0].norm, torch.nn.Upsample(scale_factor=2)))"
        ".save('scripted.pt')\n"
    )
    subprocess.run([pinned.python_with(*pinned.TORCH_2), "-B", "-c", script], cwd=folder, check=True)
    return folder


@pytest.mark.parametrize(
    ("file", "names"),
    [
        ("traced.pt", {"0.conv", "1.norm", "1", "2"}),
        ("exported.pt2", {"0.conv", "1.norm", "1", "2"}),
        ("scripted.pt", {"0", "1", "2"}),
    ],
)
def test_saved_programs_keep_their_module_paths(new, saved, file, names):
    report = diagnose_on(new, saved / file, {"input": FEEDS["x"]})
    assert report.verdict == "agrees"
    assert names <= {op.name for op in report.profile if op.budgets is not None}
    assert not any("@" in op.name for op in report.profile)


def test_a_file_of_weights_is_not_a_model(new, saved):
    with pytest.raises(UsageError, match=r"file\.py:function"):
        diagnose_on(new, saved / "weights.pt")


@pytest.mark.parametrize(
    ("model", "inputs", "message"),
    [
        ("torch_healthy.py", FEEDS, "Name the function"),
        ("torch_healthy.py:smal", FEEDS, "Did you mean small"),
        ("torch_healthy.py:functions", FEEDS, "must return a torch.nn.Module"),
        ("torch_large.py:bert", FEEDS, "torch_large.py line .*transformers"),
        ("torch_healthy.py:small", (), "Give a sample with --inputs"),
        ("torch_healthy.py:small", {"x": FEEDS["x"].astype("f8")}, "both float32 and float64"),
        ("torch_healthy.py:small", {"x": FEEDS["x"][:, :3]}, "no result for these inputs"),
        ("torch_healthy.py:small", {**FEEDS, "y": FEEDS["x"]}, r"Its forward takes \(input\)"),
    ],
)
def test_bad_usage_is_not_blamed_on_the_target(old, model, inputs, message):
    with pytest.raises(UsageError, match=message):
        diagnose_on(old, model, inputs)


def test_switches_are_accepted_and_taken_back(new):
    graph, before = graph_on(new, "torch_healthy.py:small"), new.call("settings")
    offered = [switch for switch in switches(new) if switch.settings]
    assert {"oneDNN (mkldnn) off", "NNPACK off"} <= {switch.name for switch in offered}
    for switch in offered:
        assert new.changed(switch.settings).run(graph, FEEDS).status == "ran"
    assert new.call("settings") == before


@pytest.mark.parametrize("release", ["old", "new"])
def test_every_wrapper_is_equivalent(request, release):
    folder = Path(patch.__file__).parent
    files = {path.name: path.read_bytes() for path in (folder / "source").glob("*.py")}
    source = b"".join(files.values()).decode()
    files["check.py"] = (MODELS / "torch_equivalence.py").read_bytes()
    result = request.getfixturevalue(release).call("script", files, entry="check.py")
    assert result["exit"] == 0, result["output"]
    rules = "".join(path.read_text() for path in folder.glob("*.py"))
    used = {name for name in re.findall(r"^def (\w+)", source, re.MULTILINE) if json.dumps(name) in rules}
    assert len(used) > 20
    assert release == "old" or used <= set(result["output"].split())
