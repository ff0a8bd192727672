"""Gemm, MatMul and Einsum as one another, in parts, and as sums of products."""

from __future__ import annotations

import math
import string
from collections import Counter
from collections.abc import Callable

from opblame.formats.onnx.rewrites.explicit import common_dims
from opblame.formats.onnx.rewrites.rewrite import Op, Result, rewrite, rewrites
from opblame.formats.onnx.rewrites.selection import positions
from opblame.formats.onnx.rewrites.tensor import Tensor, product
from opblame.remedies.rule import Declined, Rank

_MOST_PRODUCTS = 2**25
_PARAMETERS = {"LeakyRelu": ("alpha",), "HardSigmoid": ("alpha", "beta"), "Clip": ("min", "max")}

Term = tuple[Tensor, str]
Multiply = Callable[[Tensor, Tensor], Tensor]


def _activated(op: Op, y: Tensor) -> Tensor:
    if not (name := op.get("activation")):
        return y
    given = {
        key.removeprefix("activation_"): value for key, value in op.node.attributes.items() if "activation_" in key
    }
    listed = given.pop("params", ())
    return op.builder.emit(name, [y], {**given, **dict(zip(_PARAMETERS.get(name, ()), listed, strict=False))})[0]


@rewrite("gemm-as-matmul", Rank.LOWER, "FusedGemm Gemm", "compute the {op} as a MatMul")
def gemm_as_matmul(op: Op) -> Result:
    """The bias is subtracted, as optimisers would make a Gemm of a MatMul and an Add."""
    a, b = (op[place].move(0, op.get(name, 0)) for place, name in enumerate(("transA", "transB")))
    y, alpha, beta = a.MatMul(b), op.get("alpha", 1.0), op.get("beta", 1.0)
    if not y.is_float and (alpha % 1 or beta % 1):
        raise Declined("it scales integers by fractions")
    y = y if alpha == 1 else y * alpha
    return _activated(op, y - op[2] * -beta if op.optional(2) and beta else y)


@rewrite("unfuse", Rank.LOWER, "FusedConv FusedMatMul", "spell the {op} out")
def unfuse(op: Op) -> Result:
    if op.type == "FusedConv":
        own = {name: value for name, value in op.node.attributes.items() if not name.startswith("activation")}
        y = op.x.Conv(op[1], op.optional(2), **own)
        return _activated(op, y + op[3] if op.optional(3) else y)
    operands = []
    for x, side in zip(op.given, "AB", strict=True):
        x = x.move(0, -2) if op.get(f"transBatch{side}") else x
        operands.append(x.move(-1, -2) if op.get(f"trans{side}") and x.rank > 1 else x)
    return operands[0].MatMul(operands[1]).Mul(op.get("alpha", 1.0))


def as_matrices(op: Op) -> tuple[Tensor, Tensor, list[int]]:
    """With the axes that the result then has too many."""
    a, b = op.x, op[1]
    extra = [axis for axis, operand in ((-2, a), (-1, b)) if operand.rank == 1]
    return a.unsqueeze(0) if a.rank == 1 else a, b.unsqueeze(1) if b.rank == 1 else b, extra


@rewrite("plain-matmul", Rank.REARRANGE, "MatMul", "run the {op} on matrices, or on one batch of them")
def plain_matmul(op: Op) -> Result:
    if op.x.rank == op[1].rank == 2:
        return None
    a, b, extra = as_matrices(op)
    batch = common_dims([a, b], 2)
    if b.rank == 2:
        y = a.reshape([-1, b.dim(0)]).MatMul(b)
    else:
        left, right = (x.expand([*batch, *x.dims[-2:]]).reshape([-1, *x.dims[-2:]]) for x in (a, b))
        y = left.MatMul(right)
    return y.reshape([*batch, a.dim(-2), b.dim(-1)]).squeeze(*extra)


