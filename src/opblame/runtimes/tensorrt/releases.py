"""TensorRT's releases. Those numbered 1 are TensorRT-RTX: TensorRT 1 never had Python bindings."""

from packaging.version import Version

from opblame.errors import UsageError
from opblame.targets.recipes import Recipe, pythons


def recipe(version: Version, device: str) -> Recipe:
    if 1 < version.major < 10:
        raise UsageError(
            f"opblame cannot install TensorRT {version}. Install it from NVIDIA or JetPack, and use --python or --ssh."
        )
    # The packages without a suffix hold no code, and have no wheels.
    stem = "tensorrt-rtx-cu12" if version.major <= 1 else "tensorrt-cu12"
    return Recipe(package=f"{stem}-bindings", pythons=pythons(9, 13), beside=[f"{stem}-libs=={version}", "numpy"])
