"""A reproducer for a device that has only a shell. The runtime writes `repro.sh`, and `repro.py` only starts that."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from opblame.model.values import Tensors
from opblame.reproducer.tolerance import Tolerance

STARTER = '''"""Runs repro.sh, which needs no Python."""

import os

os.execvp("sh", ["sh", os.path.join(os.path.dirname(os.path.abspath(__file__)), "repro.sh")])
'''


@dataclass(frozen=True, kw_only=True)
class Expectation:
    """What `repro.sh` is to run, and to look for. With a `tolerance`, `output` is the wrong one's place."""

    feeds: Tensors
    settings: Mapping[str, Any]
    env: Mapping[str, str]
    symptom: str
    seconds: int
    tolerance: Tolerance | None
    output: int | None
    dtype: np.dtype[Any]
