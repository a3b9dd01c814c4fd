"""Turns the spans of one attempt into its steps, usage and context, live or from a file."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from evalflow.core.step import Step
from evalflow.core.usage import Usage, unknown_cost
from evalflow.core.values import as_text
from evalflow.tracing import conventions
from evalflow.tracing.messages import FAILED, NOT_RUN, ToolCall, read_calls
from evalflow.tracing.observed import ModelCall, ObservedStep, Observer, tool_names
from evalflow.tracing.spans import Kind, Reading, Span
from evalflow.tracing.trace import Trace

_ASKS_FOR_A_TOOL = {"tool_use", "tool_call", "tool_calls", "tool-calls", "function_call"}
_ASKS_FOR_NONE = {"end_turn", "stop_sequence", "refusal", "content_filter"}


@dataclass(eq=False)
class SpanNode:
    """A span in its tree. Call `start` with what is known at first, and `end` with all of it."""

    trace: Trace
    parent: "SpanNode | None"
    span: Span
    reading: Reading = field(default_factory=Reading)
    seen: ObservedStep | None = None
    _has_usage_below: bool = False
    _models_below: dict[str, int] = field(default_factory=dict)
    """For each library, how many of its spans are nested below this one for a single model call."""

    def ancestors(self) -> Iterator["SpanNode"]:
        above = self.parent
        while above is not None:
            yield above
            above = above.parent

    def is_inside(self, *kinds: Kind) -> bool:
        return any(above.reading.kind in kinds for above in self.ancestors())

    def start(self) -> None:
        """Begin its step, so that a call that never ends is seen too."""
        self.reading = conventions.read(self.span)
        if self.reading.kind == "model" or (self.reading.kind == "tool" and self.reading.tool):
            self._begin()

    def end(self, span: Span) -> None:
        if span is not self.span:
            self.span, self.reading = span, conventions.read(span)
        reading, trace = self.reading, self.trace
        if reading.kind in ("model", "embedding"):
            self._end_model_call()
            return
        if reading.unclear:
            why = self.why_unclear
            trace.mark_incomplete(why)
            if reading.kind != "tool":
                trace.mark_cost_unknown(why)
        if reading.kind == "tool" and reading.tool:
            trace.covered |= reading.sees_all_tools
            self._finish(_tool_step(reading))
        elif self.seen:  # it only looked like a step when it started
            trace.remove(self.seen)
        if reading.documents is not None and not self.is_inside("grader"):
            trace.add_context(reading.documents)
        if not self._has_usage_below and (usage := self._usage()):
            trace.add_total(usage, span.started, span.ended)
            self._note_usage()

    @property
    def why_unclear(self) -> str:
        return f"the span {self.span.name!r} could not be read: {self.reading.unclear}"

    def _begin(self) -> ObservedStep:
        if self.seen is None:
            reading, is_tool = self.reading, self.reading.kind == "tool"
            self.seen = self.trace.begin(
                Observer.SPAN,
                _tool_step(reading) if is_tool else self._model_step(),
                library=self.span.library + reading.observer,
                model=None if is_tool else ModelCall(),
                call_id=reading.call_id,
            )
            self.seen.started = self.span.started
        return self.seen

    def _finish(self, step: Step) -> None:
        seen = self._begin()
        seen.finish(**dict(step) | {"seconds": round(self.span.ended - self.span.started, 6)})
        seen.ended = self.span.ended

    def _model_step(self) -> Step:
        return Step(kind="llm", name=str(self.reading.model or "model"), error=self.reading.error)

    def _end_model_call(self) -> None:
        reading, seen, library = self.reading, self._begin(), self.span.library
        call = ModelCall(
            offered=tool_names(reading.offered),
            answer_tools=reading.answer_tools,
            is_step=reading.kind == "model",
        )
        try:
            call.asked = _asked(reading) if call.is_step else []
        except ValueError as error:
            reading.fill(unclear=str(error))
        if reading.unclear:
            call.asked, call.unclear = None, self.why_unclear
        call.usage = unknown_cost(self.why_unclear) if self.span.dropped else self._usage()
        # A span around another of its library is a second observer of that call.
        depth = self._models_below.get(library, 0)
        for above in self.ancestors():
            above._models_below[library] = max(above._models_below.get(library, 0), depth + 1)
        seen.library, seen.model = f"{library}/{depth}", call
        self._note_usage()
        self.trace.read_results(reading.prompt or ())
        self.trace.requests += call.asked or ()
        self._finish(self._model_step())

    def _note_usage(self) -> None:
        for above in self.ancestors():
            above._has_usage_below = True

    def _usage(self) -> Usage | None:
        reading = self.reading
        if not reading.tokens and reading.cost is None:
            return None
        counts: dict[str, Any] = dict(reading.tokens)
        everything, reasoning = counts.pop("total_tokens", 0), counts.pop("reasoning_tokens", 0)
        given, made = counts.get("input_tokens", 0), counts.get("output_tokens", 0)
        cached = counts.get("cache_read_tokens", 0) + counts.get("cache_write_tokens", 0)
        # Some libraries leave the cached input, or the reasoning, out of their counts.
        if cached > given or everything == given + made + cached:
            given += cached
        made = max(made + reasoning if reasoning > made else made, everything - given)
        is_whole = "input_tokens" in counts and (
            "output_tokens" in counts or everything or reading.kind == "embedding"
        )
        if not is_whole and reading.cost is None:
            counts["why_no_cost"] = f"the span {self.span.name!r} has only some of its token counts"
        model = reading.priced_as or reading.model
        counts |= {"input_tokens": given, "output_tokens": made}
        return Usage(**counts, model=model and str(model), cost=reading.cost)


def _tool_step(reading: Reading) -> Step:
    output, error = reading.output, reading.error
    match output:  # LangChain's ToolMessage, as each library writes it
        case {"type": "tool", "data": dict(message)} | {"lc": 1, "kwargs": dict(message)}:
            output = message
    match output:
        case {"tool_call_id": _, "content": content}:
            output, error = content, "tool_error" if output.get("status") == "error" else error
    if error == "tool_error":  # the reason is then in the result
        output, error = None, as_text(output or FAILED)
    name = str(reading.tool)
    return Step(kind=reading.step_kind, name=name, args=reading.input, output=output, error=error)


def calls_in(messages: list[Any], reading: Reading) -> list[ToolCall]:
    """The calls in a model's messages. One that its framework will not run has failed."""
    calls = [call for call in read_calls(messages) if call.step.name not in reading.answer_tools]
    for call in calls if reading.runnable is not None else ():
        if not call.settled and call.step.name not in (reading.runnable or ()):
            call.step, call.settled = call.step.model_copy(update={"error": NOT_RUN}), True
    return calls


