"""Subjects made of agent objects, and the event streams from which their steps are read."""

import asyncio
import inspect
import operator
import threading
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from typing import Any

from evalflow.core.attempt import Reply
from evalflow.core.calls import OneThread, in_thread, ordinary
from evalflow.core.errors import ConfigError
from evalflow.core.signatures import accepts, fits, name_of, wanted
from evalflow.core.step import Step
from evalflow.core.values import snapshot
from evalflow.subjects.base import (
    FunctionSubject,
    Subject,
    get_reply,
    note_yielded,
    read_reply,
    supplied,
)
from evalflow.subjects.context import current_context
from evalflow.subjects.frameworks import is_tool_runner, new_session
from evalflow.tracing.observed import Observer
from evalflow.tracing.trace import Trace, current_trace

# Waits are counted in ticks of the agent's own loop, so that they stretch when it is busy.
_TICK = 0.005
_BEFORE_SEND = 4
_AFTER_SEND = 40
_FOR_ABANDONED_SEND = 1000

_shared: dict[int, "Stream"] = {}
_closing: set[asyncio.Task[None]] = set()
"""Agents that are being closed. The event loop keeps only weak references to tasks."""


def has_stream(agent: Any) -> bool:
    """Whether it has `stream()` for its steps. One with arguments sends a message instead."""
    return accepts(getattr(agent, "stream", None), 0)


def shared_stream(agent: Any) -> "Stream":
    """One `Stream` for each agent, or a reader left by an earlier run would take the steps."""
    return _shared.setdefault(id(agent), Stream(agent, used=True))


class Stream:
    """Reads an agent's `stream()` around each `send`, and keeps the steps that this one caused.

    A stream may be live, and wait for steps, or a log that ends with the steps taken so far.
    """

    def __init__(self, agent: Any, *, used: bool) -> None:
        self._agent = agent
        self._used = used
        """The agent has had a `send`, so steps that come before the next one are old."""
        self._reader: _Reader | None = None
        self._last: Trace | None = None
        self._busy = False
        self._log: list[Step] = []
        self._log_restarts = False

    async def during(self, send: Callable[[], Awaitable[Reply]], trace: Trace) -> Reply:
        """Await `send()`, and give the trace the steps that it causes."""
        await self._wait_for_last(trace)
        used, self._used = self._used, True
        trace.observed = trace.streamed = True
        try:
            reader = await self._open(trace)
            await reader.settle(trace, _BEFORE_SEND)
            is_log, before = reader.ended, reader.steps.copy() if used else []
            if not is_log:
                reader.pass_on(trace, skip=len(before))
            rest = partial(self._read_log, before) if is_log else partial(_read_rest, reader)
            try:
                reply = await send()
            except Exception:
                with suppress(Exception):
                    await rest(trace, _AFTER_SEND)
                raise
            # A `send` that returns nothing has only started the work, which the stream finishes.
            last = await rest(trace, None if reply.output is None else _AFTER_SEND)
            return read_reply(last, trace) if reply.output is None and last is not None else reply
        finally:
            self._busy = False
            if self._reader is not None:
                self._reader.leave()

    async def _wait_for_last(self, trace: Trace) -> None:
        for _ in range(_FOR_ABANDONED_SEND):
            if not self._busy and not (self._last and self._last.running):
                self._last, self._busy = trace, True
                return
            await asyncio.sleep(_TICK)
        raise RuntimeError(
            "the agent is still busy with an earlier case, whose steps would mix with this one's; "
            "use per_attempt() to make an agent for each attempt"
        )

    async def _open(self, trace: Trace) -> "_Reader":
        if self._reader is None or not self._reader.resume():
            self._reader = _Reader(await trace.run(self._agent.stream, timed=False), trace)
        return self._reader

    async def _read_log(self, before: list[Step], trace: Trace, ticks: int | None) -> Any:
        reader = await self._open(trace)
        if not before:
            reader.pass_on(trace)
        await reader.settle(trace, ticks)
        if before:
            reader.pass_on(trace, skip=self._repeated(before, reader.steps))
        self._log = reader.steps
        return reader.other

    def _repeated(self, before: list[Step], after: list[Step]) -> int:
        """How many of a log's steps were there before. Some logs grow, and some start again."""
        start = after[: len(before)]
        if _identical(start, before):
            return len(before)
        self._log_restarts |= start != before or not self._log or _identical(before, self._log)
        if not self._log_restarts:
            raise RuntimeError(
                "cannot tell whether stream() repeats the steps of an earlier send() or the agent "
                "took them again; have it yield each step once"
            )
        return 0


async def _read_rest(reader: "_Reader", trace: Trace, ticks: int | None) -> Any:
    await reader.settle(trace, ticks)
    return reader.other


