"""An application with a common slip: without --divide its pixels stay in 0 to 255."""

import os
import sys
from pathlib import Path

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

pixels = np.random.default_rng(0).integers(256, size=(1, 3, 16, 16)).astype(np.float32)
if "--divide" in sys.argv:
    pixels /= 255
session = onnxruntime.InferenceSession(Path(__file__).with_name("pad_avgpool.onnx"))
print(session.run(None, {"image": pixels})[0].ravel())
