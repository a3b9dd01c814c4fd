"""Daemon threads for users' sync code.

The standard pool has a cap, which abandoned calls would use up, and is joined at exit, so that one
stuck call would keep the process alive.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

_jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
_idle = threading.Semaphore(0)


def in_thread(job: Callable[[], T]) -> Future[T]:
    """Start the job at once, on an idle thread or a new one."""
    if not _idle.acquire(blocking=False):
        threading.Thread(target=_work, name="evalflow-call", daemon=True).start()
    future: Future[T] = Future()
    _jobs.put((job, future))
    return future


class DaemonExecutor(ThreadPoolExecutor):
    """The same threads for `asyncio.to_thread`. A loop accepts only this base class."""

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return in_thread(partial(fn, *args, **kwargs))


def _work() -> None:
    while True:
        _do(*_jobs.get())


def _do(job: Callable[[], T], future: Future[T]) -> None:
    if not future.set_running_or_notify_cancel():
        _idle.release()
        return
    try:
        settle = partial(future.set_result, job())
    except BaseException as error:
        settle = partial(future.set_exception, error)
    _idle.release()  # first, so that the caller's next job finds this thread
    settle()
