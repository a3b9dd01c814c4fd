"""The `Subject` interface, the subject made of a plain function, and the checks on its output."""

import dataclasses
import inspect
import re
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Callable,
    Generator,
    Iterable,
    Iterator,
    Mapping,
    MappingView,
    Set,
)
from concurrent.futures import Future
from contextlib import aclosing, closing
from dataclasses import replace
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from evalflow.core.attempt import Reply
from evalflow.core.calls import Runner, cancelled, in_thread
from evalflow.core.errors import describe
from evalflow.core.signatures import is_instance, name_of, traced_function, wanted
from evalflow.core.step import Step
from evalflow.core.usage import Usage
from evalflow.core.values import SCALARS, is_built_in, is_dataclass_instance, preview, shorten
from evalflow.subjects.context import HarnessError, current_context
from evalflow.subjects.frameworks import finish_tool_runner, is_tool_runner
from evalflow.subjects.users import Simulator
from evalflow.tracing.observed import Observer
from evalflow.tracing.trace import Trace
from evalflow.tracing.watchers import watching

_TOOL_EVENT = re.compile(r"(?<![a-z])(tool|function_call)|Tool")


class Subject(ABC):
    """The thing under test, in the form that evalflow calls it.

    `http_subject`, `per_attempt` and `conversation` return one. You do not have to make one
    yourself: `Evaluation(subject=)` also takes a function, an object with `send(input)`, a Prefect
    flow, or an agent from a supported framework. Use this class to annotate code that builds
    subjects.

    Example:
        def deployed(host: str) -> Subject:
            return http_subject(f"https://{host}.example.com/chat")
    """

    source: object
    """The user's own object, for fingerprints."""
    secrets: tuple[str, ...] = ()
    """Values that must reach no report or log."""
    exclusive: bool = False
    """Attempts must run one at a time, or their steps would mix."""
    needs_environment: bool = False
    """Its function or factory has a required parameter `env`."""
    simulator: Simulator | None = None
    """The model that plays the user, in a conversation that has one."""

    async def call(self, input: Any, trace: Trace) -> Reply:
        """Run one try, and return a checked reply with all the steps and usage that were seen.

        Args:
            input: The case's input.
            trace: Collects the steps and usage. It keeps them if the try fails or times out.
        """
        with watching(trace):
            reply = await self.respond(input, trace)
        check_output(reply.output)
        context = trace.context if reply.context is None else reply.context
        return replace(reply, steps=trace.steps(), usage=trace.usage(), context=context)

    @abstractmethod
    async def respond(self, input: Any, trace: Trace) -> Reply:
        """Run the user's code, leaving its steps and usage in the trace.

        Args:
            input: The case's input.
            trace: Where to record the steps and usage.
        """


class FunctionSubject(Subject):
    def __init__(self, fn: Callable[..., Any]) -> None:
        self.source = self._fn = fn
        self.needs_environment = "env" in wanted(fn, 1)

    async def respond(self, input: Any, trace: Trace) -> Reply:
        return await get_reply(self._fn, input, trace)


def supplied(fn: Callable[..., Any], count: int) -> Callable[..., Any]:
    """The function with the `env` and `case` that it requires after its first `count` arguments."""
    given = context.given if (context := current_context.get()) else {}
    names = wanted(fn, count, through_decorators="env" in given)
    if "env" in names and "env" not in given:
        raise HarnessError("environment", f"{name_of(fn)} takes `env`; give environment=")
    if context and "case" in names:
        context.hand_over_case()
    return partial(fn, **{name: given[name] for name in names}) if names else fn


async def get_reply(
    fn: Callable[..., Any], input: Any, trace: Trace, thread: Runner | None = None
) -> Reply:
    """Call a function or generator function, and read what it gives."""
    context = current_context.get()
    fn, thread = supplied(fn, 1), thread or (context and context.thread) or in_thread
    if entry := traced_function(fn):
        trace.entry, trace.observed = entry, True
    returned = await trace.run(fn, input, thread=thread)
    if is_tool_runner(returned):
        returned = await finish_tool_runner(returned, trace, thread)
    elif inspect.isasyncgen(returned):
        returned = await trace.run(_drain_async, returned, trace)
    elif inspect.isgenerator(returned):
        returned = await trace.run(_drain, returned, trace, thread=thread)
    return read_reply(returned, trace)


def read_reply(returned: object, trace: Trace) -> Reply:
    """Check what a subject returned, and move its steps and usage to the trace."""
    if not isinstance(returned, Reply):
        return Reply(returned)
    if (steps := _checked(returned, "steps")) is not None:
        trace.observed = trace.stated = True
        for step in steps:
            trace.report(Observer.REPLY, step)
    if (usage := _checked(returned, "usage")) is not None:
        trace.stated_usage[trace.turn] = usage
    return Reply(
        returned.output,
        context=_checked(returned, "context"),
        retrieved_refs=_checked(returned, "retrieved_refs"),
    )


