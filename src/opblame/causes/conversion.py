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
        advice = (
            f"Name a release that is right as --reference {target.runtime}==VERSION, to have these files run there."
        )
        said = f"Whether {name} or the runtime is at fault cannot be told."
        return Explanation((*warned, said if converter.optional else f"{said} {advice}"))
    if recheck.symptom(fault.piece, reference) is not None:
        return Explanation((*warned, f"The reference is no better, so whether {name} is at fault cannot be told."))
    there = recheck.symptom(fault.piece, reference.with_converter_of(target))
    if there is None:
        return Explanation(
            (*warned, f"The same converted files are right on the reference, so {name} is not at fault.")
        )
    if recheck.is_same(there):
        said = f"The fault goes with {name}: its files have it on the reference too, whose own converter's are right."
        return Explanation((*warned, said), "conversion")
    return Explanation((*warned, "Its files fail otherwise on the reference, so whose fault it is cannot be told."))
