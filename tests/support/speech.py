"""A spoken sentence, and Whisper-tiny as Optimum exports it. Made on first use, so for slow tests."""

import json
import os
import subprocess
import wave
from pathlib import Path

import numpy as np
from support import deployed
from support.environments import TORCH_2, packages_for, python_with
from support.trained import cached, download

_PHONEMES = "ðə nˈɛtwɜːk ɪz ɹˈaɪt ɔnðə dˈɛsktɑːp, ænd ɹˈɔŋ ɔnðə bˈoːɹd."  # noqa: RUF001
_WHISPER = "config.json generation_config.json preprocessor_config.json tokenizer.json tokenizer_config.json"
_WHISPER += " vocab.json merges.txt model.safetensors"
# Each group is a folder beside PyTorch's environment.
_FOR_OPTIMUM = (
    "optimum==2.1.0 optimum-onnx==0.1.0 transformers==4.57.6 tokenizers==0.22.2 huggingface-hub==0.36.2",
    "requests==2.34.2 urllib3==2.8.1 certifi charset-normalizer==3.5.3",
)


def sentence():
    """ "The network is right on the desktop, and wrong on the board", in Piper's voice with its noise off."""

    def speak(path):
        import onnxruntime

        numbers = json.loads(Path(download(deployed.PIPER[0], f"{deployed.PIPER[1]}.json")).read_text())
        marks = f"^{'_'.join(['', *_PHONEMES, ''])}$"
        ids = np.int64([[number for mark in marks for number in numbers["phoneme_id_map"][mark]]])
        feeds = {"input": ids, "input_lengths": np.int64([ids.size]), "scales": np.float32([0, 1, 0])}
        sound = onnxruntime.InferenceSession(deployed.piper()[0]).run(None, feeds)[0]
        with wave.open(str(path), "wb") as file:
            file.setparams((1, 2, numbers["audio"]["sample_rate"], 0, "NONE", ""))
            file.writeframes((np.clip(sound, -1, 1) * 32767).astype("<i2").tobytes())

    return cached("sentence.wav", speak)


def whisper():
    def export(folder):
        python = python_with(*TORCH_2)
        beside = [packages_for(python, *group.split()) for group in (*_FOR_OPTIMUM, *deployed.FOR_THE_BUILDER)]
        source = [Path(download("openai/whisper-tiny", name)) for name in _WHISPER.split()][-1].parent
        command = [python, "-m", "optimum.exporters.onnx", "-m", source, folder]
        command += ["--task", "automatic-speech-recognition-with-past"]
        env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, beside)), "HF_HUB_DISABLE_TELEMETRY": "1"}
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr[-3000:]

    return cached("whisper-tiny", export)
