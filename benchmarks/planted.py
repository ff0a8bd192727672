"""Plants faults at random places in trained models, and counts how many `diagnose` locates.

    python benchmarks/planted.py results.jsonl [--seeds N]

Each result is appended as it comes, so a run that was stopped goes on from there. The faults are stand-ins.
"""

import argparse
import itertools
import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.planted_trials import MODELS, outcome_of, try_planted
from support.plants import KINDS

OUTCOMES = ("located", "too wide", "no node named", "innocent", "inconclusive", "agrees")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--seeds", type=int, default=2, help="faults of each kind in each model")
    arguments = parser.parse_args()
    arguments.results.touch()
    rows = [json.loads(line) for line in arguments.results.read_text().splitlines()]
    done = {(row["seed"], row["model"], row["kind"]) for row in rows}
    for seed, model, kind in itertools.product(range(arguments.seeds), MODELS, KINDS):
        if (seed, model, kind) not in done:
            rows.append(row := try_planted(model, kind, seed))
            with arguments.results.open("a") as file:
                print(json.dumps(row), file=file)
            print(f"{model}, {kind}, seed {seed}: {outcome_of(row)} in {row['seconds']:.0f} s", file=sys.stderr)
    print_table(rows)


def print_table(rows: list[dict]) -> None:
    print("| Faults | Planted | Outputs moved by | " + " | ".join(map(str.capitalize, OUTCOMES)) + " | Most nodes |")
    print("|---" * (len(OUTCOMES) + 4) + "|")
    groups = {name: [row for row in rows if name in (row["model"], row["kind"])] for name in (*MODELS, *KINDS)}
    for name, group in {**groups, "all": rows}.items():
        moves, outcomes = [row["moved"] for row in group] or [0], list(map(outcome_of, group))
        counts = " | ".join(str(outcomes.count(each)) for each in OUTCOMES)
        most = max((len(row["named"]) for row in group), default=0)
        print(f"| {name} | {len(group)} | {min(moves):.1%} to {max(moves):.1%} | {counts} | {most} |")


if __name__ == "__main__":
    main()
