"""Normalisations, reductions and matrix products in terms of simpler ones."""

from __future__ import annotations

import numpy as np

from opblame.formats.graphdef.rewrites.builder import INT, Builder, Unneeded, rewrite
from opblame.model.values import is_float
from opblame.remedies.rule import Declined, Rank

_BATCH_NORMS = "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3"
_PRODUCTS = "MatMul BatchMatMul BatchMatMulV2"


def _axes(b: Builder) -> list[int]:
    return sorted({int(axis) % b.rank() for axis in b.constant(1, "axes").ravel()})


@rewrite("older-batch-norm", Rank.RESPELL, "FusedBatchNormV3", "use the older FusedBatchNormV2")
def older_batch_norm(b: Builder) -> str:
    return b("FusedBatchNormV2", *b.inputs, **{**b.node.attributes, "exponential_avg_factor": None})


@rewrite("spell-batch-norm", Rank.LOWER, _BATCH_NORMS, "spell {op} out")
def spell_batch_norm(b: Builder) -> str:
    narrow, b.dtype = b.dtype, b.get("U", b.dtype)
    layout = b.get("data_format", "NHWC")
    shape = [-1 if letter == "C" else 1 for letter in layout]
    x, axes = b.cast(b.inputs[0], narrow, b.dtype), [axis for axis, size in enumerate(shape) if size == 1]
    scale, offset = (b("Reshape", each, shape) for each in b.inputs[1:3])
    if b.get("is_training", True):
        centred = b("Sub", x, b("Mean", x, axes, keep_dims=True))
        variance = b("Mean", b("Square", centred), axes, keep_dims=True)
    else:
        centred, variance = b("Sub", x, b("Reshape", b.inputs[3], shape)), b("Reshape", b.inputs[4], shape)
    factor = b("RealDiv", scale, b("Sqrt", b("Add", variance, float(b.get("epsilon", 1e-4)))))
    return b.cast(b("Add", b("Mul", centred, factor), offset), b.dtype, narrow)


@rewrite("softmax-on-rows", Rank.REARRANGE, "Softmax LogSoftmax", "run {op} on a matrix")
def softmax_on_rows(b: Builder) -> str:
    x, rank = b.inputs[0], b.rank()
    if rank == 2:
        raise Unneeded
    return b("Reshape", b.like(b("Reshape", x, b.vector([-1], b.sizes(x, [rank - 1])))), b("Shape", x))


@rewrite("spell-softmax", Rank.LOWER, "Softmax LogSoftmax", "spell {op} out")
def spell_softmax(b: Builder) -> str:
    shifted = b("Sub", b.inputs[0], b("Max", b.inputs[0], -1, keep_dims=True))
    powers = b("Exp", shifted)
    total = b("Sum", powers, -1, keep_dims=True)
    return b("RealDiv", powers, total) if b.node.op == "Softmax" else b("Sub", shifted, b("Log", total))


@rewrite("spell-lrn", Rank.LOWER, "LRN", "spell LRN out")
def spell_local_response(b: Builder) -> str:
    x, radius = b.inputs[0], b.get("depth_radius", 5)
    squares = b("Pad", b("Square", x), [[0, 0]] * 3 + [[radius, radius]])
    spans = (slice(start, start - 2 * radius or None) for start in range(2 * radius + 1))
    total = b.total([b.sliced(squares, [*[slice(None)] * 3, span]) for span in spans])
    base = b("Add", b("Mul", total, float(b.get("alpha", 1))), float(b.get("bias", 1)))
    return b("Mul", x, b("Pow", base, -float(b.get("beta", 0.5))))


@rewrite("reduce-rows", Rank.REARRANGE, "Max Mean Min Prod Sum", "run {op} along the rows of a matrix")
def reduce_rows(b: Builder) -> str:
    x, axes, rank = b.inputs[0], _axes(b), b.rank()
    kept = [axis for axis in range(rank) if axis not in axes]
    terms = b.ints("Prod", b.sizes(x, axes), [0], keep_dims=True)
    rows = b("Reshape", b.transposed(x, [*kept, *axes]), b.vector([-1], terms))
    places = [rank if axis in axes else axis for axis in range(rank)] if b.get("keep_dims") else kept
    return b("Reshape", b(b.node.op, rows, 1), b.pick(b.vector(b("Shape", x), [1]), places))


@rewrite("reduce-by-axis", Rank.REARRANGE, "Max Mean Min Prod Sum", "run {op} along one axis at a time")
def reduce_by_axis(b: Builder) -> str:
    x, axes = b.inputs[0], _axes(b)
    if len(axes) < 2 or (b.node.op == "Mean" and not is_float(b.dtype)):
        raise Unneeded
    for axis in reversed(axes):
        x = b(b.node.op, x, axis, keep_dims=bool(b.get("keep_dims")))
    return x


