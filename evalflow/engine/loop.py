"""The engine's event loop.

It has a thread of its own, so a run starts in the same way from a script, a notebook or a worker,
and the calling thread stays free to take signals and to give up on a server that has gone.
"""

import asyncio
import atexit
import gc
import threading
from collections.abc import Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from evalflow.core.calls import DaemonExecutor

T = TypeVar("T")

_lock = threading.Lock()


def start(work: Coroutine[Any, Any, T]) -> Future[T]:
    """Run a coroutine on the engine's loop, in a copy of the caller's context."""
    with _lock:
        return asyncio.run_coroutine_threadsafe(work, _loop())


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    loop.set_default_executor(DaemonExecutor())
    threading.Thread(target=loop.run_forever, name="evalflow-engine", daemon=True).start()
    return loop


async def abort(task: asyncio.Task[Any]) -> None:
    """Cancel a task repeatedly, since Prefect reacts to a cancellation with more server calls."""
    for _ in range(15):
        if not task.cancel():
            return
        await asyncio.wait([task], timeout=0.02)


_YOUNG_OBJECTS = 50_000


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """Collect garbage less often.

    By default it takes a fifth of the time to import Prefect, and a tenth of a run.
    """
    usual = gc.get_threshold()
    if not 0 < usual[0] < _YOUNG_OBJECTS:  # another run, or the user, has already changed it
        yield
        return
    gc.set_threshold(_YOUNG_OBJECTS, *usual[1:])
    atexit.unregister(gc.freeze)
    atexit.register(gc.freeze)  # the last collection would add half a second to the exit
    try:
        yield
    finally:
        gc.set_threshold(*usual)
