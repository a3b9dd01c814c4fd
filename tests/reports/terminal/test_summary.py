import io
import pickle
import re

import pytest

from evalflow.core.experiment import Fingerprints
from evalflow.core.report import Breach, JudgeActivity
from evalflow.core.score import Score
from evalflow.gate import Allow, Limits
from evalflow.reports import EvalFailure, Report
from tests.support import reports
from tests.support.reports import PASS, Terminal, crashed, fail, report_of, tried


def test_a_failed_run_says_what_broke_why_and_how_to_run_it_again():
    lines = reports.failing().text().splitlines()

    assert lines[0].startswith("FAILED  refund-agent")
    assert lines[1] == "9 of 12 cases passed: 75% (95% interval 46.8% to 91.1%), threshold 80%."
    assert "- tools: 2 dropped, 0 allowed" in lines
    assert lines[lines.index("What failed") + 1] == "  charged twice"
    assert '    tools [broke] extra call refund(order_id="A-1040", amount=42.5)' in lines
    assert lines[lines.index("Fixed") + 1] == "  final sale (ready)"
    assert "passed when run again" in lines[lines.index("Flaky") + 1]
    assert "Retries    2 of the subject" in lines
    assert lines[-2].endswith("/report.html")
    assert lines[-1] == "Run again  evalflow run flows/refund.py --case 'charged twice'"


def test_only_scorers_over_a_limit_are_marked():
    rows = [line.split() for line in reports.failing().text().splitlines()]
    assert ["x", "tools", "10", "1", "1", "0.88", "2", "/", "any", "2", "/", "0"] in rows
    assert ["ready", "10", "1", "1", "0.79", "0", "/", "2", "0", "/", "1"] in rows


def test_a_passed_run_still_shows_its_allowed_misses():
    text = reports.passing().text()
    assert text.startswith("PASSED")
    assert "Missed, within the limits\n  final sale" in text
    assert "Run again" not in text


@pytest.mark.parametrize("form", [Report.text, Report.markdown, Report.html])
def test_stopped_and_filtered_runs_are_marked(form):
    stopped = form(reports.stopped())
    assert "no verdict" in stopped.lower()
    assert "Stopped early: 2 cases did not run." in stopped
    assert "--resume 20260301-020000-4f2a" in stopped

    filtered = form(report_of([tried("a", ok=PASS)], selection="--limit 1"))
    assert "Partial run" in filtered
    assert "--limit" in filtered


@pytest.mark.parametrize("form", [Report.text, Report.markdown, Report.html])
def test_a_run_that_scored_nothing_has_no_pass_rate(form):
    for run in [], [tried("a", ok=Score.skip("no field"))]:
        shown = form(report_of(run))
        assert "No case was scored." in shown
        assert "nothing was scored" in shown


@pytest.mark.parametrize("form", [Report.text, Report.markdown, Report.html])
def test_an_unknown_cost_is_never_zero(form):
    assert "cost unknown" in form(reports.passing())
    assert "$0.00" not in form(reports.passing())
    assert "cost unknown" in form(report_of([], judging=JudgeActivity(requests=3)))


@pytest.mark.parametrize("form", [Report.text, Report.markdown, Report.html])
def test_an_edited_case_is_not_blamed_on_the_subject(form):
    old = report_of([tried("a", ok=PASS)], fingerprints=Fingerprints(cases={"a": "1"}))
    new = report_of(
        [tried("a", ok=fail("no"))], before=[old], fingerprints=Fingerprints(cases={"a": "2"})
    )
    assert "the case changed" in form(new)


@pytest.mark.parametrize("form", [Report.text, Report.markdown, Report.html])
def test_a_case_that_only_the_pass_rule_fails_is_explained(form):
    limits = Limits(threshold=1, pass_rule=lambda case, scores: False)
    assert "though no score missed" in form(report_of([tried("a", ok=PASS)], limits=limits))


@pytest.mark.parametrize("form", [Report.text, Report.markdown, Report.html])
def test_the_gate_and_what_it_detects_are_stated(form):
    said = {"gate": ["Any drop fails.", "Tone has no limit."], "sensitivity": "A fall of a tenth."}
    shown = form(reports.passing().model_copy(update=said))
    assert re.search("Gate.{,30}Any drop fails. Tone has no limit.", shown)
    assert re.search("Detects.{,9}A fall of a tenth.", shown)


