"""What spares a wrapper: prompts, sounds, the usual names, and how a step's inputs follow from the last one's."""

import json
import struct
import wave
from types import SimpleNamespace

import numpy as np
import pytest
from support.stateful import decoder, written

import opblame
from opblame.errors import UsageError
from opblame.judge.replay import Replay
from opblame.judge.resident import Resident
from opblame.model.graph import Input
from opblame.model.load import Model, read_graph
from opblame.request import Request, Side
from opblame.samples.course import Course
from opblame.samples.load import load_samples
from opblame.samples.opening import samples_for
from opblame.samples.roles import carry_of
from opblame.samples.sound import read_wav

F, I64 = np.dtype("float32"), np.dtype("int64")


def samples(declared, folder, **asked):
    request = Request(model=str(folder / "m.onnx"), target=Side(spec=""), **asked)
    return samples_for(request, Model(declared, None, {}), None)


@pytest.mark.parametrize(
    ("state", "output"),
    [
        ("past_key_values.10.key", "present.10.key"),
        ("past_key_values.1.decoder.value", "present.1.decoder.value"),
        ("past_key_1", "present_key_1"),
        ("past", "present"),
        ("past_1", "present_1"),
        ("state", "stateN"),
        ("h", "hn"),
        ("c0", "cn"),
        ("hidden_in", "hidden_out"),
        ("cached_key_1", "new_cached_key_1"),
        ("att_cache", "r_att_cache"),
        ("input_states", "output_states"),
    ],
)
def test_the_usual_names_pair_up(state, output):
    others = ["output", "logits", "present.1.key", "present.10.value", "present.1.encoder.value", "present_key_11"]
    inputs = [Input(name, F, None) for name in ("input", state, "encoder_hidden_states")]
    assert carry_of(inputs, [*others, output], {}) == {output: state}


def test_made_up_inputs_fit_each_other_whatever_their_axes_are_called(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"hidden_size": 48, "num_attention_heads": 2}))
    inputs = [
        Input(name, I64, ("b", axis))
        for name, axis in (("input_ids", "s"), ("attention_mask", "t"), ("position_ids", "s"))
    ]
    (sample,) = samples([*inputs, Input("past.0.key", F, ("b", 2, "p", "d"))], tmp_path)
    (_, new), (_, _, cached, width) = (sample.feeds[name].shape for name in ("input_ids", "past.0.key"))
    assert (sample.feeds["attention_mask"].shape, width) == ((1, cached + new), 24)
    assert cached
    assert sample.feeds["position_ids"].tolist() == [list(range(cached, cached + new))]


@pytest.mark.parametrize(
    ("declared", "mask", "later"),
    [
        ((1, None), [[1, 1]], [[1, 1, 1]]),
        ((1, 4), [[1, 1, 0, 0]], [[1, 1, 1, 0]]),
        ((1, 4), [[0, 0, 1, 1]], [[0, 1, 1, 1]]),
        ((1, 1, None, None), [[[[0.0, -9e9], [0, 0]]]], [[[[0, 0, 0]]]]),
    ],
)
def test_masks_and_positions_advance(declared, mask, later):
    feeds = {"input_ids": np.int64([[5, 6]]), "mask": np.array(mask), "cache_position": np.int64([0, 1])}
    feeds |= {"start_pos": np.array(0), "use_cache_branch": np.array([False]), "past": np.zeros(0)}
    inputs = [Input(name, x.dtype, declared if name == "mask" else None) for name, x in feeds.items()]
    course = Course.of(inputs, ["logits", "present"], [feeds], {"present": "past"})
    after = course.after(0, feeds, {"logits": np.float32([[[9, 0, 0], [0, 0, 1]]]), "present": np.ones(2)})
    assert {name: x.tolist() for name, x in after.items()} == {
        "input_ids": [[2]],
        "mask": later,
        "cache_position": [2],
        "start_pos": 2,
        "use_cache_branch": [True],
        "past": [1, 1],
    }


