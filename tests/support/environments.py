"""Pinned environments, built on first use and kept between test runs. Tests that use them are marked slow.

python = python_with(*TENSORFLOW_1_9)
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import uv
from filelock import FileLock

from opblame.clock import Clock
from opblame.targets.environments import find_python

HOME = Path.home() / ".cache" / "opblame-cases"

ONNXRUNTIME_1_2 = ("3.7", "onnxruntime==1.2.0", "numpy==1.19.5", "protobuf==3.20.3")
ONNXRUNTIME_1_7 = ("3.7", "onnxruntime==1.7.0", "numpy==1.19.5", "protobuf==3.20.3")
ONNXRUNTIME_1_10 = ("3.6", "onnxruntime==1.10.0", "numpy==1.19.5")
ONNXRUNTIME_1_11 = ("3.9", "onnxruntime==1.11.1", "numpy==1.23.5")
ONNXRUNTIME_1_12 = ("3.10", "onnxruntime==1.12.1", "numpy==1.23.5")
ONNXRUNTIME_1_20 = ("3.11", "onnxruntime==1.20.1", "numpy==1.26.4")
ONNXRUNTIME_1_32 = ("3.11", "onnxruntime==1.32.0", "numpy==2.4.6")
ONNXRUNTIME_WEBGPU = ("3.11", "onnxruntime-webgpu==1.27.0", "numpy==2.4.6")
ONNXRUNTIME_QNN = ("3.11", "onnxruntime==1.32.0", "onnxruntime-qnn==2.7.0", "numpy==2.4.6")
MNN_3_4 = ("3.11", "MNN==3.4.1", "numpy==2.4.6")
MNN_3_6 = ("3.11", "MNN==3.6.1", "numpy==2.4.6")
NCNN_JANUARY = ("3.11", "ncnn==1.0.20260114", "pnnx==20260112", "numpy==2.4.6", "--no-deps")
NCNN = ("3.11", "ncnn==1.0.20261020", "pnnx==20261020", "numpy==2.4.6", "--no-deps")
OPENCV_4_8 = ("3.11", "opencv-python-headless==4.8.0.76", "numpy==1.26.4")
OPENCV_5 = ("3.11", "opencv-python-headless==5.1.0.95", "numpy==2.4.6")
OPENVINO_2024 = ("3.11", "openvino==2024.2.0", "numpy==1.26.4", "packaging==26.4")
OPENVINO_2026 = ("3.11", "openvino==2026.5.1", "numpy==2.4.6", "packaging==26.4")
TENSORFLOW_1_9 = ("3.6", "tensorflow==1.9.0", "numpy==1.14.5")
TENSORFLOW_1_9_PYTHON_2 = ("2.7", "tensorflow==1.9.0", "numpy==1.14.5")
TENSORFLOW_1_9_PYTHON_3_5 = ("3.5", "tensorflow==1.9.0", "numpy==1.14.5")
TENSORFLOW_1_12 = ("3.6", "tensorflow==1.12.0", "numpy==1.16.6")
TENSORFLOW_2 = ("3.11", "tensorflow-cpu==2.22.0")
LITERT = ("3.11", "ai-edge-litert==2.4.1")
TENSORRT_RTX = ("3.11", "tensorrt-rtx-cu12-bindings==1.7.1.116", "tensorrt-rtx-cu12-libs==1.7.1.116", "numpy==2.4.6")
TORCH_1_0 = ("3.6", "torch==1.0.0", "numpy==1.19.5")
TORCH_1_4_PYTHON_2 = ("2.7", "torch==1.4.0", "numpy==1.16.6", "future", "typing")
TORCH_2 = ("3.11", "torch==2.13.0", "numpy==2.4.6")


def python_with(version: str, *pins: str) -> Path:
    home = HOME / "-".join([version, *pins]).replace("==", "")
    python = home / "bin" / "python"
    HOME.mkdir(parents=True, exist_ok=True)
    with FileLock(HOME / f".{home.name}.lock"):
        if not (home / "ready").exists():
            shutil.rmtree(home, ignore_errors=True)
            for step in _steps(version, list(pins), home, python):
                subprocess.run(step, check=True, stdin=subprocess.DEVNULL)
            (home / "ready").touch()
    return python


def packages_for(python: Path, *pins: str) -> Path:
    """A folder for that Python's PYTHONPATH, with these packages and none of their dependencies."""
    version = python.parents[1].name.partition("-")[0]
    home = HOME / "-".join(["beside", version, *pins]).replace("==", "")
    install = [uv.find_uv_bin(), "pip", "install", "-p", python]
    if version in ("2.7", "3.5", "3.6"):
        install = [python, "-m", "pip", "install", "--prefer-binary"]
    with FileLock(HOME / f".{home.name}.lock"):
        if not (home / "ready").exists():
            shutil.rmtree(home, ignore_errors=True)
            subprocess.run([*install, "-q", "--no-deps", "--target", home, *pins], check=True, stdin=subprocess.DEVNULL)
            (home / "ready").touch()
    return home


def from_conda(package):
    """A prefix with that package of conda-forge."""
    home = HOME / re.sub(r"[^\w.-]", "", package)
    HOME.mkdir(parents=True, exist_ok=True)
    with FileLock(HOME / f".{home.name}.lock"):
        if not (home / "ready").exists():
            shutil.rmtree(home, ignore_errors=True)
            create = ["micromamba", "create", "-q", "-y", "-p", home, "-c", "conda-forge", package]
            subprocess.run(create, check=True, stdin=subprocess.DEVNULL)
            (home / "ready").touch()
    return home


def software_vulkan() -> dict[str, str]:
    """The variables that make Mesa's lavapipe the GPU. The loader is Debian's libvulkan1."""
    home = from_conda("mesa-lavapipe")
    return {"VK_ICD_FILENAMES": str(home / "share/vulkan/icd.d/lvp_icd.x86_64.json"), "XDG_RUNTIME_DIR": str(home)}


def _steps(version, pins, home, python):
    pip = [python, "-m", "pip", "install", "-q"]
    install = [*pip, "--prefer-binary", "--no-compile", *pins]
    if version == "3.5":
        create = ["micromamba", "create", "-q", "-y", "-p", home, "-c", "conda-forge", "python=3.5", "pip"]
        return [create, install]
    base = find_python(version, Clock())
    if base is None:
        raise FileNotFoundError(f"This test needs Python {version}. Install it with pyenv or uv.")
    if version == "2.7":
        # The last virtualenv that makes environments for 2.7.
        virtualenv = [uv.find_uv_bin(), "tool", "run", "-q", "-p", sys.executable, "virtualenv==20.21.1"]
        return [[*virtualenv, "-q", "-p", base, home], install]
    if version == "3.6":  # Its own pip misreads today's wheels.
        return [[base, "-m", "venv", home], [*pip, "pip==21.3.1"], install]
    if pins[0].startswith("torch==2"):  # pip can be set up to find the CPU build.
        return [[base, "-m", "venv", home], install]
    without_telemetry = ["--no-deps"] * pins[0].startswith("openvino")
    return [
        [uv.find_uv_bin(), "venv", "-q", "--no-project", "-p", base, home],
        [uv.find_uv_bin(), "pip", "install", "-q", "-p", python, *without_telemetry, *pins],
    ]
