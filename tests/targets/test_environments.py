import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from packaging.version import Version

from opblame.clock import Clock
from opblame.errors import UsageError
from opblame.model.plugins import runtime_named
from opblame.targets import environments
from opblame.targets.spec import parse


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OPBLAME_CACHE", str(tmp_path))
    return tmp_path


def test_a_release_gets_a_python_and_a_numpy_of_its_time():
    recipe = runtime_named("onnxruntime").recipe.get()
    old, gpu = recipe(Version("1.11.1"), "cpu"), recipe(Version("1.20.1"), "cuda")
    assert (old.package, old.pythons[0], old.beside) == ("onnxruntime", "3.9", ["numpy<1.24"])
    assert gpu.package == "onnxruntime-gpu" and "3.11" in gpu.pythons
    with pytest.raises(UsageError, match="too old"):
        recipe(Version("1.1"), "cpu")


def test_a_missing_python_is_named(monkeypatch):
    monkeypatch.setattr(environments, "_interpreters", lambda versions, clock: iter(()))
    with pytest.raises(environments.NotInstallable, match=r"needs Python 3\.9 or 3\.8"):
        environments.python_for(parse("onnxruntime==1.11.1"), Clock(), print)


@pytest.mark.slow
def test_two_builds_at_once_make_one_environment_that_is_reused(start, cache):
    said = []
    with ThreadPoolExecutor() as pool:
        builds = [pool.submit(environments.python_for, parse("onnxruntime==1.11.1"), Clock(), print) for _ in "ab"]
    (python,) = {build.result() for build in builds}
    assert environments.python_for(parse("onnxruntime==1.11.1"), Clock(), said.append) == python and not said
    target = start("onnxruntime==1.11.1")
    assert target.version == "1.11.1" and target.fingerprint["python"] != sys.version.split()[0]


@pytest.mark.slow
def test_a_release_that_does_not_exist_leaves_no_folder(cache):
    with pytest.raises(environments.NotInstallable, match=r"onnxruntime 1\.20\.77 could not be installed"):
        environments.python_for(parse("onnxruntime==1.20.77"), Clock(), print)
    assert not [path for path in cache.glob("*/*") if path.is_dir()]
