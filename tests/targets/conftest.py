import contextlib

import pytest
from support.sshd import running_sshd
from support.workers import plant_runtime

from opblame.clock import Clock
from opblame.request import Side
from opblame.targets.connect import connect


@pytest.fixture(scope="session")
def sshd(tmp_path_factory):
    with running_sshd(tmp_path_factory.mktemp("sshd")) as server:
        yield server


@pytest.fixture
def start(monkeypatch):
    """Connects to a target, by default the stand-in runtime, and closes it after the test."""
    plant_runtime(monkeypatch)
    with contextlib.ExitStack() as stack:

        def start(spec="planted", clock=None, python=None, **side):
            side = Side(spec=spec, python=python and str(python), **side)
            return stack.enter_context(connect(side, clock or Clock(300)))

        yield start
