"""Calls users' code so that it can neither block nor crash the run.

Sync code runs on a daemon thread. Async code runs on an event loop apart from the engine's, so a
blocking `async def` cannot hold up timeouts. That loop lasts for the whole process, because an
async client belongs to the loop on which it was first used.
"""

import asyncio
import inspect
import random
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from evalflow.core.errors import describe, retry_after

T = TypeVar("T")

_FIRST_BACKOFF = 0.5
_LONGEST_BACKOFF = 30.0


# The standard pool has a cap, which abandoned calls would use up. It is also joined at exit, so one
# stuck call would keep the process alive.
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


class Aborted(Exception):
    """User code raised something that would have ended a thread, a loop or the process."""


@dataclass(frozen=True)
class Stall:
    """A call ran out of time while async code kept the event loop from running."""

    culprit: str
    """The label of the call that blocked the loop."""
    own: bool
    """Whether that was this call."""


@dataclass(eq=False)
class Call:
    """One call of a user's code: its timing, and whether evalflow has given up on it."""

    label: str
    timed: bool = True
    """False for work around a subject, such as building it, which is not part of its time."""
    started: float | None = None
    ended: float | None = None
    cancelled: bool = False
    stall: Stall | None = None

    @property
    def seconds(self) -> float:
        return 0.0 if self.started is None else (self.ended or time.perf_counter()) - self.started

    def start(self) -> None:
        self.started, self.ended = self.started or time.perf_counter(), None

    def end(self) -> None:
        self.ended = time.perf_counter()


current_call: ContextVar[Call | None] = ContextVar("evalflow_call", default=None)


def cancelled() -> bool:
    """Return whether evalflow has stopped waiting for this call, as after a timeout.

    Sync code cannot be interrupted, so a long loop can check this and stop early.

    Example:
        while not done and not cancelled():
            done = agent.step()
    """
    call = current_call.get()
    return call is not None and call.cancelled


def backoff(tries: int, error: BaseException | None) -> float:
    """Seconds to wait before the next try: what the other side asked for, or else ever longer."""
    if error is not None and (asked := retry_after(error)) is not None:
        return asked
    return min(_FIRST_BACKOFF * 2.0 ** (tries - 1), _LONGEST_BACKOFF) * random.uniform(0.75, 1.25)


def ordinary(error: BaseException) -> Exception:
    """Wrap an error that would stop a loop or a thread, such as `SystemExit`, in `Aborted`."""
    if isinstance(error, Exception) and not isinstance(error, StopIteration | CancelledError):
        return error
    if isinstance(error, SystemExit):
        code = "" if error.code is None else repr(error.code)
        aborted = Aborted(f"the code called sys.exit({code})")
    else:
        aborted = Aborted(f"the code raised {describe(error)}")
    aborted.__cause__ = error
    return aborted.with_traceback(error.__traceback__)


async def call_user(fn: Callable[..., Any], *args: Any, label: str = "") -> Any:
    """Call sync or async code off this loop, in a copy of this context.

    Cancelling returns at once: async code is cancelled, and sync code is abandoned. `label` names
    the call in the timeout message of any call that it blocks.
    """
    return await perform(Call(label), partial(fn, *args), copy_context(), in_thread)


async def perform(call: Call, job: Callable[[], Any], context: Context, thread: Runner) -> Any:
    context.run(current_call.set, call)
    try:
        if inspect.iscoroutinefunction(job):
            return await current_loop().run(call, job, context)
        value = await asyncio.wrap_future(thread(partial(context.run, _run_sync, call, job)))
        if inspect.isawaitable(value):
            return await current_loop().run(call, lambda: value, context)
        return value
    except asyncio.CancelledError:
        call.cancelled = True
        raise


def _run_sync(call: Call, job: Callable[[], Any]) -> Any:
    call.start()
    try:
        return job()
    except BaseException as error:
        raise ordinary(error)  # noqa: B904 (its cause is already set)
    finally:
        call.end()


_BLOCKING = 0.05  # seconds without an await that count as blocking
_STUCK = 1.0  # seconds without an await after which a loop may never come back
_MUCH = 0.25  # the share of a call's time that blocking must take to be blamed


