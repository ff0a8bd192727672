"""ONNX Runtime's releases."""

from packaging.version import Version

from opblame.errors import UsageError
from opblame.targets.recipes import Recipe, pythons, row_for

# From this release on: the oldest and newest Python 3 that has wheels.
_PYTHONS = {"1.24": (11, 14), "1.20": (10, 13), "1.17": (8, 12), "1.15": (8, 11), "1.12": (7, 10), "1.7": (6, 9)}
_PYTHONS |= {"1.5": (6, 8), "1.2": (6, 7)}
_PACKAGES = {**dict.fromkeys(("cuda", "gpu", "tensorrt", "trt"), "onnxruntime-gpu"), "webgpu": "onnxruntime-webgpu"}


def recipe(version: Version, device: str) -> Recipe:
    span = row_for(version, _PYTHONS)
    if span is None:
        raise UsageError(f"ONNX Runtime {version} is too old: opblame drives releases from 1.2 on.")
    package = next((name for start, name in _PACKAGES.items() if device.lower().startswith(start)), "onnxruntime")
    # Earlier releases were built against numpy 1, and do not say so.
    beside = ["numpy" if version >= Version("1.19") else "numpy<2" if version >= Version("1.15") else "numpy<1.24"]
    if package == "onnxruntime-gpu" and version >= Version("1.21"):
        beside.append("onnxruntime-gpu[cuda,cudnn]")
    if device.lower().startswith("qnn"):
        beside.append("onnxruntime-qnn>=2")
    return Recipe(package=package, pythons=pythons(*span), beside=beside)