def test_a_prompt_and_a_folder_are_enough(tmp_path):
    from tokenizers import Tokenizer, models, pre_tokenizers

    decoder(tmp_path / "model.onnx"), decoder(tmp_path / "model_fp16.onnx")
    (tmp_path / "config.json").write_text("{}")
    options = {"target": "onnxruntime", "steps": 6}
    with pytest.raises(UsageError, match=r"needs the model's tokenizer\.json"):
        opblame.diagnose(tmp_path, prompt="w3 w1", **options)
    tokenizer = Tokenizer(models.WordLevel({f"w{number}": number for number in range(30)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    with pytest.raises(UsageError, match="has no tokens"):
        opblame.diagnose(tmp_path, prompt=" ", **options)
    told = opblame.diagnose(tmp_path, prompt="w3 w1", **options)
    (tmp_path / "tokenizer.json").unlink()
    by_numbers = opblame.diagnose(tmp_path, inputs={"input_ids": np.int64([[3, 1]])}, **options)
    assert told.verdict == "agrees"
    assert told.details["steps"]["true_text"].replace("w", "") == by_numbers.details["steps"]["true_text"]


def tone(rate, seconds=0.1):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(int(rate * seconds)) / rate)


def save_wav(path, sound, rate, width=2, channels=1):
    levels = np.repeat(np.rint(sound * 2 ** (8 * width - 1)) + (128 if width == 1 else 0), channels).astype("<i4")
    with wave.open(str(path), "wb") as file:
        file.setparams((channels, width, rate, 0, "NONE", ""))
        file.writeframes(levels.view("u1").reshape(-1, 4)[:, :width].tobytes())
    return path


@pytest.mark.parametrize(("rate", "width", "channels"), [(16000, 1, 1), (44100, 2, 2), (8000, 3, 1), (48000, 4, 2)])
def test_a_sound_becomes_mono_at_16_khz(tmp_path, rate, width, channels):
    path = save_wav(tmp_path / "a.wav", tone(rate), rate, width, channels)
    (sample,) = load_samples([path], [Input("input_values", F, ("batch", "samples"))])
    np.testing.assert_allclose(sample.feeds["input_values"], [tone(16000)], atol=max(2.0 ** (1 - 8 * width), 1e-6))


def test_floats_are_read_and_other_codings_refused():
    def file(coding, bits, body):
        header = struct.pack("<4sI4s4sIHHIIHH", b"RIFF", 0, b"WAVE", b"fmt ", 16, coding, 1, 16000, 0, 0, bits)
        return header + b"data" + struct.pack("<I", len(body)) + body

    assert read_wav(file(3, 32, np.float32([0.25, -1]).tobytes()), "a").wave.tolist() == [0.25, -1]
    for damaged, words in ((file(7, 8, b"ab"), "16-bit PCM"), (file(1, 16, b""), "no sound"), (b"RIFF", "16-bit PCM")):
        with pytest.raises(UsageError, match=words):
            read_wav(damaged, "a")


def test_a_stream_gets_frames_that_overlap_a_rate_and_an_empty_state(tmp_path):
    inputs = [Input("input", F, (None, None)), Input("state", F, (2, None, 4)), Input("sr", I64, ())]
    first, second, *rest = samples(inputs, tmp_path, inputs=[save_wav(tmp_path / "a.wav", tone(16000), 16000)])
    assert (len(rest), first.feeds["state"].shape, first.feeds["sr"]) == (2, (2, 1, 4), 16000)
    np.testing.assert_allclose(second.feeds["input"], [tone(16000)[448:1024]], atol=1e-4)
    with pytest.raises(UsageError, match="neither a waveform nor"):
        load_samples([tmp_path / "a.wav"], [Input("image", F, (1, 3, 8, 8))])


def test_a_resident_weight_is_widened_once(tmp_path):
    graph = read_graph(
        written(tmp_path / "m.onnx", "(float[1,2] x) => (float[1,2] y) {y = MatMul(x, w)}", w=np.eye(2, dtype=F))
    )
    seen = []
    watched = SimpleNamespace(nodes=graph.nodes, inputs=graph.inputs, outputs=graph.outputs, constants=graph.constants)
    watched.meaning = lambda node, inputs, calculator: (
        seen.append(inputs[1].wide) or graph.meaning(node, inputs, calculator)
    )
    resident = Resident(watched)
    for _ in range(2):
        list(Replay(None).sweep(resident, {"x": np.ones((1, 2), F)}, bounded=False))
    assert seen[0] is seen[1]
    assert seen[0].dtype == np.float64
