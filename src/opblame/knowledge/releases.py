"""The releases of a runtime, as the installer's own package index lists them."""

from __future__ import annotations

import contextlib
import math
import re
import subprocess
from collections.abc import Iterator

from packaging.version import Version

from opblame.budget import Budget
from opblame.errors import BudgetSpent, TargetError, UsageError
from opblame.targets.failures import quoted
from opblame.targets.runtimes import facts_of

# uv has no command that lists releases, so it is asked for the newest one below a bound, again and again.
# A universal resolution from Python 3.6 up sees the releases of every Python.
_RESOLVE = "pip compile - -q --no-deps --no-header --no-annotate --universal --python-version 3.6 --only-binary :all:"


def releases_between(runtime: str, device: str, first: Version, last: Version | None, budget: Budget) -> list[Version]:
    """Final releases that have wheels and are not yanked, oldest first. An end such as 1.22 takes in 1.22.1."""
    facts = facts_of(runtime)
    if facts.recipe is None:
        raise UsageError(f"opblame cannot install {runtime}. Run repro.py yourself under each release that you have.")
    # A runtime may have changed its package's name on the way.
    packages = set()
    for end in (first, last or Version("9999")):
        with contextlib.suppress(UsageError):
            packages.add(facts.recipe(end, device).package)
    bound = "" if last is None else f",<={last}" if len(last.release) > 2 else f",<{_after(last)}"
    listed = (_listed(package, f">={first}{bound}", budget) for package in sorted(packages or {facts.package}))
    return sorted({release for releases in listed for release in releases})


def _after(series: Version) -> str:
    return ".".join(map(str, (*series.release[:-1], series.release[-1] + 1)))


def _listed(package: str, span: str, budget: Budget) -> Iterator[Version]:
    below = ""
    while found := _newest(f"{package}{span}{below}", budget):
        if not found.is_prerelease:
            yield Version(found.public)
        below = f",<{found.public}"


def _newest(requirement: str, budget: Budget) -> Version | None:
    import uv

    budget.check()
    try:
        done = subprocess.run(
            [uv.find_uv_bin(), *_RESOLVE.split()],
            input=requirement,
            cwd="/",  # As for installing: the settings of whatever project the user is in do not apply.
            capture_output=True,
            text=True,
            errors="replace",
            timeout=budget.left if math.isfinite(budget.left) else None,
        )
    except subprocess.TimeoutExpired:
        raise BudgetSpent from None
    if done.returncode and "No solution found" not in done.stderr:
        raise TargetError(
            "The releases could not be listed. Check that uv can reach its package index (UV_DEFAULT_INDEX names "
            f"another).{quoted(done.stderr, 5)}"
        )
    return max(map(Version, re.findall(r"^[\w.-]+==([\w.+!]+)", done.stdout, re.MULTILINE)), default=None)