@rewrite("spell-reduction", Rank.LOWER, "EuclideanNorm Max Mean Min", "compute {op} with another reduction")
def spell_reduction(b: Builder) -> str:
    x, axes, keep = b.inputs[0], np.array(_axes(b), INT), bool(b.get("keep_dims"))
    if b.node.op == "EuclideanNorm":
        return b("Sqrt", b("Sum", b("Square", x), axes, keep_dims=keep))
    if b.node.op != "Mean":
        return b("Neg", b({"Max": "Min", "Min": "Max"}[b.node.op], b("Neg", x), axes, keep_dims=keep))
    terms = b.cast(b.ints("Prod", b.sizes(x, axes.tolist()), [0]), INT, b.dtype)
    return b("Div", b("Sum", x, axes, keep_dims=keep), terms)


@rewrite("opposite-extreme", Rank.LOWER, "ArgMax ArgMin", "compute {op} from the negated values")
def opposite_extreme(b: Builder) -> str:
    opposite = {"ArgMax": "ArgMin", "ArgMin": "ArgMax"}[b.node.op]
    return b(opposite, b("Neg", b.inputs[0]), b.inputs[1], **b.node.attributes)


@rewrite("running-sum-as-product", Rank.COSTLY, "Cumsum", "compute Cumsum as a product with a triangle of ones")
def running_sum_as_product(b: Builder) -> str:
    (axis,), rank = _axes(b), b.rank()
    order = [*range(axis), *range(axis + 1, rank), axis]
    x, size = b.transposed(b.inputs[0], order), b.sizes(b.inputs[0], [axis])
    places = b("Range", 0, b.ints("Sum", size, [0]), 1, T=None)
    comparison = ("Greater" if b.get("reverse") else "Less") + ("" if b.get("exclusive") else "Equal")
    triangle = b.cast(b.ints(comparison, b.ints("ExpandDims", places, 1), places), np.dtype(bool), b.dtype)
    sums = b("MatMul", b("Reshape", x, b.vector([-1], size)), triangle)
    return b.transposed(b("Reshape", sums, b("Shape", x)), np.argsort(order).tolist())


def _operands(b: Builder) -> list[str]:
    """With their transposes carried out."""
    flags = ("transpose_a", "transpose_b") if b.node.op == "MatMul" else ("adj_x", "adj_y")
    ranks = [b.rank(0), b.rank(1)]
    return [
        b.transposed(name, [*range(rank - 2), rank - 1, rank - 2]) if b.get(flag) else name
        for name, flag, rank in zip(b.inputs, flags, ranks, strict=True)
    ]


@rewrite("explicit-transposes", Rank.RESPELL, _PRODUCTS, "transpose and broadcast the operands of {op} beforehand")
def explicit_operands(b: Builder) -> str:
    x, y = _operands(b)
    if b.node.op != "BatchMatMulV2":
        if (x, y) == b.inputs:
            raise Unneeded
        return b(b.node.op, x, y)
    zeros = b.total([b("Sum", b("ZerosLike", each), [-2, -1], keep_dims=True) for each in (x, y)])
    return b("BatchMatMul", b("Add", x, zeros), b("Add", y, zeros))


@rewrite("product-by-sums", Rank.COSTLY, _PRODUCTS, "compute {op} with Mul and Sum")
def product_by_sums(b: Builder) -> str:
    x, y = _operands(b)
    return b("Sum", b("Mul", b("ExpandDims", x, -1), b("ExpandDims", y, -3)), -2)


@rewrite("einsum-by-sums", Rank.COSTLY, "Einsum", "compute Einsum with Mul and Sum")
def einsum_by_sums(b: Builder) -> str:
    left, _, result = b.get("equation", "").replace(" ", "").partition("->")
    terms = left.split(",")
    if "." in left or any(len(set(term)) < len(term) for term in (*terms, result)):
        raise Declined("its equation has an ellipsis or a diagonal")
    labels = list(dict.fromkeys(result + "".join(terms)))
    factors = []
    for x, term in zip(b.inputs, terms, strict=True):
        x = b.transposed(x, [term.index(label) for label in labels if label in term])
        for axis in (axis for axis, label in enumerate(labels) if label not in term):
            x = b("ExpandDims", x, axis)
        factors.append(x)
    return b("Sum", b.total(factors, "Mul"), np.arange(len(result), len(labels), dtype=INT))
