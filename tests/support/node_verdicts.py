"""What opblame says of ONNX's node tests, beside whether the runtime passes them."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from support.node_cases import node_cases

import opblame
from opblame.causes.conclusion import verdict_of
from opblame.clock import Clock
from opblame.errors import OpblameError
from opblame.formats.onnx.graph import OnnxGraph
from opblame.judge.replay import Replay
from opblame.model.trial import Piece
from opblame.request import Side
from opblame.search.bench import Bench
from opblame.search.examine import examine
from opblame.search.first_look import searches
from opblame.targets.connect import connect


def matches(actual, expected, case):
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(map(matches, actual, expected, [case] * len(expected)))
    actual, expected = np.asarray(actual), np.asarray(expected)
    if actual.shape != expected.shape or expected.dtype.kind in "OSUbiu":
        return np.array_equal(actual, expected)
    return np.allclose(actual.astype(float), expected.astype(float), case.rtol, case.atol, equal_nan=True)


def standing(target, case):
    """ "right", "wrong", "fell back", or how it failed."""
    if any(feed is None for feed in case.feeds.values()):
        return "not fed"
    outcome = target.run(OnnxGraph.from_proto(case.model), case.feeds)
    if outcome.status != "ran":
        return outcome.status
    if outcome.placement and outcome.placement.took_none:
        return "fell back"
    return "right" if all(matches(outcome.tensors[n], case.expected[n], case) for n in case.expected) else "wrong"


def verdict_on(target, case):
    bench = Bench(target, Replay(target), 1, lambda doing: None, [])
    ((_, search),) = searches(bench, [Piece(OnnxGraph.from_proto(case.model), case.feeds)], 1)
    return verdict_of(examine(search))


def verdict_if_passed(target, case):
    """None where the runtime refuses or fails the test."""
    return verdict_on(target, case) if standing(target, case) == "right" else None


def rows_on(device, shard, shards):
    """Of the tests that the CPU passes. Any that is not both right and cleared on the device is diagnosed in full."""
    cases, rows = [case for case in node_cases() if "expanded" not in case.name][shard::shards], []
    spec = f"onnxruntime:{device}"
    with connect(Side(spec="onnxruntime"), Clock()) as cpu, connect(Side(spec=spec), Clock()) as target:
        for case in (case for case in cases if standing(cpu, case) == "right"):
            row = {"name": case.name, "standing": standing(target, case)}
            row["verdict"] = verdict_on(target, case) if row["standing"] == "right" else None
            if row["standing"] != "fell back" and row["verdict"] not in ("agrees", "inconclusive"):
                row |= _diagnosed(spec, case)
            print(row, flush=True)
            rows.append(row)
    return rows


def _diagnosed(spec, case):
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(case.model, model := Path(folder, "model.onnx"))
        try:
            report = opblame.diagnose(model, target=spec, inputs=case.feeds, budget=150)
        except OpblameError as error:
            return {"verdict": "error", "said": str(error)}
    fix = report.fix
    return {
        "verdict": report.verdict,
        "error": report.output_error,
        "said": [report.summary, *(f"{each.cause} {each.deviation} {each.evidence}" for each in report.findings)],
        "fixed": bool(fix and fix.verified),
        "fix": fix and (fix.summary if fix.verified else fix.dropped),
    }
