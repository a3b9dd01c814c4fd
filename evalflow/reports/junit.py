"""JUnit XML: a suite for each scorer, with a test for each case."""

from collections.abc import Iterable, Iterator
from functools import partial
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from evalflow.core.report import CaseResult, RunRecord
from evalflow.core.values import as_text
from evalflow.reports.attempts import chat, worst_attempt
from evalflow.reports.text import clip, label, line, listing, spell_controls
from evalflow.reports.view import ReportView

_TAGS = {"fail": "failure", "unsure": "failure", "error": "error", "skip": "skipped"}
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}
_LONGEST = 1_000
_MISSES_IN_FULL = 200
_MOST_MESSAGES = 20


def junit(
    name: str, seconds: float, runs: Iterable[RunRecord], errors: Iterable[tuple[str, str]] = ()
) -> str:
    """`errors` has the name of each evaluation that has no run, and why."""
    root = Element("testsuites", name=label(name), time=f"{seconds:.3f}")
    for run in runs:
        _add_run(root, run)
    for whose, why in errors:
        test = _test("gate: no report")
        SubElement(test, "error", message=line(why, _LONGEST), type="no-report")
        _suite(root, label(whose), [test])
    _count(root)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _add_run(root: Element, run: RunRecord) -> None:
    name, corrected = label(run.name), ReportView(run).corrected
    add = partial(_suite, root, timestamp=f"{run.started:%Y-%m-%dT%H:%M:%S}")
    for scorer in run.scorers:
        suite = add(f"{name}.{label(scorer)}", _scores(run, scorer))
        if scorer in corrected:
            suite.insert(0, Element("properties"))
            SubElement(suite[0], "property", name="corrected", value=corrected[scorer])
    add(f"{name}.metrics", _metrics(run))
    add(name, _gate(run))


def _suite(root: Element, name: str, tests: Iterable[Element], **attributes: str) -> Element:
    suite = Element("testsuite", {"name": name, **attributes})
    for test in tests:
        test.set("classname", name)
        suite.append(test)
    if len(suite):
        suite.set("time", f"{sum(float(test.get('time', 0)) for test in suite):.3f}")
        _count(suite)
        root.append(suite)
    return suite


def _count(parent: Element) -> None:
    for attribute, tag in {"tests": "testcase", **_COUNTS}.items():
        parent.set(attribute, str(sum(1 for _ in parent.iter(tag))))


def _scores(run: RunRecord, scorer: str) -> Iterator[Element]:
    """A miss is a failed test even if the run passed, and then its message says so."""
    misses = 0
    for case in run.cases:
        score = case.scores[scorer]
        # Shared among the scorers, so that the tests' times add up to the subject's.
        seconds = sum(attempt.seconds or 0 for attempt in case.attempts) / len(run.scorers)
        test = _test(case.name, seconds)
        if tag := _TAGS.get(score.status):
            allowed = "Within the limits: " if score.missed and run.passed else ""
            result = SubElement(test, tag, message=allowed + line(score.explanation))
            if score.missed:
                result.set("type", score.status)
                misses += 1
                in_full = misses <= _MISSES_IN_FULL
                result.text = _details(case, scorer) if in_full else "See report.json for details."
        yield test
    for name in run.not_run:
        test = _test(name)
        SubElement(test, "skipped", message="the run stopped before this case")
        yield test


def _gate(run: RunRecord) -> Iterator[Element]:
    """The broken limits that no single score stands for, so that such a run is never green."""
    for breach in run.breaches:
        if breach.kind not in ("miss", "drop", "must"):
            test = _test(f"gate: {line(breach.message)}")
            tag = "error" if breach.kind == "no-verdict" else "failure"
            result = SubElement(test, tag, message=line(breach.message), type=breach.kind)
            result.text = listing(breach.cases, 50)
            yield test


def _metrics(run: RunRecord) -> Iterator[Element]:
    """Those that kept their limits. The gate's suite has the others."""
    return (_test(name) for name, metric in run.metrics.items() if metric.passed)


def _test(name: str, seconds: float = 0) -> Element:
    # Uncut, because CI systems tell tests apart by name.
    return Element("testcase", name=label(name, 6 * len(name)), time=f"{seconds:.3f}")


def _details(case: CaseResult, scorer: str) -> str:
    attempt = worst_attempt(case, scorer)
    parts = {"reason": case.scores[scorer].explanation, "input": case.input}
    if case.has_expected_output:
        parts["expected"] = case.expected_output
    if attempt.error is None:
        parts["output"] = attempt.output
    elif attempt.traceback:
        parts["traceback"] = attempt.traceback[-_LONGEST:]
    rows = [f"{key}: {clip(as_text(value), _LONGEST)}" for key, value in parts.items()]
    rows += (line(text, _LONGEST) for text in chat(attempt, _MOST_MESSAGES))
    return spell_controls("\n".join(rows))
