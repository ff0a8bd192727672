"""Records what an application feeds its models, for `opblame compare` and `opblame diagnose`.

usage: python THIS_FILE --out DIR -- python app.py ...

It needs only Python 2.7 or 3.5+, installs nothing and uses no network. Carry the folder DIR back.
"""

from __future__ import absolute_import, division

import importlib
import io
import os
import shutil
import sys
import tempfile

PACKAGE = "opblame_recording"


def unpack(sources):
    # type: (dict[str, str]) -> str
    """A new temporary folder that holds the recorder as a package."""
    folder = tempfile.mkdtemp(prefix="opblame-")
    for name, text in sources.items():
        path = os.path.join(folder, PACKAGE, *name.split("/"))
        if not os.path.isdir(os.path.dirname(path)):
            os.makedirs(os.path.dirname(path))
        with io.open(path, "wb") as file:
            file.write(text.encode("utf-8"))
    return folder


def boot(sources, entry):
    # type: (dict[str, str], str) -> None
    folder = unpack(sources)
    try:
        sys.path.insert(0, folder)
        status = importlib.import_module(PACKAGE + ".worker.recorder." + entry).main(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    importlib.import_module(PACKAGE + ".worker.recorder.launch").exit_as(status)
