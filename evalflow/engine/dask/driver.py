"""Running the cases in shards on Dask, with one journal, one budget and one gate.

A task for each case would cost Dask 225 ms, so each worker gets one shard. Dask places the shards,
and runs one again if its worker dies.
"""

import asyncio
import logging
import pickle
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from typing import Any
from uuid import UUID, uuid4

from prefect import Flow, Task, get_client
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterParentFlowRunId
from prefect.states import Crashed

from evalflow.core.errors import ConfigError, describe
from evalflow.engine.dask.shard import News, Shard, run_shard
from evalflow.run import Job
from evalflow.run.state import Run, StopReason
from evalflow.settings import plain
from evalflow.store.journal import parse_entry

_WORKER_WAIT = 60
# Local workers share the user's terminal.
_QUIET_WORKER = """
import evalflow.engine.dask.shard
evalflow.engine.server.connection.quiet_for_good()
"""


async def run_shards(run: Run, run_id: str, jobs: Sequence[Job]) -> None:
    driver = _Driver(run, run_id, jobs, asyncio.get_running_loop())
    try:
        await asyncio.to_thread(driver.drive)  # Dask's client and Prefect's futures block
    finally:
        driver.abandoned = True
    with suppress(Exception):
        await _crash(driver.orphans)


class _Driver:
    def __init__(
        self, run: Run, run_id: str, jobs: Sequence[Job], loop: asyncio.AbstractEventLoop
    ) -> None:
        self._run, self._run_id, self._jobs, self._loop = run, run_id, jobs, loop
        self._topic = f"evalflow-{uuid4().hex}"
        self._last: dict[int, News] = {}
        self.orphans: set[str] = set()
        """The flow runs of shards that had to start again."""
        self.abandoned = False

    def drive(self) -> None:
        from distributed import Client
        from prefect_dask.task_runners import DaskTaskRunner

        where = self._run.plan.settings.dask
        assert where is not None
        with ExitStack() as stack:
            if isinstance(where, int):
                where = stack.enter_context(_local_cluster(where)).scheduler_address
            self._client: Any = stack.enter_context(Client(where, set_as_default=False))  # type: ignore[no-untyped-call]
            self._client.wait_for_workers(1, timeout=_WORKER_WAIT)
            self._client.subscribe_topic(self._topic, self._on_event)
            _driver.set(self)
            Flow(
                _submit_shards,
                name="shards",
                flow_run_name=self._run_id,
                task_runner=DaskTaskRunner(address=where),
                persist_result=False,
                retries=0,
            )()

    def submit(self) -> None:
        from distributed import Event

        task: Any = Task(
            run_shard,
            name="shard",
            task_run_name="shard {number}",
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=0,
        )
        futures = [task.submit(shard.number, pickle.dumps(shard)) for shard in self._shards()]
        stop: Any = Event(self._topic, client=self._client)  # type: ignore[no-untyped-call]
        for future in futures:
            while not future.wrapped_future.done():
                if self._run.stopped or self.abandoned:
                    stop.set()
                future.wait(timeout=0.2)
            try:
                # Events may still be on their way, so the result brings everything once more.
                self._hand_over(future.result())
            except Exception as error:
                why = str(error) if isinstance(error, ConfigError) else describe(error)
                self._run.stop(StopReason.FAULT, f"a shard failed: {why}")
        stop.clear()

    def _shards(self) -> list[Shard]:
        plan = self._run.plan
        assert plan.load is not None
        # Each shard needs a slot of the subject's and one of every judge's.
        limits = [plan.settings.concurrency, *(judge.concurrency for judge in plan.judges)]
        count = min(len(self._client.nthreads()), len(self._jobs), *limits)
        shards = []
        for index in range(count):
            keys = [job.key for job in self._jobs[index::count]]
            shards.append(
                Shard(
                    number=index + 1,
                    count=count,
                    concurrency=(plan.settings.concurrency + count - 1 - index) // count,
                    load=plan.load,
                    given=plain(plan.settings.given),
                    journal_keys={each.name: each.journal_key for each in plan.scorers},
                    keys=keys,
                    scorers=[scorer.key for scorer in plan.scorers],
                    known=[entry.model_dump_json() for entry in self._run.ledger.entries(keys)],
                    retrial=self._run.results.retrial,
                    run_id=self._run_id,
                    topic=self._topic,
                )
            )
        return shards

    def _on_event(self, event: tuple[float, str]) -> None:
        self._hand_over(event[1])

    def _hand_over(self, news: str) -> None:
        self._loop.call_soon_threadsafe(self._take, News.model_validate_json(news))

    def _take(self, news: News) -> None:
        run, before = self._run, self._last.get(news.number)
        if self.abandoned or (before and before.ended):
            return
        self._last[news.number] = news
        for entry in map(parse_entry, news.entries):
            if not run.ledger.holds(entry):
                run.record(entry)
        for warning in news.warnings:
            run.warn(warning)
        for reason, message in news.stops.items():
            run.stop(reason, message)
        if before and before.flow_run not in (None, news.flow_run):
            self.orphans.add(str(before.flow_run))
        run.progress.reused = sum(each.reused for each in self._last.values())
        done, missed = (before.done, before.missed) if before else (0, 0)
        run.progress.advance(news.done - done, news.missed - missed)


_driver: ContextVar[_Driver] = ContextVar("evalflow_driver")


def _local_cluster(workers: int) -> Any:
    from distributed import LocalCluster

    return LocalCluster(  # type: ignore[no-untyped-call]
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        memory_limit=0,
        silence_logs=logging.CRITICAL,
        preload=[_QUIET_WORKER],
    )


def _submit_shards() -> None:
    _driver.get().submit()


async def _crash(flow_runs: set[str]) -> None:
    """A dead worker cannot end its own flow runs."""
    async with get_client() as client, asyncio.timeout(10):
        for flow_run in flow_runs:
            below = FlowRunFilter(
                parent_flow_run_id=FlowRunFilterParentFlowRunId(any_=[UUID(flow_run)])
            )
            judges = await client.read_flow_runs(flow_run_filter=below)
            for each in (UUID(flow_run), *(judge.id for judge in judges)):
                await client.set_flow_run_state(each, Crashed(message="Its worker died."))
