"""TFLite's releases. It has been shipped in three packages, whose numbers only partly tell them apart."""

from packaging.version import Version

from opblame.errors import UsageError
from opblame.targets.recipes import Recipe, pythons, row_for

# From this release on. TensorFlow 2.0 to 2.4 share their numbers with LiteRT, and come through --python.
_RECIPES = {
    "2.15": Recipe(package="tensorflow-cpu", pythons=pythons(9, 12), beside=()),
    "2.12": Recipe(package="tflite-runtime", pythons=pythons(8, 11), beside=["numpy<2"]),
    "2.5": Recipe(package="tflite-runtime", pythons=pythons(7, 10), beside=["numpy<1.24"]),
    "2": Recipe(package="ai-edge-litert", pythons=pythons(10, 13)),
    "1.9": Recipe(package="tensorflow", pythons=["3.6"], beside=["numpy<1.17", "protobuf<3.20"]),
    "1.5": None,
    "1": Recipe(package="ai-edge-litert", pythons=pythons(9, 12)),
}


def recipe(version: Version, device: str) -> Recipe:
    found = row_for(version, _RECIPES)
    if found is None:
        raise UsageError(f"TFLite {version} has no interpreter for Python. Name TensorFlow 1.9 or a later release.")
    return found
