"""Ops that move elements by fixed rules, and ops that make or measure shapes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opblame.formats import tensor_ops
from opblame.formats.graphdef.ops.use import MEANINGS, Use, meaning
from opblame.formats.tensor_ops import moved
from opblame.model.values import Array, NotReplayable, Value


def _slice(use: Use, x: Array) -> Any:
    index = []
    for begin, size, length in zip(use.integers(1), use.integers(2), x.shape, strict=True):
        end = length if size == -1 else begin + size
        if not 0 <= begin <= end <= length:
            raise ValueError(f"elements {begin} to {end} do not lie in an axis of {length}")
        index.append(slice(begin, end))
    return x[tuple(index)]


def _strided_index(use: Use) -> tuple[Any, ...]:
    masks = [use.get(name, 0) for name in tensor_ops.MASKS]
    masks[0] &= ~masks[-1]  # an axis that is dropped starts at `begin` all the same
    return tensor_ops.slice_index(use.integers(1), use.integers(2), use.integers(3), *masks)


def _mirror_pad(use: Use, x: Array) -> Array:
    mode, pads = use.attributes["mode"].lower(), use.exactly(1).reshape(-1, 2)
    if (pads.max(axis=1, initial=0) > np.array(x.shape) - (mode == "reflect")).any():
        raise ValueError("the padding is longer than what it mirrors")
    return np.asarray(np.pad(x, pads, mode)) if x.ndim else x


def _band(use: Use, x: Array) -> Array:
    below, above, offsets = use.integer(1), use.integer(2), np.arange(x.shape[-2])[:, None] - np.arange(x.shape[-1])
    return np.where(((below < 0) | (offsets <= below)) & ((above < 0) | (-offsets <= above)), x, np.zeros((), x.dtype))


def _on_main_diagonal(use: Use, index: int) -> None:
    if len(use.inputs) > index and any(use.integers(index)):
        raise NotReplayable(f"{use.name} off the main diagonal")


def _diagonal_matrix(use: Use, x: Array) -> Array:
    _on_main_diagonal(use, 1)
    if len(use.inputs) > 1 and ({use.integer(2), use.integer(3)} - {-1, x.shape[-1]} or use[4].array.any()):
        raise NotReplayable(f"{use.name} with padding")
    return np.where(np.eye(x.shape[-1], dtype=bool), x[..., None], np.zeros((), x.dtype))


def _diagonal_of(use: Use, x: Array) -> Array:
    _on_main_diagonal(use, 1)
    return np.diagonal(x, 0, -2, -1)


_MOVES: dict[str, Callable[[Use, Array], Any]] = {
    "BroadcastTo": lambda use, x: np.broadcast_to(x, use.integers(1)),
    "ConjugateTranspose": lambda use, x: x.transpose(use.integers(1)),
    "Diag": lambda use, x: np.diag(x.ravel()).reshape(x.shape * 2),
    "DiagPart": lambda use, x: x.reshape([int(x.size**0.5)] * 2).diagonal().reshape(x.shape[: x.ndim // 2]),
    "ExpandDims": lambda use, x: np.expand_dims(x, use.integer(1)),
    "MatrixBandPart": _band,
    **dict.fromkeys(("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3"), _diagonal_matrix),
    **dict.fromkeys(("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3"), _diagonal_of),
    "MirrorPad": _mirror_pad,
    "Reshape": lambda use, x: x.reshape(use.integers(1)),
    "Reverse": lambda use, x: np.flip(x, tuple(np.flatnonzero(use.exactly(1)))),
    "ReverseSequence": lambda use, x: tensor_ops.reverse_sequence(
        x, use.integers(1), use.get("batch_dim", 0), use.attributes["seq_dim"]
    ),
    "ReverseV2": lambda use, x: np.flip(x, tuple(use.integers(1))),
    "Roll": lambda use, x: np.roll(x, use.integers(1), use.integers(2)),
    "Slice": _slice,
    "Squeeze": lambda use, x: x.squeeze(tuple({axis % x.ndim for axis in use.get("squeeze_dims", ())}) or None),
    "StridedSlice": lambda use, x: x[_strided_index(use)],
    "Tile": lambda use, x: np.tile(x, [count for count, _ in zip(use.integers(1), x.shape, strict=True)]),
    "Transpose": lambda use, x: x.transpose(use.integers(1)),
}


def _move(function: Callable[[Use, Array], Any], use: Use) -> Value:
    return moved(partial(function, use), use[0])


MEANINGS.update({name: partial(_move, function) for name, function in _MOVES.items()})
MEANINGS.update(
    {
        "BroadcastArgs": lambda use: Value.exact(
            np.array(np.broadcast_shapes(use.integers(0), use.integers(1)), use[0].dtype)
        ),
        "Concat": lambda use: use.op("Concat", *use.inputs[1:], axis=use.integer(0)),
        "ConcatV2": lambda use: use.op("Concat", *use.inputs[:-1], axis=use.integer(-1)),
        "Fill": lambda use: moved(lambda x: np.full(use.integers(0), x.reshape(())), use[1]),
        "InvertPermutation": lambda use: Value.exact(np.argsort(use.exactly(0)).astype(use[0].dtype)),
        "OnesLike": lambda use: Value.exact(np.ones(use[0].shape, use[0].dtype)),
        "Range": lambda use: use.op("Range", *use.inputs),
        "Rank": lambda use: Value.exact(np.int32(len(use[0].shape))),
        "Size": lambda use: Value.exact(np.array(use[0].array.size, use.get("out_type", np.int32))),
        "ZerosLike": lambda use: Value.exact(np.zeros(use[0].shape, use[0].dtype)),
    }
)


@meaning("Shape", "ShapeN")
def shapes(use: Use) -> list[Value]:
    return [Value.exact(np.array(value.shape, use.get("out_type", np.int32))) for value in use.inputs]


@meaning("Pack")
def pack(use: Use) -> Value:
    axis = use.get("axis", 0)
    return use.op("Concat", *(moved(partial(np.expand_dims, axis=axis), each) for each in use.inputs), axis=axis)


@meaning("Unpack")
def unpack(use: Use) -> list[Value]:
    axis, count = use.get("axis", 0), use.attributes["num"]
    if use[0].shape[axis] != count:
        raise ValueError(f"an axis of {use[0].shape[axis]} cannot give {count} parts")
    return [moved(partial(np.take, indices=index, axis=axis), use[0]) for index in range(count)]


@meaning("Split", "SplitV")
def split(use: Use) -> list[Value]:
    if use.name == "Split":
        x, axis, count = use[1], use.integer(0), use.attributes["num_split"]
        sizes = [x.shape[axis] // count] * count
    else:
        x, axis, sizes = use[0], use.integer(2), use.integers(1)
        sizes = [x.shape[axis] - sum(sizes) - 1 if size == -1 else size for size in sizes]
    if sum(sizes) != x.shape[axis] or min(sizes) < 0:
        raise ValueError(f"an axis of {x.shape[axis]} does not split into {sizes}")
    spans = (np.arange(end - size, end) for size, end in zip(sizes, np.cumsum(sizes), strict=True))
    return [moved(partial(np.take, indices=span, axis=axis), x) for span in spans]


@meaning("Pad", "PadV2")
def pad(use: Use) -> Value:
    pads = use.exactly(1).reshape(-1, 2)
    if len(pads) != len(use[0].shape) or (pads < 0).any():
        raise ValueError(f"the paddings {pads.tolist()} do not fit {use[0].shape}")
    return use.op("Pad", use[0], pads.T.ravel(), *use.inputs[2:])


@meaning("TensorStridedSliceUpdate")
def strided_update(use: Use) -> Value:
    def spread(update: Array) -> Array:
        result = np.zeros(use[0].shape, update.dtype)
        result[_strided_index(use)] = update
        return result

    return use.op("Where", spread(np.array(True)), moved(spread, use[4]), use[0])


@meaning("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def set_diagonal(use: Use) -> Value:
    _on_main_diagonal(use, 2)
    rows, columns = use[0].shape[-2:]
    diagonal = moved(lambda x: x[..., None] if rows <= columns else x[..., None, :], use[1])
    return use.op("Where", np.eye(rows, columns, dtype=bool), diagonal, use[0])


@meaning("SpaceToBatchND", "BatchToSpaceND", "SpaceToBatch", "BatchToSpace")
def between_space_and_batch(use: Use) -> Value:
    block = use.integers(1) if use.name.endswith("ND") else [use.attributes["block_size"]] * 2
    function = tensor_ops.space_to_batch if use.name.startswith("Space") else tensor_ops.batch_to_space
    return function(use[0], block, use.exactly(-1).reshape(-1, 2).tolist())


@meaning("SpaceToDepth", "DepthToSpace")
def between_space_and_depth(use: Use) -> Value:
    function = tensor_ops.space_to_depth if use.name == "SpaceToDepth" else tensor_ops.depth_to_space
    return use.in_layout(function(use.channels_last(0), use.attributes["block_size"]))


@meaning("LinSpace")
def linear_space(use: Use) -> Value:
    count = use.integer(2)
    share = Value(np.arange(count) / max(count - 1, 1), use[0].dtype)
    step = use.op("Div", use.op("Mul", share, use.op("Sub", use[1], use[0])), 1.0)
    return use.op("Add", step, use[0])


@meaning("Empty")
def empty(use: Use) -> Value:
    zeros = Value.exact(np.zeros(use.integers(0), use.attributes["dtype"]))
    return zeros if use.get("init") else replace(zeros, radius=np.full(zeros.shape, np.inf))
