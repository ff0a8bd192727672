"""A faulty export in words."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from opblame.boundary.export.departure import Departure, values_of
from opblame.boundary.export.kinds import EVAL, SIZE, explanation, steering
from opblame.boundary.export.losses import blamed_quantizers, miscalibrated_inputs
from opblame.boundary.export.pair import Pair, Twins
from opblame.findings import Cause, Exhibit, Finding
from opblame.judge.compare import relative_error
from opblame.judge.drift import Drift
from opblame.model.graph import Node
from opblame.model.plugins import format_named
from opblame.model.values import is_float
from opblame.request import ALLOW
from opblame.search.outputs import how_far
from opblame.search.sealed import Ruling
from opblame.text import listed

_MOST_NAMED = 6
_BROKEN = "The export is at fault: with no runtime involved, the model does not compute what the original does."
_AGAIN = "Export it again as advised above, and run this again to have the target judged."


class Ruled(Exception):
    """Ends the check of an export that is at fault."""

    def __init__(self, ruling: Ruling) -> None:
        self.ruling = ruling


def departed(pair: Pair, output: Twins, departure: Departure, passed: Sequence[Pair]) -> Ruling:
    """`passed` are the inputs on which the export was right."""
    true, found = values_of(pair, departure.twins)
    names = _names(departure.nodes)
    cause, what, advice, clue = explanation(pair, departure, passed)
    if reader := steering(pair, departure, passed):
        names = (reader.name,)
    differs = (
        f"has the shape {list(found.shape)}, not {list(true.shape)}"
        if found.shape != true.shape
        else f"is {how_far(relative_error(found, true))} the original's"
    )
    tensor = departure.twins.exported.split(";")[0]
    evidence = [
        f"On {pair.words}, the output {output.exported} is {how_far(output.error)} the original's.",
        f"They first part at {_spelled(departure.nodes)}, where the exported tensor {tensor} {differs}.",
        *clue,
        f"The exported nodes there: {_spelled(departure.exported)}."
        if departure.exported
        else "The export has no nodes for it.",
        *[f"It is right on {each.words}." for each in passed[:1]],
    ]
    finding = Finding(
        nodes=names,
        cause=cause,
        summary=f"The export {what} {listed(names, _MOST_NAMED)}.",
        evidence=tuple(evidence),
        advice=(advice,),
        details={"exported_nodes": [node.name for node in departure.exported]},
        exhibit=Exhibit(tensor=departure.twins.exported, expected=true, actual=found) if is_float(true.dtype) else None,
    )
    return _broken(finding, pair.output_error)


def misnamed_outputs(pair: Pair, names: Mapping[str, str]) -> Ruling:
    """`names` are the original's results by name."""
    called = {tensor: name for name, tensor in names.items()}
    held = [
        f"On {pair.words}, the exported {name} holds the original's {called.get(twins.original, twins.original)}."
        for name, twins in pair.misnamed.items()
    ]
    finding = Finding(
        nodes=tuple(pair.misnamed),
        cause="binding-order",
        summary=f"The export gives other outputs under the names {listed(pair.misnamed, _MOST_NAMED)}.",
        evidence=tuple(held),
        advice=("Exporters hand out names by place. List output_names in the order in which the model returns them.",),
        details={"exported_nodes": []},
    )
    return _broken(finding, pair.output_error)


def misnamed_inputs(pair: Pair, names: Sequence[str], exchanged: Pair) -> Ruling:
    finding = Finding(
        nodes=tuple(names),
        cause="binding-order",
        summary=f"The export takes the inputs {' and '.join(names)} for each other.",
        evidence=(
            f"On {pair.words}, its outputs are {how_far(pair.output_error or 0.0)} the original's.",
            f"With those two exchanged, they are within {exchanged.output_error or 0.0:.1e}.",
        ),
        advice=("Exporters hand out names by place. List input_names in the order in which the model takes them.",),
        details={"exported_nodes": []},
    )
    return _broken(finding, pair.output_error)


