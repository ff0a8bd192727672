"""Names that are not UTF-8, as from an exporter on a Chinese Windows. Protobuf gives bytes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from google.protobuf.message import Message
from onnx import ModelProto, TensorProto


def spell_out(model: ModelProto) -> list[str]:
    """Writes each stray byte as `\\xbe`, so that names stay distinct. Returns the inputs and outputs thus renamed."""
    ends = [each for each in (*model.graph.input, *model.graph.output) if isinstance(each.name, bytes)]
    _spell_out(model)
    return [each.name for each in ends]


def _spell_out(message: Message) -> None:
    fields: Sequence[tuple[Any, Any]]
    if isinstance(message, TensorProto):  # Listing its fields would copy its values, and its file must keep its name.
        fields = [(TensorProto.DESCRIPTOR.fields_by_name["name"], message.name)]
    else:
        fields = message.ListFields()
    for field, value in fields:
        if field.type == field.TYPE_MESSAGE:
            parts: Any = [value] if isinstance(value, Message) else value
            for part in parts:
                _spell_out(part)
        elif field.type == field.TYPE_STRING and isinstance(value, bytes):
            setattr(message, field.name, value.decode(errors="backslashreplace"))
        elif field.type == field.TYPE_STRING and not isinstance(value, str):
            for place, item in enumerate(value):
                if isinstance(item, bytes):
                    value[place] = item.decode(errors="backslashreplace")
