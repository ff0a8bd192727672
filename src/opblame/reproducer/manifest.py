"""`repro.json`: what a reproducer was made on, for tools that run it again."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from opblame.errors import UsageError

NAME = "repro.json"
SCHEMA = 1


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """What a reproducer was made on, and what it shows.

    `symptom` is "differs", "refused", "crashed" or "hung". `holds` lists what of the user's is in the folder.
    """

    schema: int = SCHEMA
    runtime: str
    release: str
    device: str
    format: str
    settings: dict[str, Any] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    symptom: str
    cause: str
    ops: list[str] = field(default_factory=list)
    holds: list[str] = field(default_factory=list)

    def write(self, folder: Path) -> None:
        (folder / NAME).write_text(json.dumps(asdict(self), indent=1) + "\n", "utf-8")

    @staticmethod
    def read(folder: Path) -> Manifest:
        try:
            stored = json.loads((folder / NAME).read_bytes())
            if stored["schema"] != SCHEMA:
                raise UsageError(f"{folder / NAME} has schema {stored['schema']}, not {SCHEMA}. Upgrade opblame.")
            return Manifest(**{key: value for key, value in stored.items() if key in Manifest.__dataclass_fields__})
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise UsageError(
                f"{folder} has no readable {NAME}. Give a repro-N folder that `opblame diagnose --out` wrote."
            ) from error
