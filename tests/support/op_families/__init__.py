"""How to draw a valid use of each op: the families of `opblame selftest`, and those that only tests use."""

from support.op_cases import FAMILIES, draw
from support.op_families import decoders, text

from opblame.formats.onnx.draws import fused, plain, spatial

__all__ = ["FAMILIES", "decoders", "draw", "fused", "plain", "spatial", "text"]
