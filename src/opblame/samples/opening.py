"""Whole samples from as little as a prompt or a sound, for models that take more than that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from opblame.errors import UsageError
from opblame.model.graph import Input
from opblame.model.load import Model, Worker, load_model, split_function
from opblame.model.values import Array, Tensors
from opblame.request import Request
from opblame.samples.beside import Beside
from opblame.samples.completing import WITH_TOKENS, completable, completed, length_axis
from opblame.samples.generate import generate
from opblame.samples.given import spell_input
from opblame.samples.load import Sample, load_samples
from opblame.samples.roles import Role, carry_of, role_of, with_role
from opblame.samples.sound import FRAME_WITH_CONTEXT
from opblame.text import counted, listed

_NO_TOKENS = "--prompt needs an input of tokens, such as input_ids, and the model takes {}. Give --inputs instead."


def samples_for(request: Request, model: Model, target: Worker) -> list[Sample]:
    """`target` runs the parts that come before a decoder, as it does in the application."""
    beside, inputs = Beside.of(request), model.inputs
    if request.prompt is not None and not inputs and not request.inputs:  # code declares only its parameters' names
        inputs = with_role([Input(name, np.dtype("int64"), None) for name in model.parameters], Role.TOKENS)[:1]
    if not request.inputs and request.prompt is None:
        return [_made_up(model, beside)]
    has_sound = any(map(_is_sound, request.inputs))
    if request.steps is None and request.prompt is None and not has_sound:
        return load_samples(request.inputs, inputs, model.first_reader)
    if (has_sound or not request.inputs) and (encoder := _part_beside(request, "encoder_model", inputs)):
        return _after_encoder(request, model, target, encoder)
    text = _as_input(beside.tokens_of(request.prompt), inputs) if request.prompt is not None else {}
    optional = [*completable(inputs, request.carry.values()), *text]
    if request.inputs:
        samples = load_samples(request.inputs, _in_frames(inputs) if has_sound else inputs, optional=optional)
    elif unfed := [each for each in inputs if each.name not in optional]:
        raise UsageError(f"The prompt does not give {listed(map(spell_input, unfed))}. Add that with --inputs.")
    else:
        samples = [Sample("the prompt", {})]
    return [_whole(replace(sample, feeds=sample.feeds | text), inputs, beside) for sample in samples]


def _is_sound(source: object) -> bool:
    if not isinstance(source, str | Path):
        return False
    return str(source).lower().endswith(".wav") or any(Path(source).glob("*.[wW][aA][vV]"))


def _whole(sample: Sample, inputs: Sequence[Input], beside: Beside) -> Sample:
    if not (added := [each.name for each in inputs if each.name not in sample.feeds]):
        return replace(sample, feeds={each.name: sample.feeds[each.name] for each in inputs} or sample.feeds)
    note = f"Filled in as for a first call, with an empty state: {listed(added, 4)}."
    return replace(sample, feeds=completed(inputs, sample.feeds, beside), notes=(*sample.notes, note))


def _made_up(model: Model, beside: Beside) -> Sample:
    """A decoder's mask and positions are those of its made-up tokens and cache, whatever their axes are called."""
    inputs = model.inputs
    (sample,) = load_samples((), inputs, model.first_reader)
    if not (with_role(inputs, Role.TOKENS) and any(length_axis(each) is not None for each in inputs)):
        return sample
    feeds = generate([_with_head_size(each, beside) for each in inputs], model.first_reader)
    fitted = {each.name for each in with_role(inputs, *WITH_TOKENS)}
    return replace(sample, feeds=completed(inputs, {n: x for n, x in feeds.items() if n not in fitted}, beside))


def _with_head_size(wanted: Input, beside: Beside) -> Input:
    if length_axis(wanted) != 2 or not wanted.shape or len(wanted.shape) != 4 or isinstance(wanted.shape[3], int):
        return wanted
    return replace(wanted, shape=(*wanted.shape[:3], beside.head_size or wanted.shape[3]))


def _in_frames(inputs: Sequence[Input]) -> list[Input]:
    """A stream that leaves the length of its frames free gets silero-vad's."""
    is_stream = bool(with_role(inputs, Role.STATE, Role.CACHE))
    return [
        replace(each, shape=(*each.shape[:-1], FRAME_WITH_CONTEXT))
        if is_stream and role_of(each) is None and each.shape and not isinstance(each.shape[-1], int)
        else each
        for each in inputs
    ]


