"""Runs the runner's work as Prefect tasks, and each prebuilt judge as a subflow.

Nothing passes through Prefect as a parameter or a result, because it would walk and might store
users' data and secrets. Tasks are async and awaited, which costs a ninth of submitting them.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from contextvars import Context, ContextVar, copy_context
from functools import cache
from typing import Any

from prefect import Flow, State, get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext
from prefect.results import ResultRecord, ResultRecordMetadata  # type: ignore[attr-defined]
from prefect.states import Cancelled, Completed, Failed

from evalflow.core.errors import describe
from evalflow.core.names import flow_name
from evalflow.core.values import shorten
from evalflow.engine.flow_steps import observe_flow
from evalflow.engine.loop import abort
from evalflow.engine.monitor import Monitor
from evalflow.engine.patches import OwnTask, outside_transactions, storable
from evalflow.run import Work
from evalflow.run.state import Control
from evalflow.subjects import Subject

_LONGEST_NAME = 200
_LONGEST_MESSAGE = 2_000
_SUBFLOW_STATES = {"fail": "Missed", "error": "Errored", "unsure": "Unsure"}
# Given no record, Prefect makes one for each task, and looks on the disk for where it would go.
_NO_RESULT: ResultRecord[None] = ResultRecord(result=None, metadata=ResultRecordMetadata())

_work: ContextVar[Work] = ContextVar("evalflow_work")
_subflow: ContextVar["_Subflow"] = ContextVar("evalflow_subflow")


class PrefectTasks:
    """The `TaskRunner` of a real run."""

    def __init__(self, run: Control, monitor: Monitor) -> None:
        self._run, self._monitor = run, monitor
        self._task = cache(_make_task)  # for one run only, since a task keeps Prefect's settings

    async def run(self, work: Work) -> None:
        task = self._task(work.task, work.timeout, work.retries)
        token = _work.set(work)
        try:
            with outside_transactions():
                state: State[Any] = await task(return_state=True)  # type: ignore[misc]
        finally:
            _work.reset(token)
        self._monitor.sent += 1
        if state.name == "TimedOut":
            self._run.progress.timeouts += 1
            if work.timeout:  # otherwise the work kept its own time, and `_perform` has logged it
                get_run_logger().error("%s: %s", task_run_name(work.label), state.message)
        elif state.name == "Failed":  # a fault in evalflow itself, since `Work` catches users'
            await state.aresult()

    async def make_room(self) -> None:
        await self._monitor.make_room()

    @asynccontextmanager
    async def subflow(self, kind: str, scorer: str) -> AsyncIterator["_Subflow"]:
        subflow = _Subflow(self._run, self._monitor, kind, scorer)
        try:
            await subflow.opened.wait()
            yield subflow
        finally:
            await subflow.close()
            if misses := sum(subflow.statuses[status] for status in _SUBFLOW_STATES):
                # The eval run's own task runs and logs have no other sign of them.
                note = f"{task_run_name(scorer)}: {misses:,} missed; see its subflow"
                get_run_logger().warning("%s", note)

    def observe(self, subject: Subject) -> Subject:
        return observe_flow(subject)


def _make_task(name: str, timeout: float | None, retries: int) -> OwnTask:
    return OwnTask(
        _perform,
        name=name,
        task_run_name=lambda: task_run_name(_work.get().label),
        timeout_seconds=timeout,
        retries=retries,
        retry_condition_fn=_should_retry,
        cache_policy=NO_CACHE,
        persist_result=False,
        log_prints=False,
    )


async def _perform() -> State[Any]:
    work = _work.get()
    try:
        with outside_transactions():  # or a failed task of the subject's would roll this one back
            ending = await work.try_once()
    except TimeoutError:
        raise
    except Exception as error:  # Prefect would store its text as it is, NULs and secrets included
        return Failed(message=_message(work, describe(error)), data=error)
    message = _message(work, ending.reason)
    if ending.failed or ending.name in ("Missed", "Unsure"):
        log = get_run_logger().error if ending.failed else get_run_logger().warning
        log("%s: %s", task_run_name(work.label), message)
    kind = Cancelled if ending.name == "Cancelled" else Failed if ending.failed else Completed
    return kind(name=ending.name, message=message, data=_NO_RESULT)


def _message(work: Work, text: str) -> str | None:
    return storable(work.run.encoder.text(text, _LONGEST_MESSAGE)) or None


def task_run_name(label: str) -> str:
    return shorten(" ".join(storable(label[: 2 * _LONGEST_NAME]).split()), _LONGEST_NAME)


async def _should_retry(*_: object) -> bool:
    # The wait is in here, and not in `retry_delay_seconds`, so that it can follow Retry-After.
    return await _work.get().should_retry()


class _Subflow:
    """A prebuilt judge's subflow, which stays open for as long as the cases run.

    A subflow for each case would cost 200 ms. This one only lends its context, and the tasks that
    start in that context belong to it.
    """

    def __init__(self, run: Control, monitor: Monitor, kind: str, scorer: str) -> None:
        self.statuses: Counter[str] = Counter()
        self.opened = asyncio.Event()
        self._run, self._monitor = run, monitor
        self._context: Context | None = None
        self._closing = asyncio.Event()
        flow = Flow(
            _subflow_body,
            name=kind,
            flow_run_name=lambda: storable(flow_name(f"{run.name} · {scorer}")),
            description=f"evalflow's {kind} judge.",
            persist_result=False,
            retries=0,
        )
        self._task = asyncio.create_task(self._call(flow))
        self._task.add_done_callback(lambda _: self.opened.set())

    def start(self, work: Coroutine[Any, Any, None], group: asyncio.TaskGroup) -> None:
        """Start it in the subflow or, if Prefect could not open that, in the eval flow."""
        group.create_task(work, context=None if self._context is None else self._context.copy())

    async def close(self) -> None:
        self._closing.set()
        if not self._monitor.server_gone:
            await asyncio.wait([self._task], timeout=0.25 if self._run.interrupted else 10)
        await abort(self._task)

    async def serve(self) -> State[Any]:
        context = FlowRunContext.get()
        assert context is not None and context.flow_run is not None
        self._monitor.flow_runs.append(context.flow_run.id)
        self._context = copy_context()
        self.opened.set()
        await self._closing.wait()
        if self._run.stopped and not self._run.stopped_as_asked:
            return Cancelled(message=storable(f"The run stopped early: {self._run.stopped}"))
        message = ", ".join(f"{n} {each}" for each, n in self.statuses.items())
        # As with a task, a miss is a job done. The name tells it from a subflow that found none.
        worst = (name for status, name in _SUBFLOW_STATES.items() if self.statuses[status])
        return Completed(name=next(worst, "Completed"), message=message)

    async def _call(self, flow: Flow[[], Any]) -> None:
        _subflow.set(self)
        try:
            await flow(return_state=True)
        except Exception as error:
            why = type(error).__name__
            self._run.warn(f"Prefect could not record the {flow.name} subflow: {why}.")


async def _subflow_body() -> State[Any]:
    return await _subflow.get().serve()
