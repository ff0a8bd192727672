"""How to draw a valid use of each op. Each module here registers its own."""

from support.op_cases import FAMILIES, draw
from support.op_families import decoders, fused, plain, spatial, text

__all__ = ["FAMILIES", "decoders", "draw", "fused", "plain", "spatial", "text"]
