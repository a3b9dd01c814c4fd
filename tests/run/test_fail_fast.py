import asyncio
import json
from contextlib import nullcontext

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from evalflow import LAST_GREEN, Allow, ConfigError, Reply, Usage, matches, metrics
from evalflow.run import FlowRunInfo, Run, Session
from evalflow.run.pipeline import Capacity, open_pipeline
from tests.support.serverless import Runner


def numbers(size, **fields):
    return [{"name": f"c{n}", "input": n, "expected_output": n, **fields} for n in range(size)]


class Echo:
    def __init__(self, *wrong):
        self.wrong, self.down, self.calls, self.slow = set(wrong), set(), [], 0

    async def __call__(self, number):
        self.calls.append(number)
        await asyncio.sleep(self.slow if number in self.wrong else 0.001)
        if number in self.down:
            raise ValueError("down")
        return Reply(-1 if number in self.wrong else number, usage=Usage(cost=1))


@pytest.mark.parametrize("known_from", ["history", "results", "baseline"])
def test_last_nights_failure_is_red_at_once(evaluate, runner, tmp_path, known_from):
    subject, file = Echo(173), tmp_path / "baseline.json"
    runner(evaluate(numbers(200), subject=subject), save=file)
    subject.calls, subject.slow = [], 0.2
    tonight = {} if known_from == "results" else {"results_dir": tmp_path / "fresh"}
    tonight |= {"compare": file} if known_from == "baseline" else {}
    runner = runner if known_from == "history" else Runner()
    report = runner(evaluate(numbers(200), subject=subject, **tonight), fail_fast=True)
    assert (report.exit_code, subject.calls, len(report.not_run)) == (1, [173], 199)
    assert (report.violations, report.complete) == (["matches: 1 missed, 0 allowed"], False)
    assert all("topped" in form() for form in (report.text, report.markdown, report.html))


def test_a_stopped_run_hides_nothing(evaluate, runner, tmp_path):
    subject, file = Echo(), tmp_path / "baseline.json"
    evaluation = evaluate(
        numbers(40), subject=subject, compare=file, save=file, allow={"matches": Allow(miss="any")}
    )
    runner(evaluation)
    saved, subject.wrong = file.read_text(), {0, 39}
    red = runner(evaluation, fail_fast=True)
    assert (red.exit_code, red.scorers["matches"].broke, file.read_text()) == (1, ["c0"], saved)
    with pytest.raises(ConfigError, match="stopped"):
        runner.approve(red.run_id)
    assert not runner.history.runs[0].run.green
    whole = runner(evaluation, resume=True)
    assert (whole.scorers["matches"].broke, whole.resumed_from) == (["c0", "c39"], red.run_id)
    assert json.loads((tmp_path / "results" / red.run_id / "report.json").read_text())["stopped"]


@pytest.mark.parametrize(
    ("limits", "violation"),
    [
        ({"allow": {"matches": "10%"}}, "missed, 6 allowed"),
        ({"threshold": 0.9}, "of 60 is under 90%, even if every other case passes"),
        ({"threshold": 0, "metrics": {"m": metrics.accuracy(at_least=0.9)}}, "is under 0.9, even"),
        ({"threshold": 0, "metrics": {"m": metrics.cost(at_most=6)}}, "is over 6, even"),
    ],
)
def test_it_stops_when_a_limit_of_the_whole_run_is_broken(evaluate, runner, limits, violation):
    subject = Echo(*range(60))
    report = runner(evaluate(numbers(60), subject=subject, concurrency=1, **limits), fail_fast=True)
    assert (report.exit_code, len(report.violations)) == (1, 1)
    assert violation in report.violations[0]
    assert 7 <= len(subject.calls) <= 14


def test_a_drop_is_confirmed_first_and_a_flake_stops_nothing(evaluate, runner):
    subject = Echo()
    evaluation = evaluate(numbers(60), subject=subject, compare=LAST_GREEN, confirm=3)
    runner(evaluation)

    async def flaky(number):
        first = number not in subject.calls
        return -1 if await subject(number) and first and number == 2 else number

    subject.calls = []
    report = runner(evaluation, fail_fast=True, subject=flaky)
    assert (report.passed, report.complete, subject.calls.count(2)) == (True, True, 2)
    subject.wrong = {5}
    for most in (50, 5):  # on the second night it is known
        subject.calls = []
        report = runner(evaluation, fail_fast=True, concurrency=1)
        assert (report.violations, subject.calls.count(5)) == (["matches: 1 dropped, 0 allowed"], 4)
        assert len(subject.calls) <= most


def test_errors_that_say_nothing_of_the_subject_are_not_red(evaluate, runner):
    subject = Echo()
    subject.down = set(range(30))
    assert runner(evaluate(numbers(30), subject=subject), fail_fast=True).exit_code == 3
    scorers = {"broken": lambda attempt: 1 / attempt.input > 0}
    report = runner(evaluate(numbers(30), subject=Echo(), scorers=scorers), fail_fast=True)
    assert (report.exit_code, report.stopped) == (3, None)


def test_a_broken_environment_is_not_red(evaluate, runner):
    def shop(case):
        return nullcontext(1 / case.input)

    report = runner(evaluate(numbers(30), subject=Echo(), environment=shop), fail_fast=True)
    assert (report.exit_code, report.stopped) == (3, None)


def test_a_pass_rule_is_not_asked_about_cases_that_have_not_run(evaluate, runner):
    def rule(case, scores):
        return scores["said"].explanation == "yes"

    scorers = {"said": lambda attempt: {"pass": True, "explanation": "yes"}}
    evaluation = evaluate(numbers(20), subject=Echo(), scorers=scorers, pass_rule=rule, threshold=1)
    assert runner(evaluation, fail_fast=True).passed


@pytest.mark.slow
@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    wrong=st.sets(st.integers(0, 11), max_size=4),
    down=st.sets(st.integers(0, 11), max_size=2),
    allow=st.builds(Allow, miss=st.sampled_from([1, "25%", "any"]), error=st.integers(0, 2)),
    threshold=st.sampled_from([None, 0.7]),
    repeats=st.integers(1, 2),
)
def test_it_never_changes_the_exit_code(evaluate, wrong, down, allow, threshold, repeats):
    subject = Echo(*wrong)
    subject.down = down
    limits = {"allow": {"m": allow}, "threshold": threshold, "repeats": repeats, "concurrency": 1}
    evaluation = evaluate(numbers(12), subject=subject, scorers={"m": matches()}, **limits)
    assert Runner()(evaluation, fail_fast=True).exit_code == Runner()(evaluation).exit_code


def test_results_from_shards_stop_it_too(evaluate, runner):
    subject = Echo(3)
    run = Run(runner.plan(evaluate(numbers(200), subject=subject), fail_fast=True))

    async def shards(run, run_id, jobs):
        """As Dask's do, they give the session nothing but entries in the ledger."""
        async with open_pipeline(run, runner.tasks, Capacity(run.plan, 1)) as pipeline:
            await pipeline.work(jobs[:5])
            async with asyncio.timeout(30):
                while not run.stopped:
                    await asyncio.sleep(0.01)

    async def go():
        async with Session.open(run, runner.history, FlowRunInfo("id")) as session:
            await session.work(runner.tasks, shards)
            return await session.report()

    report = asyncio.run(go())
    assert (report.exit_code, len(report.not_run)) == (1, 195)
