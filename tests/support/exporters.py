"""Real exports. What an exporter needs beyond its framework lies in a folder beside the pinned environment."""

import os
import subprocess

from support.environments import packages_for

FOR_TORCH = ("onnx==1.24.0", "onnx-ir==1.2.0", "onnxscript==0.7.2", "ml-dtypes==0.6.0", "protobuf==7.37.1", "packaging")
FOR_TENSORFLOW = ("onnx==1.24.0", "tf2onnx==1.17.0")


def run_exporter(python, pins, script, *arguments):
    env = {**os.environ, "PYTHONPATH": str(packages_for(python, *pins)), "OMP_NUM_THREADS": "1"}
    done = subprocess.run([python, script, *arguments], env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
