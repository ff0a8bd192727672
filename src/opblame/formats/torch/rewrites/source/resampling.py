"""Resizing, average pools and padding as a table of weights or indices for each axis. Like wrappers.py, never imported.

A patch may take functions from both files.
"""

import math

import torch


def per_spatial_axis(value, count):
    values = list(value) if isinstance(value, (list, tuple)) else [value]
    return values * count if len(values) == 1 else values


def mixed(x, tables):
    """A table for each of the last axes. Its rows are the output's elements, as lists of (index, weight)."""
    for axis, rows in enumerate(tables, x.dim() - len(tables)):
        shape, total = [-1] + [1] * (x.dim() - axis - 1), 0
        for tap in range(max(map(len, rows))):
            indices, weights = zip(*[row[tap] if tap < len(row) else (row[0][0], 0.0) for row in rows])
            taken = x.index_select(axis, torch.tensor(indices, device=x.device))
            total = total + taken * x.new_tensor(weights).view(shape)
        x = total
    return x


def adaptive_spans(length, count):
    return [range(i * length // count, -(-(i + 1) * length // count)) for i in range(count)]


def adaptive_avg_pool_by_tables(_, x, output_size, rank):
    sizes = zip(x.shape[-rank:], per_spatial_axis(output_size, rank))
    return mixed(x, [[[(i, 1.0 / len(s)) for i in s] for s in adaptive_spans(n, m or n)] for n, m in sizes])


def window_starts(length, span, stride, pad, ceil_mode):
    """A last window that would start in the padding is dropped."""
    room = length + 2 * pad - span + (stride - 1 if ceil_mode else 0)
    return [start for start in range(-pad, room - pad + 1, stride) if start < length]


def avg_pool_by_tables(
    _, x, kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True, divisor_override=None, rank=2
):
    tables, geometry = [], [per_spatial_axis(each, rank) for each in (kernel_size, stride or kernel_size, padding)]
    for n, size, step, pad in zip(x.shape[-rank:], *geometry):
        tables.append([])
        for start in window_starts(n, size, step, pad, ceil_mode):
            inside = range(max(start, 0), min(start + size, n))
            count = min(size, n + pad - start) if count_include_pad else len(inside)
            tables[-1].append([(i, 1.0 if divisor_override else 1.0 / count) for i in inside])
    return mixed(x, tables) / (divisor_override or 1)


def largest(x, tables):
    """As `mixed`, with rows of indices."""
    for axis, rows in enumerate(tables, x.dim() - len(tables)):
        best = None
        for tap in range(max(map(len, rows))):
            taken = x.index_select(axis, torch.tensor([row[min(tap, len(row) - 1)] for row in rows], device=x.device))
            best = taken if best is None else torch.max(best, taken)
        x = best
    return x


def adaptive_max_pool_by_tables(_, x, output_size, return_indices=False, rank=2):
    sizes = zip(x.shape[-rank:], per_spatial_axis(output_size, rank))
    return largest(x, [adaptive_spans(n, m or n) for n, m in sizes])


def max_pool_by_tables(
    _, x, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, return_indices=False, rank=2
):
    tables = []
    geometry = [per_spatial_axis(each, rank) for each in (kernel_size, stride or kernel_size, padding, dilation)]
    for n, size, step, pad, gap in zip(x.shape[-rank:], *geometry):
        starts = window_starts(n, (size - 1) * gap + 1, step, pad, ceil_mode)
        tables.append([[i for i in range(start, start + size * gap, gap) if 0 <= i < n] for start in starts])
    return largest(x, tables)


def cubic(distance):
    t, a = abs(distance), -0.75
    return ((a + 2) * t - a - 3) * t * t + 1 if t <= 1 else a * (((t - 5) * t + 8) * t - 4)


def resize_taps(index, length, count, factor, mode, align_corners):
    """Outputs lie `over` / `under` input elements apart. Dividing last keeps whole positions whole."""
    over, under = (1.0, factor) if factor else (float(length), count)
    if mode.startswith("nearest"):
        return [(min(int((index + 0.5 * (mode != "nearest")) * over / under), length - 1), 1.0)]
    at = index * (length - 1.0) / max(count - 1, 1) if align_corners else (index + 0.5) * over / under - 0.5
    low = math.trunc(math.floor(at))
    if mode == "bicubic":
        taps = [(i, cubic(at - i)) for i in range(low - 1, low + 3)]
    else:
        taps = [(low, low + 1 - at), (low + 1, at - low)]
    return [(min(max(i, 0), length - 1), weight) for i, weight in taps]


def interpolate_by_tables(_, x, size=None, scale_factor=None, mode="nearest", align_corners=None, *args, **kwargs):
    """With `by_factor` the factor places the elements, as from PyTorch 1.6. Otherwise the ratio of the sizes does."""
    lengths = x.shape[2:]
    factors, sizes = per_spatial_axis(scale_factor, len(lengths)), per_spatial_axis(size, len(lengths))
    counts = [int(m or n * factor) for n, m, factor in zip(lengths, sizes, factors)]
    if mode == "area":
        return adaptive_avg_pool_by_tables(None, x, counts, len(counts))
    axes = zip(lengths, counts, [factor if kwargs.get("by_factor") else None for factor in factors])
    return mixed(x, [[resize_taps(i, n, m, factor, mode, align_corners) for i in range(m)] for n, m, factor in axes])


def pad_by_tables(_, x, pad, mode="constant", value=None):
    for place in range(len(pad) // 2):
        axis, n = x.dim() - 1 - place, x.shape[-1 - place]
        spots = range(-pad[2 * place], n + pad[2 * place + 1])
        if mode == "reflect":
            indices = [n - 1 - abs(n - 1 - abs(i)) for i in spots]
        else:
            indices = [i % n if mode == "circular" else min(max(i, 0), n - 1) for i in spots]
        x = x.index_select(axis, torch.tensor(indices, device=x.device))
        outside = [at for at, i in enumerate(spots) if not 0 <= i < n]
        if mode == "constant" and outside:
            x = x.index_fill(axis, torch.tensor(outside, device=x.device), value or 0)
    return x