@rewrite("transposed-matmul", Rank.REARRANGE, "MatMul", "run the {op} on its swapped and transposed operands")
def transposed_matmul(op: Op) -> Result:
    a, b, extra = as_matrices(op)
    return b.move(-1, -2).MatMul(a.move(-1, -2)).move(-1, -2).squeeze(*extra)


@rewrite("matmul-as-sum", Rank.COSTLY, "MatMul", "compute the {op} as a sum of products")
def matmul_as_sum(op: Op) -> Result:
    a, b, extra = as_matrices(op)
    return _sum_of_products(a, b).squeeze(*extra)


def _sum_of_products(a: Tensor, b: Tensor) -> Tensor:
    if math.prod(size or 1 for size in (*(a.shape or ()), *(b.shape or ())[-1:])) > _MOST_PRODUCTS:
        raise Declined("the products would take too much memory")
    products = a.at_least_single().unsqueeze(-1) * b.at_least_single().unsqueeze(-3)
    return products.reduce("Sum", [-2], keep=False).cast(a.dtype)


def _terms(op: Op) -> tuple[list[Term], str]:
    equation = op.get("equation").replace(" ", "")
    left, arrow, wanted = equation.partition("->")
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)
    pairs = list(zip(op.given, left.split(","), strict=True))
    hidden = spare[: max((x.rank - len(labels) + 3 for x, labels in pairs if "..." in labels), default=0)]
    terms = [(x, labels.replace("...", hidden[len(hidden) - (x.rank - len(labels) + 3) :])) for x, labels in pairs]
    if not arrow:
        wanted = "..." + "".join(sorted(key for key, count in Counter(left).items() if count == 1 and key.isalpha()))
    return terms, wanted.replace("...", hidden)


def _summed(term: Term, needed: str) -> Term:
    """Takes diagonals, and sums over the labels that nothing else needs."""
    x, labels = term
    for axis in reversed(range(len(labels))):
        if (first := labels.index(labels[axis])) < axis:
            x = positions(x, first).Equal(positions(x, axis)).where(x, 0).reduce("Sum", [axis], keep=False)
            labels = labels[:axis] + labels[axis + 1 :]
    unused = [axis for axis, label in enumerate(labels) if label not in needed]
    return x.reduce("Sum", unused, keep=False), "".join(label for label in labels if label in needed)


def _contracted(left: Term, right: Term, needed: str, multiply: Multiply) -> Term:
    (a, first), (b, second) = _summed(left, needed + right[1]), _summed(right, needed + left[1])
    batch = "".join(label for label in first if label in second and label in needed)
    inner = "".join(label for label in first if label in second and label not in needed)
    rows, columns = ("".join(c for c in own if c not in batch + inner) for own in (first, second))

    def matrix(x: Tensor, labels: str, *groups: str) -> Tensor:
        dims = dict(zip(labels, x.dims, strict=True))
        x = x.transpose(labels.index(label) for label in batch + "".join(groups))
        return x.reshape([*(dims[label] for label in batch), *(product(dims[c] for c in group) for group in groups)])

    y = multiply(matrix(a, first, rows, inner), matrix(b, second, inner, columns))
    outer = [*(a.dim(first.index(label)) for label in rows), *(b.dim(second.index(label)) for label in columns)]
    return y.reshape([*y.dims[:-2], *outer]), batch + rows + columns


@rewrites(
    "spell-einsum",
    Rank.LOWER,
    "Einsum",
    {
        "compute the {op} with Transpose and MatMul": lambda a, b: a.MatMul(b),
        "compute the {op} as a sum of products": _sum_of_products,
    },
)
def spell_einsum(op: Op, multiply: Multiply) -> Result:
    given, wanted = _terms(op)
    result, *rest = [(x.at_least_single(), labels) for x, labels in given]
    for place, term in enumerate(rest):
        result = _contracted(result, term, wanted + "".join(labels for _, labels in rest[place + 1 :]), multiply)
    y, labels = _summed(result, wanted)
    return y.transpose(labels.index(label) for label in wanted).cast(op.x.dtype)
