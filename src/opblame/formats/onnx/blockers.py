"""What a platform holds against an ONNX model as a whole: its functions, dynamic axes and versions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from packaging.version import Version

from opblame.formats.onnx.subject import OnnxSubject, ir_version_of
from opblame.knowledge.platforms.blockers import Blocker, Restriction
from opblame.knowledge.platforms.platform import Platform
from opblame.model.graph import Node

_LOCAL_FUNCTIONS_SINCE = Version("9")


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
        yield blocker("opset", reason, rewrites=["lower-opset"], instead=f"Export at opset {newest}.")
        return
    if subject.opset < oldest:
        yield blocker("old-opset", f"Opset {subject.opset} is below the documented {oldest}.", warning=True)
    if (stamped := subject.graph.skeleton.ir_version) > ir_version_of(newest):
        reason = f"The IR version {stamped} is newer than the parser's. That matters only if its features are used."
        yield blocker("ir-version", reason, warning=True, inferred=True)
