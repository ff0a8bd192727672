"""Replacing the user's values by made-up ones, and learning which kind the fault needs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from opblame.model.values import Array, is_float
from opblame.shrink.gate import Gate

Recipe = Callable[[Array, np.random.Generator], Array]

_DRAWS = 3
# A handful of random values may miss any fault by chance.
_FEW, _DRAWS_OF_FEW = 8, 8
# A large tensor repeats this many values, so that it packs small. It is prime, so that rows still differ.
_PERIOD = 251


@dataclass
class MadeUp:
    """How far the user's values could be replaced. `real` still hold them; `ordinary_are_right` counts draws."""

    real: set[str] = field(default_factory=set)
    kind: str = ""
    ordinary_are_right: int = 0


def private_tensors(gate: Gate) -> set[str]:
    """A constant of one number, such as an epsilon, is a part of the op."""
    return {name for name, array in gate.best.data.items() if array.size > (name not in gate.piece.feeds)}


def make_up_values(gate: Gate, found: MadeUp) -> None:
    names = sorted(name for name in found.real if gate.best.tensors[name].dtype.kind not in "OSUc")
    draws = _DRAWS_OF_FEW if sum(gate.best.tensors[name].size for name in names) < _FEW else _DRAWS
    for kind, recipe in _RECIPES.items() if names else ():
        for draw in range(draws * (2 if recipe is _tied else 1)):
            result = _offer(gate, names, recipe, draw)
            if result == "wrong":
                found.kind, found.real = kind, found.real.difference(names)
                return
            found.ordinary_are_right += kind == "ordinary" and result == "right"
    needs = []
    for name in names if len(names) > 1 else ():
        if kind := next((kind for kind, how in _RECIPES.items() if _offer(gate, [name], how, 0) == "wrong"), ""):
            found.real.remove(name)
            needs += [f"{kind} in {name}"] if kind != "ordinary" else []
    if not found.real:
        found.kind = " and ".join(needs) or "ordinary"


def _offer(gate: Gate, names: list[str], recipe: Recipe, draw: int) -> str:
    generator = np.random.default_rng(draw)
    miniature = gate.best.with_tensors({name: _made(gate.best.tensors[name], recipe, generator) for name in names})
    return gate.offer(miniature) if gate.is_valid(miniature) else "unclear"


def _made(real: Array, recipe: Recipe, generator: np.random.Generator) -> Array:
    """NaN and infinities stay where they are. They tell nothing of the data, and are often the point."""
    wide = real.astype(np.float64)
    finite = np.isfinite(wide)
    if not finite.any():
        return real
    usable = wide[finite] if is_float(real.dtype) else real.astype(np.int64).ravel()
    if recipe is _ordinary and real.dtype.name in ("int8", "uint8"):  # quantised values, and no indices
        usable = np.resize([np.iinfo(real.dtype).min, np.iinfo(real.dtype).max], max(2, real.size))
    values = np.resize(recipe(usable, generator), real.shape)
    made = np.empty_like(real)
    with np.errstate(all="ignore"):
        made[...] = np.where(finite, values, wide) if is_float(real.dtype) else values
    return made


def _count(real: Array) -> int:
    return min(real.size, _PERIOD)


def _rough(number: float) -> float:
    return float(f"{number:.2g}")


def _ordinary(real: Array, generator: np.random.Generator) -> Array:
    """Integers keep their range, as they may be indices, and floats their sign, as they may be variances."""
    if real.dtype.kind == "i":
        return np.asarray(generator.integers(real.min(), real.max(), _count(real), endpoint=True))
    values = generator.standard_normal(_count(real))
    return np.abs(values) + 0.1 if real.min() > 0 else values


def _alike(real: Array, generator: np.random.Generator) -> Array:
    if real.dtype.kind == "i":
        return _ordinary(real, generator)
    noise = generator.standard_normal(_count(real))
    values = _rough(real.mean()) + _rough(real.std() or abs(real.mean()) / 10) * noise
    return np.abs(values) if real.min() >= 0 else values


def _tied(real: Array, generator: np.random.Generator) -> Array:
    levels = _ordinary(real, generator)[: 2 + int(generator.integers(2))]
    return np.asarray(generator.choice(levels, _count(real)))


def _extreme(real: Array, generator: np.random.Generator) -> Array:
    ends = [real.min(), real.max()] if real.dtype.kind == "i" else [_rough(real.min()), _rough(real.max())]
    return np.asarray(generator.choice(ends, _count(real)))


def _halves(real: Array, generator: np.random.Generator) -> Array:
    return np.round(_ordinary(real, generator) * 4) / 2 if real.dtype.kind == "f" else _ordinary(real, generator)


def _with_zeros(real: Array, generator: np.random.Generator) -> Array:
    return np.where(real[:_PERIOD] == 0, real[:_PERIOD], _alike(real, generator))


_RECIPES: dict[str, Recipe] = {
    "ordinary": _ordinary,
    "the real values' mean and spread": _alike,
    "tied values": _tied,
    "zeros where the real values have them": _with_zeros,
    "only the ends of the real values' range": _extreme,
    "whole numbers and halves": _halves,
}
