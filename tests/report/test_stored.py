import json
import math

import numpy as np
import pytest
from support.reports import AWKWARD_NAME, finding, report

from opblame.errors import UsageError
from opblame.findings import Deviation
from opblame.report.folder import prepare, publish
from opblame.report.stored import read_report, to_json


def test_a_report_is_strict_json_and_loads_back_whole(tmp_path):
    deviation = Deviation(budgets=math.inf, relative_l2=0.5, largest=-math.inf, wrong_elements=1, elements=2)
    written = report(findings=(finding(AWKWARD_NAME + "\udc80", deviation=deviation), finding("NaN")))
    publish(written, tmp_path)
    stored = json.loads((tmp_path / "report.json").read_text(), parse_constant=pytest.fail)
    assert stored["findings"][0]["deviation"]["budgets"] == "Infinity"
    assert read_report(tmp_path) == written


def test_numpy_values_and_paths_become_plain_json(tmp_path):
    details = {"a": np.float32("nan"), "b": np.arange(2), "c": np.bool_(True), "d": tmp_path, "e": np.longdouble(1)}
    stored = json.loads(to_json(report(details=details)))["details"]
    assert stored == {"a": "NaN", "b": [0, 1], "c": True, "d": str(tmp_path), "e": "1.0"}


@pytest.mark.parametrize(("text", "message"), [('{"schema": 2}', "Upgrade"), ("[]", "not a whole"), ("{", "not a")])
def test_other_files_are_not_read_as_reports(tmp_path, text, message):
    (tmp_path / "report.json").write_text(text)
    with pytest.raises(UsageError, match=message):
        read_report(tmp_path)


def test_only_our_own_report_is_replaced(tmp_path):
    publish(report(), tmp_path)
    prepare(tmp_path)
    publish(report(verdict="agrees"), tmp_path)
    assert read_report(tmp_path).verdict == "agrees"
    (tmp_path / "report.json").write_text('{"sales": 3}')
    with pytest.raises(UsageError, match="did not write it"):
        prepare(tmp_path)
    assert (tmp_path / "report.json").read_text() == '{"sales": 3}'
