"""TensorFlow's messages, which tensorboard ships a copy of, and how they name tensors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tensorboard.compat.proto import types_pb2
from tensorboard.compat.proto.attr_value_pb2 import AttrValue
from tensorboard.compat.proto.function_pb2 import FunctionDef
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.node_def_pb2 import NodeDef
from tensorboard.compat.proto.tensor_pb2 import TensorProto

__all__ = ["AttrValue", "FunctionDef", "GraphDef", "NodeDef", "TensorProto", "types_pb2"]


def split(tensor: str) -> tuple[str, int]:
    """The node that makes a tensor, and which of its outputs it is."""
    name, _, port = tensor.partition(":")
    return name, int(port or 0)


def tensor_name(node: str, port: int) -> str:
    """A node's first output goes by the node's own name."""
    return f"{node}:{port}" if port else node


def data_inputs(node: NodeDef) -> list[str]:
    return [name.removesuffix(":0") for name in node.input if not name.startswith("^")]


def control_inputs(node: NodeDef) -> list[str]:
    return [name[1:] for name in node.input if name.startswith("^")]


def copied(message: Any) -> Any:
    copy = type(message)()
    copy.CopyFrom(message)
    return copy


def with_inputs(node: NodeDef, inputs: list[str]) -> NodeDef:
    copy = copied(node)
    copy.input[:] = inputs
    return copy


def new_name(name: str, names: Mapping[str, str]) -> str:
    """A tensor or control input after nodes, or single tensors, are renamed."""
    if name in names:
        return names[name]
    mark, (node, colon, port) = "^" * name.startswith("^"), name.lstrip("^").partition(":")
    return f"{mark}{names.get(node, node)}{colon}{port}"


def renamed(node: NodeDef, names: Mapping[str, str]) -> NodeDef:
    if not names:
        return node
    copy = with_inputs(node, [new_name(name, names) for name in node.input])
    copy.name = names.get(node.name, node.name)
    return copy
