"""`@traced` and `record_step`: how plain code reports its steps."""

import inspect
from asyncio import CancelledError
from collections.abc import Callable
from contextlib import aclosing, closing
from functools import partial, wraps
from typing import Any, Self, TypeVar, get_args, overload

from evalflow.core.calls import cancelled
from evalflow.core.errors import ConfigError, choices, describe
from evalflow.core.signatures import TRACED_MARK
from evalflow.core.step import Step, StepKind
from evalflow.core.values import snapshot
from evalflow.tracing.observed import UNFINISHED, ObservedStep, Observer
from evalflow.tracing.trace import current_trace, note_stray, note_watched_tools

F = TypeVar("F", bound=Callable[..., Any])


def record_step(
    name: str | Step,
    *,
    kind: StepKind = "tool",
    args: Any = None,
    output: Any = None,
    error: str | BaseException | None = None,
    seconds: float | None = None,
) -> None:
    """Add a step that has happened to the running attempt. Outside a run it does nothing.

    Args:
        name: The step's name, or a whole `Step`, in which case the other arguments are not used.
        kind: `"tool"`, `"llm"` for a model call, or `"step"` for anything else.
        args: Its arguments, usually as a dict by name.
        output: What it returned.
        error: Why it failed or was denied, as text or an exception.
        seconds: How long it took.

    Example:
        record_step("refund", args={"order": "A1"}, error="denied: over the limit")
    """
    if (trace := current_trace.get()) is None:
        note_stray(name.name if isinstance(name, Step) else name)
        return
    if not isinstance(name, Step):
        why = describe(error) if isinstance(error, BaseException) else error
        name = Step(kind=kind, name=name, args=args, output=output, error=why, seconds=seconds)
    trace.report(Observer.TRACED, name)


@overload
def traced(fn: F, /, *, name: str | None = None, kind: StepKind = "tool") -> F: ...
@overload
def traced(*, name: str | None = None, kind: StepKind = "tool") -> Callable[[F], F]: ...
def traced(fn: Any = None, /, *, name: str | None = None, kind: StepKind = "tool") -> Any:
    """Record each call of a function as a step, with its arguments, result and error.

    Outside a run the function behaves as before. On the subject itself, this records no step, but
    states that its tools are traced, so an attempt that calls none has no steps, not unknown ones.

    Args:
        fn: A sync or async function, method or generator function.
        name: The step's name. By default, the function's.
        kind: `"tool"`, `"llm"` for a model call, or `"step"` for anything else.

    Returns:
        The wrapped function or, without `fn`, a decorator.

    Example:
        @traced
        def refund(order: str, amount: float) -> str: ...
    """
    if kind not in get_args(StepKind):
        raise ConfigError(f"traced has no kind {kind!r}. {choices(str(kind), get_args(StepKind))}")
    if fn is None:
        return partial(traced, name=name, kind=kind)
    if isinstance(fn, staticmethod | classmethod):
        return type(fn)(traced(fn.__func__, name=name, kind=kind))
    if not callable(fn):
        raise ConfigError(
            f"traced takes a function, not {fn!r}. Write @traced(name=...) to name it."
        )
    name = name or getattr(getattr(fn, "func", fn), "__name__", type(fn).__name__)
    wrapper = wraps(fn)(_wrap(fn, partial(_watch, fn, Step(kind=kind, name=name))))
    setattr(wrapper, TRACED_MARK, fn)
    if kind != "llm":
        note_watched_tools(wrapper, [name])
    return wrapper


def by_name(fn: Callable[..., Any], arguments: dict[str, Any]) -> dict[str, Any]:
    """Bound arguments as a step's: without `self` or `cls`, and with `**kwargs` spread out."""
    named = dict(arguments)
    for place, parameter in enumerate(inspect.signature(fn).parameters.values()):
        if place == 0 and parameter.name in ("self", "cls"):
            named.pop(parameter.name, None)
        elif parameter.kind is parameter.VAR_KEYWORD:
            named |= named.pop(parameter.name, {})
    return {name: snapshot(value) for name, value in named.items()}


def _arguments(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        return by_name(fn, inspect.signature(fn).bind(*args, **kwargs).arguments)
    except (TypeError, ValueError):  # no signature, or a wrong call that is about to raise
        return snapshot({"args": args, **kwargs} if args else kwargs)


class _TracedCall:
    """One call in progress. Leaving the `with` ends its step, unless it returned a coroutine."""

    def __init__(self, seen: ObservedStep | None) -> None:
        self._seen = seen
        self.output: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if self._seen is None:
            return
        why = None
        if isinstance(error, CancelledError):
            why = UNFINISHED if cancelled() else "was cancelled"
        elif error is not None and not isinstance(error, GeneratorExit):
            why = describe(error)
        self._seen.finish(output=snapshot(self.output), error=why)

    def returned(self, value: Any) -> Any:
        """A sync wrapper around async code returns before the work is done."""
        if self._seen is not None and inspect.iscoroutine(value):
            rest, self._seen = _TracedCall(self._seen), None
            return rest._awaited(value)
        self.output = value
        return value

    def yielded(self, item: Any) -> Any:
        if self._seen is not None:
            self.output = self.output or []
            self.output.append(item)
        return item

    async def _awaited(self, coroutine: Any) -> Any:
        with self:
            return self.returned(await coroutine)


def _watch(fn: Any, step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _TracedCall:
    trace = current_trace.get()
    if trace is None:
        note_stray(step.name)
        return _TracedCall(None)
    if trace.entry is fn:
        trace.entry = None
        return _TracedCall(None)
    step = step.model_copy(update={"args": _arguments(fn, args, kwargs)})
    return _TracedCall(trace.begin(Observer.TRACED, step))


def _wrap(fn: Any, watch: Callable[..., _TracedCall]) -> Callable[..., Any]:
    """A wrapper that is async or a generator if `fn` is, because agent frameworks check that."""

    def function(*args: Any, **kwargs: Any) -> Any:
        with watch(args, kwargs) as call:
            return call.returned(fn(*args, **kwargs))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        with watch(args, kwargs) as call:
            return call.returned(await fn(*args, **kwargs))

    def generator(*args: Any, **kwargs: Any) -> Any:
        with watch(args, kwargs) as call, closing(fn(*args, **kwargs)) as items:
            resume, given = items.send, None
            while True:
                try:
                    item = resume(given)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, given = items.send, (yield call.yielded(item))
                except Exception as thrown:
                    resume, given = items.throw, thrown

    async def async_generator(*args: Any, **kwargs: Any) -> Any:
        with watch(args, kwargs) as call:
            async with aclosing(fn(*args, **kwargs)) as items:
                resume, given = items.asend, None
                while True:
                    try:
                        item = await resume(given)
                    except StopAsyncIteration:
                        return
                    try:
                        resume, given = items.asend, (yield call.yielded(item))
                    except Exception as thrown:
                        resume, given = items.athrow, thrown

    if inspect.isasyncgenfunction(fn):
        return async_generator
    if inspect.isgeneratorfunction(fn):
        return generator
    return coroutine if inspect.iscoroutinefunction(fn) else function
