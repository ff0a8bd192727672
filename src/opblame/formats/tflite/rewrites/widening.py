"""One quantised op in float32."""

from __future__ import annotations

import numpy as np

from opblame.formats.tflite.rewrites.rewrite import FLOAT, Rewrite, rewrites
from opblame.remedies.rule import Rank

_BIASES = {"CONV_2D": 2, "DEPTHWISE_CONV_2D": 2, "FULLY_CONNECTED": 2, "TRANSPOSE_CONV": 3}
# These read a quantised tensor's integers, or exist only to convert it.
_ON_INTEGERS = ("BITCAST", "CAST", "DENSIFY", "DEQUANTIZE", "QUANTIZE")


def _widened(r: Rewrite, index: int) -> str:
    name = r.inputs[index]
    tensor = r.stored(name) if name else None
    if tensor is None or tensor.dtype.kind not in "iu":
        return r.real(name)
    x, w = r.tensors[r.x].quantization, r.tensors[r.inputs[min(1, index)]].quantization
    if index == _BIASES.get(r.kind) and x is not None and w is not None:
        return r.number(tensor.array * (x.scale.astype(np.float64) * w.scale))
    is_hybrid = r.tensors[r.y].type == "FLOAT32" and tensor.is_quantized
    if is_hybrid and tensor.type == "UINT8" and tensor.quantization and not tensor.quantization.zero_point.any():
        return r.real(r.add(tensor.filled(tensor.array.view(np.int8))))  # The first converters had no int8 to write.
    return r.real(name)


@rewrites("in-float", Rank.MOVE, "compute this one op in float32")
def in_float(r: Rewrite) -> list[str] | None:
    if r.kind in _ON_INTEGERS or not any(r.is_quantized(name) for name in r.inputs if name):
        return None
    options = {key: value for key, value in r.options.items() if "quantize" not in key}
    like = [FLOAT if r.is_quantized(name) else r.tensors[name] for name in r.operator.outputs]
    return r.several(r.kind, *(_widened(r, index) for index in range(len(r.inputs))), like=like, **options)
