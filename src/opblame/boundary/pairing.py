"""Which tensor of one side stands for which of the other, and whether two of them agree."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from opblame.boundary.preprocessing.exact import epsilon_of
from opblame.boundary.slices import LOST, slice_deviation
from opblame.findings import Deviation
from opblame.judge.compare import relative_error
from opblame.judge.masks import masked
from opblame.model.values import Array
from opblame.samples.binding import plain_name
from opblame.samples.recording import RecordedTensor

# Relative error that healthy runtimes reach between them in a model's outputs. A GPU's TF32 sets the first.
OUTPUT_NOISE, HALF_OUTPUT_NOISE = 1e-3, 1e-2
# The same for a slice. A score's relative error is its logit's absolute one, and logits are several times 1.
_SLICE_NOISE, _HALF_SLICE_NOISE = 1e-2, 5e-2
_MOST_REBOUND = 8


@dataclass(frozen=True, eq=False)
class TensorPair:
    good: RecordedTensor
    bad: RecordedTensor

    @property
    def name(self) -> str:
        return self.bad.name

    @property
    def arrays(self) -> tuple[Array, Array]:
        """As real numbers, where the two are quantised differently."""
        if self.good.quantization == self.bad.quantization:
            return self.good.array, self.bad.array
        return _real(self.good), _real(self.bad)


def _real(tensor: RecordedTensor) -> Array:
    if tensor.quantization is None or tensor.array.dtype.kind not in "iu":
        return tensor.array
    return np.asarray((tensor.array.astype(np.float64) - tensor.quantization[1]) * tensor.quantization[0])


def paired(
    good: Sequence[RecordedTensor], bad: Sequence[RecordedTensor]
) -> tuple[list[TensorPair], list[RecordedTensor]]:
    """By name, then by size, then by place. Also the tensors that only one side has."""
    ours, theirs, pairs = list(good), list(bad), []
    for key in (lambda each: each.name, lambda each: plain_name(each.name), lambda each: each.array.size):
        for tensor in list(theirs):
            if partner := next((each for each in ours if key(each) == key(tensor)), None):
                pairs.append(TensorPair(partner, tensor))
                ours.remove(partner)
                theirs.remove(tensor)
    if len(ours) == len(theirs):
        pairs += map(TensorPair, ours, theirs)
        ours = theirs = []
    return sorted(pairs, key=lambda pair: bad.index(pair.bad)), ours + theirs


def deviation_of(good: Array, bad: Array, tolerance: float, step: float = 0.0) -> Deviation | None:
    """None where they agree. `tolerance` is relative, and `step` is what quantisation adds to each value."""
    if not _are_alike_in_shape(good, bad):
        return Deviation(budgets=0, relative_l2=np.inf, largest=np.inf, wrong_elements=bad.size, elements=bad.size)
    good, bad = good.ravel(), bad.ravel()
    if {good.dtype.kind, bad.dtype.kind} - set("biufc"):
        count = 0 if good.tolist() == bad.tolist() else bad.size
        return Deviation(budgets=0, relative_l2=1, largest=0, wrong_elements=count, elements=count) if count else None
    with np.errstate(all="ignore"):
        same = (good == bad) | (np.isnan(good) & np.isnan(bad))
        if same.all():
            return None
        wide = np.result_type(good, bad, np.float64)
        error = np.where(same, 0, np.nan_to_num(np.abs(good.astype(wide) - bad), nan=np.inf, posinf=np.inf))
        sizes = np.where(np.isfinite(good), np.abs(good.astype(wide)), 0)
        are_whole = good.dtype.kind in "biu" and bad.dtype.kind in "biu"
        plain = ~masked(good)
        # Each value is judged by its own size and the typical one, or one large value would hide all the others.
        allowed = step + (0 if are_whole else tolerance) * (4 * sizes + 8 * np.sqrt(np.mean(sizes[plain] ** 2)))
        relative = float(np.linalg.norm(error[plain]) / np.linalg.norm(sizes[plain]))
        wrong = int((error > allowed).sum()) or int((~same).sum()) * (not step and (are_whole or relative > tolerance))
    if not wrong:
        return None
    return Deviation(
        budgets=0, relative_l2=relative, largest=float(error.max()), wrong_elements=wrong, elements=bad.size
    )


def _are_alike_in_shape(good: Array, bad: Array) -> bool:
    return np.squeeze(good).shape == np.squeeze(bad).shape or (good.size == bad.size and min(good.ndim, bad.ndim) <= 1)


def input_deviation(pair: TensorPair) -> Deviation | None:
    good, bad = pair.arrays
    numbers = [each for each in (good, bad) if each.dtype.kind == "f" and each.size]
    with np.errstate(all="ignore"):
        tolerance = max(map(epsilon_of, numbers), default=0.0)
    step = _step(pair) if pair.good.quantization != pair.bad.quantization else 0.0
    return deviation_of(good, bad, tolerance, step)


def output_deviation(pair: TensorPair, is_half: bool = False) -> Deviation | None:
    is_half = is_half or any("float16" in (each.dtype or each.array.dtype.name) for each in (pair.good, pair.bad))
    good, bad = _laid_out_alike(*pair.arrays)
    step = _step(pair) if pair.good.quantization != pair.bad.quantization else float(bool(pair.bad.quantization))
    if whole := deviation_of(good, bad, HALF_OUTPUT_NOISE if is_half else OUTPUT_NOISE, step):
        return whole
    if good.dtype.kind != "f" or bad.dtype.kind != "f":
        return None
    # One step that suits the boxes can wipe out the scores beside them.
    return slice_deviation(good, bad, LOST if step else _HALF_SLICE_NOISE if is_half else _SLICE_NOISE)


def output_error(pair: TensorPair) -> float:
    """The relative L2 distance from the good side, in real numbers."""
    good, bad = _laid_out_alike(_real(pair.good), _real(pair.bad))
    if {good.dtype.kind, bad.dtype.kind} - set("biufc"):
        return 0.0 if good.tolist() == bad.tolist() else np.inf
    return relative_error(bad, good)


def _laid_out_alike(good: Array, bad: Array) -> tuple[Array, Array]:
    if good.ndim == bad.ndim == 4 and good.shape != bad.shape:  # Each runtime has its own order of axes.
        moved = (bad.transpose(axes) for axes in ((0, 3, 1, 2), (0, 2, 3, 1)))
        bad = next((each for each in moved if each.shape == good.shape), bad)
    if not _are_alike_in_shape(good, bad):
        return good, bad
    shape = max(good.shape, bad.shape, key=len)  # a raw dump is flat
    return good.reshape(shape), bad.reshape(shape)


def _step(pair: TensorPair) -> float:
    return max((abs(each.quantization[0]) for each in (pair.good, pair.bad) if each.quantization), default=0.0)


def rebound(pairs: Sequence[TensorPair], belong: Callable[[TensorPair], bool]) -> dict[TensorPair, TensorPair]:
    """Where the bad side's tensors belong to one another's partners: for each such pair, the one that it should be."""
    strays = [pair for pair in pairs if not belong(pair)][:_MOST_REBOUND] if len(pairs) > 1 else []
    fits = {(one, other): belong(TensorPair(other.good, one.bad)) for one, other in itertools.permutations(strays, 2)}
    for count in range(len(strays), 1, -1):
        for chosen in itertools.combinations(strays, count):
            for partners in itertools.permutations(chosen):
                if all(fits.get(pair) for pair in zip(chosen, partners, strict=True)):
                    return {one: TensorPair(other.good, one.bad) for one, other in zip(chosen, partners, strict=True)}
    return {}
