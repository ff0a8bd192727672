"""`report.html`: one file with no scripts that fetches nothing, small enough to attach to a ticket."""

from typing import Any
from urllib.parse import quote

import jinja2
from markupsafe import Markup

from opblame.findings import Finding, Report
from opblame.report import charts, pictures, wording
from opblame.text import counted, printable

LARGEST_PAGE = 2_000_000
_PREPROCESSING = {"input-scale", "input-normalization", "channel-order", "layout", "resize"}
# Tried in this order until the page is small enough: findings with pictures, rows in a list, characters in a text.
_DETAIL = ((10, 100, 4000), (3, 30, 1000), (1, 10, 200))


def to_html(report: Report) -> str:
    for detail in _DETAIL:
        page = _render(report, *detail)
        if len(page.encode()) < LARGEST_PAGE:
            break
    return page


def _render(report: Report, illustrated: int, most: int, longest: int) -> str:
    def as_text(value: Any) -> Any:
        if isinstance(value, Markup) or not isinstance(value, str):
            return value
        return "\n".join(map(printable, wording.shorten(value, longest).split("\n")))

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("opblame.report", "."),
        autoescape=True,
        finalize=as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": wording.number, "counted": counted, "link": lambda path: "./" + quote(path)}
    return environment.get_template("page.html").render(
        report=report,
        most=most,
        figures=[_figure(finding) for finding in report.findings[:illustrated]],
        bars=charts.bars(report.profile, {node for finding in report.findings for node in finding.nodes}),
        charts=charts,
        wording=wording,
    )


def _figure(finding: Finding) -> pictures.Figure | None:
    if finding.exhibit is None:
        return None
    photos = pictures.input_pictures(finding.exhibit) if finding.cause in _PREPROCESSING else None
    return photos or pictures.heat_maps(finding.exhibit)
