"""A recording given to `diagnose`, as the model or as its inputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from opblame.errors import UsageError
from opblame.model.graph import Input
from opblame.request import Request
from opblame.samples.binding import input_named
from opblame.samples.given import Given
from opblame.samples.recording import Recorded, called_models, is_recording, read_recording, telling_calls
from opblame.text import listed


def with_recorded_model(request: Request) -> Request:
    """Where the model is a recording: the model that it saved, with its outputs and inputs unless others are named."""
    path = Path(request.model)
    if not is_recording(path):
        return request
    recording = read_recording(path)
    models = [model for model in recording.models if model.calls] or recording.models
    saved = [model for model in models if model.file]
    if not saved:
        why = "".join(f" {note}" for note in recording.notes[:2])
        raise UsageError(f"The recording {path} holds no model.{why} Name the model's file, with --inputs {path}.")
    if len({model.sha256 or model.origin for model in saved}) > 1:
        raise UsageError(f"The recording holds several models. Name one: {_choices(saved)}.")
    model = saved[0]
    inputs = request.inputs or [each.origin for each in saved if each.calls]
    return replace(request, model=str(model.file), inputs=inputs, outputs=request.outputs or model.outputs)


def recorded_calls(path: Path, inputs: Sequence[Input]) -> Iterator[tuple[str, list[Given]]]:
    """The inputs of each call, and how messages refer to it."""
    models = called_models(read_recording(path), path)
    named = [model for model in models if all(input_named(each.name, inputs) for each in model.calls[0].inputs)]
    models = named or models
    if len({tuple((each.name, each.array.shape[1:]) for each in model.calls[0].inputs) for model in models}) > 1:
        raise UsageError(f"The recording holds the inputs of several models. Give one: {_choices(models)}.")
    for model in models:
        for call in telling_calls(model):
            origin = f"call {model.calls.index(call) + 1} in {model.origin}"
            if not call.inputs:
                raise UsageError(f"No tensor was kept of {origin}. Save the inputs with numpy.savez.")
            # Another format's model has other names, so these bind only where the model declares none.
            tensors = [
                Given(each.array, f"{each.name!r} of {origin}", each.name, not inputs, True) for each in call.inputs
            ]
            yield origin, tensors


def _choices(models: Sequence[Recorded]) -> str:
    return listed(f"{model.origin} ({model.name})" for model in models)
