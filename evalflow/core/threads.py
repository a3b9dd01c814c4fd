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

Runner = Callable[[Callable[[], Any]], Future[Any]]
_Job = tuple[Callable[[], Any], Future[Any]]

_jobs: SimpleQueue[_Job] = SimpleQueue()
_idle = threading.Semaphore(0)


def in_thread(job: Callable[[], T]) -> Future[T]:
    """Start the job at once, on an idle thread or a new one."""
    if not _idle.acquire(blocking=False):
        threading.Thread(target=_work, name="evalflow-call", daemon=True).start()
    future: Future[T] = Future()
    _jobs.put((job, future))
    return future


class OneThread:
    """Runs jobs one after another on the same thread, which things like SQLite insist on."""

    def __init__(self, *, start: bool = True) -> None:
        """Without `start`, the caller lends its own thread by calling `serve`."""
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        if start:
            in_thread(self.serve)

    def __call__(self, job: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._jobs.put((job, future))
        return future

    def release(self) -> None:
        self._jobs.put(None)

    def serve(self) -> None:
        while job := self._jobs.get():
            _do(*job)()


class DaemonExecutor(ThreadPoolExecutor):
    """The same threads for `asyncio.to_thread`. A loop accepts only this base class."""

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return in_thread(partial(fn, *args, **kwargs))


def _work() -> None:
    while True:
        settle = _do(*_jobs.get())
        _idle.release()  # first, so that the caller's next job finds this thread
        settle()
        del settle  # an idle thread must not keep a large output alive


def _do(job: Callable[[], T], future: Future[T]) -> Callable[[], None]:
    """Run the job, and return a function that passes its outcome to the future."""
    if not future.set_running_or_notify_cancel():
        return lambda: None
    try:
        return partial(future.set_result, job())
    except BaseException as error:
        return partial(future.set_exception, error)
