"""A run of the gate as JUnit XML: a finding is a `failure`, and bad input is an `error`."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from memplan.core.text import printable
from memplan.reports.check.report import Style, target_blocks
from memplan.reports.text import Terminal, render_text
from memplan.workflows.check.run import CheckResult

_FIGURES = ("peak_bytes", "baseline_bytes", "budget_bytes", "headroom_bytes")


def render_junit(result: CheckResult, style: Style) -> Iterator[str]:
    counts = {
        "name": "memplan",
        "tests": str(len(result.outcomes) + len(result.refusals)),
        "failures": str(sum(not outcome.passed for outcome in result.outcomes)),
        "errors": str(len(result.refusals)),
    }
    root = Element("testsuites", counts)
    suite = SubElement(root, "testsuite", counts)

    def add_case(name: str) -> Element:
        return SubElement(suite, "testcase", classname="memplan.check", name=printable(name))

    for outcome in result.outcomes:
        case = add_case(outcome.target.name)
        details = "".join(render_text(target_blocks(outcome, style), Terminal()))
        if not outcome.passed:
            first = outcome.diagnostics[0]
            failure = SubElement(case, "failure", type=first.code, message=printable(first.message))
            failure.text, details = details, ""
        figures = {key: getattr(outcome, key) for key in _FIGURES}
        figures["arena_bytes"] = outcome.entry.arena_bytes
        lines = "".join(f"{key}: {value}\n" for key, value in figures.items() if value is not None)
        SubElement(case, "system-out").text = lines + details
    for name, faults in result.refusals:
        message = printable(faults[0].cause)
        error = SubElement(add_case(name or "check"), "error", type="bad-input", message=message)
        error.text = "".join(
            f"{printable(f'{place}: {cause}' if place else cause)}\n  {printable(remedy)}\n"
            for cause, remedy, place in faults
        )
    indent(root)
    yield '<?xml version="1.0" encoding="UTF-8"?>\n'
    yield tostring(root, encoding="us-ascii").decode() + "\n"
