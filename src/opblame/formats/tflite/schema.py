"""LiteRT's generated schema, and the names in it."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from opblame.errors import UsageError

# Options that are held by name rather than by number, and their enums.
_NAMED_OPTIONS = {"padding": "Padding", "fused_activation_function": "ActivationFunctionType"}


@cache
def schema() -> Any:
    """Loaded by path, since importing the package would load the native runtime into the host."""
    package = importlib.util.find_spec("ai_edge_litert")
    folders = package.submodule_search_locations if package else None
    path = Path(next(iter(folders or [""]))) / "schema_py_generated.py"
    spec = importlib.util.spec_from_file_location("_tflite_schema", path) if folders and path.is_file() else None
    if spec is None or spec.loader is None:
        raise UsageError(
            "Reading a TFLite model needs the tflite extra. Run `pip install ai-edge-litert` beside opblame; "
            "the target does not need it."
        )
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@cache
def names(enum: str) -> Mapping[int, str]:
    return {number: name for name, number in vars(getattr(schema(), enum)).items() if not name.startswith("_")}


def number(enum: str, name: str) -> int:
    return int(getattr(getattr(schema(), enum), name))


@cache
def _snake(field: str) -> str:
    return re.sub("([A-Z])", r"_\1", field).lower()


def options_from(table: Any) -> dict[str, Any]:
    """Under the names that the schema's source uses, such as `stride_w`."""
    options = {
        _snake(field): value.tolist() if hasattr(value, "tolist") else value for field, value in vars(table).items()
    }
    return options | {key: names(enum)[options[key]] for key, enum in _NAMED_OPTIONS.items() if key in options}


def options_table(kind: str, options: Mapping[str, Any]) -> Any:
    table = getattr(schema(), f"{kind}T")()
    fields = {_snake(field): field for field in vars(table)}
    for key, value in options.items():
        setattr(table, fields[key], number(_NAMED_OPTIONS[key], value) if key in _NAMED_OPTIONS else value)
    return table


REDUCTIONS = ("MEAN", "SUM", "REDUCE_ALL", "REDUCE_ANY", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD")
_KINDS = {
    "AVERAGE_POOL_2D": "Pool2D",
    "CONV_3D_TRANSPOSE": "Conv3D",
    "L2_NORMALIZATION": "L2Norm",
    "L2_POOL_2D": "Pool2D",
    "MAX_POOL_2D": "Pool2D",
    "UNIDIRECTIONAL_SEQUENCE_RNN": "SequenceRNN",
    **dict.fromkeys(REDUCTIONS, "Reducer"),
}


@cache
def options_kind(op: str) -> str:
    """The table that holds a builtin's options, or "" if there is nothing to put in one."""
    wanted = f"{_KINDS.get(op, op).replace('_', '')}options".lower()
    kind = next((name for name in names("BuiltinOptions").values() if name.lower() == wanted), "")
    return kind if kind and vars(options_table(kind, {})) else ""
