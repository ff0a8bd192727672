"""OpenCV's releases. Its wheels add a fourth number, which may be left out."""

from packaging.version import Version

from opblame.errors import UsageError
from opblame.targets.recipes import Recipe, pythons, row_for

# From this release on: the oldest and newest Python 3 that has wheels, and the numpy that they were built for.
_BUILDS = {
    "4.10.0.84": (9, 14, "numpy"),
    "4.5.5": (7, 12, "numpy<2"),
    "4.4.0.46": (6, 9, "numpy<2"),
    "4.1.2": (6, 8, "numpy<2"),
}


def recipe(version: Version, device: str) -> Recipe:
    if (build := row_for(version, _BUILDS)) is None:
        raise UsageError(f"OpenCV {version} is too old: opblame installs releases from 4.1.2 on.")
    oldest, newest, numpy = build
    return Recipe(package="opencv-python-headless", pythons=pythons(oldest, newest), beside=[numpy], parts=4)
