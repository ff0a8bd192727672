"""Trained models and real exports, step after step. The decoder's faults are PLANTED."""

import contextlib
import json
import os
from pathlib import Path
from unittest import mock

import pytest
from support import deployed, planted_decoders, speech
from support.environments import TORCH_2, packages_for, python_with
from support.exporters import FOR_TORCH, run_exporter
from support.networks import noise
from support.trained import download

import opblame
from opblame.clock import Clock
from opblame.request import Side
from opblame.targets.connect import connect

pytestmark = pytest.mark.slow

CELLS = Path(__file__).parents[1] / "models" / "torch_stateful.py"
PROMPT = "The capital of France is"


@pytest.fixture(scope="module")
def with_torch():
    """One worker serves every test: importing transformers is most of a diagnosis's time."""
    python = python_with(*TORCH_2)
    beside = os.pathsep.join(str(packages_for(python, *group.split())) for group in deployed.FOR_THE_BUILDER)
    sides = (Side(spec="torch", python=str(python), env={"PYTHONPATH": beside}), Side(spec="onnxruntime"))
    with contextlib.ExitStack() as stack:
        workers = {side.spec: stack.enter_context(connect(side, Clock(1800))) for side in sides}

        def diagnose(model, target="onnxruntime", **options):
            with mock.patch(
                "opblame.verbs.diagnose.connect", lambda side, *_: contextlib.nullcontext(workers[side.spec])
            ):
                return opblame.diagnose(
                    model, target=target, reference="torch" if "original" in options else None, **options
                )

        yield diagnose


@pytest.fixture(scope="module")
def two_layers(tmp_path_factory):
    """SmolLM2's Hugging Face folder, cut as the builder's export is."""
    folder = tmp_path_factory.mktemp("smollm2")
    for name in ("model.safetensors", "tokenizer.json"):
        (folder / name).symlink_to(download(deployed.SMOLLM, name))
    config = json.loads(Path(download(deployed.SMOLLM, "config.json")).read_text())
    (folder / "config.json").write_text(json.dumps({**config, "num_hidden_layers": 2}))
    return folder


def test_an_int4_decoder_agrees_from_a_prompt():
    report = opblame.diagnose(deployed.decoder()[0].parent, target="onnxruntime", prompt=PROMPT, steps=16)
    assert (report.verdict, len(report.charts[0].rows)) == ("agrees", 16)


@pytest.mark.parametrize(
    ("plant", "step", "nodes"),
    [
        ((planted_decoders.clamped_positions, 99), None, None),
        ((planted_decoders.clamped_positions, 8), 6, ("planted/clamped",)),
        ((planted_decoders.baked_past_length,), 2, ("planted/counted",)),
        ((planted_decoders.swapped_cache_outputs, 1), 1, ("present.1.key", "present.1.value")),
    ],
    ids=["healthy", "clamped", "baked", "swapped"],
)
def test_a_decoder_against_its_hugging_face_folder(with_torch, two_layers, tmp_path, plant, step, nodes):
    model = planted_decoders.planted(tmp_path / "export", deployed.decoder("fp32")[0].parent, *plant)
    report = with_torch(model, original=two_layers, prompt=PROMPT, steps=7)
    assert (report.verdict, report.first_bad_step) == ("differs" if step else "agrees", step)
    assert [each.nodes for each in report.findings] == ([nodes] if nodes else [])


def test_a_hugging_face_folder_as_the_model(with_torch, two_layers):
    report = with_torch(two_layers, target="torch", prompt=PROMPT, steps=4)
    assert (report.verdict, report.details["steps"]["run"]) == ("agrees", 4)


def test_a_pytorch_cell_and_its_exports(with_torch, tmp_path):
    run_exporter(python_with(*TORCH_2), FOR_TORCH, CELLS, tmp_path)
    options = {"inputs": {"x": noise(6, 8)}, "steps": 6}
    assert with_torch(tmp_path / "right.onnx", original=f"{CELLS}:Cell", **options).verdict == "agrees"
    swapped = with_torch(tmp_path / "swapped.onnx", original=f"{CELLS}:Cell", **options)
    assert (swapped.verdict, "cn and hn may be swapped" in swapped.summary) == ("inconclusive", True)
    (dropped,) = with_torch(tmp_path / "dropped.onnx", original=f"{CELLS}:Counting").findings
    assert (dropped.cause, dropped.nodes) == ("export", ("offset",))
    first, carry = {name: noise(1, 8) for name in "xhc"}, {"output_1": "h", "output_2": "c"}
    assert with_torch(f"{CELLS}:Cell", target="torch", inputs=first, steps=6, carry=carry).verdict == "agrees"


def test_silero_vad_agrees_over_a_sentence():
    report = opblame.diagnose(deployed.silero_vad()[0], target="onnxruntime", inputs=speech.sentence(), steps=100)
    assert (report.verdict, report.samples, report.details["steps"]["carry"]) == ("agrees", 100, {"stateN": "state"})


@pytest.mark.parametrize("model", ["", "decoder_with_past_model.onnx"], ids=["merged", "with past"])
def test_whispers_decoder_agrees_and_hears_the_sentence(model):
    report = opblame.diagnose(speech.whisper() / model, target="onnxruntime", inputs=speech.sentence(), steps=6)
    assert report.verdict == "agrees"
    assert report.details["steps"]["true_text"].startswith(" The network is right")
