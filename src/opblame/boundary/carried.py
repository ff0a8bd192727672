"""The recorder as one script, for a link or to carry to a board."""

from opblame.targets.payload import recorder_sources


def script(entry: str = "launch") -> str:
    """The sources are left readable, since the script is run on a machine that someone cares about."""
    files = recorder_sources()
    lines = ["#!/usr/bin/env python", '# generator="opblame"', files["worker/recorder/bootstrap.py"], "", "SOURCES = {"]
    for name, text in files.items():
        lines += [
            f"    {name!r}: (",
            *(f"        u{line!a}" for line in text.splitlines(keepends=True) or [""]),
            "    ),",
        ]
    return "\n".join([*lines, "}", "", f"boot(SOURCES, {entry!r})", ""])
