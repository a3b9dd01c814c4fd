"""The flow of a group of runs, with an eval subflow for each run."""

import asyncio
from concurrent.futures import Future
from contextlib import aclosing
from typing import Any

from prefect import State
from prefect.client.orchestration import PrefectClient
from prefect.client.schemas.actions import ArtifactCreate
from prefect.context import AsyncClientContext
from prefect.states import Cancelled, Completed, Failed

from evalflow.core.errors import ConfigError, describe
from evalflow.core.names import slug
from evalflow.core.values import shorten
from evalflow.engine.artifacts import ArtifactHistory
from evalflow.engine.flow import EvalFlowRun, WaitedFlowRun
from evalflow.engine.loop import abort
from evalflow.engine.monitor import Monitor, ProgressArtifact
from evalflow.engine.patches import storable
from evalflow.engine.tasks import PrefectTasks
from evalflow.reports import Report
from evalflow.run import Session, StopReason
from evalflow.run.group import Result, RunGroup

# Seconds that the server may take over the subflows' final states and over the artifact.
_PATIENCE = 15.0
_PATIENCE_IN_HASTE = 1.0


class GroupFlowRun(WaitedFlowRun[Result]):
    def __init__(self, group: RunGroup[Result]) -> None:
        super().__init__(group.first, f"{group.name} {group.kind}")
        self._group = group

    def final_state(self, result: Result, *, data: object = None) -> State[Any]:
        message = storable(shorten(result.conclusion, 2_000))
        if self.run.interrupted and result.stopped:
            return Cancelled(message=message)
        if result.exit_code:
            return Failed(name="NoVerdict", message=message)
        return Completed(message=message)

    async def _evaluate(self) -> Result:
        group = self._group
        async with AsyncClientContext.get_or_create() as clients:
            client, (flow_run, group.flow_run) = clients.client, await self._flow_run()
            monitor = self._monitor = Monitor(self.run, client, flow_run.id)
            bar = ProgressArtifact(client, flow_run.id, group.progress)
            await self._rename(flow_run, group.id, client)
            async with monitor.watching(bar), aclosing(group.capacity):
                reports = await self._run_subflows(client, monitor)
                await self._settle(monitor, bar)
                result = await asyncio.to_thread(group.conclude, reports)
                return await self._publish(result, client, monitor)

    async def _run_subflows(self, client: PrefectClient, monitor: Monitor) -> dict[str, Report]:
        calls: list[asyncio.Task[None]] = []
        reports: dict[str, asyncio.Future[Report]] = {}
        try:
            # In turn: a server on SQLite refuses writes that collide, and each refusal is slow.
            for name in self._group.runs:
                subflow = _MemberFlowRun(self._group, name, client, monitor)
                calls.append(asyncio.create_task(subflow.call_or_fail()))
                report = reports[name] = asyncio.wrap_future(subflow.outcome)
                report.add_done_callback(self._abandon_on_error)
                opened: asyncio.Future[Any] = asyncio.wrap_future(subflow.opened)
                await asyncio.wait([report, opened], return_when=asyncio.FIRST_COMPLETED)
                if not opened.done():
                    break
            await asyncio.wait(reports.values())
            await asyncio.wait(calls, timeout=0 if self.server_gone else self._patience)
        finally:
            await asyncio.gather(*map(abort, calls))
        return {name: report.result() for name, report in reports.items()}

    def _abandon_on_error(self, report: asyncio.Future[Report]) -> None:
        if not report.cancelled() and (error := report.exception()):
            self._group.abandon(f"another run could not go on: {describe(error)}")

    @property
    def _patience(self) -> float:
        return _PATIENCE_IN_HASTE if self.run.interrupted else _PATIENCE

    async def _publish(self, result: Result, client: PrefectClient, monitor: Monitor) -> Result:
        artifact = ArtifactCreate(
            key=f"{slug(self._group.name)}-{self._group.kind}",
            type="markdown",
            description=self._group.description,
            data=result.markdown(),
            flow_run_id=monitor.flow_runs[0],
        )
        try:
            async with asyncio.timeout(self._patience), monitor.while_server_answers():
                await client.create_artifact(artifact)
        except Exception as error:
            why = (
                f"This {self._group.kind} is not stored in Prefect: {shorten(describe(error), 200)}"
            )
            warnings = [*result.warnings, self.run.plan.redact(why)]
            return result.model_copy(update={"warnings": warnings})
        return result


class _MemberFlowRun(EvalFlowRun):
    """It uses the group's monitor, so that more runs put no more load on the server."""

    def __init__(
        self, group: RunGroup[Any], name: str, client: PrefectClient, monitor: Monitor
    ) -> None:
        super().__init__(group.runs[name])
        self._client, self._shared = client, monitor
        self.opened: Future[None] = Future()
        self._group, self._name = group, name

    async def call_or_fail(self) -> None:
        """Call the flow. Whatever becomes of that, `outcome` is set."""
        why = "it ended before its body did"
        try:
            await self.call()
        except Exception as error:
            why = shorten(describe(error), 300)
        finally:
            if not self.outcome.done():
                said = f"Prefect could not run the subflow of {self._name}: {why}"
                self.outcome.set_exception(ConfigError(self.run.plan.redact(said)))

    def final_state(self, result: Report, *, data: object = None) -> State[Any]:
        if self.run.stops.keys() == {StopReason.NOT_NEEDED}:
            return Completed(name="StoppedEarly", message=storable(str(result.stopped)))
        return super().final_state(result)

    async def _evaluate(self) -> Report:
        flow_run, info = await self._flow_run()
        self._shared.flow_runs.append(flow_run.id)
        async with Session.open(self.run, ArtifactHistory(self._client), info) as session:
            await self._rename(flow_run, session.run_id, self._client)
            self.opened.set_result(None)
            await self._group.work(self._name, session, PrefectTasks(self.run, self._shared))
            return await session.report()
