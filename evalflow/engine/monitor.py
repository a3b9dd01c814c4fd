"""Watches the server during a run: its health, the Cancel button, and the recorded task runs.

Task runs reach the server as events that nobody waits for, and it drops them silently once 10,000
are queued. So the monitor counts those that have arrived, and holds the run back when too many
are still on their way.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import copy_context
from typing import get_args
from uuid import UUID

import httpx
from prefect.client.orchestration import PrefectClient
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate

from evalflow.core.values import count
from evalflow.engine.patches import drop_unsent
from evalflow.engine.server.connection import without_retries
from evalflow.run.state import Control, Progress
from evalflow.run.work import StateName

# At an event or two each, this leaves room for other runs on the same server.
MOST_OUTSTANDING = 1_000
_STALLED_AFTER = 20.0
_CHECK_EVERY = 2.0
_SILENCE = 15.0
_RECORDS_IN_HASTE = 0.6
# Seconds of 5xx answers, as from a proxy whose server is down, until the server counts as gone.
_FAILING = 4.0


class Monitor:
    def __init__(self, run: Control, client: PrefectClient, flow_run: UUID) -> None:
        self.flow_runs = [flow_run]
        """This flow run and its subflows."""
        self.sent = 0
        """How many task runs have ended."""
        self.server_gone = False
        self._run, self._client = run, client
        self._counting = asyncio.Lock()
        self._arrived = 0
        self._written_off = 0
        self._failing_since: float | None = None
        self._calls: set[asyncio.Timeout] = set()
        with without_retries():
            self._impatient = copy_context()

    @asynccontextmanager
    async def watching(self, bar: "ProgressArtifact | None" = None) -> AsyncIterator[None]:
        """Check the server, and update the progress bar, every few seconds."""

        async def watch() -> None:
            while True:
                await asyncio.sleep(_CHECK_EVERY)
                if await self.server_answers() and bar:
                    await bar.show()

        watcher = asyncio.create_task(watch())
        try:
            yield
        finally:
            watcher.cancel()

    async def server_answers(self) -> bool:
        """Check the server now. Tasks need no server, so the run goes on without one."""
        answers = await asyncio.create_task(self._look(), context=self._impatient.copy())
        self.server_gone = not answers
        if not answers:
            drop_unsent()
            while self._calls:
                self._calls.pop().reschedule(0)
        return answers

    @asynccontextmanager
    async def while_server_answers(self) -> AsyncIterator[None]:
        """Raise `ConnectionError` if the server is gone, or goes while the block runs.

        Prefect's client would go on trying for up to a minute.
        """
        gone = ConnectionError("the Prefect server stopped answering. The report is whole.")
        if self.server_gone or not await self.server_answers():
            raise gone
        try:
            async with asyncio.timeout(None) as call:
                self._calls.add(call)
                try:
                    yield
                finally:
                    self._calls.discard(call)
        except TimeoutError:
            raise gone from None

    async def make_room(self) -> None:
        """Wait while too many task runs are on their way to the server."""
        async with self._counting:  # the variants of a comparison all wait for the same count
            await self._wait_until(MOST_OUTSTANDING, pause=0.2)

    async def finish(self, bar: "ProgressArtifact") -> None:
        """Show the last progress and `settle`, but only briefly if the run is interrupted."""

        async def finish() -> None:
            if not self.server_gone:
                await bar.show()
            await self.settle()

        await self._run.until_interrupted(finish(), _RECORDS_IN_HASTE)

    async def settle(self) -> None:
        """Wait until the server has recorded every task run, and warn if it has not."""
        await self._wait_until(0, pause=0.05)
        if not self.server_gone and (missing := self.sent - self._arrived) > 0:
            self._run.warn(
                f"Prefect has not recorded {count(missing, 'task run')}. The report is whole."
            )

    async def _look(self) -> bool:
        reconnected = False
        while True:
            try:
                async with asyncio.timeout(_SILENCE):
                    state = (await self._client.read_flow_run(self.flow_runs[0])).state
                if state is not None and (state.is_cancelling() or state.is_cancelled()):
                    self._run.interrupt("it was cancelled in Prefect")
            except TimeoutError:
                return False
            except httpx.TransportError:
                if reconnected:
                    return False
                reconnected = True  # a connection kept from before may just have closed
                continue
            except Exception as error:  # any other error, such as a 429, is an answer
                if isinstance(error, httpx.HTTPStatusError) and error.response.is_server_error:
                    self._failing_since = self._failing_since or time.monotonic()
                    if time.monotonic() - self._failing_since > _FAILING:
                        return False
                    await asyncio.sleep(0.5)
                    continue
            self._failing_since = None
            return True

    async def _wait_until(self, most: int, pause: float) -> None:
        progressed = time.monotonic()
        while self._outstanding > most and not self.server_gone:
            began = time.monotonic()
            arrived = await self._count()
            now = time.monotonic()
            if arrived > self._arrived:
                self._arrived, progressed = arrived, now
            elif now - progressed > _STALLED_AFTER:
                self._written_off = self.sent - self._arrived
            if self._outstanding > most:
                # A slow count must not take the server's time away from recording.
                await asyncio.sleep(max(pause, min(4 * (now - began), 1)))

    @property
    def _outstanding(self) -> int:
        return self.sent - self._arrived - self._written_off

    async def _count(self) -> int:
        ours = {
            "flow_run_id": {"any_": [str(each) for each in self.flow_runs]},
            "state": {"name": {"any_": get_args(StateName)}},
        }
        try:
            async with asyncio.timeout(5):
                reply = await self._client.request(
                    "POST", "/task_runs/count", json={"task_runs": ours}
                )
            return int(reply.json())
        except Exception:  # `server_answers` decides whether the server is gone
            return self._arrived


class ProgressArtifact:
    """A progress bar in the UI. The run does not depend on it, so its errors are ignored."""

    def __init__(
        self, client: PrefectClient, flow_run: UUID, progress: Callable[[], Progress]
    ) -> None:
        self._client, self._progress = client, progress
        self._flow_run = flow_run
        self._id: UUID | None = None
        self._shown = -1
        self._lock = asyncio.Lock()

    async def show(self) -> None:
        progress = self._progress()
        with suppress(Exception):
            async with asyncio.timeout(5), self._lock:
                if self._shown != (done := progress.done):
                    self._shown, total = done, progress.total
                    await self._put(100 * done / total, f"{done} of {total} attempts")

    async def _put(self, percent: float, description: str) -> None:
        if self._id is not None:
            update = ArtifactUpdate(data=percent, description=description)
            await self._client.update_artifact(self._id, update)
            return
        artifact = ArtifactCreate(
            type="progress", data=percent, description=description, flow_run_id=self._flow_run
        )
        self._id = (await self._client.create_artifact(artifact)).id
