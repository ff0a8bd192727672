"""How each step's inputs follow from the step before."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from opblame.errors import UsageError
from opblame.model.graph import Input
from opblame.model.trial import Carry
from opblame.model.values import Array, Tensors, is_float
from opblame.samples.given import spell_input
from opblame.samples.roles import Role, role_of, with_role
from opblame.text import listed


@dataclass(frozen=True)
class Course:
    """The rules of a run of steps. `tokens` is the input that takes the likeliest token of the output `logits`."""

    inputs: Sequence[Input]
    samples: Sequence[Tensors]
    carry: Carry
    tokens: Input | None = None
    logits: str | None = None

    @staticmethod
    def of(
        inputs: Sequence[Input], outputs: Sequence[str], samples: Sequence[Tensors], carry: Mapping[str, str]
    ) -> Course:
        tokens = next((each for each in with_role(inputs, Role.TOKENS) if each.name not in carry.values()), None)
        free = [name for name in outputs if name not in carry]
        # An output of another name is taken for scores only where no samples give the later tokens.
        unnamed = free[:1] if carry and len(samples) == 1 else []
        logits = next(iter([name for name in free if re.search("logit|score|prob", name.lower())] or unnamed), None)
        if tokens is not None and logits is not None:
            return Course(inputs, samples, Carry(carry), tokens, logits)
        if not carry:
            raise UsageError(
                f"--steps found no state to carry from the outputs {listed(outputs)} to the inputs "
                f"{listed(each.name for each in inputs)}. Pair them with --carry OUTPUT=INPUT, or leave --steps out."
            )
        return Course(inputs, samples, Carry(carry))

    def choice(self, outputs: Tensors) -> Array | None:
        """The next token of each sequence in the batch."""
        if self.logits is None:
            return None
        scores = outputs[self.logits]
        if not is_float(scores.dtype) or not scores.ndim or not scores.size:
            raise UsageError(
                f"The output {self.logits} holds no scores to choose the next token by. If it is that token, "
                "name it with --carry."
            )
        batch = len(scores) if scores.ndim > 1 else 1
        return np.asarray(scores.reshape(batch, -1, scores.shape[-1])[:, -1].argmax(axis=-1))

    def after(self, index: int, feeds: Tensors, outputs: Tensors) -> dict[str, Array]:
        """The inputs of the step that follows the one at `index`, which had these inputs and outputs."""
        has_sample = index + 1 < len(self.samples)
        later = dict(self.samples[index + 1] if has_sample else feeds)
        read = next((feeds[each.name] for each in with_role(self.inputs, Role.TOKENS)), None)
        if read is not None and (self.tokens is not None or not has_sample):
            later |= self._advanced(feeds, read.shape[-1] if read.ndim else 1)
        if self.tokens is not None and (chosen := self.choice(outputs)) is not None:
            later[self.tokens.name] = self._with_token(self.tokens, feeds[self.tokens.name], chosen)
        later |= {each.name: np.ones_like(feeds[each.name]) for each in with_role(self.inputs, Role.HAS_CACHE)}
        return later | self.carry.handed_on(feeds, outputs)

    def _with_token(self, wanted: Input, read: Array, chosen: Array) -> Array:
        """A model with no cache reads the whole text again."""
        new = chosen.astype(read.dtype).reshape((*read.shape[:-1], 1) if read.ndim else ())
        tokens = new if self.carry.inputs else np.concatenate([read, new], axis=-1)
        if not wanted.takes(tokens.shape):
            raise UsageError(
                f"The model takes {spell_input(wanted)}, and its next step needs {list(tokens.shape)}. "
                "Give the model that decodes, or export it with a free sequence length."
            )
        return tokens

    def _advanced(self, feeds: Tensors, read: int) -> dict[str, Array]:
        found = {}
        for each in self.inputs:
            role, array = role_of(each), feeds[each.name]
            if role is Role.MASK and array.ndim:
                found[each.name] = _with_one_more_seen(array, each)
            elif role in (Role.POSITIONS, Role.TOKEN_TYPES) and array.shape[-1:] == (read,):
                new = array[..., -1:] + (role is Role.POSITIONS)
                found[each.name] = new if self.carry.inputs else np.concatenate([array, new], axis=-1)
            elif role in (Role.POSITIONS, Role.LENGTH_BEFORE, Role.LENGTH_AFTER):
                found[each.name] = np.asarray(array + (1 if role is Role.LENGTH_AFTER else read), array.dtype)
        return found


def _with_one_more_seen(mask: Array, declared: Input) -> Array:
    """A mask of a free length grows. One of a fixed length fills its next place, or slides once it has none."""
    row = mask[..., -1:, :] if mask.ndim > 2 else mask
    is_added = is_float(mask.dtype) and mask.ndim > 2 and not (mask > 0).any()  # 0 where a token is seen
    seen = np.full((*row.shape[:-1], 1), 0 if is_added else 1, mask.dtype)
    if not declared.sizes or declared.sizes[-1] is None:
        return np.concatenate([row, seen], axis=-1)
    after = 1 + np.flatnonzero((row == seen).reshape(-1, row.shape[-1]).any(axis=0)).max(initial=-1)
    if after == row.shape[-1]:
        return np.concatenate([row[..., 1:], seen], axis=-1)
    return np.concatenate([row[..., :after], seen, row[..., after + 1 :]], axis=-1)
