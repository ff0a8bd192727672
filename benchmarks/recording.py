"""What `opblame record` adds to an application that runs ResNet-50 1,000 times, start-up and saving included.

usage: python benchmarks/recording.py
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

import numpy as np
from support import trained

APP = """
import sys, numpy, onnxruntime
session, images = onnxruntime.InferenceSession(sys.argv[1]), numpy.load(sys.argv[2])
for index in range(int(sys.argv[3])):
    session.run(None, {"image": images[index % len(images)][None]})
"""


def measure(inferences: int = 1000) -> float:
    """Recorded over plain, in wall time. The order plain, recorded, recorded, plain cancels a steady drift."""
    with tempfile.TemporaryDirectory() as folder:
        np.save(images := Path(folder, "images.npy"), trained.photographs(8)["image"])
        plain = [sys.executable, "-c", APP, trained.resnet50(), images, str(inferences)]
        recorded = [sys.executable, "-m", "opblame", "record", "--out", Path(folder, "out"), "--", *plain]
        seconds = [_seconds(command) for command in (plain, recorded, recorded, plain)]
        assert Path(folder, "out/model-1/call-4-output-0.npy").exists(), "Nothing was recorded."
    return (seconds[1] + seconds[2]) / (seconds[0] + seconds[3])


def _seconds(command):
    started = time.perf_counter()
    subprocess.run(command, check=True, env={**os.environ, "ORT_DISABLE_TELEMETRY": "1"}, stderr=subprocess.DEVNULL)
    return time.perf_counter() - started


if __name__ == "__main__":
    print(f"Recorded over plain: {measure():.3f}")
