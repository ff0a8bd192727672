"""Changes of type."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from opblame.judge.kernels.call import Call, anything, bounded_by, kernel, radius_of
from opblame.judge.kernels.elementwise import swing
from opblame.judge.kernels.tail import by_reference
from opblame.model.values import Value, is_float


def dtype_of(element_type: int | str) -> np.dtype[Any]:
    code = TensorProto.DataType.Value(element_type) if isinstance(element_type, str) else element_type
    return np.dtype(helper.tensor_dtype_to_np_dtype(code))


def _is_ordinary(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biu" or (is_float(dtype) and dtype.itemsize > 1)


@kernel("Cast", "CastLike")
def cast(call: Call) -> Value | Sequence[Value]:
    x = call[0]
    dtype = call[1].dtype if call.name == "CastLike" else dtype_of(call.get("to"))
    if dtype.kind == "O" and is_float(x.dtype):  # how many digits are printed is the runtime's choice
        return replace(by_reference(call, widen=False)[0], any_shape=True)
    if not (_is_ordinary(dtype) and _is_ordinary(x.dtype)):
        return by_reference(call, widen=False)
    if dtype == x.dtype:
        return x
    if is_float(dtype):
        wide = x.array.astype(np.float64)
        return Value(wide, dtype) if call.is_unrounded(wide, dtype) else call.rounded(wide, dtype, x.radius)
    if dtype == np.bool_:
        open_ended = (radius_of(x) > 0) & (np.abs(x.wide.astype(np.float64)) <= 4 * radius_of(x))
        return bounded_by(np.asarray(x.wide != 0), dtype, open_ended.astype(np.float64))
    if not is_float(x.dtype):
        return bounded_by(x.array.astype(dtype), dtype, x.radius)
    whole = np.asarray(np.trunc(x.wide))
    radius = swing(np.trunc, [x], whole, jumps=True)
    undefined = ~((whole >= np.iinfo(dtype).min) & (whole <= np.iinfo(dtype).max))
    return call.rounded(whole, dtype, np.where(undefined, np.inf, 0.0 if radius is None else radius))


@kernel("BitCast")
def bit_cast(call: Call) -> Sequence[Value]:
    results = by_reference(call, widen=False)
    return results if call[0].radius is None else [anything(result) for result in results]
