"""What a resume and a comparison make of the subject's own crashes."""

import random
from collections import Counter
from pathlib import Path

import pytest

from evalflow import Allow, Reply, Score, Transient, Usage, matches
from evalflow.gate.difference import between
from evalflow.run.estimate import estimate
from evalflow.studies.compare.ranking import rank_stored_runs
from tests.support.agents import CASES, Agent

pytestmark = pytest.mark.slow


def numbers(size):
    return [{"input": n, "expected_output": n} for n in range(size)]


def crashed(report):
    return [case.name for case in report.cases if any(each.error for each in case.attempts)]


def scripted(**script):
    agent = Agent(Usage(cost=1))
    agent.script = script
    return agent


def test_crashes_that_one_resume_clears_were_an_outage(evaluate, runner):
    evaluation = evaluate(CASES, subject=scripted(a="!", b="!", c="!"))
    assert not runner(evaluation).passed
    assert runner(evaluation, resume=True).passed


@pytest.mark.parametrize("which", ["latest", "first"])
@pytest.mark.parametrize("others", ["", "!"])
def test_crashes_that_it_does_not_clear_all_stay(evaluate, runner, which, others):
    """With `others`, the first run has no verdict and is resumed in its own folder."""
    agent = scripted(a="!", b="!!", c="!", **dict.fromkeys("def", others))
    evaluation = evaluate(CASES, subject=agent)
    first = runner(evaluation)
    for _ in range(3):
        report = runner(evaluation, resume=first.run_id if which == "first" else True)
        assert (report.passed, crashed(report)) == (False, crashed(first))
        assert agent.calls == Counter([*"abcdef", *crashed(first)])
        assert "no outage" in str(report.warnings)
    assert estimate(runner.plan(evaluation, resume=True)).subject_calls == 0


def test_resuming_the_first_run_again_finds_the_outage_cleared(evaluate, runner):
    agent = scripted(a="!.!", b="!")
    evaluation = evaluate(CASES, subject=agent)
    first = runner(evaluation)
    assert [runner(evaluation, resume=first.run_id).passed for _ in range(2)] == [True, True]
    assert agent.calls == Counter("aabbcdef")


@pytest.mark.parametrize("cut", [{"budget": 1}, {"cases": ["a"]}])
def test_a_resume_in_parts_is_one_resume(evaluate, runner, cut):
    agent = scripted(a="!", b="!", c="!!")
    evaluation = evaluate(CASES, subject=agent, concurrency=1)
    runner(evaluation)
    runner(evaluation, resume=True, **cut)
    assert agent.calls == Counter("aabcdef")
    assert crashed(runner(evaluation, resume=True)) == ["a", "b", "c"]


def test_a_kill_at_any_point_of_the_resume_changes_nothing(evaluate, runner):
    evaluation = evaluate(CASES, subject=scripted(a="!", b="!" * 99, c="!"), concurrency=1)
    before = len(Path(runner(evaluation).folder, "journal.jsonl").read_text().splitlines())
    resumed = runner(evaluation, resume=True)
    journal = Path(resumed.folder, "journal.jsonl")
    lines = journal.read_text().splitlines()
    assert len(lines) > before + 3
    for kept in range(before, len(lines) + 1):
        journal.write_text("\n".join(lines[:kept]))
        Path(resumed.folder, "report.json").unlink()
        runner.history.stored.clear()
        assert crashed(runner(evaluation, resume=resumed.run_id)) == ["a", "b", "c"]


def test_an_outage_stays_cleared_when_a_later_case_crashes(evaluate, runner):
    evaluation = evaluate(CASES, subject=scripted(a="!", f="!!!"), concurrency=1)
    assert runner(evaluation, budget=2).stopped
    assert [crashed(runner(evaluation, resume=True)) for _ in range(3)] == [["f"]] * 3


def test_transient_errors_are_tried_on_every_resume(evaluate, runner):
    faults = []

    def subject(word):
        if word == "a":
            raise ValueError("always")
        if word == "b" and len(faults) < 3:
            faults.append(word)
            raise Transient
        return word

    evaluation = evaluate(CASES, subject=subject, retries=0)
    assert [crashed(runner(evaluation, resume=True)) for _ in range(4)][2:] == [["a", "b"], ["a"]]


@pytest.mark.parametrize("stop_early", [False, True])
def test_a_variant_that_crashes_never_wins_by_being_resumed(evaluate, runner, stop_early):
    rng = random.Random(0)

    def crashing(n):
        if rng.random() < 0.45:
            raise KeyError(n)
        return n

    evaluation = evaluate(numbers(160), concurrency=1)
    variants = {"a": lambda n: n if n % 4 else -1, "b": crashing}
    first = runner.compare(evaluation, variants, stop_early)
    assert (first.best, first.exit_code, first.variants["b"].errors) == ("a", 0, 0)
    for which in (True, first.id, first.id, True):
        again = runner.compare(evaluation, variants, resume=which)
        assert (again.pairs, again.exit_code) == (first.pairs, 0)


@pytest.mark.parametrize("allow", [None, {"matches": Allow(miss="any", error="10%")}])
@pytest.mark.parametrize(("fault", "best"), [(ValueError, "new"), (ConnectionError, None)])
def test_diff_and_compare_agree(evaluate, runner, allow, fault, best):
    def run(wrong):
        def subject(n):
            if n < 8:
                raise fault
            return -1 if n in wrong else n

        return runner(evaluate(numbers(100), subject=subject, retries=0, allow=allow))

    old, new = run(range(10, 28)), run(range(30, 35))
    found, change = rank_stored_runs({"new": new, "old": old}), between(old, new)
    assert (found.best, change.interval[0] > 0) == (best, best is not None)
    assert (change.value, change.interval) == (found.pairs[0].difference, found.pairs[0].interval)


def test_an_error_does_not_hide_a_miss_beside_it(evaluate, runner):
    scorers = {"matches": matches(), "fussy": lambda a: None if a.output == -1 else True}
    variants = {"a": lambda n: n, "b": lambda n: -1}
    assert runner.compare(evaluate(numbers(9), scorers=scorers), variants).best == "a"
    either = evaluate(numbers(9), scorers=scorers, pass_rule=lambda _, s: any(s.values()))
    assert runner.compare(either, variants).exit_code == 3


@pytest.mark.parametrize("others", [{}, {"answers": lambda a: True}])
def test_a_skip_does_no_more_for_a_variant_than_a_fail(evaluate, runner, others):
    def grounded(attempt):
        return attempt.output in attempt.context if attempt.context else Score.skip("no context")

    def against(context):
        variants = {
            "a": lambda n: Reply("x", context=["x" if n > 1 else "y"]),
            "b": lambda n: Reply("x", context=["x"] if n > 14 else context),
        }
        evaluation = evaluate(numbers(20), scorers={"grounded": grounded, **others})
        found = runner.compare(evaluation, variants)
        return found.best, found.pairs, found.variants["b"].pass_rate

    assert against(None) == against(["y"])
    assert against(None)[::2] == ("a", 0.25)
