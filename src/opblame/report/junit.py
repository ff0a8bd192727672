"""JUnit XML: one test for each target. A fault is a failure; a target with no verdict is an error."""

from collections.abc import Sequence
from xml.etree import ElementTree

from opblame.report.fleet import Result
from opblame.report.terminal import as_text
from opblame.text import printable


def to_junit(model: str, results: Sequence[Result]) -> str:
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name="opblame", tests=str(len(results)))
    for result in results:
        report = result.report
        case = ElementTree.SubElement(suite, "testcase", classname=printable(model), name=printable(result.name))
        case.set("time", f"{report.cost.seconds if report else 0:.3f}")
        if report is None:
            ElementTree.SubElement(case, "error", type="not run", message=printable(result.error))
        elif report.verdict == "agrees":
            ElementTree.SubElement(case, "system-out").text = as_text(report, result.out)
        else:
            tag = "error" if report.verdict == "inconclusive" else "failure"
            problem = ElementTree.SubElement(case, tag, type=report.verdict, message=printable(report.summary))
            problem.text = as_text(report, result.out)
    for tag in ("failure", "error"):
        suite.set(f"{tag}s", str(len(suite.findall(f"testcase/{tag}"))))
    ElementTree.indent(root)
    head = '<?xml version="1.0" encoding="utf-8"?>\n<!-- generator="opblame" -->\n'
    return head + ElementTree.tostring(root, encoding="unicode") + "\n"