@cache
def _shape(field: str) -> tuple[TypeAdapter[Any], str]:
    if field == "steps":
        return TypeAdapter(list[Step]), "a list of Steps, dicts or names"
    if field == "usage":
        return TypeAdapter(Usage), "a Usage, a dict of its fields, or an SDK's usage object"
    return TypeAdapter(list[str]), "a list of texts"


def _checked(reply: Reply, field: str) -> Any:
    if (value := getattr(reply, field)) is None:
        return None
    shape, expected = _shape(field)
    try:
        return shape.validate_python(value)
    except ValidationError as error:
        fault = error.errors()[0]
        place = "".join(f"[{part!r}]" for part in fault["loc"])
        raise TypeError(
            f"Reply.{field} must be {expected}, but {field}{place} is "
            f"{preview(fault['input'])}: {fault['msg']}"
        ) from None


def note_yielded(item: object, trace: Trace) -> None:
    """Record a step or a text. Anything else that looks like a call makes the steps unreliable."""
    if isinstance(item, Step):
        trace.report(Observer.STREAM, item)
    elif isinstance(item, str):
        trace.add_streamed(item)
    if isinstance(item, Step | str | Reply):
        return
    fields = item if isinstance(item, Mapping) else getattr(item, "__dict__", {})
    labels = [type(item).__name__, *(fields.get(key) for key in ("type", "event", "kind", "name"))]
    labels += (
        key for key, value in fields.items() if isinstance(value, str | list | dict) and value
    )
    named_call = "name" in fields and not fields.keys().isdisjoint({"args", "arguments", "input"})
    if named_call or any(isinstance(label, str) and _TOOL_EVENT.search(label) for label in labels):
        trace.mark_unreliable(
            f"the subject yielded {preview(item)}, which looks like a tool call but is not a Step: "
            "yield Step(name=..., args=...) for each call"
        )


async def _drain_async(items: AsyncGenerator[Any], trace: Trace) -> Any:
    trace.observed, output = True, None
    async with aclosing(items):
        async for item in items:
            note_yielded(item, trace)
            output = output if isinstance(item, Step) else item
            if cancelled():  # it may never await, and so never see the cancellation
                break
    return output


def _drain(items: Generator[Any, None, Any], trace: Trace) -> Any:
    trace.observed, output = True, None
    with closing(items):
        while not cancelled():
            try:
                item = next(items)
            except StopIteration as stop:
                return output if stop.value is None else stop.value
            note_yielded(item, trace)
            output = output if isinstance(item, Step) else item
    return output


def check_output(output: object, name: str = "output") -> None:
    """Raise `TypeError` if an output is, or holds, an error or work that has not finished.

    The text of such an object says nothing about the answer, so a ban would pass it.
    """
    if is_built_in(output):
        return
    waiting: list[tuple[tuple[Any, ...], Any]] = [((), output)]
    seen: dict[int, object] = {}  # holds each value, so that its id is not reused
    while waiting:
        keys, value = waiting.pop()
        if type(value) in SCALARS or id(value) in seen:
            continue
        seen[id(value)] = value
        if problem := _problem(value):
            path = "".join(f"[{preview(key, 40)}]" for key in keys)
            place = f"{name}{shorten(path, 80)}" if path else f"the {name}"
            raise TypeError(f"{place} is {problem}")
        for key, item in _contents(value):
            if type(item) not in SCALARS:
                waiting.append(((*keys[:30], key), item))  # more keys would not be shown


def _problem(value: Any) -> str | None:
    if type(value) in (dict, list):
        return None
    if isinstance(value, BaseException):
        return f"an exception, not an answer: {shorten(describe(value), 200)}"
    if isinstance(value, Future) or is_instance(value, "prefect", "PrefectFuture"):
        return "a future; return its .result()"
    if is_instance(value, "prefect", "State") and not value.is_completed():
        return f"a Prefect state that is {value.name}: {shorten(value.message or 'no result', 200)}"
    if is_instance(value, "agents", "RunResultStreaming") and not value.is_complete:
        return "a run that has not finished; read its stream_events(), and return its final_output"
    if inspect.isawaitable(value):
        return f"a {type(value).__name__} that was not awaited; await it, and return its result"
    if isinstance(value, Iterator | AsyncIterator):
        return f"a {type(value).__name__} that was not read; return its items as text or a list"
    return None


def _contents(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, list | tuple | deque | Set | MappingView):
        return enumerate(value)  # type: ignore[arg-type]
    if isinstance(value, BaseModel | SimpleNamespace):
        return vars(value).items()
    if is_dataclass_instance(value):
        shown = (field.name for field in dataclasses.fields(value) if field.repr)
        return ((name, getattr(value, name, None)) for name in shown)
    return ()
