"""Merges what several observers saw of the same steps, so that each call counts once.

For example, `@traced`, LangChain's callbacks and a span may all report one call of a tool.
"""

import inspect
import math
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from itertools import islice
from typing import Any

from evalflow.core.step import Step
from evalflow.core.usage import Usage
from evalflow.core.values import as_text, from_json, to_jsonable
from evalflow.tracing.messages import FAILED, ToolCall, is_error_result, speech

UNFINISHED = "had not finished when the attempt ended"

# How far apart two observers may list one call. Without a bound, pairing would be quadratic.
_WINDOW = 100
_RENAMED = "asked_for"
_PLUMBING = ("evalflow.", "asyncio.", "concurrent.", "threading")


class Observer(IntEnum):
    """The sources of steps, closest to the user's code first."""

    TRACED = 0
    TASK = 1
    FRAMEWORK = 2
    SPAN = 3
    CLIENT = 4
    STREAM = 5
    REPLY = 6


@dataclass
class ModelCall:
    """What a model's client or a framework showed of one request."""

    asked: list[ToolCall] | None = None
    """The calls that the model asked for, with "" for an unknown name. `None` if not shown.

    One is settled if the provider ran it, or once a later request gives the model its result.
    """
    usage: Usage | None = None
    offered: list[str] | None = None
    """The tools that the model was given. `None` if not shown."""
    answer_tools: set[str] = field(default_factory=set)
    """Tools that only carry a structured output, so that asking for one is no call."""
    unclear: str | None = None
    """Why its reply could not be read."""
    is_step: bool = True
    """False for a call that only has a cost, such as one for embeddings."""


@dataclass(eq=False)
class ObservedStep:
    """A step as one observer saw it."""

    observer: Observer
    step: Step
    live: bool
    """It is seen from start to end, not reported afterwards."""
    library: str = ""
    """Spans from two libraries count as two observers."""
    model: ModelCall | None = None
    started: float = field(default_factory=time.perf_counter)
    ended: float = math.inf
    confirmed: bool = False
    """An observer that sees every tool call, not only `@traced` ones, saw it too."""
    serves: Sequence[str] = ()
    """For a `@traced` function: the requested tools, of other names, that it may carry out."""

    def finish(self, **fields: Any) -> None:
        """End the step now, and set the given fields of it."""
        now = time.perf_counter()
        step = self.step.model_copy(update={"seconds": now - self.started, **fields})
        self.step, self.ended = with_result_error(step), now


def with_result_error(step: Step) -> Step:
    """The step, as a failed one if its output is an MCP result that has `isError` set."""
    if step.error is not None or step.kind != "tool":
        return step
    fields = getattr(step.output, "__dict__", step.output)
    if isinstance(fields, dict | list | str) and is_error_result(fields):
        return step.model_copy(update={"output": None, "error": as_text(step.output)})
    return step


def tool_names(definitions: Iterable[Any] | None) -> list[str] | None:
    """The names in tools' definitions, in any provider's form. A built-in tool has only a type."""
    if definitions is None:
        return None
    names = []
    for tool in (from_json(each) for each in definitions):
        match tool:
            case {"function": {"name": name}} | {"custom": {"name": name}}:
                names.append(str(name))
            case {"tools": list(inner)} | {"function_declarations": list(inner)}:
                names += tool_names(inner) or ()
            case {"name": name} | {"type": name}:
                names.append(str(name))
    return names


def current_turn(messages: Sequence[Any]) -> list[Any]:
    """The messages since the user last spoke. A tool's result is not speech."""
    for at in reversed(range(len(messages))):
        role, texts = speech(messages[at])
        if role == "user" and texts:
            return list(messages[at + 1 :])
    return list(messages)


def is_same_request(one: ToolCall, other: ToolCall) -> bool:
    same_name = (one.id, one.step.name) == (other.id, other.step.name)
    return same_name and _agree(one.step.args, other.step.args)


def merge(reports: Iterable[ObservedStep]) -> list[ObservedStep]:
    """Return each step once, in the order they started.

    Two reports by the same observer are always two steps.
    """
    by_observer = defaultdict(list)
    for seen in reports:
        by_observer[seen.observer, seen.library].append(_as_of_now(seen))
    merged: list[ObservedStep] = []
    for observer in sorted(by_observer, key=lambda key: key[0]):
        own = by_observer[observer]
        twins = _pair(own, merged)
        following = math.inf
        for seen in reversed(own):
            if twin := twins.get(seen):
                twin.step = _combine(twin.step, seen.step)
                twin.model = _combine_models(twin.model, seen.model)
                twin.confirmed |= seen.observer > Observer.TASK
            elif not seen.live:
                # It was reported late or without a time, but came before the next one reported.
                seen.started = min(seen.started, math.nextafter(following, 0))
            following = (twin or seen).started
        merged += (seen for seen in own if seen not in twins)
        merged.sort(key=lambda seen: seen.started)
    return merged


