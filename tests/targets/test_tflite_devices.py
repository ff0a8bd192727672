"""LiteRT's GPU on a software Vulkan driver, and external delegates by a stand-in that the real interpreter loads."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import deployed
from support import environments as pinned
from support.recordings import record
from support.tflite_cases import Case

import opblame
from opblame.cli.flags import setting
from opblame.clock import Clock
from opblame.errors import TargetError, UsageError
from opblame.formats.tflite.graph import TfliteGraph
from opblame.formats.tflite.parts import Signature
from opblame.model.trial import Piece
from opblame.reproducer.script import script
from opblame.request import Side
from opblame.runtimes.tflite.script import write
from opblame.samples.recording import read_recording
from opblame.targets.connect import connect

pytestmark = pytest.mark.slow
DELEGATES = "experimental_delegates"


@pytest.fixture(scope="module")
def gpu():
    return Side(spec="tflite:gpu", python=str(pinned.python_with(*pinned.LITERT)), env=pinned.software_vulkan())


@pytest.fixture(scope="module")
def delegate(tmp_path_factory):
    library = tmp_path_factory.mktemp("delegate") / "libstandin.so"
    source = Path(__file__).parents[1] / "support" / "stand_in_delegate.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    return str(library)


def chain(*ops):
    """The GPU has no LOCAL_RESPONSE_NORMALIZATION."""
    g = Case("float32", 0)
    x = g.x([1, 6, 6, 3])
    for op in ops:
        x = (
            g.op("LOCAL_RESPONSE_NORMALIZATION", x, radius=2, bias=1.0, alpha=0.2, beta=0.75)
            if op == "LRN"
            else g.op(op, x)
        )
    return g.graph([x]), g.feeds


def diagnosed(graph, feeds, side, folder):
    return opblame.diagnose(graph.save(folder / "model"), inputs=feeds, target=side, out=folder / "out")


def run_script(folder):
    return subprocess.run([sys.executable, "repro.py"], cwd=folder, text=True, capture_output=True, check=True).stdout


def test_a_trained_model_agrees_on_the_gpu(gpu):
    model, feeds = deployed.selfie_segmenter()
    report = opblame.diagnose(model, target=gpu, inputs=feeds)
    assert (report.verdict, report.findings, report.placement) == ("agrees", (), {"gpu": 136})


def test_nodes_that_fall_back_from_the_gpu_are_named(gpu, tmp_path):
    """LiteRT gives the GPU only the longest stretch, so the first op falls back though the GPU has it."""
    graph, feeds = chain("ABS", "LRN", "TANH", "LOGISTIC")
    report = diagnosed(graph, feeds, gpu, tmp_path)
    assert (report.verdict, report.placement) == ("agrees", {"gpu": 2, "cpu": 2})
    assert any("fell back" in note and "(ABS)" in note and "(LOCAL_RESPONSE" in note for note in report.notes)


def test_signatures_other_shapes_and_full_precision_on_the_gpu(gpu):
    g = Case("float32", 0)
    a, b = g.x([1, 2, 2, 4]), g.x([1, 2, 2, 4])
    difference, total = g.op("SUB", a, b), g.op("ADD", a, b)
    signature = Signature(b"main", 0, {"z": b, "y": a}, {"q": total, "p": difference})
    graph = TfliteGraph(replace(g.graph([difference, total]).document, signatures=[signature]))
    feeds = {name: np.concatenate([x, x / 3]) for name, x in g.feeds.items()}
    with connect(gpu, Clock()) as target:
        half, full = target.run(graph, feeds), target.changed({"enforce_f32": "true"}).run(graph, feeds)
        with pytest.raises(UsageError, match="Did you mean enforce_f32"):
            target.changed({"enforce_fp32": True}).run(graph, feeds)
    assert (half.precision["all"], full.precision) == ("float16", {})
    assert np.array_equal(full.tensors[difference], feeds[a] - feeds[b])
    assert np.array_equal(half.tensors[total], half.tensors[total].astype(np.float16))


def test_no_gpu_is_no_refusal(gpu, tmp_path):
    with pytest.raises(TargetError, match="could not run on a GPU"):
        diagnosed(*chain("TANH"), replace(gpu, env={"VK_ICD_FILENAMES": str(tmp_path / "none.json")}), tmp_path)


def test_a_fault_of_the_gpu_is_located_and_reproduced_there(gpu, tmp_path):
    """LiteRT 2.4.1 never writes an ADD that is an output and that a global pool reads too."""
    g = Case("float32", 0)
    total = g.op("ADD", g.x([1, 8, 8, 4]), g.x([1, 8, 8, 4]))
    pool = g.op("AVERAGE_POOL_2D", total, filter_height=8, filter_width=8, stride_h=8, stride_w=8, padding="VALID")
    report = diagnosed(g.graph([total, pool]), g.feeds, gpu, tmp_path)
    (finding,) = report.findings
    assert total in finding.nodes
    folder = tmp_path / "out" / finding.reproducer
    assert "CompiledModel" in (folder / "repro.py").read_text()
    assert run_script(folder).splitlines()[-1] == "REPRODUCED"


@pytest.mark.parametrize("device", ["gpu", "delegate"])
def test_a_device_that_took_no_node_gives_no_verdict(device, request, tmp_path):
    side = request.getfixturevalue(device)
    side = side if device == "gpu" else Side(spec="tflite", settings={DELEGATES: side})
    graph, feeds = chain("LRN") if device == "gpu" else chain("TANH")  # XNNPACK takes that, and is not the delegate.
    report = diagnosed(graph, feeds, side, tmp_path)
    assert (report.verdict, report.placement) == ("inconclusive", {"cpu": 1})

    with connect(side, Clock()) as target:
        loader = write(Piece(graph, feeds), target, tmp_path)
        constants = {"RUNTIME": "tflite", "SETTINGS": dict(target.settings), "ENV": side.env, "MARKER": None}
    constants |= {"INPUT_COUNT": 1, "RUNS": 1, "SECONDS": 60, "SYMPTOM": "crashed", "MOST_ON_CPU": 0}
    (tmp_path / "repro.py").write_text(script(loader, constants))
    np.savez(tmp_path / "data.npz", input_0=feeds["x"])
    said = run_script(tmp_path)
    assert "could not run on" in said and "INCONCLUSIVE" in said


def test_the_nodes_that_a_delegate_left_are_named(delegate):
    graph, feeds = chain("ABS", "TANH", "LOGISTIC")
    with connect(Side(spec="tflite"), Clock()) as target:
        assert target.run(graph, feeds).placement is None
        placement = (
            target.changed({DELEGATES: {"library": delegate, "options": {"take": 2}}}).run(graph, feeds).placement
        )
    assert (placement.device, set(placement.on_cpu), placement.took_none) == ("libstandin.so", {"logistic"}, False)


def test_a_delegate_is_recorded_as_its_setting(delegate, tmp_path):
    program = (
        "from ai_edge_litert.interpreter import Interpreter, load_delegate\n"
        f"delegates = [load_delegate({delegate!r}, {{'take': 1}})]\n"
        f"lite = Interpreter({str(chain('TANH')[0].save(tmp_path / 'model'))!r}, experimental_delegates=delegates)\n"
        "lite.allocate_tensors(); lite.invoke()"
    )
    assert record(tmp_path / "out", sys.executable, "-c", program).returncode == 0
    (model,) = read_recording(tmp_path / "out").models
    settings = dict(setting(f"{key}={value}") for key, value in model.settings.items())
    with connect(Side(spec="tflite", settings=settings), Clock()) as target:
        assert target.settings == {DELEGATES: [{"library": delegate, "options": {"take": "1"}}]}
