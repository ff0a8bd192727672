"""The lists that loops collect their results in: TensorFlow 2's tensor lists, and TensorFlow 1's tensor arrays.

A tensor array's contents travel with its flow, which orders its reads and writes.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from opblame.formats.graphdef.ops.use import MEANINGS, Use, meaning
from opblame.model.values import NotReplayable, Value

# It has the type of no tensor.
_UNSET = Value.exact(np.empty(0, "V4"))


def _items(value: Value) -> list[Value]:
    if value.items is None:
        raise NotReplayable("its list was made elsewhere")
    return list(value.items)


def _list(items: Sequence[Value]) -> Value:
    return replace(Value.sequence(items), dtype=np.dtype("float32"), any_shape=any(each.any_shape for each in items))


def _rows(use: Use, value: Value) -> list[Value]:
    return [use.op("Gather", value, index) for index in range(value.shape[0])]


def _written(old: Value, places: Iterable[int], values: Iterable[Value]) -> Value:
    items = _items(old)
    for place, value in zip(places, values, strict=True):
        items += [_UNSET] * (place + 1 - len(items))
        items[place] = value
    return _list(items)


def _read(source: Value, places: Iterable[int]) -> list[Value]:
    """What was never written reads as zeros."""
    items = _items(source)
    known = next((item for item in items if item.dtype != _UNSET.dtype), None)
    if known is None:
        raise NotReplayable("nothing was written to its list")
    zeros = Value.exact(np.zeros(known.shape, known.dtype))
    return [zeros if items[place].dtype == _UNSET.dtype else items[place] for place in places]


def _stacked(use: Use, source: Value, places: Iterable[int] | None = None) -> Value:
    items = _read(source, range(len(_items(source))) if places is None else places)
    return use.op("Concat", *(use.op("Unsqueeze", item, [0]) for item in items), axis=0)


MEANINGS.update(
    {
        "EmptyTensorList": lambda use: _list([]),
        "TensorArrayGatherV3": lambda use: _stacked(use, use[2], use.integers(1)),
        "TensorArrayReadV3": lambda use: _read(use[2], use.integers(1)),
        "TensorArrayScatterV3": lambda use: _written(use[3], use.integers(1), _rows(use, use[2])),
        "TensorArraySizeV3": lambda use: Value.exact(np.int32(len(_items(use[1])))),
        "TensorArrayV3": lambda use: [_list([]), _list([_UNSET] * use.integer(0))],
        "TensorArrayWriteV3": lambda use: _written(use[3], use.integers(1), [use[2]]),
        "TensorListFromTensor": lambda use: _list(_rows(use, use[0])),
        "TensorListGather": lambda use: _stacked(use, use[0], use.integers(1)),
        "TensorListGetItem": lambda use: _read(use[0], use.integers(1)),
        "TensorListLength": lambda use: Value.exact(np.int32(len(_items(use[0])))),
        "TensorListPopBack": lambda use: [_list(_items(use[0])[:-1]), *_read(use[0], [-1])],
        "TensorListPushBack": lambda use: _list([*_items(use[0]), use[1]]),
        "TensorListReserve": lambda use: _list([_UNSET] * use.integer(1)),
        "TensorListScatterIntoExistingList": lambda use: _written(use[0], use.integers(2), _rows(use, use[1])),
        "TensorListSetItem": lambda use: _written(use[0], use.integers(1), [use[2]]),
        "TensorListStack": lambda use: _stacked(use, use[0]),
    }
)


@meaning("TensorListConcatV2", "TensorArrayConcatV3")
def concatenate(use: Use) -> list[Value]:
    source = use[0] if use.name.startswith("TensorList") else use[1]
    items = _read(source, range(len(_items(source))))
    return [use.op("Concat", *items, axis=0), Value.exact(np.array([item.shape[0] for item in items], np.int64))]
