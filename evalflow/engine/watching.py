"""Keeping an eye on the server during a run: is it there, and has someone pressed Cancel?"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import copy_context
from uuid import UUID

import httpx
from prefect.client.orchestration import PrefectClient
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings

from evalflow.engine.artifacts import ProgressArtifact
from evalflow.engine.internals import drop_unsent
from evalflow.engine.run import Run

_EVERY = 2.0
_SILENCE = 15.0


class Watch:
    def __init__(self, run: Run, client: PrefectClient, flow_run: UUID) -> None:
        self._run, self._client, self._flow_run = run, client, flow_run
        # Prefect's client would go on trying a dead server for half a minute.
        with temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}):
            self._impatient = copy_context()

    @asynccontextmanager
    async def kept(self, progress: ProgressArtifact | None = None) -> AsyncIterator[None]:
        async def keep() -> None:
            while True:
                await asyncio.sleep(_EVERY)
                if await self.server_answers() and progress:
                    await progress.show(self._run)

        keeper = asyncio.create_task(keep())
        try:
            yield
        finally:
            keeper.cancel()

    async def server_answers(self) -> bool:
        """Tasks need no server, so the run goes on without one."""
        answers = await asyncio.create_task(self._look(), context=self._impatient.copy())
        self._run.server_gone = not answers
        if not answers:
            drop_unsent()
        return answers

    async def _look(self) -> bool:
        for _ in range(2):  # a connection kept from before may just have closed
            try:
                async with asyncio.timeout(_SILENCE):
                    state = (await self._client.read_flow_run(self._flow_run)).state
            except httpx.TransportError:
                continue
            except TimeoutError:
                break
            except Exception:  # an error is an answer too
                return True
            if state is not None and (state.is_cancelling() or state.is_cancelled()):
                self._run.interrupt("it was cancelled in Prefect")
            return True
        return False
