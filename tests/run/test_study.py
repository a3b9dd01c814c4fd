"""What a study can do with plans: give them another source, or run them as it sees the need."""

import asyncio
from dataclasses import replace

import pytest

from evalflow.core.secrets import Redactor
from evalflow.run import Run, make_plan
from evalflow.run.plan import Source
from evalflow.run.study import Study

CASES = [{"input": word, "expected_output": word} for word in "abc"]


def test_without_a_gate_no_miss_fails_a_run(evaluate, runner):
    evaluation = evaluate(CASES, subject=repr, threshold=1)
    reports = [runner.execute(Run(make_plan(evaluation, {}, gate=gate))) for gate in (True, False)]
    assert [(report.pass_rate, report.exit_code) for report in reports] == [(0, 1), (0, 0)]


def test_a_source_that_lacks_an_attempt_gives_no_verdict(evaluate, runner):
    evaluation = evaluate(CASES, subject=str)
    plan, attempt = runner.plan(evaluation), runner(evaluation).cases[0].attempts[0]
    source = Source(stored={next(plan.jobs).key: attempt})
    report = runner.execute(Run(replace(plan, source=source)))
    assert (report.exit_code, report.not_run) == (3, ["b", "c"])


class Steps(Study):
    def __init__(self, steps):
        super().__init__("steps", Redactor())
        self._steps = steps

    async def body(self, flow):
        return await self._steps(self, flow)


def test_a_run_that_starts_after_its_study_was_interrupted_calls_nothing(evaluate, runner):
    async def steps(study, flow):
        plan = runner.plan(evaluate(CASES, subject=str))
        first = await flow.run(Run(plan))
        study.interrupt("it was interrupted")
        return first, await flow.run(Run(plan))

    first, second = runner.execute_study(Steps(steps))
    assert (first.passed, second.cases, second.stopped) == (True, [], "it was interrupted")


def test_a_plain_task_raises_what_its_call_did(runner):
    async def steps(study, flow):
        with pytest.raises(ValueError, match="invalid literal"):
            await flow.task("parse", "wrong", lambda: asyncio.to_thread(int, "x"))
        await flow.task("parse", "right", lambda: asyncio.to_thread(int, "7"))

    runner.execute_study(Steps(steps))
    assert [name for _, name in runner.tasks.endings] == ["Errored", "Done"]