def left_random(pair: Pair, nodes: Sequence[Node]) -> Ruling:
    names = tuple(dict.fromkeys(pair.dialect.origins(node)[0] for node in nodes))
    finding = Finding(
        nodes=names,
        cause="train-mode",
        summary=f"The export is in training mode at {listed(names, _MOST_NAMED)}.",
        evidence=(f"The original draws no random numbers, and these exported nodes do: {_spelled(nodes)}.",),
        advice=(EVAL,),
        details={"exported_nodes": [node.name for node in nodes]},
    )
    return _broken(finding, pair.output_error)


def cannot_compute(pair: Pair, node: Node, reason: str) -> Ruling:
    name = pair.dialect.origins(node)[0]
    finding = Finding(
        nodes=(name,),
        cause="export",
        summary=f"The export froze a size at or before {name}.",
        evidence=(
            f"The model declares that it takes {pair.words}, and the original computes it.",
            f"The exported node {_spelled([node])} cannot: {reason.strip()}",
        ),
        advice=(SIZE,),
        details={"exported_nodes": [node.name]},
    )
    return _broken(finding, None)


def drifted(pair: Pair, drift: Drift, losses: Sequence[Twins]) -> Ruling:
    cause: Cause = "quantization" if pair.dialect.is_quantized else "precision"
    theirs, ours = pair.original.topology.producers, pair.exported.topology.producers
    output = next(twins.exported for twins in pair.outputs if twins.original == drift.output)
    where = drift.where.replace(drift.output, output, 1)
    evidence = [f"On {pair.words}, {where} is {how_far(drift.error)} the original's."]
    at_the_input = miscalibrated_inputs(pair, drift)
    found = blamed_quantizers(pair, drift.allowed) if cause == "quantization" and not at_the_input else None
    evidence += [*at_the_input, *(found.evidence if found else ())]
    evidence += [
        f"{theirs[each.original].name} loses {each.error:.2%} by itself, as {_spelled([ours[each.exported]])}."
        for each in losses
    ]
    for name, array in pair.given.items():
        if (loss := relative_error(pair.dialect.real(name, pair.exported.piece.feeds[name]), array)) > ALLOW:
            evidence.append(f"The input {name} loses {loss:.2%} when it is rounded and clipped to its levels.")
    advice = ["Keep these layers in float32."]
    if cause == "quantization":
        advice.append("Calibrate on inputs like those given here, with their whole range.")
    if at_the_input or (found and found.is_calibration):
        cause, advice = "calibration", advice[1:]
    advice = list(found.advice) if found and found.advice else advice
    finding = Finding(
        nodes=_names(theirs[each.original] for each in losses),
        cause=cause,
        summary="The outputs drift from the original's in this precision.",
        evidence=tuple(evidence),
        advice=tuple(advice),
        details={
            "exported_nodes": [ours[each.exported].name for each in losses],
            "roundings": list(found.table if found else ()),
        },
    )
    summary = "The export loses too much precision: with no runtime involved, its outputs are not the original's."
    next_step = "To have the target judged as well, run this again without --original."
    if (mixer := format_named(pair.exported.piece.graph.format).mixer) and mixer.get().makes_fixes:
        next_step = "For a verified model that loses less, give a float32 export as --original."
    return Ruling("differs", summary, next_step, (finding,), output_error=pair.output_error)


def _broken(finding: Finding, output_error: float | None) -> Ruling:
    return Ruling("differs", _BROKEN, _AGAIN, (finding,), output_error=output_error)


def _names(nodes: Iterable[Node]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(node.name for node in nodes))


def _spelled(nodes: Sequence[Node]) -> str:
    """TFLite names a fused node after all its parts."""
    return listed((f"{node.name.split(';')[0]} ({node.op})" for node in nodes), _MOST_NAMED)