def _identical(one: list[Step], other: list[Step]) -> bool:
    return len(one) == len(other) and all(map(operator.is_, one, other))


class _Reader:
    """One pass over a stream, in the background."""

    def __init__(self, items: Any, trace: Trace) -> None:
        self.steps: list[Step] = []
        self.other: Any = None
        """The last value that was not a step."""
        self._unchecked: list[Any] = []
        self.ended = False
        self._started = self._left = False
        self._error: Exception | None = None
        self._trace: Trace | None = None
        self._task: asyncio.Task[Any] | None = None
        self._reading: asyncio.Task[Any] | None = None
        """The task on the agent's loop that `_task`, on the engine's, waits for."""
        self._lock = threading.Lock()
        if getattr(items, "ag_frame", getattr(items, "gi_frame", True)) is None:
            raise TypeError("stream() returned a finished generator; return a new one each time")
        if isinstance(items, AsyncIterable):
            self._task = asyncio.create_task(trace.run(self._read_async, items, timed=False))
        elif isinstance(items, Iterable):
            context = copy_context()
            context.run(current_trace.set, trace)
            in_thread(partial(context.run, self._read, items))
        else:
            raise TypeError(f"stream() must yield Steps, but it returned {name_of(items)}")

    def pass_on(self, trace: Trace, skip: int = 0) -> None:
        with self._lock:
            self._trace = trace
            while self._unchecked:
                note_yielded(self._unchecked.pop(), trace)
            for step in self.steps[skip:]:
                trace.report(Observer.STREAM, step)

    async def settle(self, trace: Trace, ticks: int | None) -> None:
        """Wait until it ends or yields no step for `ticks`. With `None`, only its end will do."""
        await trace.run(self._quiet, ticks, timed=ticks is None)
        if self._error is not None:
            raise self._error

    def leave(self) -> None:
        with self._lock:
            self._trace, self._left = None, True
        # Cancelling `_task` would be reported as a timeout caused by a blocked loop.
        if self._reading is not None and not self.ended:
            self._reading.get_loop().call_soon_threadsafe(self._reading.cancel)

    def resume(self) -> bool:
        """A thread that waits for a step cannot be stopped, so it serves the next `send` too."""
        with self._lock:
            if self.ended or self._task is not None:
                return False
            self.steps, self.other, self._left = [], None, False
            return True

    async def _quiet(self, ticks: int | None) -> None:
        silent = 0
        while not self.ended and silent != ticks:
            seen = len(self.steps)
            await asyncio.sleep(_TICK)
            silent = silent + 1 if self._started and len(self.steps) == seen else 0

    def _take(self, item: Any) -> bool:
        with self._lock:
            if self._left:
                self.ended = True
                return False
            if isinstance(item, Step):
                self.steps.append(item)
            else:
                self.other = item
            if self._trace is not None:
                note_yielded(item, self._trace)
            elif not isinstance(item, Step):
                self._unchecked.append(item)
            return True

    def _read(self, items: Iterable[Any]) -> None:
        self._started = True
        try:
            all(map(self._take, items))
        except BaseException as error:
            self._error = ordinary(error)
        self.ended = True

    async def _read_async(self, items: AsyncIterable[Any]) -> None:
        self._started, self._reading = True, asyncio.current_task()
        if self._left:
            return
        try:
            async for item in items:
                if not self._take(item):
                    break
        except BaseException as error:
            self._error = ordinary(error)
        self.ended = True


def is_agent(obj: Any) -> bool:
    return callable(getattr(obj, "send", None))


def per_attempt(factory: Callable[..., Any]) -> Subject:
    """Make a subject that builds a new agent for each attempt, so that cases share no state.

    Args:
        factory: A class, or a sync or async function, that requires no arguments but `env` and
            `case`. It returns an object with `send(input)`, a function of the input, or an agent
            from a supported framework.

    Returns:
        The subject. It calls the agent's `aclose()` or `close()` after each attempt.

    Raises:
        ConfigError: If `factory` requires other arguments.

    Example:
        per_attempt(lambda: Support(tone="warm"))
    """
    return FreshAgent(checked_factory(factory, "per_attempt"))


class SharedAgent(Subject):
    """One agent for every case."""

    def __init__(self, agent: Any) -> None:
        self.source, self._send = agent, agent.send
        self._stream = shared_stream(agent) if has_stream(agent) else None
        self.exclusive = self._stream is not None
        self.needs_environment = "env" in wanted(agent.send, 1)

    async def respond(self, input: Any, trace: Trace) -> Reply:
        send = partial(get_reply, self._send, input, trace)
        return await (self._stream.during(send, trace) if self._stream else send())


class _FrameworkAgent(Subject):
    """Another framework's agent. Each attempt is a new conversation with it."""

    def __init__(self, agent: Any) -> None:
        self.source = agent

    async def respond(self, input: Any, trace: Trace) -> Reply:
        return await get_reply(new_session(self.source).send, input, trace)


