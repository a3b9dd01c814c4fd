"""Several runs that are carried out side by side, as the subflows of one flow."""

import asyncio
from abc import abstractmethod
from collections.abc import Awaitable, Mapping, Sequence
from contextlib import aclosing
from functools import partial
from typing import TypeVar

from evalflow.core.errors import describe
from evalflow.reports import Report
from evalflow.run.pipeline import Capacity, Scheduler, open_pipeline
from evalflow.run.plan import Job, Plan
from evalflow.run.session import Session
from evalflow.run.state import Progress, ProgressListener, Run, StopReason, overall
from evalflow.run.study import Result, Study, StudyFlow
from evalflow.run.work import TaskRunner

T = TypeVar("T")


class RunGroup(Study[Result]):
    """Runs with the same judges, which share one budget and one limit on calls.

    A subclass says what their reports mean in `conclude`, and may set the order of their jobs in
    `schedule`.
    """

    has_own_work = False
    """Whether `run_jobs` does more than the jobs, and so is needed even if they are all done."""

    def __init__(
        self, name: str, plans: Mapping[str, Plan], listener: ProgressListener | None = None
    ) -> None:
        super().__init__(name, next(iter(plans.values())).redact)
        self._listener = listener
        self.runs: dict[str, Run] = {}
        for member, plan in plans.items():
            beside = next(iter(self.runs.values()), None)
            self.runs[member] = Run(plan, listener and self._show_progress, beside=beside)
        self.first = next(iter(self.runs.values()))
        """Stopping it does so to them all."""
        concurrency = min(plan.settings.concurrency for plan in plans.values())
        self.capacity = Capacity(self.first.plan, concurrency)
        self._run_ids: dict[str, str] = {}
        self._all_open = asyncio.Event()

    @abstractmethod
    def conclude(self, reports: Mapping[str, Report]) -> Result:
        """Turn the runs' reports into the result. It is called in a thread, so it may write."""

    def schedule(self, member: str) -> tuple[Sequence[Job], Scheduler]:
        """One run's jobs in order, and what decides when each may start."""
        return list(self.runs[member].plan.jobs), Scheduler()

    async def begin(self, run_ids: Mapping[str, str]) -> None:
        """Called once every run has its folder, and before any job starts."""

    def prepare(self) -> None:
        self.first.prepare()

    async def body(self, flow: StudyFlow) -> Result:
        started: dict[str, asyncio.Task[Report]] = {}
        async with aclosing(self.capacity):
            try:
                for member, run in self.runs.items():
                    report = await self._or_abandon(flow.start(run, partial(self.work, member)))
                    started[member] = asyncio.create_task(self._or_abandon(report))
            finally:
                await asyncio.gather(*started.values(), return_exceptions=True)
            reports = {member: report.result() for member, report in started.items()}
        await flow.settle()
        return await asyncio.to_thread(self.conclude, reports)

    async def _or_abandon(self, step: Awaitable[T]) -> T:
        try:
            return await step
        except Exception as error:
            self.abandon(f"another run could not go on: {describe(error)}")
            raise

    async def work(self, member: str, session: Session, tasks: TaskRunner) -> None:
        """Run one member's jobs and its gate."""
        self._run_ids[member] = session.run_id
        if len(self._run_ids) == len(self.runs):
            await self.begin({name: self._run_ids[name] for name in self.runs})
            self._all_open.set()

        async def run_cases() -> None:
            await self._all_open.wait()
            await self.run_jobs(member, tasks)

        await session.work_through(tasks, run_cases, always=self.has_own_work)

    async def run_jobs(self, member: str, tasks: TaskRunner) -> None:
        jobs, scheduler = self.schedule(member)
        async with open_pipeline(self.runs[member], tasks, self.capacity, scheduler) as pipeline:
            await pipeline.work(jobs)

    def abandon(self, why: str) -> None:
        """Stop every run, including those that are waiting for one that will not open."""
        self.first.stop(StopReason.FAULT, why)
        self._all_open.set()

    def overall_progress(self) -> Progress:
        return overall(self.runs.values())

    def _show_progress(self, *_: int) -> None:
        if self._listener is not None:
            progress = self.overall_progress()
            self._listener(progress.done, progress.total, progress.missed)
