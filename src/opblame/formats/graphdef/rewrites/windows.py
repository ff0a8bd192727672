"""The geometry that convolutions and pools share, and rewrites that depend on nothing else."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from opblame.formats.graphdef.rewrites.builder import Builder, Unneeded, rewrite
from opblame.model.values import is_float
from opblame.remedies.rule import Declined, Rank

CONVOLUTIONS = "Conv2D Conv3D DepthwiseConv2dNative"
_POOLS = "MaxPool MaxPool3D AvgPool AvgPool3D"
_PER_AXIS = ("strides", "dilations", "ksize")


class Window:
    """A convolution's or pool's geometry. All lists are over the spatial axes, which are at `axes`."""

    def __init__(self, b: Builder, filters: int = 1) -> None:
        self.b, self.rank = b, len(b.get("strides", ()))
        self.channels_first = b.get("data_format", "NHWC").startswith("NC")
        self.channel = 1 if self.channels_first else self.rank - 1
        self.axes = [axis for axis in range(1, self.rank) if axis != self.channel]
        self.strides, self.dilations = self._spatial("strides"), self._spatial("dilations")
        pools = "ksize" in b.node.attributes
        self.kernel = self._spatial("ksize") if pools else list(b.seen(b.inputs[filters])[:-2])
        self.spans = [(width - 1) * gap + 1 for width, gap in zip(self.kernel, self.dilations, strict=True)]

    def _spatial(self, attribute: str) -> list[int]:
        values = self.b.get(attribute) or [1] * self.rank
        if (values[0], values[self.channel]) != (1, 1):
            raise Declined("its window moves along the channels")
        return [values[axis] for axis in self.axes]

    def on_all_axes(self, spatial: Sequence[Any], other: Any) -> list[Any]:
        return [other, other, *spatial] if self.channels_first else [other, *spatial, other]

    def pads(self, sizes: str) -> str:
        """Before and after each spatial axis, given their sizes."""
        b = self.b
        if b.get("padding") != "SAME":
            given = np.reshape(b.get("explicit_paddings") or [0] * 2 * self.rank, (-1, 2))
            return b.editor.constant(given[self.axes].tolist())
        if set(self.strides) == {1}:
            return b.editor.constant([[(span - 1) // 2, span // 2] for span in self.spans])
        left = b.ints("FloorMod", b.ints("Sub", sizes, 1), self.strides)
        total = b.ints("Maximum", b.ints("Sub", [span - 1 for span in self.spans], left), 0)
        before = b.ints("FloorDiv", total, 2)
        return b.ints("Pack", before, b.ints("Sub", total, before), N=2, axis=1)

    def around(self, pads: str) -> str:
        return self.b.vector(*self.on_all_axes([pads], [[0, 0]]))

    def padded(self, x: str) -> str:
        b = self.b
        if b.get("padding") == "VALID":
            return x
        pads = self.around(self.pads(b.sizes(x, self.axes)))
        if not b.node.op.startswith("MaxPool"):
            return b("Pad", x, pads)
        limits: Any = ml_dtypes.finfo(b.dtype) if is_float(b.dtype) else np.iinfo(b.dtype)
        return b("PadV2", x, pads, np.asarray(limits.min, b.dtype))

    def taps(self, x: str) -> Iterator[str]:
        """For each place in the window, in row-major order, the elements of the padded input that it reads."""
        padded = self.padded(x)
        for place in itertools.product(*map(range, self.kernel)):
            axes = zip(place, self.kernel, self.strides, self.dilations, strict=True)
            index = [slice(at * gap, (at + 1 - width) * gap or None, step) for at, width, step, gap in axes]
            yield self.b.sliced(padded, self.on_all_axes(index, slice(None)))

    def to_last(self, x: str) -> str:
        return self.b.transposed(x, [0, *self.axes, 1]) if self.channels_first else x

    def from_last(self, x: str) -> str:
        return self.b.transposed(x, [0, self.rank - 1, *range(1, self.rank - 1)]) if self.channels_first else x


@rewrite(
    "explicit-padding",
    Rank.RESPELL,
    f"{CONVOLUTIONS} MaxPool MaxPool3D",
    "pad the input of {op} with a node of its own",
)
def explicit_padding(b: Builder) -> str:
    if b.get("padding") == "VALID":
        raise Unneeded
    return b.like(Window(b).padded(b.inputs[0]), *b.inputs[1:], padding="VALID", explicit_paddings=None)


@rewrite("unit-strides", Rank.COSTLY, f"{CONVOLUTIONS} MaxPool MaxPool3D", "run {op} without strides, then subsample")
def unit_strides(b: Builder) -> str:
    window = Window(b)
    if set(window.strides) == {1}:
        raise Unneeded
    x, ones = window.padded(b.inputs[0]), [1] * window.rank
    dense = b.like(x, *b.inputs[1:], padding="VALID", explicit_paddings=None, strides=ones)
    return b.sliced(dense, window.on_all_axes([slice(None, None, step) for step in window.strides], slice(None)))


@rewrite("pool-by-slices", Rank.LOWER, _POOLS, "compute {op} from slices of its input")
def pool_by_slices(b: Builder) -> str:
    window, x = Window(b), b.inputs[0]
    if b.node.op.startswith("Max"):
        return b.total(list(window.taps(x)), "Maximum")
    one = b.sliced(x, window.on_all_axes([slice(None)] * len(window.axes), slice(1)))
    return b("RealDiv", b.total(list(window.taps(x))), b.total(list(window.taps(b("OnesLike", one)))))


@rewrite(
    "other-layout",
    Rank.REARRANGE,
    f"{CONVOLUTIONS} {_POOLS} BiasAdd Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput "
    "DepthToSpace SpaceToDepth FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3",
    "run {op} with its channels on the other side",
)
def other_layout(b: Builder) -> str:
    inputs, data = list(b.inputs), 2 * ("Backprop" in b.node.op)
    rank, first = len(b.get("strides", ())) or b.rank(), b.get("data_format", "NHWC").startswith("NC")
    if rank < 4:
        raise Unneeded
    order = [0, *range(2, rank), 1] if first else [0, rank - 1, *range(1, rank - 1)]
    spatial = "DHW" if rank == 5 and b.node.op != "BiasAdd" else "HW"
    changes: dict[str, Any] = {name: np.take(b.get(name, ()), order).tolist() for name in _PER_AXIS if b.get(name)}
    if pads := b.get("explicit_paddings"):
        changes["explicit_paddings"] = np.reshape(pads, (-1, 2))[order].ravel().tolist()
    inputs[data] = b.transposed(inputs[data], order)
    if data and b.seen(inputs[0]) == (rank,):
        inputs[0] = b.pick(inputs[0], order)
    result = b.like(*inputs, data_format=f"N{spatial}C" if first else f"NC{spatial}", **changes)
    return b.transposed(result, np.argsort(order).tolist())
