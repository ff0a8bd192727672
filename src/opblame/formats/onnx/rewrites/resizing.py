"""Resize and Upsample in another layout, and from precomputed taps."""

from __future__ import annotations

import numpy as np

from opblame.formats.onnx.rewrites.rewrite import Op, Result, rewrite
from opblame.formats.onnx.rewrites.tensor import Tensor, total
from opblame.judge.calculator import Float64Calculator
from opblame.judge.kernels.call import Call
from opblame.judge.kernels.resize_axes import Stretch, stretches
from opblame.model.values import Array, Value
from opblame.remedies.rule import Declined, Rank

_LONGEST_AXIS = 4096
_FILTER = ("mode", "nearest_mode", "antialias", "cubic_coeff_a", "exclude_outside", "coordinate_transformation_mode")


def _per_axis(op: Op) -> dict[str, Tensor]:
    """The parameters that have an entry for each axis."""
    if op.type == "Upsample" or op.opset < 11:
        return {"scales": op.optional(1) or op.builder.constant(op.get("scales"), np.float32)}
    given = {name: op.optional(place) for place, name in enumerate(("roi", "scales", "sizes"), 1)}
    return {name: each for name, each in given.items() if each is not None and each.shape != (0,)}


def _reordered(op: Op, order: list[int], x: Tensor) -> Tensor:
    both_ends = [*order, *(axis + len(order) for axis in order)]
    changes = {}
    for name, each in _per_axis(op).items():
        picks = both_ends if name == "roi" else order
        changes[name] = each.Gather(picks, axis=0) if each.value is None else each.like(each.value[picks])
    return op.again(x, **changes)[0]


@rewrite(
    "resize-channels-first", Rank.REARRANGE, "Resize Upsample", "run the {op} on the last axes, between Transposes"
)
def resize_channels_first(op: Op) -> Result:
    x, axes = op.x, op.get("axes")
    if axes:
        changed = [axis % x.rank for axis in axes]
    elif "scales" in _per_axis(op):
        changed = [axis for axis, scale in enumerate(_per_axis(op)["scales"].constant) if scale != 1]
    else:
        pairs = enumerate(zip(x.shape or (), op.y.shape or [None] * x.rank, strict=True))
        changed = [axis for axis, (old, new) in pairs if old != new or (old is None and axis)]
    order = [*(axis for axis in range(x.rank) if axis not in changed), *changed]
    if order == sorted(order):
        return None
    x = x.transpose(order)
    y = op.again(x, axes=list(range(x.rank - len(axes), x.rank)))[0] if axes else _reordered(op, order, x)
    return y.transpose(np.argsort(order).tolist())


def _stretches(op: Op) -> list[Stretch]:
    """A dynamic axis that is not resized may have any size."""
    x, calculator = op.x, Float64Calculator(bounded=False)
    sizes = [1 if size is None else size for size in x.shape or [x.rank]]
    inputs = [Value.exact(np.broadcast_to(np.float32(0), sizes))]
    for place, each in enumerate(op.inputs[1:], 1):
        if place == 3 and each is not None and each.value is None and x.rank == op.y.rank and not op.get("axes"):
            # Exporters build the sizes from the input's shape, for the sake of a dynamic batch.
            wanted = [op.y.size(axis) if axis or x.shape != (None, *sizes[1:]) else 1 for axis in range(x.rank)]
            inputs.append(Value.exact(np.array(wanted)))
        else:
            inputs.append(each and Value.exact(each.constant))  # type: ignore[arg-type]
    call = Call(
        op.type, "", op.opset, inputs, op.node.attributes, 1, False, calculator.arithmetic, calculator, lambda _: False
    )
    changed = [stretch for stretch in stretches(call) if not stretch.is_identity]
    for stretch in changed:
        if x.size(stretch.axis) > _LONGEST_AXIS:
            raise Declined(f"an axis is longer than {_LONGEST_AXIS}")
    return sorted(changed, key=lambda stretch: stretch.scale)


def _weights(op: Op, stretch: Stretch) -> Array:
    """What each output element takes from each input element: the replay's Resize of an identity matrix."""
    calculator, identity = Float64Calculator(bounded=False), Value.exact(np.eye(stretch.size))
    attributes = {name: value for name, value in op.node.attributes.items() if name in _FILTER}
    scales = Value.exact(np.array([stretch.scale, 1.0]))
    roi = Value.exact(np.array([stretch.start, 0, stretch.end, 1]))
    if op.type == "Upsample" or op.opset < 11:
        return calculator.apply(
            "Upsample" if op.opset < 10 else "Resize", [identity, scales], attributes, opset=op.opset
        )[0].wide
    if "scales" in _per_axis(op):
        return calculator.op("Resize", identity, roi, scales, **attributes).wide
    if op.get("keep_aspect_ratio_policy", "stretch") == "stretch":
        return calculator.op("Resize", identity, roi, None, [stretch.count, stretch.size], **attributes).wide
    # The scale is that of another axis, so a second one of the right proportions is resized along with this one.
    return _with_kept_aspect(op, stretch, calculator, attributes)


