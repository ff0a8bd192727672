import base64
import io
import re
import shutil
import subprocess
from html.parser import HTMLParser

import ml_dtypes
import numpy as np
import pytest
from PIL import Image
from support.reports import AWKWARD_NAME, finding, report

from opblame.findings import KNOWN_ISSUE, Exhibit, Fix, OpError
from opblame.report.charts import size_marks
from opblame.report.folder import publish
from opblame.report.page import to_html
from opblame.report.pictures import heat_maps


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def pictures(self):
        return {found["alt"]: pixels(found["src"]) for tag, found in self.tags if tag == "img"}


def pixels(source):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2]))))


def exhibit(expected, actual):
    return Exhibit(tensor="y", expected=expected, actual=actual, wrong=expected != actual)


def with_unwritten_rows(**changes):
    expected = np.random.default_rng(0).normal(size=(1, 20, 20, 64))
    actual = expected.copy()
    actual[0, 10:, :, 7] = 0
    return report(findings=(finding(exhibit=exhibit(expected, actual), **changes),))


def test_verdict_and_fix_come_first_and_the_wrong_region_shows():
    issue = {"title": "Launch fails", "source": "https://example.org/1", "affected": ["1.8", "1.9"], "advice": "Pad."}
    details = {"threshold": {"tensor": "x", "axis": 3, "right": [542], "wrong": [543]}, "known_issues": [issue]}
    page = Page(to_html(with_unwritten_rows(details=details)))
    parts = ["Two nodes", "Verified fix", "Each op's error", "y[0, :, :, 7]", "542 right543 wrong", "1.8, 1.9", "1.26"]
    places = [page.text.index(part) for part in parts]
    assert places == sorted(places)
    red = page.pictures()["Wrong"][..., 1] < 100
    assert red[10:].all()
    assert not red[:10].any()


@pytest.mark.parametrize("shape", [(1, 1, 1000, 1003), (100_000,), (3, 50_000)])
def test_one_wrong_value_survives_shrinking(shape):
    expected, actual = np.zeros(shape), np.zeros(shape)
    actual.flat[-1] = 1e-9
    wrong = pixels(heat_maps(exhibit(expected, actual)).panels[-1].source)[..., 1] < 100
    assert (wrong.sum(), wrong[-1, -1]) == (1, True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("expected", "actual", "drawn"),
    [
        (np.float32(1), np.float32("nan"), True),
        (np.full(3, -np.inf), np.full(3, np.inf), True),
        (np.array([-1e308, 1e308]), np.array([1e308, -1e308]), True),
        (np.ones((2, 2), ml_dtypes.bfloat16), np.zeros((2, 2), ml_dtypes.bfloat16), True),
        (np.ones((1, 1), bool), np.zeros((1, 1), bool), True),
        (np.ones(2, complex), np.zeros(2, complex), True),
        (np.ones(0), np.ones(0), False),
        (np.ones(2), np.ones(3), False),
        (np.array(["a"]), np.array(["b"]), False),
    ],
)
@pytest.mark.parametrize("cause", ["kernel", "resize"])
def test_any_tensor_makes_a_page(expected, actual, drawn, cause):
    shown = finding(cause=cause, exhibit=Exhibit(tensor="y", expected=expected, actual=actual))
    assert bool(Page(to_html(report(findings=(shown,)))).pictures()) == drawn


def test_a_preprocessing_fault_shows_both_inputs_in_colour():
    red = np.zeros((1, 3, 8, 8))
    red[0, 0] = 1
    swapped = Exhibit(tensor="x", expected=red, actual=red[:, ::-1].transpose(0, 2, 3, 1))
    pictures = Page(to_html(report(findings=(finding(cause="channel-order", exhibit=swapped),)))).pictures()
    assert {name: rgb[0, 0].tolist() for name, rgb in pictures.items()} == {
        "Good input": [255, 0, 0],
        "Bad input": [0, 0, 255],
    }


def test_names_stay_text_and_nothing_is_fetched():
    name = AWKWARD_NAME
    details = {"known_issues": [{"title": name, "source": "javascript:alert(1)", "affected": [name]}]}
    awkward = report(
        summary=name,
        model=name,
        findings=(finding(name, details=details, evidence=(name,), reproducer="javascript:x"),),
        fix=Fix(model=name, code=(name,), set={name: name}),
        profile=(OpError(name=name, type=name, budgets=float("nan")),),
        environments={name: {name: name}},
    )
    html = to_html(awkward)
    page = Page(html)
    assert "<script>alert(1)</script>" in page.text
    assert "script" not in dict(page.tags)
    assert all(found["href"].startswith("./") for _, found in page.tags if "href" in found)
    assert html.replace("\n", "").isprintable()


def test_a_large_report_stays_under_two_megabytes_and_keeps_its_culprit():
    noise = np.random.default_rng(0).normal(size=(2, 300, 300))
    profile = tuple(OpError(name=f"{'long/' * 40}{n}", type="Conv", budgets=0.1) for n in range(10_000))
    wordy = finding(profile[7777].name, exhibit=exhibit(*noise), evidence=("word " * 400,) * 12)
    html = to_html(report(profile=profile, findings=(wordy,) * 60))
    assert len(html.encode()) < 2_000_000
    assert html.count('<rect class="culprit"') == 1
    assert {"7775", "7779"} < set(re.findall(r"long/(\d+)</code>", html))


def test_many_sizes_are_cut_to_those_near_the_threshold():
    marks = size_marks({"right": range(1, 543), "wrong": range(543, 900)})
    assert marks[11:13] == [(542, False), (543, True)]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_draws_the_wrong_region(tmp_path):
    publish(with_unwritten_rows(), tmp_path)
    options = "--headless --no-sandbox --disable-gpu --disable-background-networking --window-size=1000,1100"
    files = [f"--user-data-dir={tmp_path}/profile", f"--screenshot={tmp_path}/page.png", f"{tmp_path}/report.html"]
    subprocess.run(["chromium", *options.split(), *files], check=True, capture_output=True, timeout=120)
    screen = np.asarray(Image.open(tmp_path / "page.png").convert("RGB"))
    red = (screen == (190, 25, 35)).all(axis=2)
    assert (red.sum(axis=1) > 160).sum() > 70, "half of a 176-pixel square is red"


def test_nothing_is_said_twice():
    issue = {"title": "Launch fails", "source": "", "advice": "Pad the batch."}
    known = finding(advice=(KNOWN_ISSUE + "Pad the batch.",), details={"known_issues": [issue]})
    text = Page(to_html(report(findings=(known,), summary="A doubt.", notes=("A doubt.",)))).text
    assert (text.count("Pad the batch."), "Notes" in text) == (1, False)
    assert "Launch fails\nPad the batch." in text
