"""TorchScript runs where Python cannot see. Its graph is walked here instead, one operator at a time."""

from __future__ import absolute_import, division

import operator
import re

import torch

from ....worker.hints import Any  # noqa: F401

_PLAIN = {
    "prim::ListConstruct": lambda *items: list(items),
    "prim::TupleConstruct": lambda *items: items,
    "prim::DictConstruct": lambda *items: dict(zip(items[::2], items[1::2])),
    "prim::TupleIndex": operator.getitem,
    "prim::unchecked_cast": lambda value: value,
    "prim::unchecked_unwrap_optional": lambda value: value,
    "prim::Uninitialized": lambda: None,
    "prim::NumToTensor": lambda number: torch.tensor(number, dtype=torch.float64 if type(number) is float else None),
    "prim::data": lambda tensor: tensor,
    "aten::__getitem__": operator.getitem,
    "aten::__is__": operator.is_,
    "aten::__isnot__": operator.is_not,
    "aten::_set_item": lambda items, key, value: operator.setitem(items, key, value) or items,
    "aten::append": lambda items, item: items.append(item) or items,
    "aten::extend": lambda items, more: items.extend(more),
    "aten::Int": int,
    "aten::Float": float,
    "aten::Bool": bool,
    "aten::format": lambda text, *parts: text,
    "aten::warn": lambda *parts: None,
}  # type: dict[str, Any]
_UNPACKING = ("prim::ListUnpack", "prim::TupleUnpack")


def is_scripted(module):
    # type: (Any) -> bool
    return isinstance(module, torch.jit.ScriptModule)


def trace(tracer, frame, call, args, kwargs):
    # type: (Any, Any, Any, Any, dict[str, Any]) -> Any
    """A module whose graph cannot be walked is called as it is, and is opaque."""
    frame.has_children = True
    try:
        graph = frame.module.inlined_graph
        rest = frame.module.forward.schema.arguments[1 + len(args) :]
        given = [frame.module._c] + list(args) + [kwargs.get(each.name, each.default_value) for each in rest]
        return _Walk(tracer, frame.path).block(graph, given)[0]
    except Exception:
        frame.opaque, tracer.busy = True, True
        return call(*args, **kwargs)


class _Walk(object):
    def __init__(self, tracer, path):
        # type: (Any, str) -> None
        self._tracer, self._path = tracer, path
        self._values = {}  # type: dict[int, Any]

    def block(self, block, given):
        # type: (Any, list[Any]) -> list[Any]
        self._values.update(zip((value.unique() for value in block.inputs()), given))
        for node in block.nodes():
            results = self._node(node, [self._values[value.unique()] for value in node.inputs()])
            self._values.update(zip((value.unique() for value in node.outputs()), results))
        return [self._values[value.unique()] for value in block.outputs()]

    def _node(self, node, inputs):
        # type: (Any, list[Any]) -> list[Any]
        kind = node.kind()
        if kind == "prim::Constant":
            return [node.output().toIValue()]
        if kind == "prim::GetAttr":
            owner, name = inputs[0], node.s("name")
            return [owner.getattr(name) if hasattr(owner, "getattr") else getattr(owner, name)]
        if kind == "prim::If":
            return self.block(list(node.blocks())[not inputs[0]], [])
        if kind == "prim::Loop":
            count, going, carried = 0, inputs[1], inputs[2:]
            while going and count < inputs[0]:
                results = self.block(next(iter(node.blocks())), [count] + carried)
                count, going, carried = count + 1, results[0], results[1:]
            return carried
        if kind in _UNPACKING:
            return list(inputs[0])
        if kind == "prim::ConstantChunk":
            kind, inputs = "aten::chunk", inputs + [node.i("chunks"), node.i("dim")]
            return list(self._operator(node, kind, inputs, {}, ""))
        if kind in _PLAIN:
            return [_PLAIN[kind](*inputs)]
        schema = torch._C.parse_schema(node.schema())
        kwargs = {each.name: value for each, value in zip(schema.arguments, inputs) if each.kwarg_only}
        result = self._operator(node, kind, inputs[: len(inputs) - len(kwargs)], kwargs, schema.overload_name)
        return [result] if node.outputsSize() == 1 else list(result or ())

    def _operator(self, node, kind, args, kwargs, overload):
        # type: (Any, str, list[Any], dict[str, Any], str) -> Any
        space, name = kind.split("::")
        function = getattr(getattr(torch.ops, space), name)
        if "Tensor" not in "".join(str(value.type()) for value in list(node.inputs()) + list(node.outputs())):
            return getattr(function, overload or "default", function)(*args, **kwargs)  # else 1 + 1 makes a tensor
        scopes = re.findall(r"([^.()]+)\(", node.getModuleHierarchy())
        path = [self._path] + [scope for scope in scopes if scope not in ("SELF", "TOP", "UNKNOWN_INSTANCE")]
        try:
            return self._tracer.function(
                "ops.%s.%s" % (space, name), function, args, kwargs, ".".join(filter(None, path))
            )
        finally:
            self._tracer.busy = True
