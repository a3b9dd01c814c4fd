from xml.etree import ElementTree

import pytest

from evalflow.core.report import Breach
from evalflow.core.score import Score
from evalflow.gate import Limits
from tests.support import reports
from tests.support.reports import PASS, fail, report_of, tried


def counts(element):
    return [int(element.get(name)) for name in ("tests", "failures", "errors", "skipped")]


def test_each_case_and_scorer_is_a_test_of_its_own_kind():
    scores = {
        "pass": PASS,
        "fail": fail("wrong"),
        "unsure": Score(status="unsure", explanation="p(yes) 0.5"),
        "error": Score.error("raised"),
        "skip": Score.skip("no field"),
    }
    run = [tried(name, graded=score, other=PASS) for name, score in scores.items()]
    root = ElementTree.fromstring(report_of(run).junit().encode())

    assert counts(root) == [10, 2, 1, 1]
    assert [counts(suite) for suite in root] == [[5, 2, 1, 1], [5, 0, 0, 0]]
    assert {test.get("name"): [child.tag for child in test] for test in root[0]} == {
        "pass": [],
        "fail": ["failure"],
        "unsure": ["failure"],
        "error": ["error"],
        "skip": ["skipped"],
    }
    assert root[0][1].get("classname") == "refund-agent.graded"
    assert root[0][1][0].text == "reason: wrong\ninput: about fail\noutput: done"


def test_an_allowed_miss_is_a_failed_test_that_says_it_was_allowed():
    run = [tried("a", ok=fail("wrong")), tried("b", ok=PASS)]
    for threshold, message in (0.5, "Within the limits: wrong"), (1, "wrong"):
        root = ElementTree.fromstring(report_of(run, limits=Limits(threshold=threshold)).junit())
        assert root.find(".//testcase[@name='a']/failure").get("message") == message


def declined():
    breach = Breach(kind="decline", scorer="ok", message="ok: declined across cases")
    return report_of([tried("a", ok=PASS)]).model_copy(update={"breaches": [breach]})


@pytest.mark.parametrize(
    ("report", "failures", "errors"),
    [
        (reports.stopped(), 0, 1),
        (report_of([], stopped="interrupted"), 0, 1),
        (report_of([tried("a", ok=Score.skip())]), 0, 1),
        (declined(), 1, 0),
        (
            report_of(
                [tried("a", ok=PASS)], limits=Limits(threshold=1, pass_rule=lambda *_: False)
            ),
            1,
            0,
        ),
    ],
    ids=["stopped", "stopped at once", "nothing scored", "decline", "threshold"],
)
def test_a_run_that_did_not_pass_is_red_without_a_failing_score(report, failures, errors):
    assert counts(ElementTree.fromstring(report.junit().encode()))[1:3] == [failures, errors]


def test_cases_that_did_not_run_are_skipped_tests():
    root = ElementTree.fromstring(reports.stopped().junit().encode())
    assert len(root.findall(".//testcase[@name='late return']/skipped")) == 3


def test_long_names_stay_distinct():
    run = [tried("same " * 200 + end, ok=PASS) for end in "ab"]
    first, second = ElementTree.fromstring(report_of(run).junit().encode()).iter("testcase")
    assert first.get("name") != second.get("name")
