"""Where a quantised model can be looked at without changing how it runs."""

from __future__ import annotations

from opblame.judge.truth import Truth, is_narrow
from opblame.model.values import is_float


def as_quantized(truth: Truth, name: str) -> str:
    """The integers that a float tensor comes from or is about to become, if any.

    An integer device runs an op with its quantisers as one. Parted from them it runs otherwise, or not there at all.
    """
    topology, types = truth.topology, truth.survey.types

    def is_twin(other: str) -> bool:
        return (
            other in types and is_narrow(dtype := types[other][0]) and not is_float(dtype) and types[other][1] == shape
        )

    if name not in types or not is_float(types[name][0]):
        return name
    shape, readers = types[name][1], topology.consumers.get(name, ())
    near = [*topology.producers[name].inputs[:1], *(readers[0].outputs[:1] if len(readers) == 1 else ())]
    return next(filter(is_twin, near), name)
