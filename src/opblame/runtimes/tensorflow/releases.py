"""TensorFlow's releases."""

import platform
import sys

from packaging.version import Version

from opblame.errors import UsageError
from opblame.targets.recipes import Recipe, pythons, row_for

# From this release on: the oldest and newest Python 3 that has wheels, and what its own requirements fail to cap.
_RELEASES = {
    "2.21": (10, 13, ()),
    "2.20": (9, 13, ()),
    "2.18": (9, 12, ()),
    "2.16": (9, 12, ("numpy<2",)),
    "2.14": (9, 11, ("numpy<2",)),
    "2.12": (8, 11, ("numpy<1.24",)),
    "2.8": (7, 10, ("numpy<1.24", "protobuf<3.20")),
    "2.7": (7, 9, ("numpy<1.24", "protobuf<3.20")),
    "2.5": (6, 9, ("numpy<1.20", "protobuf<3.20")),
    "2.2": (6, 8, ("numpy<1.20", "protobuf<3.20")),
    "1.13": (6, 7, ("numpy<1.19", "protobuf<3.20")),
    "1.11": (6, 6, ("numpy<1.17", "protobuf<3.20")),
    "1.8": (6, 6, ("numpy==1.14.5", "protobuf<3.20")),
}


def recipe(version: Version, device: str) -> Recipe:
    found = row_for(version, _RELEASES)
    if found is None:
        raise UsageError(f"TensorFlow {version} is too old: opblame drives releases from 1.8 on.")
    oldest, newest, beside = found
    package = "tensorflow"
    if device.lower() != "cpu":
        package = "tensorflow" if version >= Version("2.1") else "tensorflow-gpu"
    elif version >= Version("2.1") and (sys.platform, platform.machine()) == ("linux", "x86_64"):
        package = "tensorflow-cpu"
    return Recipe(package=package, pythons=pythons(oldest, newest), beside=beside)
