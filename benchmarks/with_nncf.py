"""NNCF's accuracy-aware quantisation with its defaults, in an environment of its own.

usage: with_nncf.py ORIGINAL SAMPLES_FOLDER LOSS ALLOW RESULT
"""

import os
import sys
from pathlib import Path

os.environ.update(NNCF_CI="1", ORT_DISABLE_TELEMETRY="1")
sys.modules["openvino_telemetry"] = None

import losses
import nncf
import numpy as np
import onnx
import onnxruntime

original, folder, loss, allow, result = sys.argv[1:]
samples = [dict(np.load(path)) for path in sorted(Path(folder).glob("*.npz"))]
session = onnxruntime.InferenceSession(original)
items = [(feeds, {"y": session.run(None, feeds)[0]}) for feeds in samples]


def validate(model, chosen):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    kept = [1 - getattr(losses, loss)({"y": session.run(None, feeds)[0]}, true) for feeds, true in chosen]
    return float(np.mean(kept)), kept


data = nncf.Dataset(items, lambda item: item[0])
onnx.save(nncf.quantize_with_accuracy_control(onnx.load(original), data, data, validate, max_drop=float(allow)), result)
