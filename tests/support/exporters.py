"""Real exports. What an exporter needs beyond its framework lies in a folder beside the pinned environment."""

import os
import shutil
import subprocess

import uv
from filelock import FileLock
from support.environments import HOME

FOR_TORCH = ("onnx==1.24.0", "onnx-ir==1.2.0", "onnxscript==0.7.2", "ml-dtypes==0.7.0", "protobuf==7.37.1", "packaging")
FOR_TENSORFLOW = ("onnx==1.24.0", "tf2onnx==1.17.0")


def run_exporter(python, pins, script, *arguments):
    folder = HOME / "-".join(["beside", *pins]).replace("==", "")
    with FileLock(HOME / f".{folder.name}.lock"):
        if not (folder / "ready").exists():
            shutil.rmtree(folder, ignore_errors=True)
            install = [uv.find_uv_bin(), "pip", "install", "-q", "-p", python, "--no-deps", "--target", folder, *pins]
            subprocess.run(install, check=True, stdin=subprocess.DEVNULL)
            (folder / "ready").touch()
    env = {**os.environ, "PYTHONPATH": str(folder), "OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": ""}
    done = subprocess.run([python, script, *arguments], env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
