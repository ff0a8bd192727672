"""Text as people save it, and text that is safe to show."""

import io
import math
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from opblame.errors import UsageError

LARGEST_TEXT = 256 * 2**20

# The likeliest first. Each reads ASCII as ASCII or needs a mark at the start, so a wrong one hides no line of a log.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
_TERMINAL_CODES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][A-Z0-9])")
_LINE_ENDS = re.compile(r"\r+\n|\r")
_PLAIN_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u201e\u00a0\u202f", '\'\'"""  ')
_INVISIBLE = {"Cc", "Cf", "Cn", "Cs", "Zl", "Zp"}


def read_text(source: str | Path | bytes) -> str:
    """A file's text (or these bytes'), in any usual encoding, with `\\n` line ends and no BOM, NUL or colour codes."""
    from charset_normalizer import from_bytes

    data = source if isinstance(source, bytes) else _read_bytes(Path(source))
    # Colour codes and progress bars look like noise, so no amount of it rules an encoding out.
    readings = from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    text = str(min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding)))
    text = text.replace("\ufeff", "").replace("\0", "")
    return _LINE_ENDS.sub("\n", _TERMINAL_CODES.sub("", text))


def read_past(file: IO[bytes], limit: int) -> bytes:
    """All of it, or a little more than `limit`. `read(limit)` would take that much memory for the smallest file."""
    data = io.BytesIO()
    while data.tell() <= limit and data.write(file.read(1 << 20)):
        pass
    return data.getvalue()


def straighten(text: str) -> str:
    """Undoes the curly quotes and no-break spaces that forums and word processors put in."""
    return text.translate(_PLAIN_PUNCTUATION)


def printable(text: str) -> str:
    """Spells out control characters, so that a name cannot move a cursor, reorder a line or break XML."""
    if text.isprintable():
        return text
    return "".join(ascii(char)[1:-1] if unicodedata.category(char) in _INVISIBLE else char for char in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[str], most: int = 8) -> str:
    words = list(items)
    return ", ".join(words[:most]) + (f" and {len(words) - most:,} more" if len(words) > most else "")


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            too_large = path.stat().st_size > LARGEST_TEXT
            data = b"" if too_large else read_past(file, LARGEST_TEXT)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Give the path of a text file.") from error
    if too_large or len(data) > LARGEST_TEXT:
        raise UsageError(f"{path} is over the limit of {LARGEST_TEXT >> 20} MiB for text. Keep the part that matters.")
    return data
