"""What users rely on. Add to these lists freely; taking from them breaks a promise."""

import inspect
import json
import re
from pathlib import Path

from support.reports import report

import opblame
from opblame import testing
from opblame.cli.main import build_parser
from opblame.report.stored import to_json

PLACE = {"--python", "--ssh", "--via", "--set", "--env"}
FLAGS = {
    "diagnose": {"--target", "--inputs", "--outputs", "--original", "--reference", "--out", "--junit", "--runs"}
    | {"--until", "--budget", "--allow", *PLACE, *(flag.replace("--", "--reference-") for flag in PLACE)},
    "check": {
        "--platform",
        "--ssh",
        "--via",
        "--list",
        "--runtime",
        "--fix",
        "--inputs",
        "--outputs",
        "--out",
        "--budget",
    },
    "explain": {"--out"},
    "versions": {"--from", "--to", "--all", "--out", "--budget"},
    "record": {"--out", "--calls", "--ssh", "--via", "--env", "--script"},
    "compare": {"--out", "--shape", "--dtype", "--python", "--budget"},
    "completion": set(),
}
REPORT = {
    "": "generator schema verb verdict summary model target findings fix notes next_step environments differences "
    "profile cost details output_error samples",
    "findings": "nodes cause summary ops deviation evidence advice reproducer details",
    "findings.ops": "name type inputs outputs",
    "findings.deviation": "budgets relative_l2 largest wrong_elements elements",
    "fix": "model patch set env verified summary evidence code dropped latency_ms_before latency_ms_after output_error",
    "profile": "name type budgets",
    "cost": "target_runs bytes_sent bytes_received seconds",
}
REFERENCE = (Path(__file__).parents[1] / "docs/reference.md").read_text(encoding="utf-8")


def flags_by_verb():
    verbs = build_parser()._subparsers._group_actions[0].choices
    return {name: set(verb._option_string_actions) - {"-h", "--help"} for name, verb in verbs.items()}


def test_the_api():
    names = ["Finding", "Fix", "OpblameError", "Report", "Side", "TargetError", "UsageError", "diagnose"]
    assert opblame.__all__ == names
    assert all(hasattr(opblame, name) for name in opblame.__all__)
    assert testing.__all__ == ["assert_agrees"]
    added = "metric steps carry prompt"
    for function, parameters in (
        (opblame.diagnose, f"model target inputs outputs original reference out runs until budget allow {added}"),
        (opblame.Side, "spec python ssh via settings env"),
        (testing.assert_agrees, "model target inputs options"),
    ):
        assert list(inspect.signature(function).parameters) == parameters.split()


def test_the_flags():
    actual = flags_by_verb()
    assert {verb: promised - actual[verb] for verb, promised in FLAGS.items()} == {verb: set() for verb in FLAGS}


def test_the_report_schema():
    stored = json.loads(to_json(report()))
    assert stored["schema"] == 1
    for path, keys in REPORT.items():
        part = stored
        for key in filter(None, path.split(".")):
            part = part[key][0] if isinstance(part[key], list) else part[key]
        assert set(part) >= set(keys.split())


def test_the_reference_names_every_promised_flag():
    documented = set(re.findall(r"--[a-z-]+", REFERENCE))
    assert set().union(*FLAGS.values()) - documented == set()