class UserLoop:
    """Runs calls on a loop, and times each stretch that their tasks run without an await."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.earlier_factory: Any = loop.get_task_factory()
        self.holder: tuple[Call, float] | None = None
        """The call whose code is running right now, and since when."""
        self._waits: dict[Call, _Wait] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        loop.set_task_factory(self._make_task)

    async def run(self, call: Call, start: Callable[[], Awaitable[Any]], context: Context) -> Any:
        """Await `start()` on this loop from another. Cancelling does not wait for this loop."""
        outcome: Future[Any] = Future()
        outcome.set_running_or_notify_cancel()
        wait = self._waits[call] = _Wait()

        def begin() -> None:
            if not call.cancelled:
                wait.task = self.loop.create_task(_settle(call, start, outcome), context=context)
                self._tasks.add(wait.task)
                wait.task.add_done_callback(self._tasks.discard)

        try:
            self.loop.call_soon_threadsafe(begin)
            return await asyncio.wrap_future(outcome)
        except asyncio.CancelledError:
            call.cancelled = True
            call.stall = self._blame(call, wait)
            with suppress(RuntimeError):  # a borrowed loop may have closed
                self.loop.call_soon_threadsafe(lambda: wait.task and wait.task.cancel())
            raise
        finally:
            del self._waits[call]

    def charge(self, culprit: Call, since: float) -> None:
        """Record that `culprit` has just blocked the loop, for every call that was waiting."""
        now = time.perf_counter()
        if now - since >= _BLOCKING:
            for wait in self._waits.copy().values():
                wait.blocked[culprit] += now - max(since, wait.since)

    def on_stuck(self) -> None:
        """Called when a call times out on a blocked loop. Only evalflow's own can be replaced."""

    def _blame(self, call: Call, wait: "_Wait") -> Stall | None:
        holder, blocked, now = self.holder, wait.blocked.copy(), time.perf_counter()
        much = max(_BLOCKING, (now - wait.since) * _MUCH)
        stuck = False
        if holder is not None and now - holder[1] >= _BLOCKING:
            blocked[holder[0]] += now - max(holder[1], wait.since)
            stuck = now - holder[1] >= min(much, _STUCK)
        if stuck:
            self.on_stuck()
        elif sum(blocked.values()) < much:
            return None
        culprit = max(blocked, key=blocked.__getitem__)
        return Stall(culprit.label, own=culprit is call)

    def _make_task(self, loop: asyncio.AbstractEventLoop, coro: Any, **options: Any) -> Any:
        context = options.get("context")
        call = current_call.get() if context is None else context.get(current_call)
        if call is not None and asyncio.iscoroutine(coro):
            coro = _Watched(coro, call, self)
        if self.earlier_factory is not None:
            return self.earlier_factory(loop, coro, **options)
        return asyncio.Task(coro, loop=loop, **options)


class _OwnLoop(UserLoop):
    def __init__(self) -> None:
        super().__init__(asyncio.new_event_loop())
        self.retired = False
        self.loop.set_default_executor(DaemonExecutor())
        threading.Thread(target=self._serve, name="evalflow-user-loop", daemon=True).start()

    def on_stuck(self) -> None:
        if not self.retired:
            self.retired = True
            self.loop.call_soon_threadsafe(self.loop.stop)

    def _serve(self) -> None:
        while not self.retired or self._waits or self._tasks:
            if self.retired:  # no longer blocked: let its calls finish, then close it
                self.loop.call_later(0.1, self.loop.stop)
            with suppress(SystemExit, KeyboardInterrupt):  # from a plain callback
                self.loop.run_forever()
        self.loop.close()


class _Wait:
    def __init__(self) -> None:
        self.since = time.perf_counter()
        self.blocked: defaultdict[Call, float] = defaultdict(float)
        self.task: asyncio.Task[None] | None = None


class _Watched(Coroutine[Any, Any, Any]):
    """Times a task's coroutine, and keeps a `SystemExit` in it from stopping the loop."""

    def __init__(self, coro: Any, call: Call, host: UserLoop) -> None:
        self._coro, self._call, self._host = coro, call, host

    def send(self, value: Any) -> Any:
        return self._resume(self._coro.send, value)

    def throw(self, *error: Any) -> Any:
        return self._resume(self._coro.throw, *error)

    def close(self) -> None:
        self._coro.close()

    def __await__(self) -> Generator[Any, None, Any]:
        return self._coro.__await__()  # type: ignore[no-any-return]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._coro, name)  # anyio and debuggers read `cr_frame` and the like

    def _resume(self, resume: Callable[..., Any], *args: Any) -> Any:
        outer, since = self._host.holder, time.perf_counter()  # eager tasks nest
        self._host.holder = (self._call, since)
        try:
            return resume(*args)
        except (SystemExit, KeyboardInterrupt) as error:
            if _may_be_ctrl_c(error):
                raise
            raise ordinary(error) from error
        finally:
            self._host.holder = outer
            if outer is None:
                self._host.charge(self._call, since)


async def _settle(call: Call, start: Callable[[], Awaitable[Any]], outcome: Future[Any]) -> None:
    call.start()
    try:
        value = await start()
    except BaseException as error:
        call.end()
        if _may_be_ctrl_c(error):
            raise
        outcome.set_exception(ordinary(error))
    else:
        call.end()
        outcome.set_result(value)


def _may_be_ctrl_c(error: BaseException) -> bool:
    return (
        isinstance(error, KeyboardInterrupt)
        and threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )


_lock = threading.Lock()
_own: _OwnLoop | None = None
_borrowed: list[UserLoop] = []
_chosen: ContextVar[UserLoop | None] = ContextVar("evalflow_user_loop", default=None)


def current_loop() -> UserLoop:
    global _own
    if chosen := _chosen.get():
        return chosen
    with _lock:
        if _own is None or _own.retired:
            _own = _OwnLoop()
        return _own


@contextmanager
def user_loop(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """Within this context, async user code runs on `loop`, where its clients already live."""
    with _lock:
        host = next((host for host in _borrowed if host.loop is loop), None) or UserLoop(loop)
        _borrowed.append(host)
    token = _chosen.set(host)
    try:
        yield
    finally:
        _chosen.reset(token)
        with _lock:
            _borrowed.remove(host)
            if host not in _borrowed:
                loop.set_task_factory(host.earlier_factory)
