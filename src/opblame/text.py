"""Text as people save it, and text that is safe to show."""

import codecs
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from opblame.errors import UsageError

LARGEST_TEXT = 256 * 2**20

# UTF-32 first: its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_TERMINAL_CODES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][A-Z0-9])")
_LINE_ENDS = re.compile(r"\r+\n|\r")
_PLAIN_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u201e\u00a0\u202f", '\'\'"""  ')
_INVISIBLE = {"Cc", "Cf", "Cn", "Cs", "Zl", "Zp"}


def read_text(source: str | Path | bytes) -> str:
    """A file's text (or these bytes'), in any usual encoding, with `\\n` line ends and no BOM or colour codes."""
    data = source if isinstance(source, bytes) else _read_bytes(Path(source))
    text = _decode(data).replace("\ufeff", "")
    return _LINE_ENDS.sub("\n", _TERMINAL_CODES.sub("", text))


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
            data = b"" if too_large else file.read(LARGEST_TEXT + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Give the path of a text file.") from error
    if too_large or len(data) > LARGEST_TEXT:
        raise UsageError(f"{path} is over the limit of {LARGEST_TEXT >> 20} MiB for text. Keep the part that matters.")
    return data


def _decode(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return data.decode(encoding, "replace")
    even, odd = data[0:4096:2], data[1:4096:2]
    for high, low, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if high.count(0) > len(high) / 2 and low.count(0) < len(low) / 10:
            return data.decode(encoding, "replace")
    # Line by line, because a log is often written by several programs.
    return "".join(map(_decode_line, data.splitlines(keepends=True)))


def _decode_line(line: bytes) -> str:
    try:
        return line.decode("utf-8")
    except UnicodeDecodeError:
        return line.decode("cp1252", "replace")
