"""`Trace`: the steps and usage seen during one try of a subject, and whether any were missed."""

import math
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import partial
from itertools import groupby, islice
from operator import itemgetter
from typing import Any
from weakref import WeakKeyDictionary

from evalflow.core.calls import Call, Runner, Stall, current_call, in_thread, perform
from evalflow.core.errors import describe
from evalflow.core.step import Step
from evalflow.core.usage import Usage, total, unknown_cost
from evalflow.core.values import snapshot
from evalflow.tracing.messages import ToolCall, read_calls
from evalflow.tracing.observed import (
    UNFINISHED,
    ModelCall,
    ObservedStep,
    Observer,
    current_turn,
    is_same_request,
    match_requests,
    merge,
    tools_served,
    with_result_error,
)
from evalflow.tracing.spans import call_part

_FIX = (
    "mark every tool with @traced, under the name that the model calls, "
    "return Reply(output, steps=steps_from_messages(messages)), "
    "or turn on your framework's tool spans (Pydantic AI: agent.instrument = True)"
)
_NO_CHAT = "no request for a reply was seen, so it may have gone through another client"
_FULL_REPORTERS = (Observer.FRAMEWORK, Observer.STREAM)


class Trace:
    """Collects the steps and usage of one try. Any thread may write to it or read it."""

    def __init__(self, label: str = "") -> None:
        self.label = label
        """Names the attempt if its code blocks the event loop."""
        self.observed = False
        """The tools are being watched, so an empty list of steps means that none was called."""
        self.stated = False
        """The subject listed its steps in a `Reply`, so they are taken to be complete."""
        self.covered = False
        """A framework reports every tool call, so a tool need not be `@traced` to be seen."""
        self.streamed = False
        """The agent has a `stream()`, which also covers the steps that its own threads take."""
        self.entry: object = None
        """The `@traced` function about to be called as the subject, which is not its own step."""
        self.stated_usage: dict[int, Usage] = {}
        """From the subject's replies, by turn. It replaces the measured usage of that turn."""
        self.requests: deque[ToolCall] = deque(maxlen=1000)
        """The latest tool calls that models asked for."""
        self.watched_tools: set[str] = set()
        """Tools whose every call is seen: `@traced` ones, and those of MCP servers."""
        self.context: list[str] | None = None
        """The texts that retrievers found."""
        self.turn = 0
        """The index of the conversation's current turn."""
        self._observed_steps: dict[ObservedStep, int] = {}
        """Each observed step, with the turn in which it began."""
        self._chunks: list[tuple[int, str]] = []
        self._announced: dict[str, ObservedStep] = {}
        self._calls: list[Call] = []
        self._totals: defaultdict[int, list[tuple[Usage, float, float]]] = defaultdict(list)
        self._no_cost: dict[int, str] = {}
        self._lost: str | None = None
        self._doubt: str | None = None

    def steps(self) -> list[Step] | None:
        """The steps so far, in the order they started. `None` if tool calls may be missing."""
        steps, unseen = self._matched()
        if self._why_incomplete(steps, unseen):
            return None
        # A bare request with no tools says nothing of what the code around it did.
        shown = (s.observer is not Observer.CLIENT or _could_call(s.model) for s in steps)
        return [seen.step for seen in steps] if self.observed or any(shown) else None

    def steps_of_turn(self, turn: int) -> list[Step]:
        """The steps that began in one turn. They are complete only if `steps()` is."""
        return [seen.step for seen in self._matched(turn)[0]]

    @property
    def sees_all_tools(self) -> bool:
        """Whether the steps come from a source that shows a call of any tool, traced or not."""
        if self.stated or self.covered or self.streamed:
            return True
        reports = self._observed_steps.copy()
        if any(s.model is None and s.observer in _FULL_REPORTERS for s in reports):
            return True
        calls = [s.model for s in merge(s for s in reports if s.model) if not _has_failed(s)]
        shown = all(call and call.asked is not None for call in calls)
        return shown and any(call and call.is_step and _could_call(call) for call in calls)

    def known_tools(self) -> list[str]:
        """The tools that the subject is known to have. A call of any of them would be seen."""
        models = (seen.model for seen in self._observed_steps.copy() if seen.model)
        offered = (name for model in models for name in model.offered or ())
        return sorted(self.watched_tools.union(offered if self.sees_all_tools else ()))

    def add_context(self, texts: Iterable[str]) -> None:
        """Record what a retriever found. Nested retrievers report the same texts."""
        self.context = list(dict.fromkeys([*(self.context or ()), *texts]))

    def read_results(self, prompt: Sequence[Any]) -> None:
        """Settle the earlier requests whose results a new prompt gives to the model."""
        waiting = [call for call in self.requests.copy() if not call.settled and call.step.name]
        if not (waiting and prompt):
            return
        calls: list[ToolCall] = []
        try:
            calls = read_calls(current_turn(prompt))
        except ValueError:  # the provider keeps the conversation, and is sent only the results
            parts = {c.id: call_part(c.id, c.step.name, c.step.args) for c in waiting}
            with suppress(ValueError):
                calls = read_calls([{"role": "assistant", "content": [*parts.values()]}, *prompt])
        for request in waiting:
            same = (call for call in reversed(calls) if is_same_request(call, request))
            if not ((call := next(same, None)) and call.settled):
                continue
            # A call of a watched tool is seen for itself. Without one, this may be a refusal.
            if call.step.error or call.step.name not in self.watched_tools:
                request.step, request.settled = call.step, True

    def add_streamed(self, chunk: str) -> None:
        """Record a text that the subject yielded."""
        self._chunks.append((self.turn, chunk))

    def streamed_text(self, besides: object) -> str | None:
        """The yielded texts, a paragraph for each turn. `None` if that only repeats `besides`."""
        turns = groupby(self._chunks.copy(), key=itemgetter(0))
        text = "\n\n".join("".join(chunk for _, chunk in chunks) for _, chunks in turns)
        return None if not text or (isinstance(besides, str) and text == besides) else text

    @property
    def why_no_steps(self) -> str | None:
        """Why `steps()` is `None`, with the fix. `None` if nothing was seen at all."""
        return self._why_incomplete(*self._matched())

    def usage(self, *, cut_short: bool = False) -> Usage | None:
        """The tokens and cost so far. One model call with unknown usage makes the cost unknown.

        With `cut_short`, for a try that failed, a call that was left unfinished is not counted.
        """
        turns = {*self._observed_steps.copy().values(), *self.stated_usage, *self._no_cost}
        turns.update(self._totals.copy())
        return total(self._usage_of_turn(turn, cut_short) for turn in sorted(turns))

    def add_total(self, usage: Usage, started: float, ended: float) -> None:
        """Record an agent's usage, which may be the sum of model calls that were seen too."""
        self._totals[self.turn].append((usage, started, ended))

    @property
    def seconds(self) -> float:
        """The subject's own time, up to now if it is still running."""
        return sum((call.seconds for call in self._calls if call.timed), 0.0)

    @property
    def stall(self) -> Stall | None:
        """Who blocked the event loop, if that is why a cancelled subject had not finished."""
        return next((call.stall for call in self._calls if call.stall), None)

    @property
    def running(self) -> bool:
        """Whether the subject's code is still running, as it may be after a timeout."""
        return any(call.timed and call.started and not call.ended for call in self._calls)

    async def run(
        self, fn: Callable[..., Any], *args: Any, timed: bool = True, thread: Runner = in_thread
    ) -> Any:
        """Call user code as `call_user` does, and record its steps here."""
        call, context = Call(self.label, timed=timed), copy_context()
        self._calls.append(call)
        context.run(current_trace.set, self)
        return await perform(call, partial(fn, *args), context, thread)

    @contextmanager
    def in_progress(self) -> Iterator[None]:
        """Mark the attempt as running, so that `note_stray` can tell it of a lost step."""
        _in_progress[self] = threading.get_ident()
        self.watched_tools |= _all_watched_tools()
        try:
            yield
        finally:
            self.watched_tools |= _all_watched_tools()
            del _in_progress[self]

    def begin(
        self,
        observer: Observer,
        step: Step,
        *,
        library: str = "",
        model: ModelCall | None = None,
        call_id: str | None = None,
    ) -> ObservedStep:
        """Record that a step starts now. The observer calls `finish` on the result."""
        self.withdraw(call_id)
        seen = ObservedStep(observer, step, live=True, library=library, model=model)
        self._add_new(seen)
        return seen

    def report(self, observer: Observer, step: Step, *, call_id: str | None = None) -> None:
        """Record a step after the fact. A later `begin` with the same `call_id` replaces it."""
        seen = ObservedStep(observer, with_result_error(snapshot(step)), live=False)
        if observer is Observer.REPLY:
            seen.started = math.inf
        self._add_new(seen)
        if call_id:
            self._announced[call_id] = seen

    def add(self, seen: ObservedStep, turn: int) -> None:
        """Keep an observed step as part of a turn."""
        self._observed_steps[seen] = turn

    def withdraw(self, call_id: str | None) -> None:
        """Remove the step that was reported under this id, now that more is known of the call."""
        if call_id and (announced := self._announced.pop(call_id, None)):
            self.remove(announced)

    def remove(self, seen: ObservedStep) -> None:
        del self._observed_steps[seen]

    def mark_cost_unknown(self, why: str) -> None:
        """Record that a model call may have been missed."""
        self._no_cost.setdefault(self.turn, why)

    def mark_incomplete(self, why: str) -> None:
        """Record that a step was missed, so that the others are not taken for all of them."""
        self._lost = self._lost or why

    def mark_unreliable(self, why: str) -> None:
        """Record that a source may miss steps. This is ignored if a better one sees tool calls."""
        self._doubt = self._doubt or why

    @contextmanager
    def catching_errors(self, source: str) -> Iterator[None]:
        """Catch an observer's own error, and mark the steps as incomplete. The subject goes on."""
        try:
            yield
        except Exception as error:
            why = f"{source} could not be read ({describe(error)})"
            self.mark_incomplete(why)
            self.mark_cost_unknown(why)

    def _add_new(self, seen: ObservedStep) -> None:
        if seen.observer <= Observer.TASK and seen.step.kind == "tool":
            latest = islice(reversed(self.requests.copy()), 100)
            seen.serves = tools_served(seen, [request.step for request in latest])
        self.add(seen, self.turn)

    def _matched(self, turn: int | None = None) -> tuple[list[ObservedStep], list[str]]:
        reports = self._observed_steps.copy().items()
        return match_requests(merge(seen for seen, at in reports if turn in (None, at)))

    def _usage_of_turn(self, turn: int, cut_short: bool) -> Usage | None:
        reports = self._observed_steps.copy().items()
        merged = merge(seen for seen, at in reports if at == turn and seen.step.kind == "llm")
        merged = [seen for seen in merged if not (cut_short and seen.step.error == UNFINISHED)]
        calls = [seen for seen in merged if seen.model]
        parts = list(map(_usage_of, calls))
        chats = [seen for seen in calls if seen.model and seen.model.is_step]
        if stated := self.stated_usage.get(turn):
            # An SDK's usage object does not name its model, but the calls that were seen do.
            measured = total(map(_usage_of, chats))
            model = stated.model or (measured.model if measured else None)
            return stated.model_copy(update={"model": model})
        for seen in (seen for seen in merged if seen.live and not seen.model):
            if not _between(calls, seen.started, seen.ended):
                parts.append(_usage_of(seen))
        for usage, started, ended in self._totals.get(turn, ()):
            inside = total(map(_usage_of, _between(calls, started, ended)))
            if inside is None:
                parts.append(usage)
            elif inside.input_tokens != usage.input_tokens:
                parts.append(unknown_cost("an agent's usage is not the sum of its model calls'"))
        why = self._no_cost.get(turn)
        if calls and not chats and all(seen.observer is Observer.CLIENT for seen in calls):
            why = why or _NO_CHAT
        return total([*parts, unknown_cost(why) if why else None])

    def _why_incomplete(self, merged: list[ObservedStep], waiting: list[str]) -> str | None:
        """Why steps may be missing. `waiting` names the requested tools with no call seen."""
        if self.stated:
            return None
        if self._lost:
            return self._lost
        if self._doubt and not any(map(_is_reliable, self._observed_steps.copy())):
            return self._doubt
        if unclear := next((s.model.unclear for s in merged if s.model and s.model.unclear), None):
            return unclear
        if waiting:
            what = repr(waiting[0]) if waiting[0] else "a tool"
            return f"the model asked for {what}, but no call of it was seen: {_FIX}"
        if self.observed or any(each.model is None for each in merged):
            return None
        if any(each.model and each.model.asked is None and not each.step.error for each in merged):
            return f"only model calls were seen, and they do not show that no tool ran: {_FIX}"
        return None


