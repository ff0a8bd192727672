"""The user's measure of what less precision costs. The original's outputs are the truth, so no labels are needed."""

from __future__ import annotations

import math
import runpy
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from opblame.errors import UsageError
from opblame.judge import boxes
from opblame.judge.drift import drifts, worst_drift
from opblame.model.values import Array, Tensors, is_float
from opblame.text import counted

L2 = "l2"
# A run's outputs, and the true ones.
Pair = tuple[Tensors, Tensors]
# For one sample, how many decisions changed and of how many.
Count = Callable[[Tensors, Tensors], tuple[float, float]]
_SMALLEST_MASK = 16


@dataclass(frozen=True)
class Score:
    """The loss over some samples. It is too much where `excess` is above 1, and `by_sample` has each one's excess.

    `distance` is a smooth stand-in for it, which tells two models apart where a count of decisions does not.
    """

    loss: float
    excess: float
    distance: float
    by_sample: Sequence[float]
    words: str
    decisions: float = 0.0

    @property
    def passes(self) -> bool:
        return self.excess <= 1


@dataclass(frozen=True)
class Metric:
    """With no `count` it is the relative error on the worst sample. `changed` is a template for a count in words."""

    name: str
    allow: float
    count: Count | None = None
    changed: str = ""
    reads: str = ""
    # A distance that is nearer to the task than the outputs' relative error, where there is one.
    distance: Callable[[Sequence[Pair]], float | None] = lambda pairs: None
    is_smooth: bool = False
    # What is allowed in the part of the outputs that is worst as given, so that a distance reads as its error.
    unit: float | None = None

    def fitted(self, pairs: Sequence[Pair]) -> Metric:
        """To the model as given. A user's loss that is another number on every sample is its own distance."""
        if self.name == L2:
            return replace(
                self, unit=score.loss / score.excess if 0 < (score := self.score(pairs)).excess < math.inf else None
            )
        if self.name in _BUILT_IN or len(pairs) < 3:
            return self
        return replace(self, is_smooth=len(set(self.score(pairs).by_sample)) > 0.8 * len(pairs))

    def score(self, pairs: Sequence[Pair]) -> Score:
        samples = counted(len(pairs), "sample")
        if self.count is None:
            found = [worst_drift(*pair, self.allow) for pair in pairs]
            excesses = [each.excess if each else 0.0 for each in found]
            worst = found[int(np.argmax(excesses))]
            loss, where = (worst.error, worst.where) if worst else (0.0, "the output")
            words = f"{where} is {loss:.2%} off on {'the worst of ' if len(pairs) > 1 else ''}{samples}"
            distance = (self.unit or self.allow) * math.sqrt(np.mean(np.square(excesses)))
            return Score(loss, max(excesses), distance, excesses, words)
        counts = [self.count(*pair) for pair in pairs]
        changed, total = (float(sum(column)) for column in zip(*counts, strict=True))
        loss = changed / total if total else 0.0
        words = self.changed.format(changed=f"{changed:,.0f}", total=f"{total:,.0f}", loss=f"{loss:.2%}")
        excesses = [part / whole / self.allow if whole else 0.0 for part, whole in counts]
        distance = min(abs(loss), 1e3) if self.is_smooth else self.distance(pairs) or _pooled_distance(pairs)
        return Score(loss, loss / self.allow, distance, excesses, f"{words} on {samples}", total)


def _pooled_distance(pairs: Sequence[Pair]) -> float:
    """Each output and each slice of small values counts alike. A sample counts by the size of its values."""
    sums: dict[str, Array] = defaultdict(lambda: np.zeros(2))
    for found, true in pairs:
        for name, array in true.items():
            if isinstance(array, np.ndarray) and is_float(array.dtype) and name in found:
                for drift in drifts(name, np.asarray(found[name]), array, 1.0):
                    size = float(np.square(np.nan_to_num(array[drift.part].astype(float), posinf=0, neginf=0)).sum())
                    sums[drift.where] += (min(drift.error, 10.0) ** 2 * size, size)
    return math.sqrt(sum(error / size for error, size in sums.values() if size))


def check_name(name: str) -> None:
    if name not in (L2, *_BUILT_IN) and not Path(name.rpartition(":")[0]).is_file():
        raise UsageError(f"There is no metric {name!r}. Use l2, top1, boxes, mask, or file.py:function of your own.")


def metric_named(name: str, allow: float, true: Sequence[Tensors]) -> Metric:
    """`true` are the true outputs of each sample, which show where the decisions are."""
    check_name(name)
    if name == L2:
        return Metric(name, allow)
    if name not in _BUILT_IN:
        return Metric(name, allow, _users(name), f"{name.rpartition(':')[2]}() gives a loss of {{loss}}")
    if (metric := _BUILT_IN[name](allow, true)) is None:
        shapes = ", ".join(f"{key} {list(np.shape(array))}" for key, array in true[0].items())
        raise UsageError(
            f"--metric {name} does not fit these outputs: {shapes}. "
            "Name the right ones with --outputs, or give your own measure as --metric file.py:function."
        )
    return metric