def match_requests(merged: Iterable[ObservedStep]) -> tuple[list[ObservedStep], list[str]]:
    """Match calls to the models' requests.

    Returns:
        The steps, and the tools that were asked for with no sign of a call. A request that no
        observer saw run is a step if it is settled.
    """
    steps = [seen for seen in merged if seen.model is None or seen.model.is_step]
    waiting: list[tuple[Step, bool, ObservedStep]] = []
    for seen in steps:
        if model := seen.model:
            asked = (call for call in model.asked or () if call.step.name not in model.answer_tools)
            waiting += ((call.step, call.settled, seen) for call in asked)
        elif (at := _request_of(seen, [request for request, _, _ in waiting])) is not None:
            request, _, asker = waiting.pop(at)
            if request.name and request.name != seen.step.name:
                renamed = [*(call.name for call in renamed_tools(asker.step)), request.name]
                asker.step = asker.step.model_copy(update={"output": {_RENAMED: renamed}})
            else:
                seen.step = _completed(seen.step, request)
    unseen, told = [], defaultdict(list)
    for request, settled, asker in waiting:
        if settled:
            told[asker].append(ObservedStep(asker.observer, request, live=False))
        else:
            unseen.append(request.name)
    return [each for seen in steps for each in (seen, *told[seen])], unseen


def _completed(call: Step, request: Step) -> Step:
    """A call with the arguments or result that its observer left out, as the model has them."""
    lacks_args = call.args is None or _is_only_value(call.args, request.args)
    known = {"args": request.args} if lacks_args else {}
    if call.args is None and call.output is None and call.error is None:
        known["output"] = request.output
    return call.model_copy(update=known)


def _request_of(call: ObservedStep, requests: Sequence[Step]) -> int | None:
    """Which of the requests a call carries out.

    A framework may run a tool under another name. A `@traced` function may be only a helper of an
    untraced tool, so it matches only a request of its own name, one that it `serves`, or one with
    no name.
    """
    step, names = call.step, [_bare(request.name) for request in requests]
    if not requests or (step.kind != "tool" and call.observer is not Observer.SPAN):
        return None
    args = to_jsonable(from_json(step.args))
    fitting = [at for at, request in enumerate(requests) if _same_call(args, request.args)]
    for name in map(_bare, (step.name, *call.serves, "")):
        if name in names:
            return next((at for at in fitting if names[at] == name), names.index(name))
    sees_every_call = call.confirmed or call.observer > Observer.TASK
    return fitting[-1] if fitting and sees_every_call else None


def renamed_tools(model_call: Step) -> list[Step]:
    """The calls that a model asked for, and that are listed as steps under another name."""
    names = model_call.output.get(_RENAMED) if isinstance(model_call.output, dict) else None
    return [Step(name=str(name)) for name in names] if isinstance(names, list) else []


def tools_served(call: ObservedStep, requests: Sequence[Step]) -> list[str]:
    """The requested tools that a `@traced` function, which is being called now, may carry out.

    It must be given the model's arguments, as `do_refund(order)` or `run_tool(name, args)` is. It
    serves none if the model asked for it by name, or if the tool's own function has called it.
    """
    if not requests or _bare(call.step.name) in (_bare(request.name) for request in requests):
        return []
    given = set(_values(call.step.args))
    callers = set(map(_bare, _callers())) if call.live else set()

    def is_given(request: Step) -> bool:
        wanted = set(_values(request.args))
        return wanted <= given if wanted else not given or request.name in given

    known = (request for request in requests if request.args is not None)
    return [each.name for each in known if is_given(each) and _bare(each.name) not in callers]


def _values(args: Any) -> Iterator[str | float]:
    """The single values in some arguments, in a form in which 7, 7.0 and "7" are equal."""
    pending = [to_jsonable(args)]
    while pending:
        value = from_json(pending.pop())
        if isinstance(value, dict | list):
            pending += value.values() if isinstance(value, dict) else value
        elif value is not None:
            yield str(value) if math.isnan(number := _number(value)) else number


def _callers() -> Iterator[str]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if not frame.f_globals.get("__name__", "").startswith(_PLUMBING):
            yield frame.f_code.co_name


def _bare(name: str) -> str:
    """So that `getOrder`, `get-order` and `_get_order` are one name."""
    return re.sub(r"[\W_]", "", name).casefold()


def _as_of_now(seen: ObservedStep) -> ObservedStep:
    """A copy, in which a step that is still running has the error `UNFINISHED`."""
    unfinished = seen.live and seen.ended == math.inf
    now = replace(seen)
    if unfinished:
        now.finish(error=UNFINISHED)
    return now


def _pair(new: list[ObservedStep], known: list[ObservedStep]) -> dict[ObservedStep, ObservedStep]:
    """For each new step that is already known, the known one."""
    twins: dict[ObservedStep, ObservedStep] = {}
    for identity in (_name_and_tokens, _name, _any_model):
        taken = {*twins, *twins.values()}
        new, known = ([s for s in side if s not in taken and identity(s)] for side in (new, known))
        twins |= _pair_by(identity, new, known)
    return twins