def _is_reliable(seen: ObservedStep) -> bool:
    tool = seen.step.kind == "tool" and seen.observer is not Observer.SPAN
    return tool or seen.observer is Observer.FRAMEWORK


def _could_call(model: ModelCall | None) -> bool:
    """False for a request that is known to have given the model no tools."""
    return model is None or model.offered != [] or bool(model.asked)


def _has_failed(seen: ObservedStep) -> bool:
    return seen.step.error not in (None, UNFINISHED)


def _between(calls: Iterable[ObservedStep], start: float, end: float) -> list[ObservedStep]:
    return [call for call in calls if start <= call.started <= end]


def _usage_of(call: ObservedStep) -> Usage | None:
    """A request that was refused costs nothing. Some frameworks write unknown counts as zeros."""
    usage = call.model.usage if call.model else None
    if usage and (usage.input_tokens or usage.why_no_cost or usage.cost is not None):
        return usage
    if _has_failed(call):
        return None
    return unknown_cost(f"a call of {call.step.name!r} reported no usage")


current_trace: ContextVar[Trace | None] = ContextVar("evalflow_trace", default=None)

# Each attempt that is running, with the thread of the event loop that waits for it.
_in_progress: dict[Trace, int] = {}
_watched_tools: WeakKeyDictionary[object, frozenset[str]] = WeakKeyDictionary()
_watched_lock = threading.Lock()


def is_stray() -> bool:
    """Whether this code may be an attempt's, in a thread that did not inherit its context."""
    if not _in_progress or current_trace.get() is not None or current_call.get() is not None:
        return False
    return threading.get_ident() not in _in_progress.copy().values()


def note_stray(name: str, *, steps: bool = True, cost: bool = False) -> None:
    """Something ran outside any attempt's context. Any running attempt may have missed it."""
    why = (
        f"{name} ran in a thread that has no link to its attempt: start the thread with "
        "contextvars.copy_context().run, or use asyncio.to_thread"
    )
    for trace in _in_progress.copy() if is_stray() else ():
        if steps and not trace.streamed:
            trace.mark_incomplete(why)
        if cost:
            trace.mark_cost_unknown(why)


def note_watched_tools(owner: object, names: Iterable[str]) -> None:
    """Record tools whose every call is seen, for as long as their function or session exists."""
    with _watched_lock:
        _watched_tools[owner] = known = _watched_tools.get(owner, frozenset()).union(names)
    if trace := current_trace.get():
        trace.watched_tools |= known


def _all_watched_tools() -> set[str]:
    with _watched_lock:
        return set().union(*_watched_tools.values())
