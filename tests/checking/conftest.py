import json
from pathlib import Path

import pytest

from opblame.cli.main import main


@pytest.fixture
def check(tmp_path):
    """Runs the command. Gives report.json, with the exit status in "status" and the fixed model's path in "fixed"."""

    def run(model, platform, *flags, out="out"):
        place = ["--platform", platform] if platform else []
        status = main(["check", str(model), *place, "--out", str(tmp_path / out), *map(str, flags)])
        assert status in (0, 1)
        report = json.loads((tmp_path / out / "report.json").read_text())
        fixed = Path(tmp_path, out, report["fix"]["model"]) if report["fix"] else None
        rules = {finding["details"]["rule"]: finding["nodes"] for finding in report["findings"]}
        return {**report, "status": status, "fixed": fixed, "rules": rules}

    return run