class FreshAgent(Subject):
    """A new agent for each attempt."""

    def __init__(self, factory: Callable[..., Any]) -> None:
        self.source = self.factory = factory
        self.needs_environment = "env" in wanted(factory, 0)

    async def respond(self, input: Any, trace: Trace) -> Reply:
        async with self.session(trace) as send:
            return await send(input)

    @asynccontextmanager
    async def session(self, trace: Trace) -> AsyncIterator[Callable[[Any], Awaitable[Reply]]]:
        """Make an agent, yield a function that gets its reply to a message, and close it."""
        async with self._agent(trace) as (agent, thread):
            agent = new_session(agent) or agent
            fn = agent.send if is_agent(agent) else agent
            if not fits(fn, 1):
                raise TypeError(
                    f"{name_of(self.factory)} must return an object with send(input) or a "
                    f"function of the input, not {name_of(agent)}"
                )
            stream = Stream(agent, used=False) if has_stream(agent) else None

            async def send(message: Any) -> Reply:
                reply = partial(get_reply, fn, message, trace, thread)
                given = await (stream.during(reply, trace) if stream else reply())
                # The next message, or closing the agent, may change what the output holds.
                return replace(given, output=snapshot(given.output, objects=True))

            yield send

    @asynccontextmanager
    async def _agent(self, trace: Trace) -> AsyncIterator[tuple[Any, OneThread]]:
        # An agent is built where it will be used: on its loop, or on a thread of its own.
        on_loop = inspect.iscoroutinefunction(getattr(self.factory, "send", None))
        make, context = supplied(self.factory, 0), current_context.get()
        shared = context.thread if context else None
        thread, agent, given_up = shared or OneThread(), None, False
        try:
            job = partial(_on_loop, make) if on_loop else make
            agent = await trace.run(job, timed=False, thread=thread)
            yield agent, thread
        except asyncio.CancelledError:
            given_up = True
            raise
        finally:
            closing = asyncio.create_task(_close(agent, trace, thread))
            _closing.add(closing)
            closing.add_done_callback(_closing.discard)
            if shared is None:
                closing.add_done_callback(lambda _: thread.release())
            if not given_up:
                await asyncio.shield(closing)


async def _on_loop(make: Callable[[], Any]) -> Any:
    return make()


async def _close(agent: Any, trace: Trace, thread: OneThread) -> None:
    close: Any = getattr(agent, "aclose", None) or getattr(agent, "close", None)
    if accepts(close, 0):
        with suppress(Exception):  # the attempt's own result or error is what matters
            await trace.run(close, timed=False, thread=thread)


def checked_factory(factory: Any, wrapper: str) -> Callable[..., Any]:
    if isinstance(factory, FreshAgent):
        return factory.factory
    if not fits(factory, 0) or (is_agent(factory) and not isinstance(factory, type)):
        raise ConfigError(
            f"A new agent is made for each attempt, and {name_of(factory)} cannot make one "
            f"without arguments other than `env` and `case`. Write {wrapper}(lambda: MyAgent(...))."
        )
    return factory  # type: ignore[no-any-return]


def adapt(obj: Any) -> Subject:
    """Turn what was given as `subject=` into a `Subject`, or say what to pass instead."""
    if isinstance(obj, Subject):
        return obj
    if inspect.iscoroutine(obj) or inspect.isgenerator(obj) or inspect.isasyncgen(obj):
        raise ConfigError(
            f"subject is the result of calling {name_of(obj)}(). Pass the function itself."
        )
    if new_session(obj) is not None:
        return _FrameworkAgent(obj)
    if is_tool_runner(obj):
        raise ConfigError(
            "A tool runner serves one conversation. Pass a function that makes one for each input: "
            "subject=lambda text: client.beta.messages.tool_runner(...)."
        )
    if is_agent(obj):
        if isinstance(obj, type):
            return per_attempt(obj)
        if not fits(obj.send, 1):
            raise ConfigError(
                f"subject's {type(obj).__name__}.send must take one argument, the case's input."
            )
        return SharedAgent(obj)
    if fits(obj, 1):
        return FunctionSubject(obj)
    if callable(obj):
        raise ConfigError(
            f"subject must take one argument, the case's input, and {name_of(obj)} cannot. "
            + (
                "If it makes an agent, pass it to per_attempt()."
                if accepts(obj, 0)
                else "Wrap it in a function that supplies the others."
            )
        )
    raise ConfigError(
        f"subject must be a function or an object with send(input), not {name_of(obj)}. "
        + (
            "For a URL, use http_subject(url)."
            if isinstance(obj, str)
            else "Wrap it in a function that takes the case's input and returns the output."
        )
    )