def without_a_baseline(*other_breaches):
    run = [tried("a", ok=fail("no")), tried("b", ok=PASS), crashed("c", "KeyError", "ok")]
    breaches = [Breach(kind="no-baseline", message="approve it"), *other_breaches]
    report = report_of(run, resume_command="evalflow run f.py --resume 1")
    return report.model_copy(update={"exit_code": 3, "breaches": breaches})


@pytest.mark.parametrize(
    "form", [Report.text, Report.markdown, Report.html, lambda report: str(EvalFailure(report))]
)
def test_a_run_with_misses_and_no_baseline_is_approved_and_not_resumed(form):
    command = "evalflow approve 20260301-020000-4f2a"
    shown = form(without_a_baseline())
    assert command in shown and "--resume" not in shown

    shown = form(without_a_baseline(Breach(kind="no-verdict", message="the judge is down")))
    assert "--resume" in shown and command not in shown


def test_junit_calls_the_lack_of_a_baseline_a_failure_and_no_error():
    assert '<failure message="approve it" type="no-baseline"' in without_a_baseline().junit()


def test_identical_errors_are_told_once():
    run = [crashed(f"case {n}", "KeyError: 'id'", "one", "two") for n in range(40)]
    text = report_of(run).text()
    assert text.count("KeyError") == 1
    assert "1  40  KeyError: 'id' at agent.py:9\n    case 0, case 1, case 2 and 37 more" in text


def test_the_case_that_fails_the_gate_comes_before_allowed_misses():
    run = [tried(f"allowed {n}", soft=fail("meh"), hard=PASS) for n in range(9)]
    run.append(tried("the cause", soft=PASS, hard=fail("wrong")))
    text = report_of(run, limits=Limits(allow={"soft": Allow(miss=9)})).text()
    assert "What failed\n  the cause\n" in text
    assert "and 7 more in the report" in text
    assert text.endswith("--case 'the cause'\n")


def test_a_terminal_gets_colour_and_80_columns_but_whole_commands(terminal_settings):
    folder, command = "/long path" * 12, "evalflow run " + "deep/" * 20 + "flow.py"
    report = reports.failing().model_copy(update={"folder": folder, "command": command})
    screen = Terminal()
    report.show(screen)

    assert "\x1b[1;31mFAILED" in screen.getvalue()
    assert [line for line in screen.lines() if len(line) > 80] == [
        f"Report     {folder}/report.html",
        f"Run again  {command} --case 'charged twice'",
    ]


def test_a_pipe_gets_no_colour_even_if_it_is_forced(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    reports.failing().show()
    printed = capsys.readouterr().out
    assert printed == reports.failing().text()
    assert "\x1b" not in printed


def test_a_narrow_encoding_loses_no_summary():
    file = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    report_of([tried("京都", ok=fail("no"))]).show(file)
    assert rb"\u4eac\u90fd" in file.buffer.getvalue()


def test_the_exception_names_each_limit_with_its_cases_and_reasons():
    old = report_of([tried("late return", tools=PASS)])
    report = report_of([tried("late return", tools=fail("missing call refund"))], before=[old])

    with pytest.raises(AssertionError) as raised:
        raise EvalFailure(report)

    first, _, *rest = str(raised.value).splitlines()
    assert first == "refund-agent failed: tools: 1 dropped, 0 allowed"
    assert rest[1:3] == [
        "tools: 1 dropped, 0 allowed",
        "  late return: missing call refund",
    ]


def test_the_exception_survives_pickling():
    failure = EvalFailure(reports.stopped())
    copy = pickle.loads(pickle.dumps(failure))
    assert copy.report == failure.report
    assert str(copy) == str(failure)
    assert "has no verdict" in str(copy)


def test_a_report_is_the_same_after_a_trip_through_json():
    report = reports.failing()
    assert Report.model_validate_json(report.to_json()).html() == report.html()


def test_the_repr_is_one_line():
    assert repr(reports.rag()).startswith("<Report 'handbook-rag': Failed. 1 of 3 cases passed")
