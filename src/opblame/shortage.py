"""What to say when this machine runs out of disk or memory."""

import errno
import os
import shutil
import tempfile
from pathlib import Path

from opblame.worker.recorder.drafts import disk_of, is_full


def shortage(error: BaseException, out: Path | None = None) -> str | None:
    """The cause and the next step, or None if the error is of another kind. `out` is a folder being written."""
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return (
            "This machine has too little memory for opblame to go on. Free some, raise any limit (ulimit -v), "
            "or give fewer or smaller inputs; --outputs narrows the model."
        )
    if not (isinstance(error, OSError) and is_full(error)):
        return None
    # A failed write names no file, so it is taken to be on the fuller of the disks that opblame writes to.
    # `gettempdir` would fail here, as it tries a write.
    temporary = tempfile.tempdir or os.environ.get("TMPDIR", "/tmp")
    folders = [str(folder) for folder in (out, temporary) if folder and os.path.isdir(folder)] or ["."]
    place = error.filename or min(folders, key=lambda folder: shutil.disk_usage(folder).free)
    return (
        f"There is no room on {disk_of(os.fsdecode(place))}: {error.strerror}. "
        "Free some space, or choose another disk for --out or TMPDIR."
    )
