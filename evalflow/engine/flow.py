"""The eval flow: its body, its final state, and the call from a script or the command line."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

from coolname.data import config as name_lists
from prefect import Flow, State
from prefect.client.orchestration import PrefectClient
from prefect.client.schemas import FlowRun
from prefect.context import AsyncClientContext, FlowRunContext
from prefect.exceptions import TerminationSignal
from prefect.states import Cancelled, Completed, Failed

from evalflow.core.errors import ConfigError
from evalflow.core.names import RUN_ID, flow_name
from evalflow.engine import loop
from evalflow.engine.artifacts import ArtifactHistory
from evalflow.engine.dask.driver import run_shards
from evalflow.engine.monitor import Monitor, ProgressArtifact
from evalflow.engine.patches import storable
from evalflow.engine.server.connection import connected, flow_run_url
from evalflow.engine.tasks import PrefectTasks
from evalflow.reports import EvalFailure, Report
from evalflow.reports.html import compile_templates
from evalflow.run import FlowRunInfo, Run, Session
from evalflow.run.state import Control

# Seconds that the server may take over the flow's final state, once the report is made.
_FINAL_STATE = 15.0
# After Ctrl-C: seconds for the report and for the final state.
_REPORT_IN_HASTE = 30.0
_FINAL_STATE_IN_HASTE = 0.4

# The name that the UI's form fills in, such as "Rustic-Zebra".
_FORM_NAME = re.compile(
    "(Awesome|Ergonomic|Fantastic|Generic|Gorgeous|Handcrafted|Handmade|Incredible|Intelligent"
    "|Licensed|Practical|Refined|Rustic|Sleek|Small|Tasty|Unbranded)-[A-Z].{1,5}"
)

Result = TypeVar("Result")


class WaitedFlowRun(ABC, Generic[Result]):
    """A flow run whose body runs on the engine's loop while a thread waits for its result."""

    def __init__(self, run: Control, name: str) -> None:
        run.prepare()
        self.outcome: Future[Result] = Future()
        self.run = run
        self._flow = Flow(_body, name=flow_name(name), persist_result=False, retries=0)
        self._monitor: Monitor | None = None

    @property
    def server_gone(self) -> bool:
        return self._monitor is not None and self._monitor.server_gone

    async def call(self) -> None:
        """Start a flow run with this body. From within a flow, that is a subflow."""
        _current.set(self)
        await self._flow(return_state=True)

    async def body(self) -> State[Any]:
        try:
            result = await self._evaluate()
        except Exception as error:
            self.outcome.set_exception(error)
            return Failed(message=storable(self.run.encoder.text(str(error))))
        self.outcome.set_result(result)
        return self.final_state(result)

    def wait(self, called: Future[Any]) -> None:
        """Wait for the report, or for `called`. One signal interrupts the run; two end the wait."""
        futures = self.outcome, called
        try:
            # In short waits, since a signal that lands on another thread does not wake this one.
            while not wait(futures, 0.1, FIRST_COMPLETED).done:
                pass
        except BaseException as signal:
            self.run.interrupt("it was interrupted", signal)
            if not (self.run.begun and self._ends_in_haste(futures)):
                raise

    def _ends_in_haste(self, futures: Sequence[Future[Any]]) -> bool:
        try:
            return bool(wait(futures, _REPORT_IN_HASTE, FIRST_COMPLETED).done)
        except TerminationSignal as signal:
            # One Ctrl-C reaches a served run twice: from the terminal, and from Prefect.
            self.run.interruption.signal = signal
            return self._ends_in_haste(futures)

    @abstractmethod
    def final_state(self, result: Result, *, data: object = None) -> State[Any]: ...

    @abstractmethod
    async def _evaluate(self) -> Result: ...

    @staticmethod
    async def _flow_run() -> tuple[FlowRun, FlowRunInfo]:
        context = FlowRunContext.get()
        assert context is not None and context.flow_run is not None
        flow_run = context.flow_run
        url = await flow_run_url(flow_run)
        return flow_run, FlowRunInfo(str(flow_run.id), is_retry=flow_run.run_count > 1, url=url)

    async def _rename(self, flow_run: FlowRun, name: str, client: PrefectClient) -> None:
        """A name that someone typed is kept."""
        if is_generated(flow_run.name) or RUN_ID.fullmatch(flow_run.name):
            flow_run.name = name
            with suppress(Exception):
                await client.set_flow_run_name(flow_run.id, name)


