"""How to draw a valid use of each op. Each module here registers its own."""

from support.op_cases import FAMILIES, draw
from support.op_families import fused, plain, spatial

__all__ = ["FAMILIES", "draw", "fused", "plain", "spatial"]
