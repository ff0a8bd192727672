"""The worker as text to send, and the one line of Python that receives it."""

import base64
import json
import re
import zlib
from functools import cache
from pathlib import Path

from opblame import worker

READY = b"opblame is listening\n"
# It drops the current folder from the path, where a numpy.py or a checkout of the runtime would shadow the real one.
# The greeting is in two parts so that a shell which echoes its commands does not say it.
RECEIVER = (
    "import os,sys;sys.path[:]=filter(None,sys.path);sys.stdout.flush();os.write(1,b'opblame is '+b'listening\\n');"
    "s=getattr(sys.stdin,'buffer',sys.stdin);exec(s.read(int(s.readline())))"
)


@cache
def sources() -> dict[str, str]:
    root = Path(worker.__file__).parent
    paths = [path for path in sorted(root.rglob("*.py")) if not path.is_relative_to(root / "recorder")]
    return {path.relative_to(root).as_posix(): path.read_text("utf-8") for path in paths}


def runtimes() -> list[str]:
    """The modules and packages under `worker/runtimes` that define or import a `Runtime`."""
    found = {path: re.fullmatch(r"runtimes/([a-z]\w*)(?:/__init__)?\.py", path) for path in sources()}
    defines = re.compile(r"^(class|from \S+ import.*) Runtime\b", re.MULTILINE)
    return sorted(match[1] for path, match in found.items() if match and defines.search(sources()[path]))


def program() -> bytes:
    modules = dict(sources())
    boot = modules.pop("boot.py")
    packed = base64.b64encode(zlib.compress(json.dumps(modules).encode())).decode()
    text = f"{boot}\nboot('{packed}')\n".encode()
    return b"%d\n%s" % (len(text), text)
