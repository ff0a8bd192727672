"""A nested tensor of sequences is an array here, padded with zeros. Its layout has the sequences' `lengths`."""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np

from opblame.formats.torch.program import Layout, Step
from opblame.model.values import Calculator, InvalidOperands, NotReplayable, Value

# These treat each position by itself, or their kernels know the lengths.
_UNMOVED_BY_PADDING = re.compile(
    r"_nested_tensor_from_mask|to_padded_tensor|_transformer_encoder_layer_fwd|_native_multi_head_attention"
    r"|_*i?(add|mul)_*|(linear|layer_norm|dropout|relu|gelu|silu|clone|contiguous|detach)_?"
)


def lengths_in(step: Step, layouts: Mapping[str, Layout], scope: Mapping[str, Value]) -> tuple[int, ...] | None:
    """None for a step without nested tensors."""
    nested = [name for name in (*step["inputs"], *step["outputs"]) if "lengths" in layouts[name]]
    if not nested:
        return None
    lengths = layouts[nested[0]]["lengths"]
    if not lengths or not _UNMOVED_BY_PADDING.fullmatch(step["op"]):
        raise NotReplayable(f"{step['op']} of a nested tensor")
    if any(scope[name].shape[:2] != (len(lengths), max(lengths)) for name in nested if name in step["inputs"]):
        raise InvalidOperands("the sequences do not have the lengths that were traced")
    return tuple(lengths)


def padded(calculator: Calculator, value: Value, lengths: list[int]) -> Value:
    is_real = np.arange(max(lengths))[:, None] < np.reshape(lengths, (-1, 1, 1))
    return calculator.op("Where", is_real, value, np.zeros((), value.dtype))
