"""The same op in a wider type, which is another kernel."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from opblame.formats.onnx.rewrites.families import MOVEMENTS
from opblame.formats.onnx.rewrites.rewrite import ANY_OP, Op, Result, rewrite, rewrites
from opblame.remedies.rule import Rank

_SELECTING = f"{MOVEMENTS} Abs ArgMax ArgMin Clip Compress Equal Greater GreaterOrEqual Less LessOrEqual Max MaxPool"
_SELECTING += " Min NonZero OneHot ReduceMax ReduceMin Relu Sign TopK Unique Where"
_SUMMING = (
    "Add CumSum Einsum MatMul Mul Neg Pow ReduceL1 ReduceProd ReduceSum ReduceSumSquare ScatterElements ScatterND Sub"
)
_DATA = {"Where": 1, "OneHot": 2}  # elsewhere the first input
_TYPE_MATTERS = ("BitShift", "BitwiseNot", "Cast", "CastLike", "EyeLike", "Shape", "Size")


def _holds(op: Op, narrow: np.dtype[np.generic], wide: np.dtype[np.generic], is_float: bool) -> bool:
    if is_float:
        return wide.kind == "f" and wide.itemsize > narrow.itemsize
    if narrow.kind not in "iub" or narrow == wide:
        return False
    if wide.kind == "i":
        return wide.itemsize > narrow.itemsize
    if op.type in _SELECTING.split() or (op.type == "Resize" and op.get("mode") == "nearest"):
        return wide.itemsize > narrow.itemsize or wide == np.float64
    return wide == np.float64 and op.type in _SUMMING.split()


@rewrites(
    "wider-type",
    Rank.MOVE,
    ANY_OP,
    {
        "compute the {op} in int32": np.int32,
        "compute the {op} in int64": np.int64,
        "compute the {op} in float32": np.float32,
        "compute the {op} in float64": np.float64,
    },
)
def wider_type(op: Op, wide: type[np.generic]) -> Result:
    if not op.given or op.type in _TYPE_MATTERS or "Linear" in op.type or op.type.endswith("Integer"):
        return None
    data = op[_DATA.get(op.type, 0)]
    return _in_type(op, wide) if _holds(op, data.dtype, np.dtype(wide), data.is_float) else None


@rewrite(
    "single-precision", Rank.COSTLY + 1, ANY_OP, "compute the {op} in float32, which gives up float64's extra digits"
)
def single_precision(op: Op) -> Result:
    """Runtimes lack many float64 kernels."""
    if not op.given or op.type in _TYPE_MATTERS or op[_DATA.get(op.type, 0)].dtype != np.float64:
        return None
    return _in_type(op, np.float32)


def _in_type(op: Op, wide: type[np.generic]) -> Result:
    if op.node.random:
        return None
    place = _DATA.get(op.type, 0)
    narrow = op[place].dtype
    widened = [each is not None and each.dtype == narrow for each in op.inputs]
    narrowed = [each.known_dtype == narrow for each in op.outputs]
    if op.schema is not None:
        kinds = [op.schema.inputs[min(i, len(op.schema.inputs) - 1)].type_str for i in range(len(op.inputs))]
        if "Normalization" not in op.type and op.type != "Pow":
            widened = [same and kind == kinds[place] for same, kind in zip(widened, kinds, strict=True)]
    results = op.again(
        *(each.cast(wide) if each and cast else each for each, cast in zip(op.inputs, widened, strict=True))
    )
    if op.schema is None:
        results = [
            replace(each, known_dtype=np.dtype(wide)) if cast else each
            for each, cast in zip(results, narrowed, strict=False)
        ]
    return [new.cast(old.dtype) if old.name else None for new, old in zip(results, op.outputs, strict=False)]
