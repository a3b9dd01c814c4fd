"""The steps of a run, in order: open its folder, run the cases, confirm drops, and finish."""

import asyncio
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Coroutine,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import ExitStack, aclosing, asynccontextmanager, nullcontext
from typing import Any, Self

from evalflow.core.errors import ConfigError, describe
from evalflow.core.values import count
from evalflow.gate import CaseAttempts
from evalflow.judges import Judge
from evalflow.reports import Report
from evalflow.run.context import Context, FlowRunInfo, open_context
from evalflow.run.fail_fast import Drops, FailFast
from evalflow.run.finish import GateWork
from evalflow.run.judge_queue import JudgeSlots
from evalflow.run.pipeline import Capacity, Pipeline, open_pipeline
from evalflow.run.plan import Job
from evalflow.run.quick import QuickRun
from evalflow.run.state import Run, StopReason
from evalflow.run.work import TaskRunner
from evalflow.store.history import History

RunShards = Callable[[Run, str, Sequence[Job]], Awaitable[None]]
"""Runs jobs in other processes, given the run and its id."""


class Session:
    def __init__(self, run: Run, context: Context) -> None:
        self._run, self._context = run, context
        self._cases = {planned.case.name: planned for planned in run.plan.cases}
        self._extra: dict[str, list[Job]] = {}
        """By case, the attempts that the gate asked for."""

    @property
    def run_id(self) -> str:
        return self._context.folder.manifest.run_id

    @classmethod
    @asynccontextmanager
    async def open(cls, run: Run, history: History, flow_run: FlowRunInfo) -> AsyncIterator[Self]:
        """Read the history, and make or reopen the run's folder, which stays locked meanwhile."""
        with ExitStack() as locks:
            try:
                context = await open_context(run, history, flow_run, locks)
            except OSError as error:
                why = f"Cannot use {run.plan.results.location}: {describe(error)}"
                raise ConfigError(run.plan.redact(why)) from None
            run.id = context.folder.manifest.run_id
            run.progress.advance()
            yield cls(run, context)

    async def work(
        self,
        tasks: TaskRunner,
        run_shards: RunShards | None = None,
        judge_slots: Mapping[Judge, JudgeSlots] | None = None,
    ) -> None:
        """Run the cases and then the gate task, which writes the report.

        A caller whose runs share judges gives their `judge_slots`, and closes those judges itself.
        """
        plan = self._run.plan
        capacity = Capacity(plan, plan.settings.concurrency)
        if judge_slots:
            capacity.judges = {judge: judge_slots[judge] for judge in capacity.judges}

        async def run_cases() -> None:
            async with nullcontext() if judge_slots else aclosing(capacity):
                await self._run_cases(tasks, capacity, run_shards)

        await self.work_through(tasks, run_cases)

    async def work_through(
        self,
        tasks: TaskRunner,
        run_cases: Callable[[], Coroutine[Any, Any, None]],
        *,
        always: bool = False,
    ) -> None:
        """`work`, for a caller that runs the cases in its own way.

        With `always`, it does so even if the run is a resume that has nothing left to do.
        """
        if (stored := self._context.replayed) and not always:
            finished = self._replay(stored)
        else:
            await self._run.until_interrupted(run_cases())
            finished = await asyncio.to_thread(self._finished)
        self._take_stock(finished)
        self._gate = GateWork(self._run, self._context, finished)
        await tasks.run(self._gate)

    async def report(self) -> Report:
        """The report, which is written again if there have been warnings since the gate task."""
        return await asyncio.to_thread(self._gate.current_report)

    async def _run_cases(
        self, tasks: TaskRunner, capacity: Capacity, run_shards: RunShards | None
    ) -> None:
        run = self._run
        if gate := self._context.quick:
            quick = QuickRun(run, gate, capacity)
            async with open_pipeline(run, tasks, capacity, quick) as pipeline:
                await quick.work(pipeline)
            return
        suspects, others = self._in_order()
        watch = FailFast(run, self._context.best_case, self._extra)
        fail_fast = run.plan.settings.fail_fast
        if run_shards is not None:
            async with watch.polling() if fail_fast else nullcontext():
                await run_shards(run, self.run_id, [*suspects, *others])
            suspects, others, fail_fast = [], [], False
            if run.stopped or not self._due():
                return
        async with open_pipeline(run, tasks, capacity, watch if fail_fast else None) as pipeline:
            if suspects:  # alone, or the others would be paid for while a slow one runs
                await pipeline.work(suspects)
                await self._confirm(pipeline, watch.look)
            await pipeline.work(self._with_reruns(others, watch))
            await self._confirm(pipeline, self._due)

    def _due(self) -> Drops:
        context = self._context
        if context.quick or not context.gate.limits.may_rerun:
            return {}
        return context.gate.reruns(self._finished(), whole=context.best_case.whole)

    async def _confirm(self, pipeline: Pipeline, drops: Callable[[], Drops]) -> None:
        while not self._run.stopped and (due := drops()):
            await pipeline.work(self._reruns(due))

    def _with_reruns(self, jobs: Sequence[Job], watch: FailFast) -> Iterator[Job]:
        """Yield the jobs, with extra attempts for drops in between, so `--fail-fast` can stop."""
        for job in jobs:
            yield from self._reruns(watch.take_drops())
            yield job

    def _reruns(self, due: Drops) -> list[Job]:
        for name, scorers in due.items():
            extra = self._extra.setdefault(name, [])
            extra.append(self._cases[name].extra(len(extra) + 1, scorers))
        self._run.progress.total += len(due)
        return [self._extra[name][-1] for name in due]

    def _replay(self, stored: Report) -> Sequence[CaseAttempts]:
        progress = self._run.progress
        progress.reused = progress.total
        progress.advance(progress.total)
        cases = zip(self._run.plan.cases, stored.cases, strict=True)
        return [CaseAttempts(new.case, old.attempts, old.extra_attempts) for new, old in cases]

    def _in_order(self) -> tuple[list[Job], list[Job]]:
        """The jobs of the cases that `--fail-fast` starts with, and the others."""
        suspects = dict.fromkeys(name for name in self._context.suspects if name in self._cases)
        first = [job for name in suspects for job in self._cases[name].jobs]
        return first, [job for job in self._slowest_first() if job.case.name not in suspects]

    def _slowest_first(self) -> list[Job]:
        """Order the jobs so that no slow case starts last. A new case counts as slow."""
        plan, timings = self._run.plan, self._context.timings
        jobs = list(plan.jobs)
        if plan.settings.concurrency > 1:
            # By tenths of a second, so that quick cases stay in file order.
            jobs.sort(key=lambda job: -round(timings.get(job.case.name, 1e9), 1))
        return jobs

    def _finished(self) -> Sequence[CaseAttempts]:
        run = self._run
        found = (
            run.results.of_case(planned, self._extra.get(planned.case.name, []))
            for planned in run.plan.cases
        )
        finished = list(filter(None, found))
        if len(finished) < len(run.plan.cases) and not run.stopped:
            absent = {job.case.name for job in run.plan.jobs if not run.plan.source.has(job)}
            why = f"there is no output for {count(len(absent), 'case')}" if absent else None
            run.stop(StopReason.FAULT, why or "some cases have no result")
        return finished

    def _take_stock(self, finished: Sequence[CaseAttempts]) -> None:
        run, plan = self._run, self._run.plan
        whole = len(finished) == len(plan.cases)
        run.close_results()
        if self._context.quick and run.stopped_as_asked and set(run.stops) != {StopReason.BUDGET}:
            run.stops.clear()  # it has its verdict
        if whole and run.stopped_as_asked and not self._due():
            if why := run.stops.get(StopReason.BUDGET):
                run.warn(f"The run finished, but only just: {why}.")
            run.stops.clear()
        if plan.settings.budget and plan.subject and not run.ledger.subject_usage():
            run.warn("The budget leaves out the subject, which reports no usage.")
        if whole and plan.resume and run.progress.reused == run.progress.total:
            began = f"{plan.resume.manifest.started:%Y-%m-%d %H:%M} UTC"
            run.warn(f"The subject was not called: every output is from the run begun {began}.")
