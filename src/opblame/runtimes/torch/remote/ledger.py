"""Which name each live tensor has now. A write gives a tensor a new name, and so does a write to a view of it."""

from __future__ import absolute_import, division

import collections

from ....worker.hints import Any  # noqa: F401
from .tensors import copy_of, is_dense, layout_of


class Ledger(object):
    """The names of a trace's tensors.

    `emit(step)` records a write through a view. `stranger(name, tensor)` hears of a tensor that no step made.
    """

    def __init__(self, device, emit, stranger):
        # type: (Any, Any, Any) -> None
        self.device, self._emit, self._stranger = device, emit, stranger
        self.layouts = {}  # type: dict[str, dict[str, Any]]
        # Every tensor is kept, so that neither its id nor its memory is given to another.
        self._tensors = []  # type: list[Any]
        self._names = {}  # type: dict[int, tuple[str, int]]
        self._by_place = {}  # type: dict[Any, Any]
        self._writes = collections.defaultdict(list)  # type: dict[int, list[str]]
        self._counts = collections.defaultdict(int)  # type: dict[str, int]

    def fresh(self, stem):
        # type: (str) -> str
        self._counts[stem] += 1
        return "%s:%d" % (stem, self._counts[stem] - 1)

    def knows(self, tensor):
        # type: (Any) -> bool
        return id(tensor) in self._names or _place(tensor) in self._by_place

    def bind(self, tensor, name, written=False):
        # type: (Any, str, bool) -> str
        self._tensors.append(tensor)
        self.layouts[name] = layout_of(tensor, self.device)
        writes = self._writes[_storage(tensor)]
        if written:
            writes.append(name)
        self._names[id(tensor)] = (name, len(writes))
        self._by_place[_place(tensor)] = tensor
        return name

    def name_of(self, tensor):
        # type: (Any) -> str
        if id(tensor) not in self._names:
            tensor = self._by_place.get(_place(tensor), tensor)  # `x.data` and `Variable(x)` are x
        if id(tensor) not in self._names:
            self._stranger(self.bind(tensor, self.fresh("(constant)")), copy_of(tensor))
        name, seen = self._names[id(tensor)]
        for written in self._writes[_storage(tensor)][seen:]:
            old, new = self.layouts[name], self.layouts[written]
            if old == new:
                name = written
            elif old["dtype"] == new["dtype"] and tensor.numel() and 0 not in new["shape"]:
                inputs, name = [name, written], self.fresh("(view)")
                self.layouts[name] = old
                self._emit({"op": "write_through_view", "inputs": inputs, "outputs": [name], "views": [old, new]})
        self._names[id(tensor)] = (name, len(self._writes[_storage(tensor)]))
        return name

    def forget(self, names):
        # type: (set[str]) -> None
        self._names = {key: entry for key, entry in self._names.items() if entry[0] not in names}
        self._by_place = {place: tensor for place, tensor in self._by_place.items() if id(tensor) in self._names}


def _storage(tensor):
    # type: (Any) -> int
    if not is_dense(tensor) or not tensor.numel():
        return id(tensor)
    return int(tensor.data_ptr() - tensor.storage_offset() * tensor.element_size())


def _place(tensor):
    # type: (Any) -> Any
    if not is_dense(tensor) or not tensor.numel():
        return id(tensor)
    return tensor.data_ptr(), tuple(tensor.shape), tuple(tensor.stride()), tensor.dtype
