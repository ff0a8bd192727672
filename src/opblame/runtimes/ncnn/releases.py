"""ncnn's releases. Each goes with the last pnnx before it: both are numbered by their date."""

from packaging.version import Version

from opblame.errors import UsageError
from opblame.targets.recipes import Recipe, pythons

_FIRST_PNNX_FOR_ONNX = 20240819


def recipe(version: Version, device: str) -> Recipe:
    if version < Version("1.0.20230223"):
        raise UsageError(f"opblame installs ncnn from 1.0.20230223 on, and not {version}. Name a release by its date.")
    newest = 14 if version.micro >= 20250916 else 12 if version.micro >= 20231027 else 11
    pnnx = f"pnnx<={max(version.micro, _FIRST_PNNX_FOR_ONNX)}"
    # pnnx asks for PyTorch and ncnn for OpenCV, and neither needs it here.
    return Recipe(package="ncnn", pythons=pythons(8, newest), beside=["numpy", pnnx], no_deps=True)
