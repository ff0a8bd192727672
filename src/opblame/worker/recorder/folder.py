"""A recording's folder, as its writers see it. docs/record.md describes the format."""

from __future__ import absolute_import, division

import errno
import io
import json
import os
import re

from ..hints import Any  # noqa: F401
from . import drafts

SCHEMA = 1
INDEX, MANIFEST, NOTES = "recording.json", "calls.json", "recording-notes.txt"
# There while a recording is being made. A write that finds no room removes it, which needs none.
ROOM = ".room"
MODEL_FOLDER = r"model-([1-9][0-9]{0,5})$"
_GENERATOR = "opblame record"


def draft_of(path):
    # type: (str) -> str
    """Where a file is written before it is renamed, so that a crash never leaves half of one."""
    return os.path.join(os.path.dirname(path), "." + os.path.basename(path))


def as_json(fields):
    # type: (dict[str, Any]) -> bytes
    text = json.dumps(dict(fields, schema=SCHEMA, generator=_GENERATOR), indent=1, sort_keys=True, default=str)
    return text.encode("ascii")


def write_json(path, fields):
    # type: (str, dict[str, Any]) -> None
    text = as_json(fields)
    with io.open(draft_of(path), "wb") as file:
        file.write(text)
    getattr(os, "replace", os.rename)(draft_of(path), path)


def read_json(path):
    # type: (str) -> dict[str, Any] | None
    """None unless a recorder wrote the file."""
    try:
        with io.open(path, encoding="ascii") as file:
            fields = json.load(file)
    except (EnvironmentError, ValueError):
        return None
    return fields if isinstance(fields, dict) and fields.get("generator") == _GENERATOR else None


def models_in(out):
    # type: (str) -> list[str]
    numbered = [(int(name[6:]), name) for name in os.listdir(out) if re.match(MODEL_FOLDER, name)]
    folders = [os.path.join(out, name) for _, name in sorted(numbered)]
    return [folder for folder in folders if os.path.isfile(os.path.join(folder, MANIFEST))]


def current(out):
    # type: (str) -> str
    """The folder with the recording's files. It is a draft where the recorder was stopped as it moved them in."""
    name = "%s" % ((read_json(os.path.join(out, INDEX)) or {}).get("folder"),)
    return os.path.join(out, str(name)) if re.match(drafts.NAME, name) else out


def begin(out, index):
    # type: (str, dict[str, Any]) -> None
    if not os.path.isdir(out):
        os.makedirs(out)
    write_json(os.path.join(out, INDEX), index)


def mark_room(out):
    # type: (str) -> None
    io.open(os.path.join(out, ROOM), "wb").close()


def take_room(out):
    # type: (str) -> bool
    """Whether the mark was still there."""
    try:
        os.remove(os.path.join(out, ROOM))
    except EnvironmentError:
        return False
    return True


def new_model(out):
    # type: (str) -> str
    """Making the folder claims its number, among all the application's processes."""
    number = 1
    while True:
        folder = os.path.join(out, "model-%d" % number)
        try:
            os.mkdir(folder)
            return folder
        except OSError as error:
            if error.errno != errno.EEXIST:
                raise
        number += 1


def as_bytes(text):
    # type: (bytes | str) -> bytes
    """In Python 2 a text may be either."""
    return text if isinstance(text, bytes) else text.encode("utf-8", "replace")


def add_note(out, note):
    # type: (str, Any) -> None
    with io.open(os.path.join(out, NOTES), "ab") as file:
        file.write(b" ".join(as_bytes(note).split())[:500] + b"\n")


def notes_in(out):
    # type: (str) -> list[str]
    path = os.path.join(current(out), NOTES)
    if not os.path.isfile(path):
        return []
    with io.open(path, encoding="utf-8", errors="replace") as file:
        lines = file.read(1 << 14).splitlines()
    return sorted(set(filter(None, lines)), key=lines.index)


def summary(out):
    # type: (str) -> tuple[int, str]
    """The number of recorded calls, and what to tell the user."""
    manifests = [read_json(os.path.join(folder, MANIFEST)) or {} for folder in models_in(current(out))]
    counts = [len(manifest.get("calls", ())) for manifest in manifests]
    calls, models = sum(counts), len(list(filter(None, counts)))
    if calls:
        plurals = ["" if count == 1 else "s" for count in (calls, models)]
        return calls, "Recorded %d call%s of %d model%s in %s." % (calls, plurals[0], models, plurals[1], out)
    if manifests:
        return 0, "The application loaded a model and never ran it."
    return 0, (
        "No inference was recorded. The application must run a supported runtime from a Python that honours "
        "PYTHONPATH: not under -I, -E, -S or sudo, nor from a script that overwrites that variable. "
        "For a C++ application, dump its tensors and give them to `opblame compare`."
    )
