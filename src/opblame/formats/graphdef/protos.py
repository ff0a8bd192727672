"""TensorFlow's messages, and how they name tensors. descriptors.NOTICE says where their definitions come from."""

from __future__ import annotations

import gzip
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from google.protobuf import any_pb2, descriptor_pb2, descriptor_pool, message_factory, wrappers_pb2
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

# A pool of our own, so that nothing clashes with a TensorFlow in the same process.
_POOL = descriptor_pool.DescriptorPool()
for _standard in (any_pb2, wrappers_pb2):
    _POOL.AddSerializedFile(_standard.DESCRIPTOR.serialized_pb)
_DESCRIPTORS = gzip.decompress((files(__package__) / "descriptors.binpb.gz").read_bytes())
for _file in descriptor_pb2.FileDescriptorSet.FromString(_DESCRIPTORS).file:
    _POOL.Add(_file)


def _message(name: str) -> Any:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"tensorboard.{name}"))


AttrEntry: Any = _message("NodeDef.AttrEntry")
AttrValue: Any = _message("AttrValue")
FunctionDef: Any = _message("FunctionDef")
GraphDef: Any = _message("GraphDef")
MetaGraphDef: Any = _message("MetaGraphDef")
NodeDef: Any = _message("NodeDef")
TensorProto: Any = _message("TensorProto")
DataType: Any = EnumTypeWrapper(_POOL.FindEnumTypeByName("tensorboard.DataType"))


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
    mark, (node, colon, port) = "^" if name.startswith("^") else "", name.lstrip("^").partition(":")
    return f"{mark}{names.get(node, node)}{colon}{port}"


def renamed(node: NodeDef, names: Mapping[str, str]) -> NodeDef:
    if not names:
        return node
    copy = with_inputs(node, [new_name(name, names) for name in node.input])
    copy.name = names.get(node.name, node.name)
    return copy
