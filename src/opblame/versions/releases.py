"""The releases of a runtime, as the installer's own package index lists them."""

from __future__ import annotations

import math
import re
import subprocess
from collections.abc import Callable, Iterator

from packaging.version import Version

from opblame.clock import Clock
from opblame.errors import OutOfTime, TargetError, UsageError
from opblame.model.plugins import runtime_named
from opblame.targets.failures import quoted
from opblame.targets.recipes import Recipe

# uv has no command that lists releases, so it is asked for the newest one below a bound, again and again.
# A universal resolution sees the releases for every Python from the given one up, and fails if that one has none.
_RESOLVE = "pip compile - -q --no-deps --no-header --no-annotate --universal --only-binary :all: --python-version"
_PYTHONS = [f"3.{minor}" for minor in range(6, 15)]


def releases_between(runtime: str, device: str, first: Version, last: Version | None, clock: Clock) -> list[Version]:
    """Final releases that have wheels and are not yanked, oldest first. An end such as 1.22 takes in 1.22.1."""
    facts = runtime_named(runtime)
    if facts.recipe is None:
        raise UsageError(f"opblame cannot install {runtime}. Run repro.py yourself under each release that you have.")
    recipe: Callable[[Version, str], Recipe] = facts.recipe.get()

    def package_of(release: Version) -> str | None:
        try:
            return recipe(release, device).package
        except UsageError:
            return None

    parts = max(3, recipe(Version("9999"), device).parts)
    bound = "" if last is None else f"<={last}" if len(last.release) >= parts else f"<{_after(last)}"
    # A runtime may have been shipped in several packages, whose numbers overlap.
    listed: dict[str, list[Version]] = {}
    wanted = {package_of(first) or facts.package, package_of(last or Version("9999")) or facts.package}
    while missing := sorted(wanted - listed.keys()):
        listed[missing[0]] = list(_listed(missing[0], first, bound, clock))
        wanted.update(filter(None, map(package_of, listed[missing[0]])))
    return sorted({each for package, found in listed.items() for each in found if package_of(each) in (package, None)})


def _after(series: Version) -> str:
    return ".".join(map(str, (*series.release[:-1], series.release[-1] + 1)))


def _listed(package: str, first: Version, bound: str, clock: Clock) -> Iterator[Version]:
    for python in _PYTHONS:
        while found := _newest(package + bound, python, clock):
            if found >= first and not found.is_prerelease:
                yield Version(found.public)
            if found <= first:
                return
            bound = f"<{found.public}"


def _newest(requirement: str, python: str, clock: Clock) -> Version | None:
    import uv

    clock.check()
    try:
        done = subprocess.run(
            [uv.find_uv_bin(), *_RESOLVE.split(), python],
            input=requirement,
            cwd="/",  # As for installing: the settings of whatever project the user is in do not apply.
            capture_output=True,
            text=True,
            errors="replace",
            timeout=clock.left if math.isfinite(clock.left) else None,
        )
    except subprocess.TimeoutExpired:
        raise OutOfTime from None
    if done.returncode and "No solution found" not in done.stderr:
        raise TargetError(
            "The releases could not be listed. Check that uv can reach its package index (UV_DEFAULT_INDEX names "
            f"another).{quoted(done.stderr, 5)}"
        )
    return max(map(Version, re.findall(r"^[\w.-]+==([\w.+!]+)", done.stdout, re.MULTILINE)), default=None)
