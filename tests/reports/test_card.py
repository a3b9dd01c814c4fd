"""What a case's card, and the counts above it, say of awkward cases."""

import re

import pytest

from evalflow import Case, Score, Step, final_state
from evalflow.core.attempt import Attempt, AttemptResult, Turn, state_changes
from evalflow.core.score import Claim
from evalflow.gate import CaseAttempts, Limits
from evalflow.reports import print_case, print_diff
from evalflow.reports.attempts import Claims, calls_not_made, messages, provenance
from evalflow.reports.diff import diff_html
from tests.support.reports import PASS, crashed, fail, printed, report_of, tried, with_last_pass


def report_on(*attempts, **case):
    return report_of([CaseAttempts(Case(name="a", input="x", **case), attempts)])


def menu(report):
    return dict(re.findall(r'<a href="#status=\w+">(\w+) <span>(\d+)', report.html()))


def test_an_output_that_failed_is_not_called_the_last_passing_one():
    before = report_of([tried("a", tone=PASS, facts=fail("no"))])
    report = with_last_pass(report_of([tried("a", tone=fail("no"), facts=fail("no"))]), before)
    assert "Last passing" not in report.html()
    assert "Last output that passed tone<" in report.html()
    assert "Last passed tone on" in printed(print_case, report, "a")


ROWS = [["r1"], ["r1"], ["r1", "r2"]]


@pytest.mark.parametrize(
    ("states", "expected", "blamed"),
    [
        ([[], *ROWS], ["r1"], [3]),
        ([{}, *({"rows": rows} for rows in ROWS)], {"rows": ["r1"]}, [3]),
        ([dict.fromkeys("abcde"[:n], 1) for n in range(6)], {}, [1, 2, 3, 4, 5]),
    ],
)
def test_the_turns_that_wrote_a_wrong_value_are_blamed_and_no_other(states, expected, blamed):
    changes = map(state_changes, states, states[1:])
    turns = [turn for each in changes for turn in (Turn("user", ""), Turn("agent", "", [], each))]
    seen = {"output": "", "turns": turns, "state": states[-1]}
    score = final_state()(Attempt(case=Case(input="x", expected_state=expected), **seen))
    said = messages(AttemptResult(**seen, scores={"state": score}))
    assert [each.number for each in said if each.blamed_by] == blamed


def test_errors_are_counted_by_case():
    report = report_of([crashed(f"c{n}", "down", "ok") for n in range(70)])
    assert menu(report)["Errors"] == "70"


def test_a_case_that_passes_by_pass_rule_is_not_counted_as_failing():
    run = [tried("a", x=PASS, y=fail("no")), tried("b", x=fail("no"), y=fail("no"))]
    limits = Limits(pass_rule=lambda case, scores: scores["x"].passed)
    assert menu(report_of(run, limits=limits)) == {"Failing": "1", "Misses": "2"}


def test_a_skipped_attempt_is_no_pass():
    page = report_on(*(AttemptResult(scores={"ok": s}) for s in (PASS, Score.skip()))).html()
    assert re.findall(r'Attempt \d</b> <span class="tag (\w+)', page) == ["pass", "skip"]


def test_a_passage_that_contradicts_a_claim_is_not_green():
    passage = "Leave is 25 days, and 5 carry over, until March."
    claims = [
        Claim(text="25 days", verdict="supported", passage=passage),
        Claim(text="10 carry over", verdict="contradicted", passage="5 carry over"),
    ]
    score = fail("no", claims=claims, probabilities={"supported": 1, "contradicted": 0})
    parts = list(Claims(AttemptResult(context=[passage], scores={"ok": score})).in_passage(0))
    assert "".join(each.text for each in parts) == passage
    assert [each.text for each in parts if each.verdict == "contradicted"] == ["5 carry over"]
    assert provenance(score) == []


def test_a_missing_call_is_marked_among_the_expected_ones():
    look, pay = Step(name="look"), Step(name="pay")
    attempt = AttemptResult(steps=[look], scores={"calls": fail("missing")})
    assert sorted(calls_not_made(attempt, [look, pay, look])) == [2, 3]
    assert report_on(attempt, expected_steps=[look, pay]).html().count("Not called") == 1


def test_two_runs_show_every_flip_and_the_answers_that_changed_without_one():
    def run(score, output):
        return report_of(
            [*(tried(f"c{n}", ok=score) for n in range(125)), tried("same", output=output, ok=PASS)]
        )

    page = diff_html(run(PASS, "in 3 days"), run(fail("no"), "in 5 days"))
    assert all(f">c{n}<" in page for n in range(125))
    assert re.findall("<mark.*?>(.*?)</mark>", page) == ["3", "5"]


def test_edits_in_a_long_file_are_shown_by_lines():
    right = "\n".join(f"x{n} = {n}" for n in range(1, 1_000))
    wrong = right.replace("x20 = 20", "x20 = 21").replace("x900 = 900\n", "")
    old, new = (
        report_on(
            AttemptResult(state={"a.py": text}, scores={"ok": score}),
            expected_state={"a.py": right},
        )
        for text, score in ((right, PASS), (wrong, fail("no")))
    )
    lines = re.search('<pre class="lines">(.*?)</pre>', new.html())[1]
    assert (lines.count('"good"'), lines.count('"bad"')) == (2, 1)
    assert "x20 = <ins>21</ins>" in lines
    assert "… 873 equal lines" in lines
    assert "  20 + x20 = 21" in printed(print_case, new, "a")
    assert "-  900  x900 = 900" in printed(print_diff, old, new)
