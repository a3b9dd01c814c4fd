"""One shard on a Dask worker. It imports the evaluation again and runs it as a local run would."""

import asyncio
import pickle
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import aclosing
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from prefect import Flow
from prefect.context import AsyncClientContext, FlowRunContext
from pydantic import BaseModel

from evalflow.core.errors import ConfigError
from evalflow.engine import loop
from evalflow.engine.monitor import Monitor
from evalflow.engine.patches import flush_senders
from evalflow.engine.server.connection import quiet_prefect
from evalflow.engine.tasks import PrefectTasks
from evalflow.run import Job, make_plan
from evalflow.run.loader import Loader
from evalflow.run.pipeline import Capacity, open_pipeline
from evalflow.run.state import Run, StopReason
from evalflow.settings import Given
from evalflow.store.journal import Entry, Journal, open_journal, parse_entry, read_journal
from evalflow.store.runs import RunFolder

_NEWS_EVERY = 0.2
# The driver alone chooses cases, reads baselines, keeps the budget and writes reports.
_OF_THE_DRIVER = (
    "failed",
    "cause",
    "limit",
    "sample",
    "compare",
    "save",
    "budget",
    "dask",
    "resume",
    "html_out",
    "json_out",
    "junit_out",
)


@dataclass(frozen=True, kw_only=True)
class Shard:
    """All that a worker is sent: clients and closures do not pickle, so no user's object is."""

    number: int
    count: int
    concurrency: int
    load: Loader
    given: Given
    journal_keys: Mapping[str, str]
    keys: Sequence[str]
    """Of its jobs, in order."""
    scorers: Sequence[str]
    """Their keys, to check that the worker has the same code."""
    known: Sequence[str]
    """The journal's lines about its jobs."""
    retrial: frozenset[str]
    """The ids of the crashes to try again."""
    run_id: str
    topic: str
    """Of the Dask events that carry news to the driver, and of the one that says stop."""


class News(BaseModel):
    """From a shard to the driver. The counts are totals so far."""

    number: int
    flow_run: str | None
    ended: bool
    entries: list[str]
    warnings: list[str]
    stops: dict[StopReason, str]
    done: int
    missed: int
    reused: int


def run_shard(number: int, pickled: bytes) -> str:
    """Returns the last news, with every entry. Prefect would walk a `Shard` that came as it is."""
    shard: Shard = pickle.loads(pickled)
    work = _ShardWork(shard)
    flow = Flow(
        _body,
        name="shard",
        flow_run_name=f"shard {number} of {shard.count}",
        retries=0,
        persist_result=False,
    )

    async def call() -> None:
        _current.set(work)
        await flow()

    with quiet_prefect():
        called = loop.start(call())
        work.report_until(called)
        flush_senders(0 if work.server_gone else 10)
    return work.news(since=0, ended=True)


class _ShardWork:
    """Also the run's journal: it keeps entries for the driver, and files them where it can."""

    def __init__(self, shard: Shard) -> None:
        given = {**shard.given, **dict.fromkeys(_OF_THE_DRIVER)}
        plan = make_plan(shard.load(), given, journal_keys=shard.journal_keys)
        jobs = {job.key: job for job in plan.jobs}
        if not jobs.keys() >= set(shard.keys) or [s.key for s in plan.scorers] != shard.scorers:
            raise ConfigError("a Dask worker has other cases or scorers than this machine.")
        plan.prepare_judges()
        self.shard = shard
        self.jobs: list[Job] = [jobs[key] for key in shard.keys]
        self.run = Run(plan)
        self.run.ledger.extend(map(parse_entry, shard.known))
        self.run.results.retrial = shard.retrial
        self.run.begin(self)
        self._monitor: Monitor | None = None
        self._flow_run: str | None = None
        self._worked = False
        self._file: Journal | None = None
        if folder := RunFolder.open(plan.results.location / shard.run_id):
            # Where the folder is shared, a shard that runs again finds what it had finished.
            self.run.ledger.extend(read_journal(folder.location))
            self._file = open_journal(folder.location, shared=True)
        self._lines = [entry.model_dump_json() for entry in self.run.ledger.entries(shard.keys)]

    @property
    def server_gone(self) -> bool:
        return self._monitor is not None and self._monitor.server_gone

    def append(self, entry: Entry) -> None:
        self._lines.append(entry.model_dump_json())
        if self._file is not None:
            self._file.append(entry)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    async def work(self) -> None:
        context = FlowRunContext.get()
        assert context is not None and context.flow_run is not None
        flow_run = context.flow_run.id
        self._flow_run = str(flow_run)
        async with AsyncClientContext.get_or_create() as clients:
            monitor = self._monitor = Monitor(self.run, clients.client, flow_run)
            async with monitor.watching():
                await self.run.until_interrupted(self._run_jobs(PrefectTasks(self.run, monitor)))
                await asyncio.to_thread(self.close)
                await monitor.settle()
        self._worked = True

    def report_until(self, called: Future[None]) -> None:
        from distributed import Event, get_worker

        worker: Any = get_worker()
        stop: Any = Event(self.shard.topic)  # type: ignore[no-untyped-call]
        told = 0
        while not called.done() and not (self._worked and self.server_gone):
            if self.run.stopped is None and stop.is_set():
                self.run.stop(StopReason.INTERRUPTED, "the run was stopped")
            count = len(self._lines)
            worker.log_event(self.shard.topic, self.news(since=told, ended=False))
            told = count
            wait([called], _NEWS_EVERY)
        if not called.cancel():
            called.result()

    def news(self, *, since: int, ended: bool) -> str:
        run = self.run
        return News(
            number=self.shard.number,
            flow_run=self._flow_run,
            ended=ended,
            entries=self._lines[since:],
            warnings=[warning for warning in run.warnings if warning not in run.plan.warnings],
            stops=run.stops.copy(),
            done=run.progress.done,
            missed=run.progress.missed,
            reused=run.progress.reused,
        ).model_dump_json()

    async def _run_jobs(self, tasks: PrefectTasks) -> None:
        capacity = Capacity(self.run.plan, self.shard.concurrency, self.shard.count)
        async with aclosing(capacity), open_pipeline(self.run, tasks, capacity) as pipeline:
            await pipeline.work(self.jobs)


_current: ContextVar[_ShardWork] = ContextVar("evalflow_shard")


async def _body() -> None:
    await _current.get().work()
