"""What type comments name. Python 2.7 has no `typing`, so only the checker imports it."""

__all__ = ["Any"]

MYPY = False
if MYPY:
    from typing import Any
else:
    Any = None
