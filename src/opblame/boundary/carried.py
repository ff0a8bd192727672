"""The recorder as text: for a temporary folder, for a link, or as one script to carry to a board."""

from pathlib import Path

from opblame import worker


def sources() -> dict[str, str]:
    root = Path(worker.__file__).parent
    paths = [root / "__init__.py", root / "machine.py", *sorted((root / "recorder").rglob("*.py"))]
    return {path.relative_to(root).as_posix(): path.read_text("utf-8") for path in paths}


def script(entry: str = "launch") -> str:
    """The sources are left readable, since the script is run on a machine that someone cares about."""
    files = sources()
    lines = ["#!/usr/bin/env python", '# generator="opblame"', files["recorder/bootstrap.py"], "", "SOURCES = {"]
    for name, text in files.items():
        lines += [f"    {name!r}: (", *(f"        u{line!a}" for line in text.splitlines(keepends=True)), "    ),"]
    return "\n".join([*lines, "}", "", f"boot(SOURCES, {entry!r})", ""])
