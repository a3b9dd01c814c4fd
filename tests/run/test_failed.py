"""`failed=` and `cause=`: which cases run again, and what the report says of them."""

import shlex
from pathlib import Path

import pytest

from evalflow import LAST_GREEN, ConfigError, Score, load_run

WRONG = {"a": "late", "b": "late", "c": "late", "d": "rude", "e": "rude"}


@pytest.fixture
def run(runner, evaluate):
    """Runs cases a to g, of which those that are not `mended` fail for the reasons in WRONG."""

    def run(mended="", cases="abcdefg", **settings):
        def check(attempt):
            why = None if attempt.input in mended else WRONG.get(attempt.input)
            return Score(passed=why is None, explanation=why or "")

        rows = [{"name": name, "input": name} for name in cases]
        evaluation = evaluate(rows, subject=str, scorers={"check": check})
        return runner(evaluation, command=["evalflow", "run", "shop.py"], **settings)

    return run


def ran(report):
    return "".join(case.name for case in report.cases)


def test_each_turn_runs_what_still_fails_and_says_what_was_fixed(run):
    first = run()
    assert f"evalflow run shop.py --failed {first.run_id}" in first.text()
    second = run("ad", failed=True)
    assert (ran(second), second.exit_code, second.complete) == ("abcde", 1, False)
    assert (second.rerun.fixed, second.rerun.failing) == (["a", "d"], ["b", "c", "e"])
    for text in second.text(), second.markdown(), second.html():
        assert "Fixed 2 of 5 failures" in text
    third = run("abcde", failed=True)
    assert (ran(third), third.exit_code) == ("bce", 0)
    with pytest.raises(ConfigError, match=r"No case failed .* That run was partial"):
        run(failed=True)


def test_one_cause_runs_and_the_others_are_not_forgotten(run):
    first = run()
    second = run("de", cause=2)
    assert (ran(second), second.passed, second.rerun.left) == ("de", True, ["a", "b", "c"])
    assert "3 others did not run" in second.text()
    with pytest.raises(ConfigError, match=f"no cause 1.*--failed {first.run_id}"):
        run(failed=True, cause=1)
    assert ran(run("ade", failed=True, limit=1)) == "a"
    assert ran(run("ade", failed=True)) == "bc"


def test_a_run_is_named_as_anywhere_else(run):
    first = run()
    run("abcd")
    for name in first, first.run_id, first.run_id[-5:], Path(first.folder), load_run(first.folder):
        assert ran(run(failed=name, cause=1)) == "abc"


def test_with_no_run_or_no_failure_nothing_runs(run):
    with pytest.raises(ConfigError, match="There is no run of"):
        run(failed=True)
    run("abcde")
    with pytest.raises(ConfigError, match=r"none to run again\.$"):
        run(failed=True)


def test_a_failed_case_that_is_gone_is_named(run):
    first = run()
    report = run(cases="afg", failed=True)
    assert (ran(report), report.rerun.left) == ("a", [])
    assert 'The data no longer has 4 failed cases, such as "b".' in report.warnings
    with pytest.raises(ConfigError, match="No other is left"):
        run(cases="fg", failed=first)


def test_a_killed_run_is_passed_over(run):
    run()
    Path(run("abcde").folder, "report.json").unlink()
    assert ran(run(failed=True)) == "abcde"


@pytest.mark.parametrize("again", [{}, {"failed": True}])
def test_a_resume_keeps_to_the_same_failures(run, again):
    first, second = run(), run("a", failed=True, cause=1)
    assert shlex.split(second.resume_command)[3:7] == ["--failed", first.run_id, "--cause", "1"]
    resumed = run("a", resume=True, **again)
    assert (ran(resumed), resumed.reused, resumed.rerun) == ("abc", 3, second.rerun)


@pytest.mark.slow
def test_a_deployment_takes_the_same_settings(evaluate, prefect_server):
    rows = [{"name": name, "input": name, "expected_output": "a"} for name in "ab"]
    evaluation = evaluate(rows, subject=str, allow="any")
    green = evaluation.run(quiet=True)
    report = evaluation.flow()(failed=LAST_GREEN.value, cause=1, replay="only")
    assert (ran(report), report.rerun.of, report.replay.sent) == ("b", green.run_id, 0)
