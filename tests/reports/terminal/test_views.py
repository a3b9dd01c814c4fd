import pytest

from evalflow.core.errors import ConfigError
from evalflow.core.experiment import Fingerprints, Trend
from evalflow.core.score import Score
from evalflow.reports import print_case, print_diff, print_history
from tests.support import reports
from tests.support.reports import PASS, fail, printed, report_of, tried


def test_a_case_is_shown_with_every_attempt_and_its_wrong_call():
    shown = printed(print_case, reports.failing(), "charged twice")
    assert shown.startswith("FAILED  charged twice\n")
    assert "tools: broke against the baseline" in shown
    assert '3. refund(order_id="A-1040", amount=42.5)  <- wrong: tools' in shown
    assert "Attempt 4 of 4, added by the gate" in shown


def test_a_case_is_shown_with_its_refs_and_the_judges_raw_reply():
    shown = printed(print_case, reports.rag(), "How much leave can I carry over?")
    assert "Refs: recall 50%" in shown
    assert "cited, but not retrieved: blog.md" in shown
    assert "raw reply: {" in printed(print_case, reports.rag(), "When does carried leave expire?")


def test_a_long_output_is_shown_whole():
    report = report_of([tried("a", output="word " * 5000 + "end", ok=PASS)])
    assert "word " * 5000 + "end" in printed(print_case, report, "a")


def test_an_unknown_case_is_refused_with_the_nearest_name():
    with pytest.raises(ConfigError, match="Did you mean 'charged twice'"):
        print_case(reports.failing(), "charged twise")
    with pytest.raises(ConfigError, match="stopped before the case 'late return'"):
        print_case(reports.stopped(), "late return")


def test_a_diff_shows_old_against_new_for_the_cases_that_flipped():
    shown = printed(print_diff, reports.passing(), reports.failing())
    assert "Of 12 cases in both runs, 3 broke, 1 fixed." in shown
    assert "BROKE  charged twice\n  The output and the steps changed." in shown
    assert "- I have refunded $42.50 for order A-1040" in shown
    assert "+ I have refunded $85.00 in two payments" in shown
    assert '    + refund(order_id="A-1040", amount=42.5)' in shown
    assert "+ fail: extra call" in shown
    assert "FIXED  final sale" in shown
    assert "gift card" not in shown


@pytest.mark.parametrize(
    ("edit", "output", "cause"),
    [
        ({"cases": {"a": "2"}}, 1, "The case changed."),
        ({"scorers": {"ok": "2"}}, 1, "The scorer changed."),
        ({"judges": {"ok": "2"}}, 2, "The judge and the output changed."),
        ({}, True, "The output changed."),
        ({}, 1, "the score itself varies"),
    ],
)
def test_a_diff_says_what_changed(edit, output, cause):
    known = {"cases": {"a": "1"}, "scorers": {"ok": "1"}, "judges": {"ok": "1"}}
    old = report_of([tried("a", output=1, ok=PASS)], fingerprints=Fingerprints(**known))
    new = report_of(
        [tried("a", output=output, ok=fail("no"))], fingerprints=Fingerprints(**known | edit)
    )
    assert cause in printed(print_diff, old, new)


def test_a_diff_names_what_only_one_run_has_and_checks_that_went_missing():
    old = report_of([tried("a", ok=PASS, gone=PASS), tried("b", ok=PASS, gone=PASS)])
    new = report_of([tried("a", ok=Score.skip("no field")), tried("c", ok=PASS)])
    shown = printed(print_diff, old, new)
    assert "Cases only in the old run: b" in shown
    assert "Scorers only in the old run: gone" in shown
    assert "Cases only in the new run: c" in shown
    assert "CHANGED  a" in shown
    assert "none flipped" in printed(print_diff, old, old)


def test_history_lists_runs_newest_first_then_streaks_and_flips():
    lines = printed(print_history, "refund-agent", reports.failing().trend).splitlines()
    assert lines[3].split()[-2:] == ["failed", "75%"]
    assert "last green" in lines[4]
    assert "  charged twice (reply, tools): 2026-03-09 02:00 UTC, 1 run" in lines
    assert "  gift card (ready): 4 flips; passed 7 of 9 runs" in lines


def test_an_empty_history_says_so():
    assert "0 runs" in printed(print_history, "new", Trend(runs=[], failing=[], flakiest=[]))
