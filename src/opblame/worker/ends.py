"""What the host says of a model's inputs and outputs, to a runtime that loses their names, types or ranks."""

from __future__ import absolute_import, division

import numpy as np

from .hints import Any  # noqa: F401


class Ends(object):
    """`inputs` are in the model's order."""

    def __init__(self, model):
        # type: (Any) -> None
        told = model.arguments["ends"]
        self.inputs, self.types, self._calls = told["inputs"], told["types"], told["calls"]
        self.outputs, self.shapes = model.outputs, self._calls[-1]["fed"]

    def expected(self, feeds):
        # type: (dict[str, Any]) -> list[Any]
        """Each output's type and shape. Either may be None, and so may a size."""
        shapes = [list(np.shape(feeds[name])) for name in self.inputs]
        calls = (call["gives"] for call in self._calls if [list(each) for each in call["fed"]] == shapes)
        return list(next(calls, [[None, None]] * len(self.outputs)))

    def restored(self, outputs, feeds, keeps_ranks_from):
        # type: (Any, dict[str, Any], int) -> list[Any]
        """In the model's own types, and with its axes of size 1 where the runtime has fewer than that many."""
        found = []
        for array, (dtype, shape) in zip(map(np.asarray, outputs), self.expected(feeds)):
            is_lost = shape is not None and min(len(shape), array.ndim) < keeps_ranks_from
            if is_lost and [size for size in shape if size != 1] == [size for size in array.shape if size != 1]:
                array = array.reshape(shape)
            with np.errstate(all="ignore"):
                cast = array.astype(dtype or array.dtype, copy=False)
            found.append(cast if cast.dtype.kind == "f" or np.array_equal(cast, array) else array)
        return found


def in_32_bits(array):
    # type: (Any) -> Any
    """For a runtime that has float32 and int32 alone. A Slice's "to the end" stays that."""
    if array.dtype.kind == "f":
        return np.array(array, np.float32, order="C")
    return np.array(np.clip(array.astype(np.int64), -(2**31), 2**31 - 1), np.int32, order="C")


def stored_precision(relu):
    # type: (Any) -> dict[str, str]
    """A session's `precision`, from which bits get through `relu`, a function of 32 floats that the runtime runs."""
    given = np.array([1 + 2.0**-9, 1 + 2.0**-14] * 16, np.float32)
    kept = np.ravel(relu(given))[:2] == given[:2]
    return {} if kept[1] else {"all": "float16" if kept[0] else "bfloat16"}
