"""The tables of docs/selftest-counts.md.

usage: python benchmarks/profiles.py PROFILE...
"""

import sys
from collections import Counter
from pathlib import Path

from opblame.sweep.profile import read_profile


def is_confirmed(flaw, profile):
    """By its own reproducer, and by a runtime other than the target's."""
    runtime = flaw.right_on.partition(" ")[0]
    is_independent = runtime in ("onnxruntime", "openvino") and not profile.target.startswith(runtime)
    return flaw.result == "wrong" and flaw.reproducer is not None and is_independent


def main(profiles):
    print("| Target | Seconds | Draws | Ops | Right | Refused or crashed | Fell back | Wrong, confirmed | Other |")
    print("|---|---|---|---|---|---|---|---|---|")
    for profile in profiles:
        confirmed = [flaw for flaw in profile.established if is_confirmed(flaw, profile)]
        counts = Counter(row.result for row in profile.rows)
        wrong = sum(row.result == "wrong" and any(f.is_in(row.matcher) for f in confirmed) for row in profile.rows)
        cells = [counts["right"], counts["refused"] + counts["crashed"], counts["fell back"], wrong]
        cells = [
            round(profile.seconds),
            len(profile.rows),
            len(profile.table()),
            *cells,
            len(profile.rows) - sum(cells),
        ]
        print(f"| {profile.target} | {' | '.join(f'{cell:,}' for cell in cells)} |")
    print("\n| Target | Right on | Wrong under some condition |\n|---|---|---|")
    for profile in profiles:
        confirmed = [flaw for flaw in profile.established if is_confirmed(flaw, profile)]
        patterns = sorted({" + ".join(op.rpartition("::")[2] for op in flaw.ops) for flaw in confirmed})
        print(f"| {profile.target} | {', '.join({flaw.right_on for flaw in confirmed})} | {', '.join(patterns)} |")


if __name__ == "__main__":
    main([read_profile(Path(folder)) for folder in sys.argv[1:]])
