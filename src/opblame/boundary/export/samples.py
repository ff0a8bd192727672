"""Samples for an exported model whose inputs are quantised, given as the real numbers that the original takes."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from opblame.boundary.export.dialect import dialect_of
from opblame.errors import UsageError
from opblame.model.load import Model, Worker
from opblame.model.values import Tensors
from opblame.request import Request
from opblame.samples.load import Sample, load_samples
from opblame.samples.opening import samples_for


@dataclass(frozen=True)
class RealSample(Sample):
    """A quantised sample. `real` is what was given, before it was rounded and clipped to the model's levels."""

    real: Tensors = field(default_factory=dict)


def load_export_samples(request: Request, model: Model, target: Worker) -> list[Sample]:
    try:
        return samples_for(request, model, target)
    except UsageError:
        dialect = dialect_of(model.graph_for({}))
        if not (quantized := [each.name for each in model.inputs if dialect.has_levels(each.name)]):
            raise
    real = [replace(each, dtype=np.dtype("float32")) if each.name in quantized else each for each in model.inputs]
    note = f"Real numbers were given for {', '.join(quantized)}, and quantised with the model's own scale."
    return [
        RealSample(
            sample.name,
            {name: dialect.stored(name, a) if name in quantized else a for name, a in sample.feeds.items()},
            (*sample.notes, note),
            real=sample.feeds,
        )
        for sample in load_samples(request.inputs, real, model.first_reader)
    ]
