"""Every wrapper of a patch against the function that it wraps, in float64, on seeded shapes and attributes.

Run as a script beside wrappers.py and resampling.py, on any release. It prints the name of each wrapper that held.
"""

import numpy as np
import resampling as r
import torch
import wrappers as w
from torch import nn
from torch.nn import functional as F

IS_NEW = hasattr(F, "scaled_dot_product_attention")
rng = np.random.RandomState(0)


def pick(low, high):
    return int(rng.randint(low, high + 1))


def picks(low, high, count):
    return [pick(low, high) for _ in range(count)]


def values(*shape):
    """With its axes in any order in memory."""
    order = rng.permutation(len(shape))
    return torch.from_numpy(rng.randn(*[shape[axis] for axis in order])).permute(*np.argsort(order).tolist())


def maybe(tensor):
    return tensor if pick(0, 1) else None


def conv(groups=None, rank=None):
    rank, groups, each_in, each_out = rank or pick(1, 3), groups or pick(1, 3), pick(1, 4), pick(1, 4)
    x, weight = (
        values(pick(1, 3), groups * each_in, *picks(5, 7, rank)),
        values(groups * each_out, each_in, *picks(1, 3, rank)),
    )
    geometry = [picks(1, 2, rank), picks(0, 2, rank), picks(1, 2, rank)]
    return (
        [getattr(F, "conv%dd" % rank), x, weight.contiguous(), maybe(values(groups * each_out))] + geometry + [groups]
    )


def conv_transpose():
    rank, groups, each_in, each_out = pick(1, 3), pick(1, 2), pick(1, 3), pick(1, 3)
    x, weight = values(2, groups * each_in, *picks(4, 5, rank)), values(groups * each_in, each_out, *picks(1, 3, rank))
    strides = picks(1, 3, rank)
    geometry = [strides, picks(0, 1, rank), [pick(0, each - 1) for each in strides], groups, picks(1, 2, rank)]
    bias = maybe(values(groups * each_out))
    return [getattr(F, "conv_transpose%dd" % rank), x.contiguous(), weight.contiguous(), bias] + geometry


def max_pool():
    rank = pick(1, 3)
    geometry = [picks(2, 3, rank), picks(1, 2, rank), picks(0, 1, rank), picks(1, 2, rank)]
    return [getattr(F, "max_pool%dd" % rank), values(2, 5, *picks(5, 7, rank)).contiguous()] + geometry


def pool(kind):
    """Some padding on each axis, without which old releases keep a window too many."""
    geometry = [picks(2, 4, 2), picks(1, 3, 2), [1, 1]] + [[1, 1]] * (kind == "max") + [pick(0, 1) == 1]
    counted = [pick(0, 1) == 1] * (kind == "avg")
    return [getattr(F, kind + "_pool2d"), values(2, 3, *picks(5, 8, 2))] + geometry + counted


def adaptive(kind):
    return [getattr(F, "adaptive_%s_pool2d" % kind), values(2, 3, *picks(5, 8, 2)), picks(1, 9, 2)]


def resize(by_factor=False):
    modes = ["nearest", "area", "bilinear", "bicubic", "nearest-exact"]
    mode = modes[pick(2, 3) if by_factor else pick(0, len(modes) - 1)]
    sizes = [None, [1.7, 0.6]] if by_factor else [[[2, 11, 13][pick(0, 2)] for _ in range(2)], None]
    return [F.interpolate, values(2, 3, 5, 7)] + sizes + [mode, pick(0, 1) == 1 if mode.startswith("bi") else None]


def pad():
    mode = ["constant", "reflect", "replicate", "circular"][pick(0, 2 + IS_NEW)]
    return [F.pad, values(2, 3, 5, 7), picks(0, 3, 4), mode, 2.0 * (mode == "constant")]


def instance_norm():
    statistics = [None, None] if pick(0, 1) else [values(6), values(6).abs()]
    return [F.instance_norm, image()] + statistics + [values(6), values(6), statistics[0] is None]


def image():
    return values(pick(2, 3), 6, *picks(2, 4, pick(1, 2)))


def layer_norm():
    x = image()
    shape = list(x.shape[-pick(1, 2) :])
    return [F.layer_norm, x, shape, maybe(values(*shape)), maybe(values(*shape)), 1e-3]


def attention():
    mask = [None, values(3, 5), values(3, 5).abs() > 0.2][pick(0, 2)]
    operands = [values(2, 2, 3, 4), values(2, 2, 5, 4), values(2, 2, 5, 6)]
    return [F.scaled_dot_product_attention] + operands + [mask, 0.0, mask is None and pick(0, 1) == 1]


