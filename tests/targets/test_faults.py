"""Crashes, hangs and interruptions, on the stand-in runtime."""

import os
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.workers import echo, eventually, is_running, onnx_example

from opblame.clock import Clock
from opblame.errors import OutOfTime, TargetError
from opblame.model.package import Blob
from opblame.targets.failures import OutOfMemory
from opblame.targets.patience import Patience

X = {"x": np.ones(2, np.float32)}


def attempt(target, fault=None, **options):
    return target.run(echo("x"), X, options={"fault": fault, **options})


def all_ended(pids):
    return eventually(lambda: not any(map(is_running, pids.read_text().split())))


def test_what_a_runtime_prints_is_the_log_and_it_cannot_read_the_link(start):
    target = start()
    lines = attempt(target, "noise").log.splitlines()
    assert sorted(lines) == ["from C \ufffd", "from Python", "read 0 bytes"]
    assert attempt(target).log == ""
    flood = attempt(target, "noise", bytes=1_000_000).log
    assert len(flood) < 70_000 and "read 0 bytes" in flood


def test_refusals_are_outcomes_and_our_own_faults_are_not(start):
    target = start()
    refused, built = attempt(target, "refuse"), attempt(target, "build")
    assert (refused.status, refused.message, refused.stage) == ("refused", "no such op", "load")
    assert (built.status, built.details["layers"]) == ("built", 3)
    with pytest.raises(TargetError, match=r"(?s)says nothing about planted.*our own mistake"):
        attempt(target, "bug")
    assert attempt(target).status == "ran"


def test_damage_from_an_earlier_trial_does_not_condemn_the_next(start):
    target = start()
    attempt(target, "damage")
    innocent = attempt(target)
    assert (innocent.status, innocent.crashed_before) == ("ran", "killed by SIGSEGV")
    assert attempt(target, "segfault").status == "crashed"


def test_a_death_in_the_middle_of_an_answer_leaves_the_link_in_step(start):
    target = start()
    assert attempt(target, "die while answering").signal == "SIGALRM"
    assert attempt(target).status == "ran"


def test_lack_of_memory_is_not_a_fault_of_the_model(start):
    target = start("planted:gpu")
    with pytest.raises(OutOfMemory, match="memory"):
        attempt(target, "kill")
    with pytest.raises(OutOfMemory, match="Stop whatever else"):
        attempt(target, "refuse", message="CUDA out of memory. Tried to allocate 2.00 GiB")
    absurd = "Failed to allocate memory for requested buffer of size 18446744073709551360"
    assert attempt(target, "refuse", message=absurd).status == "refused"


def test_a_gpu_error_that_sticks_gets_a_fresh_process(start):
    target = start("planted:gpu")
    before = target.call("inspect")["pid"]
    attempt(target, "refuse", message="CUDA error: an illegal memory access was encountered")
    assert target.call("inspect")["pid"] != before


def test_a_hang_is_an_outcome_but_many_slow_runs_are_not(start, monkeypatch, tmp_path):
    monkeypatch.setenv("OPBLAME_HANG_SECONDS", "1")
    target = start()
    hung = target.call("inspect")["pid"]
    assert attempt(target, "hang", pids=str(tmp_path / "pids")).status == "hung"
    assert not is_running(hung)
    assert target.run(echo("x"), X, runs=15, options={"fault": "slow"}).status == "ran"


def test_patience_grows_with_slow_trials_and_shrinks_in_the_search_for_a_hang():
    patience = Patience(Clock(600), 1)
    assert patience.limit(1000) == 120
    patience.hung(1000)
    assert (patience.limit(500), patience.limit(2000)) == (30, 120)
    patience.finished(10)
    assert patience.limit(500) == 200


@pytest.mark.parametrize("ending", ["close", "terminate", "kill"])
def test_an_interrupted_trial_leaves_nothing(start, tmp_path, ending):
    target, pids = start(), tmp_path / "pids"
    seen = target.call("inspect")
    with ThreadPoolExecutor() as pool:
        trial = pool.submit(attempt, target, "hang", pids=str(pids))
        assert eventually(pids.exists)
        if ending == "close":
            target.close()
        else:
            os.kill(seen["supervisor"], signal.SIGTERM if ending == "terminate" else signal.SIGKILL)
        with pytest.raises(TargetError, match={"close": "closed", "terminate": "ended", "kill": "memory"}[ending]):
            trial.result()
    assert eventually(lambda: not is_running(seen["pid"]) and not is_running(seen["supervisor"]))
    if ending == "kill":  # Nothing of ours ran that could have tidied up.
        os.kill(int(pids.read_text().split()[2]), signal.SIGKILL)
        shutil.rmtree(seen["folder"])
    assert all_ended(pids) and not Path(seen["folder"]).exists()


def test_a_spent_budget_ends_the_trial_and_leaves_nothing(start, tmp_path):
    clock, pids = Clock(300), tmp_path / "pids"
    target = start(clock=clock)
    seen = target.call("inspect")
    clock.seconds = clock.spent + 0.5
    with pytest.raises(OutOfTime):
        attempt(target, "hang", pids=str(pids))
    assert not is_running(seen["pid"]) and not Path(seen["folder"]).exists()
    assert target.label == "planted 1.2.3 (cpu)" and target.cost.target_runs == 1


def test_a_full_disk_has_its_message_and_the_link_survives(start):
    # A limit on file size stands in for a full disk.
    target = start(via="""sh -c 'ulimit -f 1000; exec "$@"' -""", python=sys.executable)
    with pytest.raises(TargetError, match=r"disk on .* is full.*TMPDIR"):
        target.call("inspect", {"a": Blob(bytes(5_000_000)), "b": Blob(b"b")})
    assert attempt(target).status == "ran"


def test_a_crash_on_import_is_not_a_trial(start):
    with pytest.raises(TargetError, match=r"Importing planted .* SIGILL\. This build needs instructions"):
        attempt(start("planted:sigill"))


def test_a_python_without_ctypes_runs_trials(start, tmp_path):
    (tmp_path / "ctypes.py").write_text("raise ImportError('left out of this build')")
    target = start("onnxruntime", env={"PYTHONPATH": str(tmp_path)})
    graph, feeds, _ = onnx_example()
    assert target.run(graph, feeds, options={"marker": 0x5A}).status == "ran"
