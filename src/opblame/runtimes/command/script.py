"""`repro.sh`, which needs only the user's program, `od` and `awk`."""

from __future__ import annotations

import shlex
from pathlib import Path

import numpy as np

from opblame.model.package import Package, save_files
from opblame.reproducer.script import INCONCLUSIVE, NOT_REPRODUCED, REPRODUCED
from opblame.reproducer.shell import Expectation
from opblame.runtimes.command.remote.lines import filled, words

# It stands for the script's folder, and no word can hold it.
_HERE = "\0"
# od may print a float in as few as seven digits.
_PRINTED = 1e-6
_HEAD = """#!/bin/sh
# Shows one fault of a program: see README.md. The last line printed is REPRODUCED or NOT REPRODUCED.
here=$(cd "$(dirname "$0")" && pwd)
program() {{ {exports}exec {line}; }}

"""
_RUNNING = f"""attempt() {{{{
  rm -rf "$here/outputs" && mkdir "$here/outputs"
  (program) </dev/null >"$here/outputs/log" 2>&1 &
  child=$!
  (sleep {{seconds}}; kill -9 $child) </dev/null >/dev/null 2>&1 &
  watch=$!
  wait $child 2>/dev/null
  status=$?
  if ! kill $watch 2>/dev/null; then seen=hung
  elif [ $status -gt 128 ] && [ $status -lt 160 ]; then seen=crashed
  elif [ $status = 126 ] || [ $status = 127 ]; then seen=failed
  elif [ $status != 0 ]; then seen=refused
  else seen=$(judge)
  fi
}}}}

for run in 1 2 3; do
  attempt
  [ "$seen" = right ] || break
done
cat "$here/outputs/log"
echo "Exit status $status: $seen."
rm -rf "$here/outputs"
case $seen in
  {{symptom}}*) echo {REPRODUCED} ;;
  right) echo {NOT_REPRODUCED} ;;
  *) echo "{INCONCLUSIVE}: it could not run here, or goes wrong in another way."; echo {NOT_REPRODUCED} ;;
esac
"""
_FILE = """judge() {{
  for place in {places}; do
    [ -f "$here/outputs/$place.npy" ] || [ -f "$here/outputs/$place.bin" ] || {{ echo refused; return; }}
  done
"""
_VALUES = """  file=$here/outputs/{output}.bin skip=0
  if [ -f "$here/outputs/{output}.npy" ]; then
    file=$here/outputs/{output}.npy
    skip=$(($(od -An -j8 -N2 -tu2 "$file") + 10))
  fi
  # Each line of expected.txt has one element's true value and how far from it is right.
  od -An -v -j$skip -t{type} "$file" | awk '
    NR == FNR {{ true[NR] = $1; allowed[NR] = $2; size = NR; next }}
    {{ for (i = 1; i <= NF; i++) {{
         x = $i; n++{decoding}
         if (allowed[n] == "any" || x "" == true[n] "") continue
         off = x - true[n]
         if (x ~ /n/ || true[n] ~ /n/ || off > allowed[n] || -off > allowed[n]) wrong++ }} }}
    END {{ if (n != size) print "differs in its size: " n " values and not " size
          else if (wrong >= {fewest}) print "differs in " wrong " of " n " values"
          else print "right" }}' "$here/expected.txt" -
"""
_FROM_FLOAT16 = """
         power = int(x / 1024) % 32; part = x % 1024; sign = x >= 32768 ? -1 : 1
         if (power == 31) x = part ? "nan" : sign < 0 ? "-inf" : "inf"
         else x = sign * (power ? 1024 + part : 2 * part) * 2 ^ (power - 25)"""


def write(folder: Path, package: Package, expectation: Expectation) -> None:
    save_files(package, folder)
    (folder / "inputs").mkdir()
    feeds = {package.inputs.get(name, name): value for name, value in expectation.feeds.items()}
    for place, name in enumerate(package.arguments["ends"]["inputs"]):
        np.save(folder / f"inputs/{place}.npy", array := np.array(feeds[name], order="C"))
        array.tofile(folder / f"inputs/{place}.bin")
    paths = {"model": f"{_HERE}/{package.entry}", "inputs": f"{_HERE}/inputs", "outputs": f"{_HERE}/outputs"}
    line = " ".join(map(_quoted, filled(words("run", expectation.settings["run"]), **paths)))
    exports = "".join(f"export {key}={shlex.quote(value)}; " for key, value in expectation.env.items())
    judge = _FILE.format(places=" ".join(map(str, range(len(package.outputs))))) + _judging(folder, expectation)
    running = _RUNNING.format(seconds=expectation.seconds, symptom=expectation.symptom)
    (folder / "repro.sh").write_text(_HEAD.format(exports=exports, line=line) + judge + "}\n\n" + running, "utf-8")


def _quoted(word: str) -> str:
    return '"$here"'.join(shlex.quote(part) if part else "" for part in word.split(_HERE)) or "''"


def _judging(folder: Path, expectation: Expectation) -> str:
    if (tolerance := expectation.tolerance) is None:
        return "  echo right\n"
    dtype, true = expectation.dtype, tolerance.expected.astype(np.float64)
    allowed = tolerance.allowed + np.nan_to_num(np.abs(true), posinf=0) * (_PRINTED if dtype.kind == "f" else 0)
    pairs = zip(true.flat, allowed.flat, strict=True)
    rows = (f"{value:.17g} {'any' if np.isinf(off) else f'{off:.9g}'}\n" for value, off in pairs)
    (folder / "expected.txt").write_text("".join(rows), "utf-8")
    kind = "u" if dtype == np.float16 else {"f": "f", "i": "d"}.get(dtype.kind, "u")
    return _VALUES.format(
        output=expectation.output,
        type=f"{kind}{dtype.itemsize}",
        decoding=_FROM_FLOAT16 if dtype == np.float16 else "",
        fewest=tolerance.fewest,
    )