def suggested(true: Sequence[Tensors]) -> str | None:
    """The built-in metric that the outputs look made for."""
    if boxes.layout_of(true):
        return "boxes"
    first = next(iter(true[0].values()), None)
    if not isinstance(first, np.ndarray) or not is_float(first.dtype):
        return None
    if first.ndim == 4 and sorted(first.shape[1:])[1] >= _SMALLEST_MASK:
        is_picture = 3 in (first.shape[1], first.shape[3])
        return "mask" if not is_picture and min(first.shape[1:]) < _SMALLEST_MASK * 2 else None
    return "top1" if first.ndim > 1 and first.size == first.shape[0] * first.shape[1] > first.shape[0] else None


def _numeric(outputs: Tensors) -> dict[str, Array]:
    arrays = ((name, x) for name, x in outputs.items() if isinstance(x, np.ndarray))
    return {name: x for name, x in arrays if x.dtype.kind in "iub" or is_float(x.dtype)}


def _chosen(array: Array, *, axis: int, threshold: float) -> Array:
    """Labels, with -1 where the scores hold NaN."""
    if not is_float(array.dtype):
        return array
    array = np.atleast_1d(array.astype(np.float64))
    labels = array.argmax(axis) if array.shape[axis] > 1 else (array > threshold).squeeze(axis)
    return np.where(np.isnan(array).any(axis), -1, labels)


def _threshold(name: str, true: Sequence[Tensors]) -> float:
    """For a lone score: a probability's, or else a logit's."""
    return 0.5 if all(((each[name] > -0.01) & (each[name] < 1.01)).all() for each in true) else 0.0


def _top1(allow: float, true: Sequence[Tensors]) -> Metric | None:
    if (name := next(iter(_numeric(true[0])), None)) is None:
        return None
    shape = true[0][name].shape
    axis = max((axis for axis in range(1, len(shape)) if shape[axis] > 1), default=-1)
    labels = partial(_chosen, axis=axis, threshold=_threshold(name, true))

    def count(found: Tensors, wanted: Tensors) -> tuple[float, float]:
        theirs = labels(wanted[name])
        same_shape = found[name].shape == wanted[name].shape
        return (int((labels(found[name]) != theirs).sum()) if same_shape else theirs.size), theirs.size

    return Metric("top1", allow, count, "{changed} of {total} top-1 decisions ({loss}) change", f"the scores in {name}")


def _mask(allow: float, true: Sequence[Tensors]) -> Metric | None:
    if (name := next((name for name, x in _numeric(true[0]).items() if x.ndim >= 3), None)) is None:
        return None
    shape, threshold = true[0][name].shape, _threshold(name, true)
    # The two spatial axes are the neighbours that are most alike in size.
    axis = (
        1 if len(shape) > 3 and (shape[1] == 1 or (shape[-1] > 1 and _alike(shape[-2:]) > _alike(shape[1:3]))) else -1
    )

    def labels(array: Array) -> Array:
        has_no_classes = array.ndim == 3 and is_float(array.dtype)
        return _chosen(array[..., None] if has_no_classes else array, axis=axis, threshold=threshold)

    def count(found: Tensors, wanted: Tensors) -> tuple[float, float]:
        ours, theirs = labels(found[name]), labels(wanted[name])
        if ours.shape != theirs.shape:
            return theirs.size, theirs.size
        return int((ours != theirs).sum()), int(((ours != 0) | (theirs != 0)).sum())

    return Metric("mask", allow, count, "1 - IoU of the masks is {loss}", f"the masks in {name}")


def _alike(sizes: Sequence[int]) -> float:
    return min(sizes) / max(*sizes, 1)


def _boxes(allow: float, true: Sequence[Tensors]) -> Metric | None:
    if (layout := boxes.layout_of(true)) is None:
        return None
    reads = (
        f"{layout.words}. A box counts from a score of {boxes.CONFIDENT}, unless it crosses that by under {boxes.TIE}"
    )
    words = "{changed} of {total} boxes ({loss}) are lost or new"
    return Metric("boxes", allow, layout.compared, words, reads, layout.distance)


_BUILT_IN = {"top1": _top1, "boxes": _boxes, "mask": _mask}


def _users(spec: str) -> Count:
    path, _, name = spec.rpartition(":")
    contract = "It takes two dicts of outputs, the model's and the original's, and returns that sample's loss."
    try:
        function = runpy.run_path(path).get(name)
    except Exception as error:
        raise UsageError(f"The metric's file {path} fails with {error!r}. Mend it, and run this again.") from error
    if not callable(function):
        raise UsageError(f"{path} has no function {name}. {contract}")

    def count(found: Tensors, true: Tensors) -> tuple[float, float]:
        try:
            given = function(*({key: np.array(x) for key, x in side.items()} for side in (found, true)))
            changed, total = map(float, given) if isinstance(given, tuple) else (float(given), 1.0)
        except Exception as error:
            raise UsageError(f"The metric {spec} fails with {error!r}. {contract}") from error
        return math.inf if math.isnan(changed) else changed, total

    checked: list[bool] = []

    def checked_count(found: Tensors, true: Tensors) -> tuple[float, float]:
        if not checked and 1e-4 < abs(own := count(true, true)[0]) < math.inf:
            raise UsageError(f"{spec} gives {own:g} for the original against itself, where a loss is 0. {contract}")
        checked[:] = [True]
        return count(found, true)

    return checked_count
