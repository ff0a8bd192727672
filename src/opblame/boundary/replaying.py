"""Runs a recorded model here, on other inputs, to see whether a finding explains the outputs."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack

import numpy as np

from opblame.boundary.pairing import TensorPair, output_deviation, paired
from opblame.clock import Clock
from opblame.errors import OpblameError, OutOfTime, UsageError
from opblame.model.graph import Input
from opblame.model.load import load_model
from opblame.model.plugins import formats
from opblame.model.values import Array
from opblame.request import Progress, Side
from opblame.samples.binding import input_named
from opblame.samples.recording import Recorded, RecordedCall, RecordedTensor
from opblame.targets.connect import connect


class Replayer:
    """A runner of recorded models. `obstacle` says why the last question had no answer."""

    def __init__(self, python: str | None, clock: Clock, progress: Progress) -> None:
        self._python, self._clock, self._progress = python, clock, progress
        self.obstacle = ""

    def gives(self, model: Recorded, feeds: Mapping[str, Array], call: RecordedCall) -> bool | None:
        """Whether the model, given these inputs, gives that call's outputs."""
        format = next((each for each in formats().values() if model.file and model.file.suffix in each.suffixes), None)
        if format is None or (runtime := format.home) is None or not call.outputs:
            self.obstacle = "a recording lacks the model or its outputs"
        elif format.is_program and self._python is None:  # it is run only where the user has said
            self.obstacle = f"name a Python that has {runtime} with --python"
        else:
            try:
                pairs, _ = paired(call.outputs, self._run(model, runtime, feeds))
                if pairs:
                    return not any(map(output_deviation, map(_as_recorded, pairs)))
                self.obstacle = "the two models' outputs do not pair up"
            except OutOfTime:
                self.obstacle = "the time ran out"
            except OpblameError as error:
                self.obstacle = str(error).rstrip(".")
        return None

    def _run(self, recorded: Recorded, runtime: str, given: Mapping[str, Array]) -> list[RecordedTensor]:
        self._progress(f"Replaying {recorded.name} on {runtime}")
        with ExitStack() as stack:
            target = stack.enter_context(connect(Side(spec=runtime, python=self._python), self._clock))
            model = load_model(str(recorded.file), recorded.outputs, target)
            feeds = dict(given)
            if model.inputs:
                named = {wanted: array for name, array in given.items() if (wanted := input_named(name, model.inputs))}
                if len(named) < len(model.inputs):
                    named = dict(zip(model.inputs, given.values(), strict=False))
                feeds = {wanted.name: _as_input(array, wanted) for wanted, array in named.items()}
            else:
                kinds = {each.name: each.array.dtype for each in recorded.calls[0].inputs}
                feeds = {name: _as_input(array, Input(name, kinds.get(name), None)) for name, array in given.items()}
            outcome = target.run(model.graph_for(feeds), feeds)
        if outcome.status != "ran":
            raise UsageError(f"{runtime} {outcome.status} here: {outcome.message[:200]}")
        return [RecordedTensor(name, array) for name, array in outcome.tensors.items() if isinstance(array, np.ndarray)]


def _as_recorded(pair: TensorPair) -> TensorPair:
    """A replay's integers have the quantisation of the recorded ones."""
    if pair.good.array.dtype != pair.bad.array.dtype:
        return pair
    return TensorPair(pair.good, RecordedTensor(pair.name, pair.bad.array, pair.good.dtype, pair.good.quantization))


def _as_input(array: Array, wanted: Input) -> Array:
    if wanted.dtype is not None and wanted.dtype.kind in "iu" and array.dtype.kind == "f":
        array = np.rint(array).clip(np.iinfo(wanted.dtype).min, np.iinfo(wanted.dtype).max)
    if wanted.shape is not None and len(wanted.shape) == array.ndim + 1:
        array = array[np.newaxis]
    return np.array(array, wanted.dtype, order="C")
