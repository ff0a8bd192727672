"""Compares `opblame check` with the real TensorRT-RTX parser over ONNX's node tests. Needs no GPU.

    python benchmarks/tensorrt_rules.py [--list] [--build]

The node tests feed every operand, axes and scales too, where exporters store them. So each is tried twice: as it is,
and with all inputs but the first stored as constants. Only what a rule blocks and the parser takes is also
built, to see which is right. --build builds them all.
"""

import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.node_cases import node_cases
from support.tensorrt_parser import PLATFORM, real_parser, rules_broken, with_constants


def main():
    with real_parser() as complaint:
        for form, make in (("as written", lambda case: case.model), ("with constants", with_constants)):
            counts = Counter()
            for case in node_cases():
                if case.name.endswith("_expanded") or "_expanded_ver" in case.name or (model := make(case)) is None:
                    continue
                broken = rules_broken(model, case.feeds)
                said = complaint(model, case.feeds, build=bool(broken) or "--build" in sys.argv)
                kind = ("both refuse" if broken else "miss") if said else ("false blocker" if broken else "both take")
                counts[kind] += 1
                if "--list" in sys.argv and not kind.startswith("both"):
                    print(f"{kind}: {case.name}: {' '.join((said or ', '.join(broken)).split())[:300]}")
            agreeing = counts["both refuse"] + counts["both take"]
            print(
                f"{PLATFORM}, {form}: {agreeing:,} of {counts.total():,} agree ({agreeing / counts.total():.1%}). "
                + ", ".join(f"{kind}: {counts[kind]}" for kind in ("both take", "both refuse", "false blocker", "miss"))
            )


if __name__ == "__main__":
    main()
