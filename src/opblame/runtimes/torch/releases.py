"""PyTorch's releases."""

from packaging.version import Version

from opblame.errors import UsageError
from opblame.targets.recipes import Recipe, pythons, row_for

# From this release on: the oldest and newest Python 3 that has wheels.
_PYTHONS = {
    "2.9": (10, 14),
    "2.5": (9, 13),
    "2.2": (8, 12),
    "2.0": (8, 11),
    "1.11": (7, 10),
    "1.7.1": (6, 9),
    "1.4": (6, 8),
    "1.0": (6, 7),
}


def recipe(version: Version, device: str) -> Recipe:
    span = row_for(version, _PYTHONS)
    if span is None:
        raise UsageError(f"PyTorch {version} is too old: opblame drives releases from 1.0 on.")
    # pip's configuration may lead to a build for the CPU alone, which saves gigabytes.
    numpy = "numpy" if version >= Version("2.3") else "numpy<2"
    return Recipe(package="torch", pythons=pythons(*span), beside=[numpy], installer="pip")
