"""What a platform holds against an ONNX model as a whole: its functions, dynamic axes and versions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, defs
from packaging.version import Version

from opblame.formats.onnx.nodes import attribute_value, domain_of
from opblame.formats.onnx.rewrites.builder import schema_of
from opblame.formats.onnx.subject import OnnxSubject, ir_version_of
from opblame.knowledge.platforms.blockers import Blocker, Restriction
from opblame.knowledge.platforms.platform import Platform
from opblame.model.graph import Node
from opblame.text import listed

_LOCAL_FUNCTIONS_SINCE = Version("9")
_MOST_NAMED = 3
_NEGATIVE_AXES_SINCE = 11
# What the schemas' signatures do not show: the opset that gave an op another meaning, and that brought a mode.
_REDEFINED = {"Gather": 11, "Resize": 11, "Slice": 11, "RoiAlign": 16, "DFT": 20, "GridSample": 20}
_REDEFINED |= {"GroupNormalization": 21}
_MODES = {"wrap": 19, "half_pixel_symmetric": 19, "max": 18, "min": 18}


def of_the_model(subject: OnnxSubject, platform: Platform) -> Iterator[Blocker]:
    def blocker(name: str, reason: str, node: Node | None = None, **more: Any) -> Blocker:
        return Blocker(Restriction(id=name, reason=reason, source=platform.source, **more), node, reason)

    if platform.parser != "onnx" or platform.release is None:
        return
    for node in subject.calls if platform.release < _LOCAL_FUNCTIONS_SINCE else ():
        more = {"rewrites": ["inline-functions"], "instead": "Export without export_modules_as_functions."}
        yield blocker("functions", "The parser reads a model's own functions from 9.0 on.", node, **more)
    if dynamic := [each.name for each in subject.graph.inputs if None in (subject.stated(each.name)[1] or ())]:
        needed = "an optimization profile" if platform.release.major >= 6 else "fixed sizes, except for the batch"
        reason = f"The dynamic axes of {', '.join(dynamic)} need {needed}."
        yield blocker("dynamic", reason, warning=True)
    if platform.opsets is None:
        return
    oldest, newest = platform.opsets
    if subject.opset > newest:
        reason = f"The model's opset is {subject.opset}, and {platform.title} is documented up to {newest}."
        changed = [
            f"{node.name} ({proto.op_type})"
            for node in subject.graph.nodes
            for proto in subject.inner_nodes(node)
            if _is_too_new(subject, proto, platform, newest)
        ]
        if changed:
            reason += f" These need the newer one: {listed(dict.fromkeys(changed), _MOST_NAMED)}."
            yield blocker("opset", reason, rewrites=["lower-opset"], instead=f"Export at opset {newest}.")
        else:
            reason += " The parser has no upper limit, and no node uses what changed in between."
            yield blocker("newer-opset", reason, warning=True)
        return
    if subject.opset < oldest:
        yield blocker("old-opset", f"Opset {subject.opset} is below the documented {oldest}.", warning=True)
    if (stamped := subject.graph.skeleton.ir_version) > ir_version_of(newest):
        reason = f"The IR version {stamped} is newer than the parser's. That matters only if its features are used."
        yield blocker("ir-version", reason, warning=True, inferred=True)


def _is_too_new(subject: OnnxSubject, proto: NodeProto, platform: Platform, newest: int) -> bool:
    """Whether a parser that was written for the opset `newest` would refuse or misread the node."""
    op, opset = proto.op_type, subject.opset
    if domain_of(proto.domain) or (new := schema_of(op, opset)) is None:
        return False
    if opset > defs.onnx_opset_version():  # Nothing is known of it.
        return True
    old = next(filter(None, (schema_of(op, version) for version in range(newest, opset + 1))))
    if old.since_version > newest and op not in (platform.ops or ()):
        return True
    crossed = range(max(newest, old.since_version) + 1, new.since_version + 1)
    if not crossed:
        return False
    given = {each.name: attribute_value(each) for each in proto.attribute if not each.ref_attr_name}
    if op == "Reshape" and newest == 13:  # These parsers know allowzero, and fail where it is left out.
        return "allowzero" not in given
    if len(given) < len(proto.attribute) or _REDEFINED.get(op) in crossed or _has_new_inputs(subject, proto, old):
        return True
    if op in ("Hardmax", "LogSoftmax", "Softmax") and 13 in crossed:
        last = len(subject.stated(proto.input[0])[1] or ()) - 1
        if given.get("axis", 1 if last == 1 else None) not in (-1, last):
            return True
    if op in ("DequantizeLinear", "QuantizeLinear") and 13 in crossed:
        return subject.stated(proto.input[1])[1] not in ((), (1,))
    return any(_is_new_attribute(name, value, old, new, crossed) for name, value in given.items())


def _has_new_inputs(subject: OnnxSubject, proto: NodeProto, old: defs.OpSchema) -> bool:
    """More of them, fewer, or of a type that the op did not take."""
    if any(proto.input[old.max_input :]) or sum(map(bool, proto.input[: old.min_input])) < old.min_input:
        return True
    for name, formal in zip(proto.input, old.inputs, strict=False):
        code = subject.graph.types[name].tensor_type.elem_type if name in subject.graph.types else 0
        if code and f"tensor({TensorProto.DataType.Name(code).lower()})" not in formal.types:
            return True
    return False


def _is_new_attribute(name: str, value: Any, old: defs.OpSchema, new: defs.OpSchema, crossed: range) -> bool:
    if name in old.attributes:
        if name in ("axis", "axes"):
            return _NEGATIVE_AXES_SINCE in crossed and bool((np.ravel(value) < 0).any())
        return isinstance(value, str) and _MODES.get(value) in crossed
    if name == "dilations":
        return set(value) != {1}
    default = new.attributes[name].default_value if name in new.attributes else None
    return default is None or not default.type or value != attribute_value(default)
