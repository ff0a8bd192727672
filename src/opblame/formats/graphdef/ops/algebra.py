"""Linear algebra and other functions whose budget is measured by disturbing their inputs."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from statistics import NormalDist
from typing import Any

import numpy as np

from opblame.formats.graphdef.ops.use import MEANINGS, Use
from opblame.model.values import Array, NotReplayable, Value


def _oriented(use: Use, matrix: Array) -> Array:
    return matrix.swapaxes(-1, -2) if use.get("adjoint") else matrix


def _triangular_solve(use: Use, matrix: Array, sides: Array) -> Any:
    return np.linalg.solve(_oriented(use, np.tril(matrix) if use.get("lower", True) else np.triu(matrix)), sides)


def _quantile(share: Array) -> Array:
    inside = (share > 0) & (share < 1)
    found = np.vectorize(NormalDist().inv_cdf, otypes=[np.float64])(np.where(inside, share, 0.5))
    return np.where(inside, found, np.where(share == 0, -np.inf, np.where(share == 1, np.inf, np.nan)))


def _warp(use: Use, images: Array, transforms: Array, sizes: Array, fill: Array | float = 0.0) -> Array:
    """Each transform maps an output pixel to the place in the input that it shows."""
    rows, columns = np.indices(tuple(sizes))
    a = np.broadcast_to(transforms, (len(images), 8)).T[..., None, None]
    depth = a[6] * columns + a[7] * rows + 1
    mode, batch = use.get("fill_mode", "CONSTANT"), np.arange(len(images))[:, None, None]
    y = _brought_inside(mode, (a[3] * columns + a[4] * rows + a[5]) / depth, images.shape[1])
    x = _brought_inside(mode, (a[0] * columns + a[1] * rows + a[2]) / depth, images.shape[2])

    def read(y: Array, x: Array) -> Array:
        inside = (y >= 0) & (y < images.shape[1]) & (x >= 0) & (x < images.shape[2])
        y, x = (np.where(inside, each, 0).astype(np.intp) for each in (y, x))
        return np.where(inside[..., None], images[batch, y, x], fill)

    if use.attributes["interpolation"] == "NEAREST":
        return read(*(np.copysign(np.floor(np.abs(each) + 0.5), each) for each in (y, x)))
    corners = [(np.floor(y) + down, np.floor(x) + across) for down in (0, 1) for across in (0, 1)]
    terms = [((1 - abs(y - at)) * (1 - abs(x - by)))[..., None] * read(at, by) for at, by in corners]
    return np.asarray(np.sum(terms, axis=0))


def _brought_inside(mode: str, place: Array, size: int) -> Array:
    if mode == "CONSTANT":
        return place
    if mode != "NEAREST":
        raise NotReplayable(f"the fill mode {mode}")
    return np.clip(place, 0, size - 1)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Cholesky": lambda use, matrix: np.linalg.cholesky(matrix),
    "Cross": lambda use, a, b: np.cross(a, b),
    "Erfinv": lambda use, x: _quantile((x + 1) / 2) / np.sqrt(2),
    "ImageProjectiveTransformV2": _warp,
    "ImageProjectiveTransformV3": _warp,
    "MatrixDeterminant": lambda use, matrix: np.linalg.det(matrix),
    "MatrixInverse": lambda use, matrix: np.linalg.inv(_oriented(use, matrix)),
    "MatrixSolve": lambda use, matrix, sides: np.linalg.solve(_oriented(use, matrix), sides),
    "MatrixTriangularSolve": _triangular_solve,
    "Ndtri": lambda use, share: _quantile(share),
    "NthElement": lambda use, x, n: np.sort(x)[..., -1 - n if use.get("reverse") else n],
}


def _measured(function: Callable[..., Any], use: Use) -> list[Value]:
    if use[0].dtype.kind in "iu" and function is _warp:
        raise NotReplayable("warping images of whole numbers")
    return use.calculator.opaque(lambda *arrays: [np.asarray(function(use, *arrays))], use.inputs)


MEANINGS.update({name: partial(_measured, function) for name, function in _FUNCTIONS.items()})
