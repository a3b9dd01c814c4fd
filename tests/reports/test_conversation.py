"""Conversations and corrected rates, in the formats that are text."""

import json
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalflow import Case, Step
from evalflow.core.attempt import AttemptResult
from evalflow.core.report import CorrectedRate
from evalflow.gate import CaseAttempts
from evalflow.reports import Report, print_case
from evalflow.reports.attempts import chat, messages, wrong_rows
from flows import support
from tests.support import reports

FORMS = {
    "summary": Report.text,
    "markdown": Report.markdown,
    "junit": lambda report: ElementTree.fromstring(report.junit()).find(".//failure").text,
    "case": lambda report: reports.printed(print_case, report, "kettle"),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_calls_and_writes_sit_in_their_turn_before_the_final_state(form):
    shown = form(reports.conversation())
    parts = ["Order A1.", "refund(order=", "refunded: 0 → 40", "I have refunded $20.", "inal state"]
    places = [shown.index(part) for part in parts]
    assert places == sorted(places)
    assert shown.count("refund(order=") == 1


def test_each_turn_that_final_state_names_is_marked(runner, monkeypatch, tmp_path):
    monkeypatch.setenv("SUPPORT_BUG", "1")
    [case] = runner(support.evaluation, cases=["broken lamp"], results_dir=tmp_path).cases
    assert [each.number for each in messages(case.attempts[0]) if each.blamed_by] == [3, 4]


def test_show_names_the_wrong_row():
    shown = FORMS["case"](reports.conversation())
    assert 'Not as expected: orders.A1\n  found     {"total":20,"refunded":40}' in shown


def test_a_shortened_chat_keeps_the_turn_that_is_to_blame():
    lines = list(chat(reports.conversation().cases[0].attempts[0], most=2))
    assert lines[:2] == ["… 2 earlier messages", "2. user: Order A1."]
    assert lines[-3:-1] == ["2. agent: I have refunded $20.", "… 2 later messages"]


@pytest.mark.parametrize("form", [Report.text, Report.markdown, Report.junit, Report.html])
def test_the_corrected_rate_stands_beside_the_judges_own(form):
    report = reports.passing()
    rate = CorrectedRate(value=0.62, interval=(0.5, 0.75), labels=30, uncorrected=0.45)
    ready = report.scorers["ready"].model_copy(update={"corrected": rate})
    shown = form(report.model_copy(update={"scorers": report.scorers | {"ready": ready}}))
    assert "passed 45% of outputs. Corrected by 30 labels: 62% (95% interval 50% to 75%)." in shown


VALUES = st.recursive(
    st.sampled_from([None, True, 1, "a", '{"a": 2}']),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=5,
)


@settings(max_examples=60)
@given(VALUES, VALUES)
def test_any_state_or_arguments_can_be_held_against_any_other(found, expected):
    attempt = AttemptResult(
        output=found,
        steps=[Step(name="save", args=found)],
        state={"row": found},
        scores={"ok": reports.fail("no", wrong_steps=[0])},
    )
    steps = [Step(name="save", args=expected)]
    case = Case(input="x", expected_steps=steps, expected_state={"row": expected})
    report = reports.report_of([CaseAttempts(case, [attempt])])
    differ = json.dumps(found, sort_keys=True) != json.dumps(expected, sort_keys=True)
    assert bool(wrong_rows(report.cases[0], attempt)) == differ
    assert ('class="pair wrong-row"' in report.html()) == differ
