"""A call's arguments as JSON, with names in place of tensors, and the tensors inside a nested result."""

from __future__ import absolute_import, division

import math
import numbers

import numpy as np
import torch

from ....worker.hints import Any  # noqa: F401
from ....worker.wire import TEXT

_PYTHON_TYPES = {float: "float64", int: "int64", bool: "bool"}  # type: dict[Any, str]
_TORCH_CONSTANTS = tuple(getattr(torch, name) for name in ("dtype", "layout", "memory_format") if hasattr(torch, name))
_LONGEST_LIST = 4096
_DEEPEST = 8


class Unspeakable(Exception):
    """An argument is an object that cannot be made again."""


def encode(value, name_of, device):
    # type: (Any, Any, Any) -> Any
    def each(items):
        # type: (Any) -> list[Any]
        if len(items) > _LONGEST_LIST:
            raise Unspeakable
        return [encode(item, name_of, device) for item in items]

    if isinstance(value, torch.Tensor):
        return {"tensor": name_of(value)}
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and (math.isinf(value) or math.isnan(value)):
        return {"float": repr(value)}
    if value is None or isinstance(value, (bool, numbers.Integral, float, str, TEXT)):
        return value
    if isinstance(value, np.ndarray) and value.ndim and value.dtype.kind in "iu":
        value = value.tolist()
    if isinstance(value, list) or type(value).__name__ == "range":
        return each(value)
    if type(value) in (tuple, torch.Size):
        return {"tuple": each(value)}
    if type(value) is dict:
        return {"dict": [each(pair) for pair in value.items()]}
    if isinstance(value, slice):
        return {"slice": each([value.start, value.stop, value.step])}
    if value is Ellipsis:
        return {"ellipsis": True}
    if isinstance(value, torch.device):
        return {"device": "own" if value.type == device.type else "cpu"}
    if isinstance(value, _TORCH_CONSTANTS):
        return {"torch": str(value).split(".")[-1]}
    if isinstance(value, type) and value in _PYTHON_TYPES:
        return {"torch": _PYTHON_TYPES[value]}
    if isinstance(value, type) and vars(torch).get(value.__name__) == value:
        return {"torch": value.__name__}
    raise Unspeakable


def decode(value, tensor_of, device):
    # type: (Any, Any, Any) -> Any
    if isinstance(value, list):
        return [decode(item, tensor_of, device) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, inner),) = value.items()
    if kind == "tensor":
        return tensor_of(inner)
    if kind == "torch":
        return getattr(torch, inner)
    if kind == "device":
        return device if inner == "own" else torch.device("cpu")
    if kind == "ellipsis":
        return Ellipsis
    makers = {"float": float, "tuple": tuple, "dict": dict, "slice": lambda parts: slice(*parts)}  # type: dict[str, Any]
    return makers[kind](decode(inner, tensor_of, device))


def tensors_in(value):
    # type: (Any) -> list[Any]
    """In an order that is the same on every Python: mappings and objects go by their sorted keys."""
    return [tensor for _, tensor in named_tensors_in(value)]


def named_tensors_in(value, name="", depth=0):
    # type: (Any, str, int) -> list[tuple[str, Any]]
    """Each with the key or field that holds it, or with "" if it has only a place."""
    if isinstance(value, torch.Tensor):
        return [(name, value)]
    if isinstance(value, (list, tuple)):
        items = list(zip(getattr(value, "_fields", [""] * len(value)), value))
    elif hasattr(value, "items") and hasattr(value, "keys"):
        items = sorted(((str(key), item) for key, item in value.items()), key=lambda pair: pair[0])
    elif hasattr(value, "__dict__") and not callable(value):
        items = sorted(vars(value).items())
    else:
        items = []
    return [each for key, item in items for each in named_tensors_in(item, key, depth + 1)] if depth < _DEEPEST else []


def mapped(value, convert):
    # type: (Any, Any) -> Any
    """The same nest with each tensor converted."""
    if isinstance(value, torch.Tensor):
        return convert(value)
    if isinstance(value, dict) and tensors_in(value):
        return type(value)((key, mapped(item, convert)) for key, item in value.items())
    if isinstance(value, (list, tuple)) and tensors_in(value):
        items = [mapped(item, convert) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value
