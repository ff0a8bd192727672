"""`RUNTIME[==VERSION][:DEVICE]`."""

import difflib
import re
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

from opblame.errors import UsageError
from opblame.model.plugins import runtimes

_SPEC = re.compile(r"(?P<runtime>[\w.-]+)(?:==(?P<version>[^:=\s]+))?(?::(?P<device>[^=\s]+))?")


@dataclass(frozen=True)
class Spec:
    runtime: str
    version: Version | None = None
    device: str | None = None


def parse(text: str) -> Spec:
    match = _SPEC.fullmatch(text.strip())
    if not match:
        raise UsageError(
            f"'{text}' is not a target. Write RUNTIME[==VERSION][:DEVICE], such as onnxruntime==1.20.1 or torch:cuda."
        )
    runtime, known = match["runtime"].lower(), runtimes()
    if runtime not in known:
        close = difflib.get_close_matches(runtime, known, 1)
        hint = f"Did you mean {close[0]}?" if close else f"Choose from {', '.join(known)}, or name it in opblame.toml."
        raise UsageError(f"There is no runtime or named target '{match['runtime']}'. {hint}")
    try:
        return Spec(runtime, Version(match["version"]) if match["version"] else None, match["device"])
    except InvalidVersion:
        raise UsageError(
            f"'{match['version']}' in '{text}' is not a version. Name one release, as in ==1.20.1."
        ) from None


def release_in(found: str) -> Version | None:
    """The release that a runtime's own version string names. Builds add suffixes: 2.1.0+cpu, 1.8.0a0+37c1f4a."""
    numbers = re.match(r"\d+(\.\d+)*", found)
    return Version(numbers[0]) if numbers else None


def is_release(found: str, wanted: Version) -> bool:
    if (named := release_in(found)) is None:
        return False
    release, length = named.release, max(len(wanted.release), 3)
    shared = max(3, min(length, len(release)))
    return (*release, 0, 0)[:shared] == (*wanted.release, 0, 0)[:shared]
