"""`Harness`: runs one try of a subject, in an environment that it opens, reads and closes."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from evalflow.core.attempt import Reply
from evalflow.core.calls import Call, OneThread, Runner, in_thread, perform
from evalflow.core.case import Case
from evalflow.core.errors import ConfigError, describe
from evalflow.core.signatures import accepts, name_of
from evalflow.core.values import snapshot
from evalflow.subjects.base import Subject, check_output
from evalflow.subjects.context import (
    AttemptContext,
    Failure,
    HarnessError,
    OutOfTime,
    TryResult,
    current_context,
)
from evalflow.subjects.replay import replaying

# Seconds that a call which was given up may go on using its environment: before the try ends, and
# at the end of the run.
_GRACE, _LAST_GRACE, _LAST_GRACE_IN_HASTE = 0.5, 5.0, 1.0


@dataclass(frozen=True)
class Environment:
    """An evaluation's `environment` and `state`."""

    make: Callable[[Case], Any]
    read: Callable[[Any], Any] | None

    @classmethod
    def checked(cls, make: Any, read: Any) -> Self | None:
        if make is None:
            if read is not None:
                raise ConfigError("state= reads an environment, so it needs environment=.")
            return None
        # What `@contextmanager` returns can be called too, as a decorator.
        opened = hasattr(type(make), "__enter__") or hasattr(type(make), "__aenter__")
        if opened or not accepts(make, 1):
            raise ConfigError(
                "environment must be a function that takes the case and returns a context manager, "
                f"not {name_of(make)}. Write environment=lambda case: open_shop(...)."
            )
        if read is not None and not accepts(read, 1):
            raise ConfigError(f"state must be a function of the environment, not {name_of(read)}.")
        if inspect.isgeneratorfunction(make):
            return cls(contextmanager(make), read)
        return cls(asynccontextmanager(make) if inspect.isasyncgenfunction(make) else make, read)


class Harness:
    """Runs the tries of one run in this process. `Workers` runs them in others."""

    def __init__(self, environment: Environment | None) -> None:
        self.environment = environment
        self.user_failures = 0
        """How many tries in a row have ended in a fault of the simulated user."""
        self._closing: dict[asyncio.Task[str | None], _OpenEnvironment] = {}
        """The environments that had not closed when their tries ended."""

    async def play(self, subject: Subject, context: AttemptContext) -> TryResult:
        """Raises nothing but a cancellation. The environment is closed whatever happens."""
        context.given["case"] = context.case
        if self.environment is None:
            return context.result(await _call(subject, context))
        opening = _OpenEnvironment(self.environment, context)
        try:
            result = await _call_within(opening, subject, context)
        finally:
            closing = asyncio.create_task(opening.close())
            self._closing[closing] = opening
        given_up = isinstance(result, Failure) and result.timed_out
        with suppress(OutOfTime):
            async with context.harness_time("environment", _GRACE if given_up else None):
                warning = await asyncio.shield(closing)
            del self._closing[closing]
            context.notes.warnings += [warning] if warning else []
        return context.result(result)

    async def finish(self, *, in_haste: bool = False) -> list[str]:
        """Close whatever is still open, and return a warning for each failure to."""
        closing, self._closing = self._closing, {}
        if not closing:
            return []
        await asyncio.wait(closing, timeout=_LAST_GRACE_IN_HASTE if in_haste else _LAST_GRACE)
        warnings = await asyncio.gather(*(each.force(task) for task, each in closing.items()))
        return list(filter(None, warnings))


async def _call(subject: Subject, context: AttemptContext) -> Reply | Failure:
    token = current_context.set(context)
    try:
        async with context.subjects_time():
            with replaying(context.replay, context.note):
                return await subject.call(context.case.input, context.trace)
    except OutOfTime as error:
        failure = Failure(str(error), timed_out=True)
        if (stall := context.trace.stall) is None:
            return failure
        who = "it" if stall.own else f"the case {stall.culprit!r}"
        why = f"{error}: {who} blocked the event loop; use await, or make the subject a plain def"
        return replace(failure, why=why, transient=not stall.own)
    except Exception as error:
        return Failure.of(error)
    finally:
        current_context.reset(token)


async def _call_within(
    opening: "_OpenEnvironment", subject: Subject, context: AttemptContext
) -> Reply | Failure:
    try:
        await opening.open()
    except HarnessError as error:
        return Failure.of(error)
    result = await _call(subject, context)
    if isinstance(result, Reply):  # reading and closing the environment may change what it holds
        result = replace(result, output=snapshot(result.output, objects=True))
    if context.read_state is not None and not (isinstance(result, Failure) and result.timed_out):
        try:
            context.state = await context.read_state(_final)
        except HarnessError as error:  # after a crash, the crash is the news
            return result if isinstance(result, Failure) else Failure.of(error)
    return result


