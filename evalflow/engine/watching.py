"""Keeping an eye on the server during a run: is it there, and has someone pressed Cancel?"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from uuid import UUID

import httpx
from prefect.client.orchestration import PrefectClient
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings

from evalflow.engine.artifacts import ProgressArtifact
from evalflow.engine.internals import drop_unsent
from evalflow.engine.run import Run

_EVERY = 2.0
_SILENCE = 15.0


@asynccontextmanager
async def watching(
    run: Run, client: PrefectClient, flow_run: UUID, progress: ProgressArtifact | None = None
) -> AsyncIterator[None]:
    async def watch() -> None:
        while True:
            await asyncio.sleep(_EVERY)
            if await check_server(run, client, flow_run) and progress:
                await progress.show(run)

    watcher = asyncio.create_task(watch())
    try:
        yield
    finally:
        watcher.cancel()


async def check_server(run: Run, client: PrefectClient, flow_run: UUID) -> bool:
    """Whether it answers. Tasks need no server, so the run goes on without one."""
    with suppress(Exception), temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}):
        for last in (False, True):  # a connection kept from before may just have closed
            try:
                async with asyncio.timeout(_SILENCE):
                    state = (await client.read_flow_run(flow_run)).state
            except (httpx.TransportError, TimeoutError) as error:
                if last or isinstance(error, TimeoutError):
                    run.server_gone = True
                    drop_unsent()
                    return False
            else:
                run.server_gone = False
                if state is not None and (state.is_cancelling() or state.is_cancelled()):
                    run.interrupt("it was cancelled in Prefect")
                break
    return not run.server_gone
