"""ONNX Runtime's ops on weights of a few bits, which have a scale for each block."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from opblame.judge.arithmetic import Arithmetic
from opblame.judge.kernels.call import Call, anything, kernel, radius_of, spread
from opblame.judge.kernels.contraction import contract, matrix_product
from opblame.judge.kernels.contrib import decline_others
from opblame.model.values import Array, NotReplayable, Value

_NARROW_FLOATS = {2: "float16", 3: "bfloat16"}
_INT8 = 4
# A language model's last matrix is too large to widen at once.
_WEIGHTS_AT_ONCE = 2**19


def _unpacked(packed: Array, bits: int) -> Array:
    """Along the last axis, low bits first."""
    if 8 % bits:
        raise NotReplayable(f"weights of {bits} bits, which straddle bytes")
    fields = [(packed >> shift) & (2**bits - 1) for shift in range(0, 8, bits)]
    return np.stack(fields, axis=-1).reshape(*packed.shape[:-1], packed.shape[-1] * len(fields))


def _in_blocks(x: Array, block: int) -> Array:
    """Splits the last axis, and fills its last block with zeros."""
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % block)])
    return padded.reshape(*x.shape[:-1], padded.shape[-1] // block, block)


def _rounding_to_int8(call: Call) -> tuple[Array, Array]:
    """The activations' errors when each block is rounded to 255 levels, and their radii under any such rounding."""
    x, block = np.nan_to_num(call[0].wide, posinf=0, neginf=0), call.get("block_size")
    depth = x.shape[-1]
    # The specification names the weights' blocks. Kernels for Arm and for GPUs take longer runs.
    if depth > block and call.disputed("whether MatMulNBits may round a whole row of activations with one scale"):
        block = depth
    step = np.repeat(np.abs(_in_blocks(x, block)).max(axis=-1) / 127, block, axis=-1)[..., :depth]
    errors = np.nan_to_num(np.rint(x / step)) * step - x
    # Half a step is the root of 3 times a usual error. A smaller value loses itself, and no more.
    return errors, np.minimum(step / 2, np.sqrt(3) * np.abs(x))


@kernel("com.microsoft::MatMulNBits")
def matmul_in_few_bits(call: Call) -> Value:
    """The truth keeps the activations as they are: `accuracy_level` allows their rounding, and does not demand it."""
    decline_others(call, (0, 1, 2, 3, 5), ("K", "N", "bits", "block_size", "accuracy_level"))
    op, x, given_zeros, bias = call.calculator.op, call[0], call.optional(3), call.optional(5)
    depth, count, bits, block = call.get("K"), call.get("N"), call.get("bits", 4), call.get("block_size")
    level = call.get("accuracy_level", 0)
    if not call[1].array.size or level > _INT8:
        raise NotReplayable("MatMulNBits with no weights, or with an unknown accuracy level")
    packed, scales = call[1].array.reshape(count, -(-depth // block), -1), op("Reshape", call[2], [count, -1])
    if given_zeros is None:
        zeros = np.full(scales.shape, 2.0 ** (bits - 1))
    else:
        zeros = given_zeros.wide.reshape(count, -1)
        zeros = _unpacked(zeros, bits)[:, : scales.shape[1]].astype(np.float64) if zeros.dtype == np.uint8 else zeros
    if level in _NARROW_FLOATS:
        call = replace(call, arithmetic=call.arithmetic.coarser_of(Arithmetic({"contraction": _NARROW_FLOATS[level]})))
    errors = None
    if call.bounded:
        x = replace(x, radius=spread(x, call.slack(x.dtype, 1, 0.3)))  # for the rounding of each dequantised weight
        if level == _INT8:
            errors, radius = _rounding_to_int8(call)
            x = call.calculator.loosen(x, radius)
    energy = np.square(_in_blocks(x.wide, block)).sum(axis=-1)

    def weights(rows: Array) -> Value:
        steps, scale = _unpacked(packed[rows], bits) - zeros[rows, :, None], op("Gather", scales, rows)

        def times(factor: Array) -> Array:
            return np.asarray(steps * factor[..., None]).reshape(len(rows), -1)[:, :depth].T

        return Value(times(scale.wide), x.dtype, None if scale.radius is None else np.abs(times(scale.radius)))

    def columns(rows: Array) -> Value:
        w = call[1].derived((rows[0], call[2], given_zeros), lambda: weights(rows))
        result = contract(call, matrix_product, x, w, depth, bias and op("Gather", bias, rows))
        if not call.bounded:
            return result
        # Kernels may sum the levels as they are stored, and take the zero points' share away afterwards.
        share = np.sqrt(matrix_product(energy, np.square(zeros[rows] * scales.wide[rows]).T))
        radius = radius_of(result) + share * (call.arithmetic.summation(depth) + call.slack(x.dtype, 0, 0.25))
        if errors is not None:  # equal activations are rounded alike, so their errors may not average out
            radius = np.maximum(radius, np.abs(matrix_product(errors, w.array)))
        return replace(result, radius=np.nan_to_num(radius, nan=np.inf, posinf=np.inf))

    parts = np.array_split(np.arange(count), min(count, 1 + count * depth // _WEIGHTS_AT_ONCE))
    result = op("Concat", *map(columns, parts), axis=-1)
    return anything(result) if call[1].radius is not None else result


@kernel("com.microsoft::GatherBlockQuantized")
def gather_blocks(call: Call) -> Value:
    decline_others(call, range(4), ("bits", "block_size", "gather_axis", "quantize_axis"))
    op, table, bits = call.calculator.op, call[0], call.get("bits", 4)
    along, across = (axis % table.array.ndim for axis in (call.get("gather_axis", 0), call.get("quantize_axis", 1)))
    is_packed = table.dtype == np.uint8
    if is_packed and (along == across or across != table.array.ndim - 1):
        raise NotReplayable("GatherBlockQuantized on bytes whose blocks are not along the last axis")
    size, block = table.shape[along], call.get("block_size", 128) or table.shape[across]
    indices = call[1].array.ravel()
    inside, places = (indices >= -size) & (indices < size), indices % size
    levels = op("Gather", table, places, axis=along)
    if along == across:
        places, block = places // block, 1
    scales, zeros = (
        value and op("Gather", value, places % value.shape[along], axis=along)  # an axis of one is broadcast
        for value in (call[2], call.optional(3))
    )
    if is_packed:
        levels = Value.exact(_unpacked(levels.array, bits))
        zeros = Value.exact(np.uint8(2 ** (bits - 1)) if zeros is None else _unpacked(zeros.array, bits))
    rows = op("DequantizeLinear", levels, scales, zeros, axis=across, block_size=block)
    # Unlike Gather's, an index outside the table is defined: it gives zeros.
    rows = op("Where", inside.reshape(-1, *[1] * (table.array.ndim - along - 1)), rows, np.zeros((), rows.dtype))
    result = op("Reshape", rows, [*rows.shape[:along], *call[1].shape, *rows.shape[along + 1 :]], allowzero=1)
    return anything(result) if call[1].radius is not None else result
