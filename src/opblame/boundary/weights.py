"""Whether two recorded models have the same weights, and run in the same mode."""

from __future__ import annotations

import re
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opblame.errors import OpblameError
from opblame.findings import Finding
from opblame.model.graph import Graph
from opblame.model.load import read_graph
from opblame.model.plugins import runtimes
from opblame.samples.recording import Recorded, RecordedWeight
from opblame.text import counted, listed

_RUNNING = re.compile(r"(running|moving)_(mean|var)|num_batches_tracked")
_MOST_NAMED = 20


@dataclass(frozen=True)
class Weights:
    """Two models' weights, compared. Those of different networks or formats do not pair up, and are not comparable."""

    are_comparable: bool
    changed: tuple[str, ...] = ()
    count: int = 0


def compare_weights(good: Recorded, bad: Recorded) -> Weights:
    if good.sha256 and good.sha256 == bad.sha256:
        return Weights(True)
    ours, theirs = _weights_of(good), _weights_of(bad)
    if good.training or bad.training:  # Training mode moves these by itself.
        ours, theirs = ([each for each in side if not _RUNNING.search(each.name)] for side in (ours, theirs))
    same_family = good.runtime == bad.runtime or (good.file and bad.file and good.file.suffix == bad.file.suffix)
    if not (ours and same_family) or Counter(each.shape for each in ours) != Counter(each.shape for each in theirs):
        return Weights(False)
    by_name = {_own_name(each): each for each in ours}
    if len(by_name) == len(ours) and all(_own_name(each) in by_name for each in theirs):
        changed = [each.name for each in theirs if not _are_alike(by_name[_own_name(each)], each)]
    else:  # Each export makes up its own names.
        changed = [each.name for each in theirs if not any(_are_alike(other, each) for other in ours)]
    return Weights(True, tuple(changed), len(theirs))


def _own_name(weight: RecordedWeight) -> str:
    return re.sub(r"^(module\.|_orig_mod\.)+", "", weight.name)


def _are_alike(one: RecordedWeight, other: RecordedWeight) -> bool:
    if one.shape != other.shape or len(one.sample) != len(other.sample):
        return False
    if one.dtype == other.dtype and one.crc32 == other.crc32:
        return True
    # A copy that has been through half precision has other bits, and all but the same values.
    with np.errstate(all="ignore"):
        is_rounded = bool(np.allclose(one.sample, other.sample, rtol=2.0**-8, atol=1e-7, equal_nan=True))
        is_coarse = [not (np.array(each.sample, np.float32).view(np.uint32) & 0x1FFF).any() for each in (one, other)]
    return is_rounded and (one.dtype != other.dtype or is_coarse[0] != is_coarse[1])


def _weights_of(model: Recorded) -> Sequence[RecordedWeight]:
    graph = None if model.weights else _graph_of(model)
    if graph is None:
        return [each for each in model.weights if not each.name.endswith("num_batches_tracked")]
    found = []
    for name, array in graph.constants.items():
        if array.size > 8 or "float" in array.dtype.name:  # The others are shapes and axes.
            flat = np.ascontiguousarray(array).reshape(-1)
            if flat.dtype.kind not in "OSUc":
                sample = tuple(flat[:: max(1, flat.size // 16) | 1][:16].astype(np.float64))
                found.append(RecordedWeight(name, array.dtype.name, array.shape, zlib.crc32(flat.tobytes()), sample))
    return found


def _graph_of(model: Recorded) -> Graph | None:
    try:
        return read_graph(model.file, model.outputs) if model.file else None
    except OpblameError:
        return None


def weights_finding(weights: Weights, good: Recorded, bad: Recorded) -> Finding:
    hashes = [f"{model.name} has SHA-256 {model.sha256[:12]}" for model in (bad, good) if model.sha256]
    return Finding(
        nodes=weights.changed[:_MOST_NAMED],
        cause="weights",
        summary=f"The weights differ, in {len(weights.changed):,} of {counted(weights.count, 'tensor')}.",
        evidence=("Here {}, and on the good side {}.".format(*hashes),) if len(hashes) == 2 else (),
        advice=("Load the good side's weights. Look for a stale file or cache, or a load with strict=False.",),
        details={"changed": len(weights.changed)},
    )


def mode_finding(good: Recorded, bad: Recorded) -> Finding | None:
    side = bad if bad.training else good
    if not side.training:
        return None
    which = "both sides" if good.training and bad.training else "the bad side" if bad.training else "the good side"
    code = runtimes()[side.runtime].evaluation_code
    return Finding(
        nodes=side.training[:_MOST_NAMED],
        cause="train-mode",
        summary=f"The model runs in training mode on {which}.",
        evidence=(f"These compute something else in that mode: {listed(side.training)}.",),
        advice=(code,),
        details={"undo": code},
    )
