"""MNN's releases. Each has its converter inside."""

from packaging.version import Version

from opblame.errors import UsageError
from opblame.targets.recipes import Recipe, pythons


def recipe(version: Version, device: str) -> Recipe:
    if version < Version("3"):
        raise UsageError(f"MNN {version} is too old: opblame installs releases from 3.0 on.")
    return Recipe(package="MNN", pythons=pythons(8, 13 if version >= Version("3.2") else 12), no_deps=True)
