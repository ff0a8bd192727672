import io
from dataclasses import replace
from pathlib import Path

import pytest
from support.reports import AWKWARD_NAME, finding, report

from opblame.report.terminal import as_text, show
from opblame.report.wording import how_wrong, share


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")


def test_the_view_says_what_where_how_wrong_and_what_to_do():
    text = as_text(report(), Path("out"))
    assert text.startswith("DIFFERS  Two nodes compute wrong values.")
    for part in (
        "pad  Pad  float32[1,8,12,12] -> float32[1,8,12,12]",
        "352 of 1,152 values wrong",
        "outputs heal",
        "out/repro-1/repro.py",
        "Verified. Switch off one optimiser.",
        """--set 'disabled_optimizers=["Pad_Fusion"]'""",
        "Deploy with the setting above.",
    ):
        assert part in text
    assert text.splitlines()[1].strip() == "Deploy with the setting above."


def test_only_an_error_near_rounding_is_given_in_budgets():
    far = finding().deviation
    assert "rounding" not in how_wrong(far)
    assert how_wrong(replace(far, budgets=41.0)).endswith("41 times what rounding explains")


def test_fifty_findings_fit_a_screen():
    findings = tuple(finding(f"n{number}", evidence=("because",) * 20) for number in range(50))
    text = as_text(report(findings=findings, notes=("note",) * 100))
    assert len(text.splitlines()) <= 42
    assert "more findings in the report" in text
    assert "Deploy with" in text


def test_names_stay_text_in_an_ascii_pipe():
    pipe = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    show(report(findings=(finding(AWKWARD_NAME),), summary=AWKWARD_NAME), stream=pipe)
    text = pipe.buffer.getvalue().decode()
    assert r"[/model.0/conv] x[i] <script>alert(1)</script> :smile: \xe9\x1b[2J\x00\n" in text
    assert text.replace("\n", "").isprintable()


def test_a_narrow_terminal_wraps_and_loses_no_word():
    narrow, wide = as_text(report(fix=None), width=40), as_text(report(fix=None), width=200)
    assert max(map(len, narrow.splitlines())) <= 40
    assert narrow.split() == wide.split()


@pytest.mark.parametrize("no_color", [False, True])
def test_colour_obeys_no_color(monkeypatch, no_color):
    if no_color:
        monkeypatch.setenv("NO_COLOR", "1")
    show(report(), stream=(terminal := Terminal()))
    assert ("\x1b[1;31m" in terminal.getvalue()) != no_color


@pytest.mark.parametrize(("error", "shown"), [(0.242, "24.2%"), (2e-5, "0.002%"), (8.68e-9, "8.68e-09"), (0.0, "0%")])
def test_a_percentage_has_no_exponent(error, shown):
    assert share(error) == shown


def test_a_name_in_a_fix_cannot_start_a_line():
    assert "At a\\nb, pad." in as_text(report(fix=replace(report().fix, summary="At a\nb, pad.")))
