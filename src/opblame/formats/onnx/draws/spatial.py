"""Ops over images."""

from typing import Any

import numpy as np

from opblame.formats.onnx.draws.dice import FLOATS, MICROSOFT, SINGLE, Dice, OpCase, Stored, family, floats, ints


def window(d: Dice, rank: int, dilates: bool = True) -> tuple[list[int], dict[str, Any]]:
    kernel = d.between(1, 4, rank)
    options = d.maybe(strides=d.between(1, 3, rank), **({"dilations": d.between(1, 2, rank)} if dilates else {}))
    if d.pick(0, 0, 1):
        return kernel, options | {"auto_pad": d.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
    return kernel, options | d.maybe(pads=[d.between(0, width - 1) for width in kernel * 2])


@family("Conv ConvTranspose FusedConv")
def convolution(d: Dice, op: str) -> OpCase:
    d.use((10, 11, 13))
    rank, groups, reads, makes = d.pick(1, 2, 2, 3), d.pick(1, 1, 2, 8), d.pick(1, 3, 16), d.pick(1, 2, 8)
    kernel, options = window(d, rank)
    sizes = d.between(7, 10, rank)
    x, bias = d.tensor(d.pick(1, 2), groups * reads, *sizes), d.pick(None, d.weight(d.tensor(groups * makes)))
    if op == "FusedConv":
        options |= {"domain": MICROSOFT, "activation": "HardSigmoid", "activation_params": [0.1, 0.4]}
    if op != "ConvTranspose":
        return d.node(
            op, x, d.weight(d.normal(groups * makes, reads, *kernel, scale=0.3)), bias, group=groups, **options
        )
    strides, dilations = (np.array(options.get(name, [1] * rank)) for name in ("strides", "dilations"))
    if d.pick(0, 0, 0, 1):
        options.pop("pads", None)
        full = strides * (np.array(sizes) - 1) + (np.array(kernel) - 1) * dilations + 1
        options["output_shape"] = (full - d.between(0, 3, rank)).tolist()
    elif d.flag():
        options["output_padding"] = [d.between(0, stride - 1) for stride in strides]
    return d.node(op, x, d.weight(d.normal(groups * reads, makes, *kernel, scale=0.3)), bias, group=groups, **options)


@family("MaxPool AveragePool LpPool")
def pool(d: Dice, op: str) -> OpCase:
    d.use((11, 12, 18, 19, 22))
    rank, since = d.pick(1, 2, 2, 3), {"MaxPool": 10, "LpPool": 18, "AveragePool": 19}[op]
    kernel, options = window(d, rank, d.opset >= since and d.flag())
    if op != "LpPool" or d.opset >= 18:
        options |= d.maybe(ceil_mode=d.flag())
    own = {"MaxPool": {"storage_order": d.flag()}, "LpPool": {"p": d.pick(1, 2, 3)}}
    options |= d.maybe(**own.get(op, {"count_include_pad": d.flag()}))
    x = d.tensor(d.pick(1, 2), d.pick(2, 16), *d.between(7, 10, rank))
    return d.node(op, x, outputs=d.pick(1, 2) if op == "MaxPool" else 1, kernel_shape=kernel, **options)


@family("GlobalAveragePool GlobalMaxPool GlobalLpPool LRN MeanVarianceNormalization")
def whole_image(d: Dice, op: str) -> OpCase:
    d.use((11, 13, 18))
    d.style = "negative" if d.plain else d.style
    options = {
        "GlobalLpPool": d.maybe(p=d.pick(1, 3)),
        "LRN": {"size": d.pick(1, 3, 5, 4), **d.maybe(alpha=0.3, beta=0.6, bias=2.0)},
        "MeanVarianceNormalization": d.maybe(axes=d.pick([2, 3], [1, 2, 3], [0, 2, 3])),
    }
    return d.node(op, d.tensor(2, d.between(1, 9), *d.between(2, 30, 2)), **options.get(op, {}))


@family("MaxUnpool")
def unpool(d: Dice, op: str) -> OpCase:
    d.use((11,), SINGLE)
    indices = d.random.permutation(2 * 36)[:18].reshape(1, 2, 3, 3)
    shape = d.pick(None, ints([1, 2, 7, 6]))
    return d.node(op, d.tensor(1, 2, 3, 3), indices, shape, kernel_shape=[2, 2], strides=[2, 2])


@family("Resize")
def resize(d: Dice, op: str) -> OpCase:
    d.use((10, 11, 13, 13, 18, 19), (*FLOATS, "uint8", "int32"))
    shape, mode = (
        [d.pick(1, 2), d.pick(1, 3), *d.pick(d.between(2, 12, 2), [5, 300])],
        d.pick("nearest", "linear", "cubic"),
    )
    scales = [1, 1, *(d.pick(0.5, 0.6, 0.7, 1, 1.5, 2, 3, 2.3, 7 / 3) for _ in range(2))]
    if d.opset == 10:
        return d.node(op, d.tensor(*shape), floats(scales), mode=d.pick("nearest", "linear"))
    modes = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"]
    modes += {11: ["tf_half_pixel_for_nn"] * (mode == "nearest"), 19: ["half_pixel_symmetric"]}.get(d.opset, [])
    options = {"mode": mode, "coordinate_transformation_mode": d.pick(*modes)}
    if mode == "nearest":
        options |= d.maybe(nearest_mode=d.pick("round_prefer_ceil", "floor", "ceil"))
    elif d.opset >= 18:
        options |= d.maybe(antialias=d.flag())
    if mode == "cubic":
        options |= d.maybe(cubic_coeff_a=-0.5, exclude_outside=d.flag())
    sizes, roi, first = [*shape[:2], *d.between(1, 20, 2)], None, 0
    by_sizes = d.flag()
    if d.opset >= 18 and d.flag():
        options["axes"], first = [2, 3], 2
        if by_sizes:
            options |= d.maybe(keep_aspect_ratio_policy=d.pick("not_larger", "not_smaller"))
    if options["coordinate_transformation_mode"] == "tf_crop_and_resize":
        roi = floats([0, 0, d.pick(0, 0.3), -0.2][first:] + [1, 1, d.pick(1, 0.8), 1.1][first:])
        options |= d.maybe(extrapolation_value=9.0)
    absent = floats([]) if d.opset == 11 else None
    targets = (absent, ints(sizes[first:])) if by_sizes else (floats(scales[first:]),)
    return d.node(op, d.tensor(*shape), roi or absent, *targets, **options)


@family("Upsample")
def upsample(d: Dice, op: str) -> OpCase:
    d.use((7, 9), SINGLE)
    x, scales, mode = d.tensor(1, 2, 5, 6), [1.0, 1.0, d.pick(2.0, 1.5), 3.0], d.pick("nearest", "linear")
    return d.node(op, x, mode=mode, scales=scales) if d.opset == 7 else d.node(op, x, floats(scales), mode=mode)


@family("GridSample")
def grid_sample(d: Dice, op: str) -> OpCase:
    d.use((16, 20), SINGLE)
    mode = d.pick("linear", "nearest", "cubic")
    rank = d.pick(2, 3) if d.opset >= 20 and mode != "cubic" else 2
    grid = d.normal(2, *[6] * rank, rank, scale=d.pick(0.5, 2))
    return d.node(
        op,
        d.tensor(2, 3, *d.between(2, 20, rank)),
        np.round(grid * 4) / 4 if d.style == "tied" else grid,
        mode=f"bi{mode}" if d.opset < 20 and mode != "nearest" else mode,
        **d.maybe(padding_mode=d.pick("border", "reflection"), align_corners=d.flag()),
    )


@family("AffineGrid Det Col2Im DeformConv")
def geometry(d: Dice, op: str) -> OpCase:
    d.use((20,), SINGLE)
    if op == "AffineGrid":
        return d.node(op, d.tensor(2, 2, 3), ints([2, 1, *d.between(2, 30, 2)]), align_corners=d.flag())
    if op == "Det":
        return d.node(op, d.tensor(3, *[d.between(1, 5)] * 2))
    if op == "Col2Im":
        return d.node(op, d.tensor(2, 12, 15), ints([5, 6]), ints([3, 2]), pads=[1, 0, 1, 0], strides=[2, 1])
    groups, parts = d.pick(1, 2), d.pick(1, 2)
    inputs = [d.tensor(2, 4, 7, 6), Stored(d.normal(6, 4 // groups, 3, 2)), d.normal(2, parts * 12, 4, 5, scale=2)]
    inputs += [d.pick(None, Stored(d.tensor(6))), d.pick(None, d.normal(2, parts * 6, 4, 5))]
    return d.node(op, *inputs, group=groups, offset_group=parts, pads=[1, 0, 1, 0], strides=[2, 1], kernel_shape=[3, 2])


def boxes(d: Dice, count: int, reach: float) -> Any:
    corner = d.random.uniform(-0.1, 0.8, (count, 2)) * reach
    found = np.concatenate([corner, corner + d.random.uniform(0.02, 0.5, (count, 2)) * reach], axis=1)
    return (np.round(found) if d.style == "tied" else found).astype(d.dtype)


@family("RoiAlign MaxRoiPool")
def roi(d: Dice, op: str) -> OpCase:
    d.use((11, 16), SINGLE)
    x, scale, images = d.tensor(2, 3, 12, 15), d.pick(1.0, 0.25, 0.3), np.array(d.between(0, 1, 5))
    if op == "MaxRoiPool":
        rois = np.column_stack([images, boxes(d, 5, 14 / scale)]).astype(d.dtype)
        return d.node(op, x, rois, pooled_shape=d.between(1, 4, 2), spatial_scale=scale)
    options = d.maybe(mode=d.pick("avg", "avg", "max"), output_height=3, output_width=4, sampling_ratio=d.pick(0, 2))
    if d.opset >= 16:
        options |= d.maybe(coordinate_transformation_mode=d.pick("half_pixel", "output_half_pixel"))
    return d.node(op, x, boxes(d, 5, 14 / scale), images, spatial_scale=scale, **options)


@family("NonMaxSuppression")
def suppression(d: Dice, op: str) -> OpCase:
    d.use((11,), SINGLE)
    limits = [ints([d.pick(3, 50)]), floats([d.pick(0, 0.3, 0.5)]), d.pick(None, floats([0.5]))]
    return d.node(
        op, np.abs(boxes(d, 40, 20)).reshape(2, 20, 4), d.tensor(2, 3, 20), *limits, center_point_box=d.flag()
    )