def _asked(reading: Reading) -> list[ToolCall] | None:
    """`ModelCall.asked`, from the reply, or else from how it ended."""
    finish = reading.finish or ()
    reasons = {str(each).lower() for each in ([finish] if isinstance(finish, str) else finish)}
    if reading.reply is not None and read_calls(reading.reply):
        return calls_in(reading.reply, reading)
    if reasons & _ASKS_FOR_A_TOOL:
        return [_request("")]
    if isinstance(reading.request, dict) and (forced := _forced(reading.request)) is not None:
        return [_request(forced)]
    if any(message.get("content") or message.get("parts") for message in reading.reply or ()):
        return []
    # A reply with a call also ends in "stop" if OpenAI was made to call, and always from Gemini.
    model = str(reading.model).lower()
    if "claude" in model or (isinstance(reading.request, dict) and "gemini" not in model):
        reasons = {"end_turn" if reason == "stop" else reason for reason in reasons}
    return [] if reasons and reasons <= _ASKS_FOR_NONE else None


def _request(name: str) -> ToolCall:
    return ToolCall(0, "", Step(name=name), settled=False)


def _forced(request: dict[str, Any]) -> str | None:
    """The tool that a request makes the model call: "" for any, and `None` if it may call none."""
    match request.get("tool_choice") or request.get("function_call"):
        case None | "auto" | "none" | {"type": "auto" | "none"}:
            return None
        case {"mode": "auto"} | {"allowed_tools": {"mode": "auto"}}:
            return None
        case {"function": {"name": str(name)}} | {"name": str(name)}:
            return name
    return ""
