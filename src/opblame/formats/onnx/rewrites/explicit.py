"""The same op, with what it left implicit said aloud."""

from __future__ import annotations

from typing import Any

import numpy as np

from opblame.formats.onnx.rewrites.families import BROADCASTING, REDUCTIONS
from opblame.formats.onnx.rewrites.rewrite import ANY_OP, Op, Result, rewrite
from opblame.formats.onnx.rewrites.tensor import Dim, Tensor, highest, lowest
from opblame.remedies.rule import Rank


def _defaults(op: Op) -> dict[int, Any]:
    match op.type:
        case "ConvInteger" | "MatMulInteger":
            return {2: op.x.like(0), 3: op[1].like(0)}
        case "QuantizeLinear":
            return {2: op.y.like(np.zeros(op[1].sizes))}
        case "DequantizeLinear":
            return {2: op.x.like(np.zeros(op[1].sizes))}
        case "Conv":
            return {2: np.zeros(op[1].size(0))}
        case "ConvTranspose":
            return {2: np.zeros(op[1].size(1) * op.get("group"))}
        case "QLinearConv":
            return {8: op.builder.constant(np.zeros(op[3].size(0)), np.int32)}
        case "Gemm":
            return {2: np.zeros(1)}
        case "LayerNormalization":
            return {2: np.zeros(op[1].sizes)}
        case "Clip" if op.opset >= 11:
            return {1: lowest(op.x.dtype), 2: highest(op.x.dtype)}
        case "Pad" if op.opset >= 11 and op.get("mode") == "constant":
            return {2: 0}
        case "Slice" if op.opset >= 10:
            return {3: np.arange(op[1].size(0)), 4: np.ones(op[1].size(0))}
        case "Trilu":
            return {1: 0}
    return {}


@rewrite("omitted-inputs", Rank.RESPELL, ANY_OP, "give the {op}'s omitted inputs explicitly")
def omitted_inputs(op: Op) -> Result:
    missing = {place: value for place, value in _defaults(op).items() if op.optional(place) is None}
    if not missing:
        return None
    return op.again(*(missing.get(place) if place in missing else op.optional(place) for place in range(9)))


@rewrite("explicit-axes", Rank.RESPELL, ANY_OP, "give the {op}'s axes explicitly, counted from the front")
def explicit_axes(op: Op) -> Result:
    if op.schema is None or not op.given:
        return None
    changes: dict[str, Any] = {}
    if "axis" in op.schema.attributes and isinstance(axis := op.get("axis"), int):
        rank = op.y.rank if op.type == "OneHot" else op.x.rank
        changes["axis"] = axis + rank * (axis < 0)
    elif op.type == "CumSum":
        return op.again(axis=op.axis) if np.min(op.get("axis")) < 0 else None
    elif op.type == "Transpose":
        changes["perm"] = op.get("perm", list(range(op.x.rank))[::-1])
    elif axes := op.get("axes"):
        rank = op.x.rank + len(axes) * (op.type == "Unsqueeze")
        changes["axes"] = [axis % rank for axis in axes]
        if op.type in ("Squeeze", "Unsqueeze", *REDUCTIONS.split()):
            changes["axes"].sort()
        return None if changes["axes"] == axes else op.again(**changes)
    elif op.type in REDUCTIONS.split() and not op.get("noop_with_empty_axes"):
        changes["axes"] = list(range(op.x.rank))
    elif op.type == "Squeeze":
        changes["axes"] = [axis for axis, size in enumerate(op.x.sizes) if size == 1]
    changes = {name: value for name, value in changes.items() if value not in ([], op.node.attributes.get(name))}
    return op.again(**changes) if changes else None


@rewrite(
    "explicit-defaults",
    Rank.RESPELL,
    "Col2Im DeformConv DFT GridSample LRN NonMaxSuppression Resize RoiAlign STFT",
    "state the {op}'s default attributes",
)
def explicit_defaults(op: Op) -> Result:
    """For ops whose defaults have changed between opsets, or that importers have been seen to misread."""
    omitted = (name for name in (op.schema.attributes if op.schema else ()) if name not in op.node.attributes)
    defaults = {name: op.get(name) for name in omitted if op.get(name) is not None}
    return op.again(**defaults) if defaults else None


def common_dims(tensors: list[Tensor], skipped: int = 0) -> list[Dim]:
    """The shape that these broadcast to, leaving out their last `skipped` axes."""
    dims: list[Dim] = []
    for axis in range(-max(each.rank for each in tensors), -skipped):
        sizes = [each.dim(axis) for each in tensors if each.rank >= -axis]
        fixed: list[Dim] = [size for size in sizes if isinstance(size, int) and size != 1]
        first, *others = fixed[:1] or [size for size in sizes if isinstance(size, Tensor)] or [1]
        for other in others:
            assert isinstance(first, Tensor)
            first = first.Equal(1).where(other, first)
        dims.append(first)
    return dims


@rewrite("explicit-broadcast", Rank.RESPELL, f"{BROADCASTING} MatMul", "expand the {op}'s inputs to one shape")
def explicit_broadcast(op: Op) -> Result:
    own = 2 * (op.type == "MatMul")
    if len({each.shape and each.shape[: each.rank - own] for each in op.given}) == 1:
        return None
    if any(each.rank < own for each in op.given):
        return None
    dims = common_dims(op.given, own)
    return op.again(*(each.expand([*dims, *each.dims[each.rank - own :]]) for each in op.given))


def from_the_front(indices: Tensor, size: Dim | list[Dim]) -> Tensor:
    """Indices as int64, with the negative ones counted from the start."""
    indices = indices.cast(np.int64)
    if isinstance(size, list):
        size = indices.builder.vector(size)
    elif isinstance(size, Tensor):
        size = size.reshape([])
    return indices + (indices < 0).cast(np.int64) * size


@rewrite(
    "positive-indices",
    Rank.RESPELL,
    "Gather GatherElements GatherND Scatter ScatterElements ScatterND",
    "give the {op} int64 indices that are counted from the front",
)
def positive_indices(op: Op) -> Result:
    if (known := op[1].value) is not None and known.dtype == np.int64 and (known >= 0).all():
        return None
    if not op.type.endswith("ND"):
        return op.again(op.x, from_the_front(op[1], op.x.dim(op.axis)))
    first = op.get("batch_dims", 0)
    return op.again(op.x, from_the_front(op[1], op.x.dims[first : first + op[1].size(-1)]))


@rewrite(
    "explicit-shape", Rank.RESPELL, "Flatten Reshape Squeeze Unsqueeze", "make the {op} a Reshape to a stated shape"
)
def explicit_shape(op: Op) -> Result:
    shape = op.y.shape
    sizes = [-1 if size is None else size for size in shape] if shape and shape.count(None) == 1 else op.y.sizes
    stated = op[1].value if op.type == "Reshape" else None
    return None if stated is not None and stated.tolist() == sizes else op.x.reshape(sizes)


@rewrite("whole-shape", Rank.RESPELL, "Shape", "take the whole {op}, and slice that")
def whole_shape(op: Op) -> Result:
    if not op.node.attributes:
        return None
    start, end, _ = slice(op.get("start"), op.get("end")).indices(op.x.rank)
    return op.x.Shape().part(0, start, end)


@rewrite("swapped-operands", Rank.RESPELL, "Add Mul Equal Greater Less", "swap the {op}'s operands")
def swapped_operands(op: Op) -> Result:
    mirrored = {"Greater": "Less", "Less": "Greater"}.get(op.type, op.type)
    return None if op.x.name == op[1].name else op.builder.emit(mirrored, [op[1], op.x], {})
