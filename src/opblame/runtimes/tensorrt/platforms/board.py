"""Reads which platform a board is. It needs a shell there, and no Python or runtime."""

from __future__ import annotations

import re
import subprocess

from opblame.errors import TargetError
from opblame.knowledge import hardware
from opblame.knowledge.tables import table
from opblame.targets.failures import quoted
from opblame.targets.transport import Place

_MARK = "opblame-board"
_SCRIPT = f"""
echo {_MARK}
echo "model: $(cat /proc/device-tree/model 2>/dev/null | tr -d '\\000')"
head -n 1 /etc/nv_tegra_release 2>/dev/null
cat /usr/local/cuda/version.txt 2>/dev/null
dpkg-query -W -f='${{Status}} ${{Package}} ${{Version}}\\n' nvidia-l4t-core tensorrt 'libnvinfer[0-9]*' 2>/dev/null
exit 0
"""
# Long enough to type a password.
_SECONDS = 300


def read_board(place: Place, format: str) -> tuple[str, dict[str, str]]:
    """The platform's name, and the versions that were found there."""
    command = place.launch({}, ()).command
    try:
        done = subprocess.run(
            command, input=_SCRIPT, capture_output=True, text=True, errors="replace", timeout=_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise TargetError(f"No shell answered on {place.name}: {error}. Name the platform with --platform.") from None
    if _MARK not in done.stdout:
        raise TargetError(f"No shell answered on {place.name}. Check that you can log in.{quoted(done.stderr, 5)}")
    if (found := recognise(done.stdout.partition(_MARK)[2], format)) is None:
        raise TargetError(
            f"On {place.name} there is neither a known JetPack nor a TensorRT package. Name one with --platform."
        )
    return found


def recognise(text: str, format: str) -> tuple[str, dict[str, str]] | None:
    def find(*patterns: str) -> str:
        matches = (re.search(pattern, text, re.MULTILINE) for pattern in patterns)
        return next((".".join(match.groups()) for match in matches if match), "")

    l4t = find(r"# R(\d+) .*?REVISION: ([\d.]+)", r" installed nvidia-l4t-core ([\d.]+)")
    # Up to TensorRT 4 the library's package is numbered differently from the product.
    tensorrt = find(r" installed tensorrt (\d+\.\d+\.\d+)", r" installed libnvinfer(?:[5-9]|\d\d) (\d+\.\d+\.\d+)")
    measured = {"tensorrt": tensorrt, "cuda": find(r"CUDA Version (\d+\.\d+)")}
    measured = {key: value for key, value in measured.items() if value}
    chip = hardware.chip_of({"board": (model := find(r"^model: (.*)"))})
    fitting = [entry for entry in table("jetpacks")["jetpacks"] if f"{l4t}.".startswith(f"{entry['l4t']}.")]
    if chip and fitting:
        # JetPack 3.2 and 3.3 share their L4T release.
        entry = max(fitting, key=lambda e: (len(e["l4t"]), e["tensorrt"][:2] == (tensorrt or "4.")[:2]))
        board = chip.boards[-1] if re.search("nano|nx", model, re.I) else chip.boards[0]
        return f"jetpack-{entry['releases'][0]}-{board}", measured
    parser = "-uff" if format == "graphdef" else ""
    return (f"tensorrt-{tensorrt}{parser}", {}) if tensorrt else None