SETTING = {"setting": "backends.cudnn.benchmark", "setting_value": True}
SWITCH = {"getter": "get_num_threads", "setter": "set_num_threads", "setting_value": 1}
CASES = [
    (w.contiguous, conv, {}),
    (w.channels_last, lambda: conv(rank=2), {}),
    (w.moved, conv, {"to": torch.float64}),
    (w.moved, conv, {"to": "cpu"}),
    (w.with_setting, conv, SETTING),
    (w.with_switch, conv, SWITCH),
    (w.in_parts, conv, {"part_axis": 0, "part_size": 2}),
    (w.in_parts, max_pool, {"part_axis": 1, "part_size": 2}),
    (w.in_place, lambda: [torch.Tensor.mul_, values(3, 4), values(4)], {"inner": w.contiguous}),
    (w.conv_padded_first, conv, {}),
    (w.conv_then_bias, conv, {}),
    (w.conv_then_bias, conv_transpose, {}),
    (w.conv_by_groups, conv, {}),
    (w.conv_by_input_channels, lambda: conv(1), {"part_size": 2}),
    (w.conv_by_output_channels, lambda: conv(1), {"part_size": 2}),
    (w.conv_as_products, conv, {}),
    (w.conv_transpose_as_conv, conv_transpose, {}),
    (
        w.linear_as_product,
        lambda: [F.linear, values(*picks(1, 3, pick(0, 3)) + [4]), values(3, 4), maybe(values(3))],
        {},
    ),
    (w.max_pool_as_maxima, max_pool, {}),
    (w.layer_norm_spelled_out, layer_norm, {}),
    (w.group_norm_spelled_out, lambda: [F.group_norm, image(), pick(1, 3), values(6), values(6), 1e-3], {}),
    (w.batch_norm_spelled_out, lambda: [F.batch_norm, image(), values(6), values(6).abs(), maybe(values(6))], {}),
    (w.softmax_spelled_out, lambda: [F.softmax, image() * 50, pick(-1, 2)], {}),
    (w.log_softmax_spelled_out, lambda: [F.log_softmax, image() * 50, pick(-1, 2)], {}),
    (w.instance_norm_spelled_out, instance_norm, {}),
    (w.triangle_by_mask, lambda: [[torch.triu, torch.tril][pick(0, 1)], values(4, 5), pick(-2, 2)], {}),
    (r.avg_pool_by_tables, lambda: pool("avg"), {}),
    (r.max_pool_by_tables, lambda: pool("max"), {}),
    (r.adaptive_avg_pool_by_tables, lambda: adaptive("avg"), {"rank": 2}),
    (r.adaptive_max_pool_by_tables, lambda: adaptive("max"), {}),
    (r.pad_by_tables, pad, {}),
]
if IS_NEW:
    CASES += [(r.interpolate_by_tables, resize, {})]
    CASES += [(r.interpolate_by_tables, lambda: resize(True), {"by_factor": True})]
    CASES += [(w.gelu_spelled_out, lambda: [F.gelu, image()], {}), (w.attention_spelled_out, attention, {})]
    LAYER = nn.TransformerEncoderLayer(4, 2, 6, batch_first=True).double().eval()
    CASES += [(w.without_fast_path, lambda: [LAYER, values(2, pick(1, 5), 4)], {})]


def check(found, expected, name):
    assert found.shape == expected.shape and found.dtype == expected.dtype, name
    np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=1e-9, atol=1e-9, err_msg=name)


def check_installers():
    installers = [
        (w.make_weights_contiguous, [], {}),
        (w.move_module, [], {"to": torch.float64}),
        (w.wrap_module, [w.contiguous], {}),
        (w.wrap_function, ["nn.functional.conv2d", w.conv_as_products], {}),
    ]
    installers += [(w.keep_eager, [], {})] if IS_NEW else []
    for installer, args, options in installers:
        model, x, original = nn.Sequential(nn.Conv2d(2, 3, 2)).double(), values(2, 2, 4, 4), F.conv2d
        expected = model(x)
        installer(model, "0", *args, **options)
        check(model(x), expected, installer.__name__)
        assert F.conv2d is original
        print(installer.__name__)


with torch.no_grad():
    for wrapper, draw, options in CASES:
        for _ in range(12):
            call = draw()
            expected = call[0](*w.each_tensor(call[1:], w.fresh))
            check(wrapper(*call, **options), expected, wrapper.__name__)
        print(wrapper.__name__)
    check_installers()
