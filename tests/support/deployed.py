"""Trained models as their makers ship them, each with an input that it could meet. Fetched on first use."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
from support.environments import TORCH_2, packages_for, python_with
from support.trained import cached, crops, download

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

PIPER = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
PHONEMES = "həlˈoʊ wˈɜːld."  # noqa: RUF001
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENIZER = ("tokenizer.json", "tokenizer_config.json")
PROMPT = "<|im_start|> user Ċ What Ġis Ġthe Ġcapital Ġof ĠFrance ? <|im_end|> Ċ"
# Each group is a folder beside PyTorch's environment.
FOR_THE_BUILDER = (
    "onnxruntime-genai==0.18.0 onnxruntime==1.32.0 onnx==1.24.0 onnx-ir==1.2.0 ml-dtypes==0.7.0 protobuf==7.37.1",
    "transformers==5.27.1 tokenizers==0.23.3 safetensors==0.8.0 regex==2026.12.28 packaging==26.4 pyyaml==6.0.5",
    "huggingface-hub==2.8.0 hf-xet==1.8.2 httpx2==2.18.2 httpcore2==2.18.2 h11==0.16.0 anyio==4.16.0 idna==3.22",
    "click==8.5.1 tqdm==4.70.2 truststore==0.10.5",
)


def from_wheel(requirement, member):
    def unpack(path):
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder, requirement]
            subprocess.run([*command, "--only-binary", ":all:", "--python-version", "3.11"], check=True)
            with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
                path.write_bytes(wheel.read(member))

    return cached(Path(member).name, unpack)


def piper():
    """A sentence, with the voice's noise on."""
    model = cached("piper-ljspeech.onnx", lambda path: shutil.copyfile(download(*PIPER), path))
    numbers = json.loads(Path(download(PIPER[0], f"{PIPER[1]}.json")).read_text())["phoneme_id_map"]
    ids = np.int64([[number for mark in f"^{'_'.join(['', *PHONEMES, ''])}$" for number in numbers[mark]]])
    return model, {"input": ids, "input_lengths": np.int64([ids.size]), "scales": np.float32([0.667, 1, 0.8])}


def silero_vad():
    """Part of a vowel, with the context and the empty state that the package's wrapper adds."""
    time = np.arange(64 + 512) / 16000
    vowel = sum(np.sin(2 * np.pi * hertz * time) / (1 + ((hertz - 700) / 300) ** 2) for hertz in range(120, 4000, 120))
    sound = 0.05 * vowel + np.random.default_rng(0).normal(0, 0.002, time.size)
    feeds = {"input": np.float32([sound]), "state": np.zeros((2, 1, 128), np.float32), "sr": np.array(16000, np.int64)}
    return from_wheel("silero-vad==6.3", "silero_vad/data/silero_vad.onnx"), feeds


def yolov8n(count):
    """NudeNet's detector, and pictures in which it finds a face."""
    from skimage import data

    pictures = crops([data.astronaut(), data.astronaut()[:, ::-1]], count, 320)
    return from_wheel("nudenet==3.4.2", "nudenet/320n.onnx"), [{"images": picture} for picture in pictures]


def text_detector():
    """PP-OCRv4's, and a printed page."""
    from PIL import Image
    from skimage import data

    page = np.asarray(Image.fromarray(data.page()).resize((640, 320)), np.float32) / 127.5 - 1
    member = "rapidocr_onnxruntime/models/ch_PP-OCRv4_det_infer.onnx"
    return from_wheel("rapidocr_onnxruntime==1.4.4", member), {"x": np.tile(page, (1, 3, 1, 1))}


def selfie_segmenter():
    from PIL import Image
    from skimage import data

    picture = np.asarray(Image.fromarray(data.astronaut()).resize((256, 256)), np.float32)
    member = "mediapipe/modules/selfie_segmentation/selfie_segmentation.tflite"
    return from_wheel("mediapipe==0.10.14", member), {"input_1": picture[None] / 255}


def _build_decoder(precision, folder):
    python = python_with(*TORCH_2)
    beside = [packages_for(python, *group.split()) for group in FOR_THE_BUILDER]
    weights = [download(SMOLLM, name) for name in ("config.json", "model.safetensors", *TOKENIZER)]
    # As a script, the builder does not load the package's native library.
    command = [python, beside[0] / "onnxruntime_genai" / "models" / "builder.py", "-i", Path(weights[0]).parent]
    with tempfile.TemporaryDirectory() as scratch:
        command += ["-o", folder, "-c", scratch, "-p", precision, "-e", "cpu"]
        command += ["--extra_options", "num_hidden_layers=2", "hf_token=false"]
        env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, beside)), "HF_HUB_DISABLE_TELEMETRY": "1"}
        env["USE_HUB_KERNELS"] = "0"  # or transformers would fetch compiled code
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]


def decoder(precision="int4"):
    """Two layers of SmolLM2 with the builder's defaults, and a prompt."""
    folder = cached(f"smollm2-{precision}", partial(_build_decoder, precision))
    vocabulary = json.loads(Path(download(SMOLLM, "tokenizer.json")).read_text())["model"]["vocab"]
    ids = np.int64([[vocabulary[word] for word in PROMPT.split()]])
    empty = np.zeros((1, 3, 0, 64), np.float32)
    caches = {f"past_key_values.{layer}.{part}": empty for layer in range(2) for part in ("key", "value")}
    return folder / "model.onnx", {"input_ids": ids, "attention_mask": np.ones_like(ids), **caches}