class EvalFlowRun(WaitedFlowRun[Report]):
    """One run of the eval flow."""

    run: Run

    def __init__(self, run: Run) -> None:
        super().__init__(run, run.plan.name)

    def final_state(self, result: Report, *, data: object = None) -> State[Any]:
        outcome = "; ".join(result.violations) or f"{result.pass_rate:.0%} of the cases passed."
        if self.run.plan.scope.history and not (result.complete or result.stopped):
            why = "--quick" if result.quick else result.selection or "not every score is new"
            outcome = f"Partial run ({why}): {outcome}"
        message = storable(self.run.encoder.text(outcome, 2_000))
        if self.run.interrupted and result.stopped:
            return Cancelled(message=message)
        if not result.passed:
            return Failed(name="GateFailed", message=message, data=EvalFailure(result))
        return Completed(message=message, data=data)

    async def _evaluate(self) -> Report:
        run, (flow_run, info) = self.run, await self._flow_run()
        async with AsyncClientContext.get_or_create() as clients:
            client = clients.client
            monitor = self._monitor = Monitor(run, client, flow_run.id)
            bar = ProgressArtifact(client, flow_run.id, lambda: run.progress)
            history = ArtifactHistory(client, monitor)
            async with Session.open(run, history, info) as session:
                await self._rename(flow_run, session.run_id, client)
                async with monitor.watching(bar):
                    shards = run_shards if run.plan.settings.dask else None
                    await session.work(PrefectTasks(run, monitor), shards)
                    await monitor.finish(bar)
                report = await session.report()
                if not (run.interrupted or monitor.server_gone):
                    await history.link_task_runs(run.plan, report)
                return report


_current: ContextVar[WaitedFlowRun[Any]] = ContextVar("evalflow_run")


def call_flow(flow_run: WaitedFlowRun[Result]) -> Result:
    """Start a flow run and wait for its result, without hanging on a server that has gone."""
    run = flow_run.run
    compile_templates()  # while the embedded server is still starting
    with connected() as connection:
        calling: list[Any] = []

        async def call() -> None:
            calling.append(asyncio.current_task())
            await flow_run.call()

        called = loop.start(call())
        try:
            flow_run.wait(called)
            if not flow_run.server_gone:
                wait([called], _FINAL_STATE_IN_HASTE if run.interrupted else _FINAL_STATE)
        except KeyboardInterrupt:
            if not flow_run.outcome.done():
                raise
        finally:
            if run.interrupted or not called.done():
                connection.patience = 0.1
            if calling and not called.done():
                wait([loop.start(loop.abort(calling[0]))], timeout=0.4)
    if flow_run.outcome.done():
        return flow_run.outcome.result()
    raise ConfigError(
        run.encoder.text(f"Prefect could not start the flow run: {called.exception()!r:.300}")
    )


async def _body() -> State[Any]:
    return await _current.get().body()


def is_generated(run_name: str) -> bool:
    """Whether Prefect made up this name, such as "brave-otter". Nothing else records that."""
    adjective, _, animal = run_name.partition("-")
    by_server = _is_listed(adjective, "adj_any") and _is_listed(animal, "subj")
    return by_server or bool(_FORM_NAME.fullmatch(run_name))


def _is_listed(word: str, title: str) -> bool:
    found: Any = name_lists[title]
    return word in found.get("words", ()) or any(
        _is_listed(word, each) for each in found.get("lists", ())
    )
