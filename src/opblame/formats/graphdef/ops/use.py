"""What an op's meaning is handed, and the table in which it is found."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opblame.formats.graphdef.protos import NodeDef
from opblame.formats.tensor_ops import channels_first, channels_last, moved
from opblame.model.registry import Registry
from opblame.model.values import Array, Calculator, NotReplayable, Value, is_float


@dataclass
class Use:
    """One use of an op. `is_open` is set once a size or an axis was read that an earlier tie has left undecided."""

    node: NodeDef
    attributes: Mapping[str, Any]
    inputs: Sequence[Value]
    calculator: Calculator
    is_open: bool = False

    @property
    def name(self) -> str:
        return str(self.node.op)

    def __getitem__(self, index: int) -> Value:
        return self.inputs[index]

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)

    def op(self, name: str, /, *inputs: Any, **attributes: Any) -> Value:
        return self.calculator.op(name, *inputs, **attributes)

    def exactly(self, index: int) -> Array:
        """An input that steers the op, so that no radius of it can be carried through."""
        value = self.inputs[index]
        self.is_open |= value.radius is not None and not is_float(value.dtype)
        return np.asarray(value.wide)

    def integers(self, index: int) -> list[int]:
        return [int(item) for item in self.exactly(index).ravel()]

    def integer(self, index: int) -> int:
        return int(self.exactly(index).item())

    @property
    def has_channels_first(self) -> bool:
        layout: str = self.get("data_format", "NHWC")
        if layout == "NCHW_VECT_C":
            raise NotReplayable("the layout NCHW_VECT_C")
        return layout.startswith("NC")

    def channels_last(self, index: int) -> Value:
        return channels_last(self[index]) if self.has_channels_first else self[index]

    def in_layout(self, value: Value) -> Value:
        """From channels last to the node's own layout."""
        return channels_first(value) if self.has_channels_first else value

    def cast(self, value: Value, dtype: Any) -> Value:
        return value if value.dtype == dtype else self.op("CastLike", value, np.zeros((), dtype))

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        return moved(lambda array: array.reshape(shape), value)


def number(value: Any, like: Value) -> Value:
    """An exact value of another's type."""
    return Value(np.asarray(value, np.float64 if is_float(like.dtype) else like.dtype), like.dtype)


def retyped(value: Value, dtype: Any) -> Value:
    """Indices in the integer type that the node asks for."""
    return replace(value, array=value.array.astype(dtype), dtype=np.dtype(dtype))


MEANINGS = Registry[Callable[[Use], Value | Sequence[Value]]]()
meaning = MEANINGS.under
