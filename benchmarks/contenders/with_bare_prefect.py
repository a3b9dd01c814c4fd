"""As many task runs as evalflow makes for the same cases, empty and awaited: the cheapest way.

argv: a JSON file of each case's seconds, and the concurrency.
"""

import asyncio
import json
import sys
from pathlib import Path

from prefect import flow, task
from prefect.cache_policies import NO_CACHE

cases = iter(json.loads(Path(sys.argv[1]).read_text()))
bare_task = task(cache_policy=NO_CACHE, persist_result=False)


@bare_task
async def attempt(seconds):
    await asyncio.sleep(seconds)


@bare_task
async def nothing():
    pass


async def score():
    for _ in range(3):
        await nothing()


async def call_in_turn(group):
    for seconds in cases:
        await attempt(seconds)
        if seconds:  # as in evalflow, the next call does not wait for the scores
            group.create_task(score())
        else:
            await score()


@flow
async def bare():
    async with asyncio.TaskGroup() as group:
        for _ in range(int(sys.argv[2])):
            group.create_task(call_in_turn(group))
    await nothing()


asyncio.run(bare())
