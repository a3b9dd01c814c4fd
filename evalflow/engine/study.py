"""The flow of a study, with an eval subflow for each run that it starts."""

import asyncio
from collections.abc import Awaitable
from typing import Any

from prefect import State
from prefect.client.orchestration import PrefectClient
from prefect.client.schemas import FlowRun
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
from evalflow.engine.tasks import PrefectTasks, task_run_name
from evalflow.reports import Report
from evalflow.run import Run, Session, StopReason
from evalflow.run.study import Result, RunWork, Study, StudyFlow

# Seconds that the server may take over a subflow's final state and over the artifact.
_PATIENCE = 15.0
_PATIENCE_IN_HASTE = 1.0


class StudyFlowRun(WaitedFlowRun[Result]):
    run: Study[Result]

    def __init__(self, study: Study[Result]) -> None:
        super().__init__(study, f"{study.name} {study.kind}")

    def final_state(self, result: Result, *, data: object = None) -> State[Any]:
        message = storable(self.run.encoder.text(result.conclusion, 2_000))
        if self.run.interrupted and result.stopped:
            return Cancelled(message=message)
        if result.exit_code:
            name = "GateFailed" if result.exit_code == 1 else "NoVerdict"
            return Failed(name=name, message=message)
        return Completed(message=message)

    async def _evaluate(self) -> Result:
        study = self.run
        async with AsyncClientContext.get_or_create() as clients:
            client, (flow_run, study.flow_run) = clients.client, await self._flow_run()
            monitor = self._monitor = Monitor(study, client, flow_run.id)
            bar = ProgressArtifact(client, flow_run.id, study.overall_progress)
            await self._rename(flow_run, study.id, client)
            flow = _PrefectFlow(study, client, monitor, bar)
            async with monitor.watching(bar):
                try:
                    result = await study.body(flow)
                finally:
                    await flow.abort()
                await flow.settle()
                await flow.publish(result)
            warnings = list(dict.fromkeys([*result.warnings, *study.warnings]))
            return result.model_copy(update={"warnings": warnings})


class _PrefectFlow(StudyFlow):
    def __init__(
        self, study: Study[Any], client: PrefectClient, monitor: Monitor, bar: ProgressArtifact
    ) -> None:
        super().__init__(study, PrefectTasks(study, monitor))
        self._client, self._monitor, self._bar = client, monitor, bar
        self._calls: list[asyncio.Task[None]] = []
        # In turn: a server on SQLite refuses writes that collide, and each refusal is slow.
        self._opening = asyncio.Lock()

    async def start(
        self, run: Run, work: RunWork | None = None, label: str | None = None
    ) -> Awaitable[Report]:
        self._study.add(run)
        async with self._opening:
            # In a thread, since it prepares the judges.
            subflow = await asyncio.to_thread(
                _Subflow, run, work, label, self._client, self._monitor
            )
            self._calls.append(call := asyncio.create_task(subflow.call_or_fail()))
            report = asyncio.create_task(self._report(subflow, call))
            opened = asyncio.create_task(subflow.opened.wait())
            await asyncio.wait([report, opened], return_when=asyncio.FIRST_COMPLETED)
            opened.cancel()
        if not subflow.opened.is_set():
            await report
        return report

    async def settle(self) -> None:
        await self._monitor.finish(self._bar)

    async def abort(self) -> None:
        await asyncio.gather(*map(abort, self._calls))

    async def publish(self, result: Result) -> None:
        study = self._study
        artifact = ArtifactCreate(
            key=f"{slug(study.name)}-{study.kind}",
            type="markdown",
            description=study.description,
            data=result.markdown(),
            flow_run_id=self._monitor.flow_runs[0],
        )
        try:
            async with asyncio.timeout(self._patience), self._monitor.while_server_answers():
                await self._client.create_artifact(artifact)
        except Exception as error:
            why = shorten(describe(error), 200)
            study.warn(f"This {study.kind} is not stored in Prefect: {why}")

    async def _report(self, subflow: "_Subflow", call: asyncio.Task[None]) -> Report:
        outcome = asyncio.wrap_future(subflow.outcome)
        await asyncio.wait([outcome])
        await asyncio.wait([call], timeout=0 if self._monitor.server_gone else self._patience)
        return outcome.result()

    @property
    def _patience(self) -> float:
        return _PATIENCE_IN_HASTE if self._study.interrupted else _PATIENCE


class _Subflow(EvalFlowRun):
    def __init__(
        self,
        run: Run,
        work: RunWork | None,
        label: str | None,
        client: PrefectClient,
        monitor: Monitor,
    ) -> None:
        super().__init__(run)
        self._work, self._label, self._client, self._shared = work, label, client, monitor
        self.opened = asyncio.Event()

    async def call_or_fail(self) -> None:
        """Call the flow. Whatever becomes of that, `outcome` is set."""
        why = "it ended before its body did"
        try:
            await self.call()
        except Exception as error:
            why = shorten(describe(error), 300)
        finally:
            if not self.outcome.done():
                said = f"Prefect could not run the subflow of {self.run.name}: {why}"
                self.outcome.set_exception(ConfigError(self.run.encoder.text(said)))

    def final_state(self, result: Report, *, data: object = None) -> State[Any]:
        if self.run.stops.keys() == {StopReason.NOT_NEEDED}:
            return Completed(name="StoppedEarly", message=storable(str(result.stopped)))
        return super().final_state(result)

    async def _rename(self, flow_run: FlowRun, name: str, client: PrefectClient) -> None:
        label = task_run_name(self.run.encoder.text(self._label or name))
        await super()._rename(flow_run, label, client)
        self.opened.set()

    async def _evaluate(self) -> Report:
        if self._work is None:
            return await super()._evaluate()
        flow_run, info = await self._flow_run()
        self._shared.flow_runs.append(flow_run.id)
        history = ArtifactHistory(self._client, self._shared)
        async with Session.open(self.run, history, info) as session:
            await self._rename(flow_run, session.run_id, self._client)
            await self._work(session, PrefectTasks(self.run, self._shared))
            return await session.report()
