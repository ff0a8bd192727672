"""No false alarm on models that devices really run, as their makers ship them."""

import pytest
from support import deployed

import opblame

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("build", "target"),
    [
        (deployed.silero_vad, "onnxruntime"),
        (deployed.piper, "onnxruntime"),
        (deployed.selfie_segmenter, "tflite"),
        (deployed.decoder, "onnxruntime"),
    ],
)
def test_a_deployed_model_agrees(build, target):
    model, feeds = build()
    report = opblame.diagnose(model, target=target, inputs=feeds)
    assert (report.verdict, report.findings) == ("agrees", ())
    assert [note for note in report.notes if "replay" in note] == []
