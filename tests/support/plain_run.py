"""Runs a case on ONNX Runtime without opblame, and prints the share of its runs that miss expected.npz.

usage: plain_run.py CASE_FOLDER
"""

import json
import os
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy as np
import onnxruntime


def share_of_wrong_runs(folder):
    case, options = json.loads((folder / "case.json").read_text()), onnxruntime.SessionOptions()
    for key, value in case["target"]["set"].items():
        is_level = key == "graph_optimization_level"
        setattr(options, key, getattr(onnxruntime.GraphOptimizationLevel, value) if is_level else value)
    session = onnxruntime.InferenceSession(str(folder / case["model"]), options, providers=["CPUExecutionProvider"])
    feeds, expected = dict(np.load(folder / "inputs.npz")), dict(np.load(folder / "expected.npz"))

    def is_right():
        pairs = zip(session.run(list(expected), feeds), expected.values(), strict=True)
        return all(np.abs(found - true).max() <= 1e-4 * np.abs(true).max() for found, true in pairs)

    return np.mean([not is_right() for _ in range(case.get("runs", 1))])


if __name__ == "__main__":
    print(share_of_wrong_runs(Path(sys.argv[1])))
