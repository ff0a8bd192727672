"""Builds and caches an environment that holds one release of a runtime."""

from __future__ import annotations

import contextlib
import math
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from opblame.clock import Clock
from opblame.errors import OutOfTime, TargetError, UsageError
from opblame.model.plugins import runtime_named
from opblame.request import Progress
from opblame.targets.failures import quoted
from opblame.targets.recipes import Recipe
from opblame.targets.spec import Spec, is_release

_VERSION_OF = (
    "import sys\ntry: from importlib.metadata import version\n"
    "except ImportError: import pkg_resources; version = lambda name: pkg_resources.get_distribution(name).version\n"
    "print(version(sys.argv[1]))"
)


class NotInstallable(TargetError):
    """No environment could be built for this release."""


class _StepFailed(Exception):
    pass


def cache_folder() -> Path:
    if chosen := os.environ.get("OPBLAME_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "opblame"


def python_for(spec: Spec, clock: Clock, progress: Progress) -> Path:
    facts = runtime_named(spec.runtime)
    if facts.recipe is None or spec.version is None:
        raise UsageError(
            f"opblame cannot install {spec.runtime}. Install it yourself and name its Python with --python."
        )
    recipe: Recipe = facts.recipe.get()(spec.version, spec.device or facts.default_device)
    home = cache_folder() / "environments-1" / f"{recipe.package}-{spec.version}"
    python = home / "bin" / "python"

    def is_ready() -> bool:
        # The link dangles once the Python that it was made from is removed.
        return (home / "ready").exists() and python.exists()

    if is_ready():
        return python
    progress(f"Installing {recipe.package} {spec.version} (first use only)")
    try:
        home.parent.mkdir(parents=True, exist_ok=True)
        with _locked(home.with_name(f"{home.name}.lock"), clock):
            if not is_ready():
                _build(home, spec, recipe, clock)
    except OSError as error:
        raise TargetError(f"{home} cannot be written: {error.strerror}. Set OPBLAME_CACHE to another folder.") from None
    return python


@contextlib.contextmanager
def _locked(path: Path, clock: Clock) -> Iterator[None]:
    from filelock import FileLock, Timeout

    try:
        with FileLock(path, timeout=max(clock.left, 0) if math.isfinite(clock.left) else -1):
            yield
    except Timeout:
        raise OutOfTime from None


def _build(home: Path, spec: Spec, recipe: Recipe, clock: Clock) -> None:
    assert spec.version
    complaints: list[str] = []
    for base in _interpreters(recipe.pythons, clock):
        shutil.rmtree(home, ignore_errors=True)
        try:
            numbers = (*spec.version.release, 0)[:3]
            is_short = len(spec.version.release) < recipe.parts
            release = "{}.{}.{}.*".format(*numbers) if is_short else spec.version
            _install(home, base, recipe, f"{recipe.package}=={release}", clock)
            found = _run([home / "bin" / "python", "-I", "-c", _VERSION_OF, recipe.package], clock)
            if not is_release(found, spec.version):
                raise _StepFailed(f"the installer gave {found} instead")
            (home / "ready").touch()
            return
        except _StepFailed as error:
            complaints.append(str(error))
        finally:
            if not (home / "ready").exists():
                shutil.rmtree(home, ignore_errors=True)
        if "there is no version of" in " ".join(complaints[-1].split()):
            break
    if not complaints:
        raise NotInstallable(
            f"{recipe.package} {spec.version} needs Python {' or '.join(recipe.pythons)}, and none was found. "
            f"Install one (`uv python install {recipe.pythons[0]}`, or pyenv), or name an environment with --python."
        )
    raise NotInstallable(
        f"{recipe.package} {spec.version} could not be installed. Check that the release exists for this machine and "
        f"that the package index can be reached, or name an environment with --python.{quoted(complaints[0], 5)}"
    )


def _install(home: Path, base: str, recipe: Recipe, pin: str, clock: Clock) -> None:
    python, packages = home / "bin" / "python", [*(["--no-deps"] if recipe.no_deps else []), pin, *recipe.beside]
    if recipe.installer == "pip" and _pip_has_other_sources(base, clock):
        _run([base, "-m", "venv", home], clock)
        _run([python, "-m", "pip", "install", "-q", "--prefer-binary", "--no-compile", *packages], clock)
        return
    _run([_uv(), "venv", "-q", "--no-project", "-p", base, home], clock)
    if _run([python, "-I", "-c", "import sys; print(sys.version_info < (3, 8))"], clock) == "True":
        packages.append("setuptools")  # For pkg_resources, which tells the version there.
    wheels = [f"--only-binary={name}" for name in (recipe.package, "numpy", "grpcio", "h5py")]
    _run([_uv(), "pip", "install", "-q", "-p", python, *wheels, *packages], clock)


def _pip_has_other_sources(python: str, clock: Clock) -> bool:
    try:
        configuration = _run([python, "-m", "pip", "config", "list"], clock)
    except _StepFailed:
        return False
    return "find-links" in configuration or "index-url" in configuration


def _interpreters(versions: Sequence[str], clock: Clock) -> Iterator[str]:
    """Those that are installed, opblame's own first; if there is none, one that uv downloads."""
    own = f"{sys.version_info.major}.{sys.version_info.minor}"
    any_found = own in versions
    if any_found:
        yield sys.executable
    for version in versions:
        if version != own and (found := find_python(version, clock)):
            any_found = True
            yield found
    if not any_found:
        with contextlib.suppress(_StepFailed):
            _run([_uv(), "python", "install", "-q", "--no-bin", versions[0]], clock)
        if found := find_python(versions[0], clock):
            yield found


def find_python(version: str, clock: Clock) -> str | None:
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    for python in sorted(pyenv.glob(f"versions/{version}.*/bin/python")):
        return str(python)
    try:
        return _run([_uv(), "python", "find", "--no-project", "--system", "--no-python-downloads", version], clock)
    except _StepFailed:
        return None


def _uv() -> str:
    import uv

    return uv.find_uv_bin()


def _run(command: Sequence[str | Path], clock: Clock) -> str:
    clock.check()
    timeout = clock.left if math.isfinite(clock.left) else None
    try:
        # From the root, so that the uv settings of whatever project the user is in do not apply.
        done = subprocess.run(
            command,
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        raise OutOfTime from None
    if done.returncode:
        raise _StepFailed(done.stderr or done.stdout)
    return done.stdout.strip()
