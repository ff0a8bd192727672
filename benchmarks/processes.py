"""Time and memory of a whole command, with all that it starts."""

import os
import statistics
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

MIB = 2**20
# Installed programs have their bytecode cached, so both tools are timed that way.
ENV = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
ENV["ORT_DISABLE_TELEMETRY"] = "1"


@dataclass(frozen=True)
class Memory:
    """Peaks of resident memory in MiB: of the command's own process, of those below it, and of all at once."""

    own: float
    children: float
    total: float


def run(command, cwd, statuses=(0,), watch=lambda process: process.wait()):
    with tempfile.TemporaryFile() as log:
        process = psutil.Popen(list(map(str, command)), cwd=cwd, env=ENV, stdout=log, stderr=subprocess.STDOUT)
        result = watch(process)
        if process.wait() not in statuses:
            log.seek(0)
            raise RuntimeError(f"{command} exited with {process.returncode}:\n{log.read().decode()[-3000:]}")
    return result


def seconds(command, cwd, statuses=(0,), repeats=3):
    """The median, after a run that warms the caches. With one repeat there is no such run."""
    times = []
    for _ in range(repeats + (repeats > 1)):
        started = time.perf_counter()
        run(command, cwd, statuses)
        times.append(time.perf_counter() - started)
    return statistics.median(times[-repeats:])


def memory(command, cwd, statuses=(0,)):
    def watch(process):
        own = children = total = 0
        while process.poll() is None:
            with suppress(psutil.Error):
                top = process.memory_info().rss
                below = sum(child.memory_info().rss for child in process.children(recursive=True))
                own, children, total = max(own, top), max(children, below), max(total, top + below)
            time.sleep(0.005)
        return Memory(own / MIB, children / MIB, total / MIB)

    return run(command, cwd, statuses, watch)
