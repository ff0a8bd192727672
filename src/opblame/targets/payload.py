"""The worker and the recorder as text to send, and the one line of Python that receives it."""

import base64
import json
import zlib
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from opblame import worker
from opblame.model.plugins import remote_files, runtimes

READY = b"opblame is listening\n"
# It drops the current folder from the path, where a numpy.py or a checkout of the runtime would shadow the real one.
# The greeting is in two parts so that a shell which echoes its commands does not say it.
RECEIVER = (
    "import os,sys;sys.path[:]=filter(None,sys.path);sys.stdout.flush();os.write(1,b'opblame is '+b'listening\\n');"
    "s=getattr(sys.stdin,'buffer',sys.stdin);exec(s.read(int(s.readline())))"
)


def _is_for_recording(name: str) -> bool:
    return name.startswith("worker/recorder/") or PurePosixPath(name).name.startswith("hook")


def _package(wanted: Callable[[str], bool]) -> dict[str, str]:
    """Source by its path in the package. Each `__init__.py` is empty, as the host's may import anything."""
    root = Path(worker.__file__).parents[1]
    paths = {path.relative_to(root).as_posix(): path for path in sorted(root.glob("worker/**/*.py"))} | remote_files()
    chosen = {name: path.read_text("utf-8") for name, path in paths.items() if wanted(name)}
    return chosen | {
        (folder / "__init__.py").as_posix(): "" for name in chosen for folder in PurePosixPath(name).parents
    }


def sources() -> dict[str, str]:
    return _package(lambda name: not _is_for_recording(name))


def recorder_sources() -> dict[str, str]:
    hooks = {module: name for name, runtime in runtimes().items() for module in runtime.recorded}
    shared = ("worker/hints.py", "worker/machine.py", "worker/sketch.py")
    own = _package(lambda name: _is_for_recording(name) or name in shared)
    return own | {"worker/recorder/hooks.json": json.dumps(hooks, indent=1)}


def program() -> bytes:
    modules = sources()
    boot = modules.pop("worker/boot.py")
    packed = base64.b64encode(zlib.compress(json.dumps(modules).encode())).decode()
    text = f"{boot}\nboot('{packed}')\n".encode()
    return b"%d\n%s" % (len(text), text)