def _as_input(tokens: Sequence[int], inputs: Sequence[Input]) -> dict[str, Array]:
    if not (takers := with_role(inputs, Role.TOKENS)):
        raise UsageError(_NO_TOKENS.format(listed(map(spell_input, inputs)) or "none that it declares"))
    wanted = takers[0]
    array = np.array(tokens if len(wanted.shape or ()) == 1 else [tokens], wanted.dtype or np.int64)
    if not wanted.takes(array.shape):
        raise UsageError(
            f"The prompt has {counted(len(tokens), 'token')}, and the model takes {spell_input(wanted)}. "
            "Give a prompt of that length."
        )
    return {wanted.name: array}


def _part_beside(request: Request, stem: str, inputs: Sequence[Input]) -> Path | None:
    """For a decoder that attends to an encoder: another of the files that Optimum splits such a model into."""
    if not any(role_of(each) is Role.ENCODED or ".encoder." in each.name for each in inputs):
        return None
    path = split_function(request.model)[0]
    return min((path if path.is_dir() else path.parent).glob(f"{stem}.*"), key=lambda p: len(p.name), default=None)


def _after_encoder(request: Request, model: Model, target: Worker, path: Path) -> list[Sample]:
    beside, inputs, encoder = Beside.of(request), model.inputs, load_model(str(path), (), target)
    reads_text = bool(with_role(encoder.inputs, Role.TOKENS))
    own_prompt = None if reads_text else request.prompt
    if not request.inputs and not reads_text:
        raise UsageError(f"{path} takes {listed(map(spell_input, encoder.inputs))}. Give that with --inputs.")
    if not (tokens := beside.tokens_of(own_prompt) if own_prompt is not None else beside.decoder_start):
        raise UsageError(
            "No generation_config.json or config.json beside the decoder says how it starts. Copy it there."
        )
    heard = samples_for(
        replace(request, model=str(path), prompt=request.prompt if reads_text else None), encoder, target
    )
    notes = [f"The decoder was fed what {path.name} gives on the target. To judge that too, diagnose it by itself."]
    if request.steps is not None and len(heard) > 1:
        notes.append(f"The steps follow the first of the encoder's {len(heard):,} samples.")
    samples = []
    for sample in heard[: 1 if request.steps else None]:
        encoded = next(iter(_outputs(path, encoder, sample.feeds, target).values()))
        feeds = {each.name: encoded for each in with_role(inputs, Role.ENCODED)}
        if feeds:
            feeds |= _as_input(tokens, inputs)
        else:
            feeds = _with_first_cache(request, inputs, tokens, encoded, target)
        samples.append(_whole(Sample(sample.name, feeds, (*sample.notes, *notes)), inputs, beside))
    return samples


def _with_first_cache(
    request: Request, inputs: Sequence[Input], tokens: Sequence[int], encoded: Array, target: Worker
) -> dict[str, Array]:
    """A decoder for later tokens alone takes up where its sibling for the first ones ends."""
    if (path := _part_beside(request, "decoder_model", inputs)) is None:
        raise UsageError("This decoder needs the cache that decoder_model makes. Put that file beside it.")
    first = load_model(str(path), (), target)
    feeds = _as_input(tokens[:-1] or tokens, first.inputs)
    feeds |= {each.name: encoded for each in with_role(first.inputs, Role.ENCODED)}
    outputs = _outputs(path, first, completed(first.inputs, feeds, Beside.of(request)), target)
    last = tokens[-1] if tokens[1:] else int(next(iter(outputs.values()))[0, -1].argmax())
    cache = {fed: outputs[name] for name, fed in carry_of(inputs, list(outputs), {}).items()}
    masks = {each.name: np.ones(encoded.shape[:2], each.dtype) for each in with_role(inputs, Role.ENCODED_MASK)}
    return cache | masks | _as_input([last], inputs)


def _outputs(path: Path, model: Model, feeds: Tensors, target: Worker) -> Tensors:
    graph = model.graph_for(feeds)
    if (outcome := target.run(graph, feeds)).status != "ran":
        raise UsageError(
            f"The decoder's inputs come from {path}, and the target does not run that: "
            f"{outcome.message.rstrip('. ')}. Diagnose it first."
        )
    return outcome.tensors
