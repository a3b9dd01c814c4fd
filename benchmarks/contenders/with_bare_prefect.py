"""As many empty task runs as evalflow makes for the same cases, in the cheapest way: awaited."""

import asyncio
import json
import sys
from pathlib import Path

from prefect import flow, task
from prefect.cache_policies import NO_CACHE


@task(cache_policy=NO_CACHE, persist_result=False)
async def nothing():
    pass


@flow
async def bare(tasks):
    for _ in range(tasks):
        await nothing()


asyncio.run(bare(4 * len(json.loads(Path(sys.argv[1]).read_text())) + 1))
