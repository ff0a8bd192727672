"""OpenVINO's releases."""

from packaging.version import Version

from opblame.errors import UsageError
from opblame.targets.recipes import Recipe, pythons, row_for

# From this release on: the oldest and newest Python 3 that has wheels.
_PYTHONS = {
    "2025.4": (10, 14),
    "2025": (9, 12),
    "2024.1": (9, 12),
    "2023": (8, 11),
    "2022.3": (7, 10),
    "2022": (6, 9),
}


def recipe(version: Version, device: str) -> Recipe:
    span = row_for(version, _PYTHONS)
    if span is None:
        raise UsageError(f"OpenVINO {version} is too old: opblame drives releases from 2022.1 on.")
    numpy = "numpy" if version >= Version("2025.4") else "numpy<2" if version >= Version("2023") else "numpy<1.24"
    # Its only other dependency is its telemetry.
    return Recipe(package="openvino", pythons=pythons(*span), beside=[numpy, "packaging"], no_deps=True)
