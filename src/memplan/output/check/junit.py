"""A run of the gate as JUnit XML: one test case for each target."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from memplan.analysis.gate.run import GateResult
from memplan.core.text import printable
from memplan.output.check.report import Style, target_blocks
from memplan.output.terminal import Terminal
from memplan.output.text import render_text

_FIGURES = ("peak_bytes", "baseline_bytes", "budget_bytes", "headroom_bytes")


def render_junit(result: GateResult, style: Style) -> Iterator[str]:
    counts = {
        "name": "memplan",
        "tests": str(len(result.outcomes)),
        "failures": str(sum(not outcome.passed for outcome in result.outcomes)),
        "errors": "0",
    }
    root = Element("testsuites", counts)
    suite = SubElement(root, "testsuite", counts)
    for outcome in result.outcomes:
        name, file = printable(outcome.target.name), printable(outcome.target.file)
        case = SubElement(suite, "testcase", classname="memplan.check", name=name, file=file)
        details = "".join(render_text(target_blocks(outcome, style), Terminal()))
        if not outcome.passed:
            first = outcome.diagnostics[0]
            failure = SubElement(case, "failure", type=first.code, message=printable(first.message))
            failure.text, details = details, ""
        figures = ((key, getattr(outcome, key)) for key in _FIGURES)
        lines = "".join(f"{key}: {value}\n" for key, value in figures if value is not None)
        SubElement(case, "system-out").text = lines + details
    indent(root)
    yield '<?xml version="1.0" encoding="UTF-8"?>\n'
    yield tostring(root, encoding="us-ascii").decode() + "\n"