def _with_kept_aspect(op: Op, stretch: Stretch, calculator: Float64Calculator, attributes: dict[str, object]) -> Array:
    axes = [axis % op.x.rank for axis in op.get("axes") or range(op.x.rank)]
    pairs = [(op.x.size(axis), size) for axis, size in zip(axes, op.get("sizes"), strict=True)]
    length, wanted = min(pairs, key=lambda pair: abs(pair[1] / pair[0] - stretch.scale))
    if length * stretch.size**2 > _LONGEST_AXIS**2:
        raise Declined("its axes are too long")
    policy = op.get("keep_aspect_ratio_policy")
    probe = np.broadcast_to(np.eye(stretch.size), (length, stretch.size, stretch.size))
    sizes = [wanted, 2**30 if policy == "not_larger" else 0]
    roi = np.array([0, stretch.start, 1, stretch.end])
    options = {"axes": [0, 1], "keep_aspect_ratio_policy": policy, **attributes}
    return np.asarray(calculator.op("Resize", probe, roi, None, sizes, **options).wide[0])


@rewrite("resize-by-taps", Rank.LOWER, "Resize Upsample", "compute the {op} as Gathers with precomputed weights")
def resize_by_taps(op: Op) -> Result:
    nearest = op.get("mode") == "nearest"
    x = op.x if nearest or op.x.dtype == np.float64 else op.x.cast(np.float32)
    matrices = [(stretch, _weights(op, stretch)) for stretch in _stretches(op)]
    for stretch, matrix in matrices:
        count = max(1, np.count_nonzero(matrix, axis=1).max())
        taps = np.argsort(-np.abs(matrix), axis=1, kind="stable")[:, :count]
        weights = np.take_along_axis(matrix, taps, axis=1)
        # A tap with no weight reads the first one's element, lest it multiply an infinity from afar by zero.
        taps = np.where(weights == 0, taps[:, :1], taps)
        picks = [x.Gather(column, axis=stretch.axis) for column in taps.T]
        shape = [-1] + [1] * (x.rank - 1 - stretch.axis)
        x = picks[0] if nearest else total(p * w.reshape(shape) for p, w in zip(picks, weights.T, strict=True))
    for stretch, matrix in matrices:
        if (outside := ~matrix.any(axis=1)).any():
            mask = op.builder.constant(outside).along(stretch.axis, x.rank)
            x = mask.where(op.get("extrapolation_value"), x)
    if not op.x.is_float and not nearest:
        x = (x + 0.5).Floor().Clip(min=float(np.iinfo(op.x.dtype).min), max=float(np.iinfo(op.x.dtype).max))
    return x.cast(op.x.dtype)


@rewrite("resize-by-matmul", Rank.LOWER + 1, "Resize Upsample", "compute the {op} as a MatMul along each axis")
def resize_by_matmul(op: Op) -> Result:
    """For runtimes with no Gather."""
    if not op.x.is_float or op.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        return None
    x = op.x.at_least_single()
    for stretch in _stretches(op):
        x = x.move(stretch.axis, -1).MatMul(x.like(_weights(op, stretch).T)).move(-1, stretch.axis)
    return x.cast(op.x.dtype)


@rewrite("resize-by-repeating", Rank.LOWER, "Resize Upsample", "compute the {op} by repeating elements")
def resize_by_repeating(op: Op) -> Result:
    """Unlike taps, this keeps dynamic heights and widths."""
    rounding = op.get("coordinate_transformation_mode", "asymmetric"), op.get("nearest_mode", "floor")
    repeats = rounding == ("asymmetric", "floor") or ("half_pixel" in rounding[0] and rounding[1].startswith("round"))
    if op.get("mode") != "nearest" or not repeats or rounding[0].startswith("tf") or "scales" not in _per_axis(op):
        return None
    x, scales = op.x, _per_axis(op)["scales"].constant
    if (scales % 1).any():
        return None
    for axis, scale in zip(op.get("axes") or range(x.rank), scales.astype(int).tolist(), strict=True):
        if scale > 1:
            axis, dims = axis % x.rank, x.dims
            x = x.unsqueeze(axis + 1).expand([*dims[: axis + 1], scale, *dims[axis + 1 :]])
            x = x.reshape([*dims[:axis], dims[axis] * scale, *dims[axis + 1 :]])
    return x
