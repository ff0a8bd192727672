"""Runs a CUDA reproducer under compute-sanitizer or cuda-memcheck, on the device that has one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from opblame.targets.target import Target

_ENTRY = "under_sanitizer.py"
_MARK = "opblame-sanitizer: "
# For the target's Python, which may be 2.7. JetPack leaves CUDA's folder off the PATH of a login that is no shell.
_SCRIPT = f"""
import glob, os, subprocess, sys

homes = [os.environ.get(name) for name in ("CUDA_HOME", "CUDA_PATH")] + ["/usr/local/cuda", sys.prefix]
homes += sorted(glob.glob("/usr/local/cuda-*"), reverse=True)
homes += [home for folder in sys.path for home in glob.glob(os.path.join(folder, "nvidia", "*"))]
folders = os.environ.get("PATH", "").split(os.pathsep)
folders += [os.path.join(home, part) for home in homes if home for part in ("bin", "compute-sanitizer")]
tools = [os.path.join(f, name) for name in ("compute-sanitizer", "cuda-memcheck") for f in folders if os.path.isabs(f)]
for tool in [tool for tool in tools if os.path.isfile(tool) and os.access(tool, os.X_OK)][:1]:
    print("{_MARK}" + os.path.basename(tool))
    sys.stdout.flush()
    children = ["--target-processes", "all"] if tool.endswith("sanitizer") else []
    subprocess.call([tool] + children + ["--print-limit", "20", sys.executable, "repro.py"])
""".encode()


@dataclass(frozen=True)
class Sanitized:
    tool: str
    output: str

    @property
    def is_clean(self) -> bool:
        return "ERROR SUMMARY: 0 errors" in self.output and "REPRODUCED" in self.output


def uses_cuda(fingerprint: Mapping[str, str]) -> bool:
    device = fingerprint.get("device", "").lower()
    return "compute_capability" in fingerprint and not device.startswith(("cpu", "webgpu", "vulkan", "opencl"))


def files_of(reproducer: Path) -> dict[str, bytes]:
    paths = [path for path in reproducer.rglob("*") if path.is_file()]
    return {path.relative_to(reproducer).as_posix(): path.read_bytes() for path in paths}


def sanitize(target: Target, reproducer: Path) -> Sanitized | None:
    """None where the device has no sanitizer."""
    output = target.call("script", {**files_of(reproducer), _ENTRY: _SCRIPT}, entry=_ENTRY)["output"]
    _, mark, rest = output.partition(_MARK)
    tool, _, output = rest.partition("\n")
    return Sanitized(tool.strip(), output) if mark else None