def _final(state: Any) -> Any:
    check_output(state, "state")
    return snapshot(state, objects=True)


class _OpenEnvironment:
    """The environment of one try.

    It is left as if the try had succeeded, so that clean-up after a bare `yield` always runs.
    """

    def __init__(self, environment: Environment, context: AttemptContext) -> None:
        self._environment, self._context = environment, context
        self._thread = context.thread = context.thread or OneThread()
        self._exits = ExitStack()
        self._variables = copy_context()
        """Entering and leaving share one, since a context variable is reset where it was set."""
        self._holder: asyncio.Task[None] | None = None
        """Holds an async environment, whose task groups must be entered and left by one task."""
        self._opened: Future[Any] = Future()
        self._released: Future[None] = Future()

    async def open(self) -> None:
        self._context.note(environment_open=True)
        self._context.given["env"] = await self._guarded("opening it", self._open)
        if self._environment.read is not None:
            self._context.read_state = lambda keep: self._guarded(
                "reading its state", partial(self._read, keep)
            )

    async def close(self, thread: Runner | None = None) -> str | None:
        """Returns a warning if it fails. It waits for any sync call that is still running."""
        try:
            if self._holder is None:
                await self._run(self._leave, thread=thread)
            elif self._opened.cancelled():  # it failed or timed out while it opened
                self._holder.cancel()
            else:
                self._released.set_result(None)
                await self._holder
        except Exception as error:
            return self._warning(describe(error))
        finally:
            self._context.note(environment_open=False)
            self._thread.release()
        return None

    async def force(self, closing: asyncio.Task[str | None]) -> str | None:
        """Finish closing. If the subject still blocks the environment's thread, use another."""
        if not closing.done() and self._holder is None:
            closing = asyncio.create_task(self.close(in_thread))
            await asyncio.wait([closing], timeout=_LAST_GRACE_IN_HASTE)
        return closing.result() if closing.done() else self._warning("it did not close in time")

    async def _open(self) -> Any:
        manager = await self._run(self._environment.make, self._context.hand_over_case())
        if hasattr(manager, "__aenter__"):
            self._holder = asyncio.create_task(self._run(self._hold, manager))
            try:
                opened = asyncio.wrap_future(self._opened)
                await asyncio.wait([self._holder, opened], return_when=asyncio.FIRST_COMPLETED)
                return opened.result() if opened.done() else self._holder.result()
            finally:
                self._opened.cancel()
        if not hasattr(manager, "__enter__"):
            raise TypeError(
                f"{name_of(self._environment.make)} returned {name_of(manager)}, which is not a "
                "context manager: use @contextmanager and yield it"
            )
        # In a list, or an environment that can be awaited would be.
        return (await self._run(lambda: [self._enter(manager)]))[0]

    def _enter(self, manager: Any) -> Any:
        self._variables = copy_context()
        return self._variables.run(self._exits.enter_context, manager)

    def _leave(self) -> None:
        self._variables.run(self._exits.close)

    async def _hold(self, manager: Any) -> None:
        async with manager as env:
            if self._opened.set_running_or_notify_cancel():
                self._opened.set_result(env)
                await asyncio.wrap_future(self._released)

    async def _read(self, keep: Callable[[Any], Any]) -> Any:
        read, env = self._environment.read, self._context.given["env"]
        assert read is not None

        async def on_its_loop() -> Any:
            return await state if inspect.isawaitable(state := read(env)) else state

        return keep(await self._run(partial(read, env) if self._holder is None else on_its_loop))

    async def _guarded(self, doing: str, work: Callable[[], Awaitable[Any]]) -> Any:
        try:
            async with self._context.harness_time("environment"):
                return await work()
        except OutOfTime as error:
            raise HarnessError("environment", f"{doing} {error}") from error
        except Exception as error:
            raise HarnessError("environment", f"{doing} raised {describe(error)}") from error

    async def _run(self, fn: Callable[..., Any], *args: Any, thread: Runner | None = None) -> Any:
        call = Call(self._context.trace.label, timed=False)
        return await perform(call, partial(fn, *args), copy_context(), thread or self._thread)

    def _warning(self, why: str) -> str:
        return f"The environment of {self._context.case.name!r} could not be closed: {why}"
