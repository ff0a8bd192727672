"""ExecuTorch's releases. Each asks for its own torch."""

from packaging.version import Version

from opblame.errors import UsageError
from opblame.targets.recipes import Recipe, pythons


def recipe(version: Version, device: str) -> Recipe:
    if version < Version("1.0"):
        raise UsageError(
            f"opblame installs ExecuTorch from 1.0 on, and not {version}. Name an environment with --python."
        )
    return Recipe(package="executorch", pythons=pythons(10, 12), beside=["torch"], installer="pip")
