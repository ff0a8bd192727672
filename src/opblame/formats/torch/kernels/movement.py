"""Functions that move elements without changing them, and those that make plain tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from opblame.formats.tensor_ops import moved
from opblame.formats.torch.kernels.table import KERNELS, TorchCall, decline, each, kernel, listed
from opblame.model.values import Array, InvalidOperands, Value

_SAME = """clone contiguous detach alias to type type_as float double half bfloat16 long int short bool byte cpu cuda
dequantize quantize_per_tensor lift_fresh_copy _to_copy to_mkldnn to_dense"""
_PAD_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _flatten(x: Array, start_dim: int = 0, end_dim: int = -1) -> Array:
    x = np.atleast_1d(x)
    first, last = start_dim % x.ndim, end_dim % x.ndim + 1
    return x.reshape(*x.shape[:first], math.prod(x.shape[first:last]), *x.shape[last:])


def _squeeze(x: Array, dim: Any = None) -> Array:
    axes = range(x.ndim) if dim is None else each(dim, 1)
    return x.squeeze(tuple(axis for axis in axes if x.ndim and x.shape[axis] == 1))


def _expand(x: Array, *sizes: Any) -> Array:
    shape = listed(sizes)
    return np.broadcast_to(x, [x.shape[i - len(shape)] if size == -1 else size for i, size in enumerate(shape)])


def _reshape(x: Array, *shape: Any) -> Array:
    decline(shape and isinstance(shape[0], str), "a view as another type")
    return x.reshape(listed(shape))


def _slice(x: Array, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Array:
    return x[(slice(None),) * (dim % x.ndim) + (slice(start, end, step),)]


def _pixel_shuffle(x: Array, upscale_factor: int) -> Array:
    *batch, channels, height, width = x.shape
    split = x.reshape(-1, channels // upscale_factor**2, upscale_factor, upscale_factor, height, width)
    return split.transpose(0, 1, 4, 2, 5, 3).reshape(*batch, -1, height * upscale_factor, width * upscale_factor)


def _pixel_unshuffle(x: Array, downscale_factor: int) -> Array:
    *batch, channels, height, width = x.shape
    height, width = height // downscale_factor, width // downscale_factor
    split = x.reshape(-1, channels, height, downscale_factor, width, downscale_factor)
    return split.transpose(0, 1, 3, 5, 2, 4).reshape(*batch, -1, height, width)


def _roll(x: Array, shifts: Any, dims: Any = ()) -> Array:
    return np.roll(x, each(shifts, 1), tuple(each(dims, 1)) or None)


_MOVERS: dict[str, Callable[..., Array]] = {
    "view": _reshape,
    "reshape": _reshape,
    "_unsafe_view": _reshape,
    "flatten": _flatten,
    "squeeze": _squeeze,
    "unsqueeze": lambda x, dim: np.expand_dims(x, dim),
    "permute": lambda x, *dims: x.transpose(listed(dims)),
    "transpose": lambda x, dim0, dim1: x.swapaxes(dim0, dim1),
    "t": lambda x: x.T,
    "T": lambda x: x.T,
    "mT": lambda x: x.swapaxes(-1, -2),
    "expand": _expand,
    "repeat": lambda x, *sizes: np.tile(x, listed(sizes)),
    "flip": lambda x, *rest, dims=(): np.flip(x, tuple(listed(rest or dims))),
    "roll": _roll,
    "slice": _slice,
    "narrow": lambda x, dim, start, length: np.take(x, np.arange(start, start + length), dim),
    "select": lambda x, dim, index: np.take(x, index, dim),
    "tril": lambda x, diagonal=0: np.tril(x, diagonal),
    "triu": lambda x, diagonal=0: np.triu(x, diagonal),
    "pixel_shuffle": _pixel_shuffle,
    "pixel_unshuffle": _pixel_unshuffle,
    "channel_shuffle": lambda x, groups: (
        x.reshape(len(x), groups, x.shape[1] // groups, -1).swapaxes(1, 2).reshape(x.shape)
    ),
}


def _move(mover: Callable[..., Array], c: TorchCall, input: Value, *args: Any, **kwargs: Any) -> Value:
    decline(any(isinstance(each, Value) for each in (*args, *kwargs.values())), "a size given as a tensor")
    return moved(lambda array: mover(array, *args, **kwargs), input)


KERNELS.update({name: partial(_move, mover) for name, mover in _MOVERS.items()})


@kernel(*_SAME.split())
def same(c: TorchCall, input: Value, *args: Any, **kwargs: Any) -> Value:
    """The result is given its traced type afterwards."""
    return input


@kernel("dropout")
def dropout(c: TorchCall, input: Value, p: float = 0.5, training: bool = True, inplace: bool = False) -> Value:
    """Switched off, it still copies a nested tensor."""
    decline(training and p, "dropout is random")
    return input


@kernel("view_as", "reshape_as")
def reshape_as(c: TorchCall, input: Value, other: Value) -> Value:
    return moved(lambda array: array.reshape(other.shape), input)


@kernel("expand_as")
def expand_as(c: TorchCall, input: Value, other: Value) -> Value:
    return moved(lambda array: np.broadcast_to(array, other.shape), input)


@kernel("copy", "fill")
def copy(c: TorchCall, input: Value, src: Any, non_blocking: bool = False) -> Value:
    return expand_as(c, c.operand(src), input)


def _index(index: Any) -> Any:
    """Only where numpy and PyTorch agree. They do not on numbers among tensors, on lists of lists, or on bytes."""
    parts = list(index) if isinstance(index, tuple) else [index]
    advanced = [part for part in parts if isinstance(part, Value | list)]
    decline(advanced and any(isinstance(part, int) for part in parts), "numbers among index tensors")
    for part in parts:
        decline(isinstance(part, bool), "a truth value as an index")
        decline(isinstance(part, list) and not all(isinstance(item, int) for item in part), "nested indices")
        decline(isinstance(part, slice) and any(isinstance(end, Value) for end in (part.start, part.stop)), "bounds")
        if isinstance(part, Value):
            decline(part.radius is not None or part.dtype == np.uint8 or not part.shape, "uncertain or byte indices")
    return tuple(part.array if isinstance(part, Value) else part for part in parts)


@kernel("__getitem__")
def get_item(c: TorchCall, input: Value, index: Any) -> Value:
    where = _index(index)
    return moved(lambda array: array[where], input)


@kernel("__setitem__")
def set_item(c: TorchCall, input: Value, index: Any, value: Any) -> Value:
    where, value = _index(index), c.operand(value)
    places = np.arange(input.array.size).reshape(input.shape)
    places[where] = input.array.size + np.arange(value.array.size).reshape(value.shape)
    return c.op("Gather", c.op("Concat", *(moved(np.ravel, part) for part in (input, value)), axis=0), places)


@kernel("cat", "concat", "concatenate")
def cat(c: TorchCall, tensors: Sequence[Value], dim: int = 0) -> Value:
    parts = [value for value in tensors if value.shape != (0,)] or tensors
    return c.op("Concat", *map(c.operand, parts), axis=dim)


@kernel("stack")
def stack(c: TorchCall, tensors: Sequence[Value], dim: int = 0) -> Value:
    return cat(c, [moved(lambda array: np.expand_dims(array, dim), value) for value in tensors], dim)


@kernel("split", "split_with_sizes")
def split(c: TorchCall, tensor: Value, split_size_or_sections: Any, dim: int = 0) -> list[Value]:
    size, given = tensor.shape[dim], split_size_or_sections
    sizes = each(given, 1) if isinstance(given, Sequence) else [given] * (size // given)
    if not isinstance(given, Sequence) and size % given:
        sizes.append(size % given)
    if sum(sizes) != size:
        raise InvalidOperands(f"parts of {sizes} do not make {size}")
    ends = np.cumsum(sizes)
    return [moved(partial(_slice, dim=dim, start=end - n, end=end), tensor) for n, end in zip(sizes, ends, strict=True)]


@kernel("chunk")
def chunk(c: TorchCall, input: Value, chunks: int, dim: int = 0) -> list[Value]:
    return split(c, input, -(-input.shape[dim] // chunks), dim)


@kernel("unbind")
def unbind(c: TorchCall, input: Value, dim: int = 0) -> list[Value]:
    return [c.op("Gather", input, index, axis=dim) for index in range(input.shape[dim])]


@kernel("pad", "constant_pad_nd")
def padded(c: TorchCall, input: Value, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Value:
    sizes, rank = each(pad, 1), input.array.ndim
    decline(min(sizes, default=0) < 0 and mode != "constant", "cropping while mirroring")
    lead = [0] * (rank - len(sizes) // 2)
    pads = np.array([*lead, *sizes[::2][::-1], *lead, *sizes[1::2][::-1]], np.int64)
    if mode == "constant":
        return c.op("Pad", input, pads, c.operand(value or 0))
    return c.op("Pad", input, pads, mode=_PAD_MODES[mode])


@kernel("index_select")
def index_select(c: TorchCall, input: Value, dim: int, index: Value) -> Value:
    return c.op("Gather", input, moved(np.ravel, index), axis=dim)


@kernel("gather")
def gather(c: TorchCall, input: Value, dim: int, index: Value) -> Value:
    return c.op("GatherElements", input, index, axis=dim)


@kernel("torch.embedding")
def embedding(c: TorchCall, weight: Value, indices: Value, *for_training: Any) -> Value:
    if indices.array.min(initial=0) < 0:
        raise InvalidOperands("an embedding has no negative rows")
    return c.op("Gather", weight, indices)


@kernel("F.embedding")
def functional_embedding(
    c: TorchCall, input: Value, weight: Value, padding_idx: Any = None, max_norm: Any = None, *args: Any, **kwargs: Any
) -> Value:
    decline(max_norm is not None, "renormalised rows")
    return embedding(c, weight, input)


@kernel("zeros_like", "empty_like", "zero")
def zeros_like(c: TorchCall, input: Value, **placement: Any) -> Value:
    """A replay clears what is left uninitialised."""
    return Value.exact(np.zeros(input.shape, c.dtype))


@kernel("ones_like")
def ones_like(c: TorchCall, input: Value, **placement: Any) -> Value:
    return Value.exact(np.ones(input.shape, c.dtype))
