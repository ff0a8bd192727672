"""Whether a fault is the converter's or the runtime's."""

from __future__ import annotations

from opblame.causes.experiments import Explanation
from opblame.model.plugins import runtime_named
from opblame.search.recheck import Recheck
from opblame.targets.target import Target


def explain(recheck: Recheck, target: Target, reference: Target | None) -> Explanation | None:
    fault, converter = recheck.fault, runtime_named(target.runtime).converter
    if converter is None or not target.converts(fault.piece.graph.format):
        return None
    name, cure, outcome = converter.name, fault.learnt.cure, fault.symptom.outcome
    if outcome.stage == "convert":
        return Explanation((f"It is {name} that fails. The runtime never gets the model.",), "conversion")
    warned = (f"The converter warned: {' | '.join(outcome.warnings)}",) if outcome.warnings else ()
    if cure is not None and not any(key.startswith(converter.prefix) for key in cure.settings):
        return Explanation((*warned, f"The same converted files are right with that, so {name} is not at fault."))
    if reference is None or reference.runtime != target.runtime or not reference.converts(fault.piece.graph.format):
        advice = f"Name a release that is right as --reference {target.runtime}==VERSION, to have the two swapped."
        said = f"Whether {name} or the runtime is at fault cannot be told."
        return Explanation((*warned, said if converter.optional else f"{said} {advice}"))
    # Each runtime is given the other's files.
    ours, theirs = target.with_converter_of(reference), reference.with_converter_of(target)
    on_ours, on_theirs = (recheck.symptom(fault.piece, each) for each in (ours, theirs))
    if on_ours is None and on_theirs is not None and recheck.is_same(on_theirs):
        said = f"The fault goes with {name}: its files have it on the reference, and the reference's are right here."
        return Explanation((*warned, said), "conversion")
    if on_theirs is None and on_ours is not None and recheck.is_same(on_ours):
        return Explanation((*warned, "The fault goes with the runtime, whichever release converts the model."))
    return Explanation((*warned, f"Swapping converters does not tell whether {name} or the runtime is at fault."))
