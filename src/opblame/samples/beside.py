"""The files that lie beside a language or speech model: its settings, its tokenizer and its other parts."""

from __future__ import annotations

import importlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from opblame.errors import UsageError
from opblame.model.load import split_function
from opblame.request import Request
from opblame.text import read_text

_TOKENIZER = "tokenizer.json"
_SETTINGS = ("genai_config.json", "generation_config.json", "config.json")


@dataclass(frozen=True)
class Beside:
    """`folders` are searched in order."""

    folders: Sequence[Path]

    @staticmethod
    def of(request: Request) -> Beside:
        folders = []
        for path in (split_function(each)[0] for each in (request.model, request.original) if each):
            folder = path if path.is_dir() else path.absolute().parent
            # A hub's repository keeps its exports one folder down, in one named after their format.
            folders += [folder, folder.parent] if any(folder.glob(f"*.{folder.name}")) else [folder]
        return Beside(folders)

    def file(self, name: str) -> Path | None:
        return next((folder / name for folder in self.folders if (folder / name).is_file()), None)

    def setting(self, *names: str) -> Any:
        """The value of the first of these that a file has, or None."""
        return next((table[name] for name in names for table in self._tables if table.get(name) is not None), None)

    @cached_property
    def _tables(self) -> list[dict[str, Any]]:
        tables: list[Any] = []
        for path in filter(None, map(self.file, _SETTINGS)):
            try:
                table = json.loads(read_text(path))
            except ValueError as error:
                raise UsageError(f"{path} is not JSON ({error}). Copy it again, or take it away.") from error
            for key in ("model", "decoder", ""):
                if isinstance(table, dict):
                    tables.append(table)
                    table = table.get(key, table)
        return tables

    def tokens_of(self, text: str) -> list[int]:
        if not (tokens := list(self._tokenizer.encode(text).ids)):
            raise UsageError("The prompt has no tokens. Give --prompt some text.")
        return tokens

    def text_of(self, tokens: Sequence[int]) -> str:
        """Their numbers, where there is no tokenizer."""
        try:
            return str(self._tokenizer.decode(list(tokens), skip_special_tokens=False))
        except UsageError:
            return " ".join(map(str, tokens))

    @cached_property
    def _tokenizer(self) -> Any:
        if (path := self.file(_TOKENIZER)) is None:
            raise UsageError(
                f"--prompt needs the model's {_TOKENIZER}, and {self.folders[0]} has none. "
                "Copy it there, or give the tokens with --inputs."
            )
        try:
            library = importlib.import_module("tokenizers")
        except ImportError as error:
            raise UsageError("--prompt needs the tokenizers package: pip install 'opblame[prompt]'") from error
        try:
            tokenizer = library.Tokenizer.from_file(str(path))
        except Exception as error:  # it has no class of its own
            raise UsageError(f"{path} is not a tokenizer ({error}). Copy it again.") from error
        if hasattr(tokenizer, "compile"):  # from 1.0 on
            tokenizer.padding = tokenizer.truncation = None
            return tokenizer.compile()
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer

    @property
    def decoder_start(self) -> list[int]:
        """The tokens from which a decoder starts on its encoder's result. Whisper's ask for an English transcript."""
        languages, tasks = self.setting("lang_to_id") or {}, self.setting("task_to_id") or {}
        first = self.setting("decoder_start_token_id")
        more = (languages.get("<|en|>"), tasks.get("transcribe"), self.setting("no_timestamps_token_id"))
        return [] if first is None else [first, *(token for token in more if token is not None)]

    @property
    def head_size(self) -> int | None:
        width, heads = self.setting("hidden_size", "n_embd", "d_model"), self.setting("num_attention_heads", "n_head")
        size: int | None = self.setting("head_size", "head_dim", "d_kv") or (width and heads and width // heads)
        return size
