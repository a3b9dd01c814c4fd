"""What every format says alike, from real runs."""

import re
from contextlib import contextmanager

import pytest

from evalflow import conversation, metrics
from evalflow.reports import Report

EVERY_FORM = pytest.mark.parametrize("form", [Report.text, Report.markdown, Report.html])


def echoes(names):
    return [{"input": name, "expected_output": name} for name in names]


def broken(*_):
    raise RuntimeError("down")


@contextmanager
def no_database(case):
    yield broken()


@EVERY_FORM
@pytest.mark.parametrize(
    ("part", "arguments"),
    [
        ("environment", {"subject": str, "environment": no_database}),
        ("simulated user", {"subject": conversation(lambda: str, user=broken)}),
    ],
)
def test_a_fault_of_the_harness_is_not_put_down_to_the_subject(
    evaluate, runner, form, part, arguments
):
    report = runner(evaluate(**arguments), command=["evalflow", "run", "e.py"])
    shown = form(report).lower()
    assert f"the {part} failed: " in report.causes[0].title
    assert f"the {part} failed: " in shown
    assert "the subject failed" not in shown
    assert f"--resume {report.run_id}".lower() in shown


@EVERY_FORM
def test_a_sample_of_new_cases_gives_its_size_and_lists_none_as_added(evaluate, runner, form):
    for night, sample in ("a", None), ("b", 20):
        data = echoes(f"{night}{number}" for number in range(30))
        report = runner(evaluate(data, subject=str, compare="last-green"), sample=sample)
    assert report.complete and report.fresh
    assert "20 of 30" in form(report)
    assert "Added:" not in form(report) and "\nAdded" not in form(report)


@pytest.mark.parametrize("form", [Report.text, Report.markdown])
def test_a_failing_case_has_its_input_unless_that_is_its_name(evaluate, runner, form):
    data = [{"name": "56ba8dfc", "input": "Refund G2", "expected_output": "no"}, *echoes(["Hello"])]
    shown = form(runner(evaluate(data, subject=lambda _: "yes")))
    assert re.findall(r'input `?"(.*)"', shown) == ["Refund G2"]


def test_a_limit_has_its_unit(evaluate, runner):
    limited = {"p95": metrics.latency(95, at_most=2, max_rise="20%")}
    assert "≤ 2 s, rise ≤ 20%" in runner(evaluate(subject=str, metrics=limited)).text()


def test_a_comparison_shows_a_column_once(evaluate, runner):
    evaluation = evaluate(metrics={"p95": metrics.latency(95)})
    assert runner.compare(evaluation, {"a": str, "b": repr}).text().count("p95") == 1


def test_only_a_complete_run_with_no_baseline_is_offered_for_approval(evaluate, runner):
    evaluation = evaluate(echoes("aB"), subject=str.lower, compare="last-green", threshold=0.5)
    whole, part = runner(evaluation), runner(evaluation, cases=["B"], threshold=0)
    assert f"Approve    evalflow approve {whole.run_id}" in whole.text()
    assert not part.passed and "evalflow approve" not in part.text()