def _name_and_tokens(seen: ObservedStep) -> object:
    """Keeps model calls that overlap from being mixed up."""
    usage = seen.model and seen.model.usage
    return _name(seen), usage and (usage.input_tokens, usage.output_tokens)


def _name(seen: ObservedStep) -> object:
    return seen.step.kind == "llm", seen.step.name


def _any_model(seen: ObservedStep) -> object:
    """One library may name a model by its alias, and another by its dated version."""
    return seen.model and ("model", seen.model.is_step)


def _pair_by(
    identity: Callable[[ObservedStep], object], new: list[ObservedStep], known: list[ObservedStep]
) -> dict[ObservedStep, ObservedStep]:
    free: defaultdict[object, list[ObservedStep]] = defaultdict(list)
    for seen in reversed(known):
        free[identity(seen)].append(seen)
    if not free:
        return {}
    args = {each: to_jsonable(from_json(each.step.args)) for each in (*new, *known)}
    twins: dict[ObservedStep, ObservedStep] = {}
    for strict in (True, False):
        for seen in (seen for seen in new if seen not in twins):
            others = free[identity(seen)]
            for place, other in enumerate(islice(reversed(others), _WINDOW), 1):
                if _may_be_same(other, seen, strict) and _same_call(args[other], args[seen]):
                    twins[seen] = others.pop(-place)
                    break
    return twins


def _may_be_same(closer: ObservedStep, further: ObservedStep, strict: bool) -> bool:
    """Whether the times and the outcomes allow both to be one call."""
    both_live = closer.live and further.live
    if both_live and (closer.ended < further.started or further.ended < closer.started):
        return False
    if (closer.step.error is None) == (further.step.error is None):
        return True
    # A transcript may not show that a call failed. But a report of a denied call must never hide
    # a call that was seen to succeed.
    return not strict and (both_live or closer.step.error is not None)


def _same_call(one: Any, other: Any) -> bool:
    return _agree(one, other) or _is_only_value(one, other) or _is_only_value(other, one)


def _is_only_value(bare: Any, named: Any) -> bool:
    """OpenInference records a tool's only argument without its name."""
    return isinstance(named, dict) and [*map(as_text, named.values())] == [as_text(bare)]


def _agree(one: Any, other: Any) -> bool:
    """Whether both can be one call's arguments, before and after defaults and type coercion."""
    if one is None or other is None:
        return True
    if isinstance(one, dict) and isinstance(other, dict):
        return all(_agree(one[key], other[key]) for key in one.keys() & other.keys())
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_agree, one, other))
    return one == other or _number(one) == _number(other)


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _combine(closer: Step, further: Step) -> Step:
    """One step from two reports. The observer closer to the user's code usually knows better."""
    known = {name: value for name, value in closer if value is not None}
    if closer.kind == "llm" and closer.name == "model":
        known["name"] = further.name
    if closer.error == FAILED and further.error:
        known["error"] = further.error
    # The further observer has the arguments that the model chose, without injected ones.
    if further.args is not None and not _is_only_value(further.args, closer.args):
        known["args"] = further.args
    return further.model_copy(update=known)


def _combine_models(one: ModelCall | None, other: ModelCall | None) -> ModelCall | None:
    """The fuller report of each thing. Some libraries leave out calls, or kinds of token."""
    if one is None or other is None:
        return one or other

    def shown(asked: list[ToolCall]) -> tuple[int, ...]:
        named = sum(bool(call.step.name) + call.settled for call in asked)
        return len(asked), named, sum(call.step.args is not None for call in asked)

    asked = max((m.asked for m in (one, other) if m.asked is not None), key=shown, default=None)
    return ModelCall(
        asked,
        _fuller(one.usage, other.usage),
        offered=one.offered or (one.offered if other.offered is None else other.offered),
        answer_tools=one.answer_tools | other.answer_tools,
        unclear=(one.unclear or other.unclear) if asked is None else None,
        is_step=one.is_step,
    )


def _fuller(one: Usage | None, other: Usage | None) -> Usage | None:
    if one is None or other is None:
        return one or other

    def counted(usage: Usage) -> tuple[int, ...]:
        cached = usage.cache_read_tokens + usage.cache_write_tokens + usage.cache_write_1h_tokens
        return usage.input_tokens + usage.output_tokens, not usage.why_no_cost, cached

    fuller, lesser = sorted((one, other), key=counted, reverse=True)
    if fuller.priced().cost is not None:
        return fuller
    # One may name a deployment, and the other the model behind it.
    cost = lesser.cost if counted(lesser)[0] == counted(fuller)[0] else None
    return fuller.model_copy(update={"model": lesser.model or fuller.model, "cost": cost})
