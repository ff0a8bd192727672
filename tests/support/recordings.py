"""Recordings for tests: made by the real command, or written down directly."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from opblame.cli.main import main
from opblame.worker.recorder import folder, journal

ROOT = Path(__file__).parents[2]
APPS, MODEL = ROOT / "tests/boundary/apps", ROOT / "examples/pad_avgpool.onnx"
RECORD = [sys.executable, "-m", "opblame", "record"]


def run(*command, **options):
    options.setdefault("input", b"")
    return subprocess.run([str(word) for word in command], capture_output=True, timeout=300, **options)


def record(out, *command, flags=(), **options):
    return run(*RECORD, "--out", out, *flags, "--", *command, **options)


def compared(good, bad, *flags):
    """The exit status and report.json."""
    status = main(["compare", str(good), str(bad), "--out", "compared", *map(str, flags)])
    return status, json.loads(Path("compared/report.json").read_text()) if status != 2 else None


def causes(report):
    return [(finding["cause"], finding["nodes"]) for finding in report["findings"]]


def written(out, *calls, exit=0, by_place=True, **facts):
    """A stand-in for an application. Each call is a pair of mappings: its inputs, and its outputs or None."""
    shutil.rmtree(out, ignore_errors=True)
    folder.begin(str(out), {"exit": exit})
    home, stored = Path(folder.new_model(str(out))), []

    def entries(arrays):
        for name, array in arrays.items():
            entry = journal.tensor(name, array) | {"file": f"{len(list(home.iterdir()))}.npy"}
            np.save(home / entry["file"], np.array(entry.pop("array"), order="C"))
            yield entry

    for inputs, outputs in calls:
        results = None if outputs is None else list(entries(outputs))
        stored.append({"inputs": list(entries(inputs)), "outputs": results, "outputs_by_place": by_place})
    fields = {"runtime": "onnxruntime", "name": "model.onnx", "sha256": "0" * 64, **facts, "calls": stored}
    folder.write_json(str(home / folder.MANIFEST), fields)
    return Path(out)
