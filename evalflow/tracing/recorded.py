"""Reads the spans of one finished trace as a recorded row: what was asked, done and answered."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from evalflow.core.case import Case
from evalflow.core.values import from_json, preview
from evalflow.tracing.messages import read_calls, speech
from evalflow.tracing.observed import Observer, current_turn
from evalflow.tracing.span_steps import SpanNode, calls_in
from evalflow.tracing.spans import Span
from evalflow.tracing.trace import Trace

ANSWER_KEYS = ("answer", "final_answer", "output", "response", "reply", "result", "generation")
_SESSION = ("session.id", "gen_ai.conversation.id", "traceloop.association.properties.session_id")
_NO_CONTENT = "turn on the recording of message content where the traces are made"
_NOT_ALL_TOOLS = "the trace has no span of a model or a framework that would show every tool call"


class _Unreadable(Exception):
    """The trace does not show its question or its answer."""


def to_case(trace_id: str, spans: Sequence[Span]) -> Case:
    """One trace as a recorded row. If it shows no question or no answer, the row has an `error`."""
    trace = Trace()
    nodes = _replay(spans, trace)
    # What a tool, a retriever or a grader asks of a model is no part of the conversation.
    talk = [node for node in nodes if node.reading.kind in ("model", "agent", "unknown")]
    talk = [node for node in talk if not node.is_inside("tool", "retriever", "grader")]
    models = [node for node in talk if node.reading.kind == "model"]
    outermost = [n for n in talk if n.reading.kind != "unknown" and not n.is_inside("agent")]
    last = max(outermost or nodes, key=lambda node: node.span.ended)
    _report_calls_without_spans(models, trace)

    fields: dict[str, Any] = {"input": None, "error": last.reading.error}
    started, why_no_steps = nodes[0].span.started, trace.why_no_steps
    metadata: dict[str, Any] = {"started": datetime.fromtimestamp(started, UTC).isoformat()}
    try:
        for node in talk:
            if node.span.dropped or (node.reading.kind == "model" and node.reading.unclear):
                raise _Unreadable(node.why_unclear)
        fields["input"], metadata["history"] = _question(outermost, models)
        if not fields["error"]:
            _check_is_the_answer(last, outermost)
            fields["output"] = _answer(last, models)
            metadata["streamed"] = _all_told(outermost, models, fields["output"])
    except _Unreadable as why:
        fields["error"] = fields["error"] or str(why)
    steps = trace.steps()
    if steps is not None and not trace.sees_all_tools:
        steps, why_no_steps = None, _NOT_ALL_TOOLS
    usage = trace.usage()
    metadata |= {"service": last.span.service, "why_no_steps": why_no_steps}
    metadata |= {"known_tools": trace.known_tools()}
    return Case(
        name=trace_id,
        group=next(filter(None, (n.span.session or n.span.get(*_SESSION) for n in nodes)), None),
        steps=steps,
        context=trace.context,
        seconds=round(last.span.ended - started, 6),
        usage=usage and usage.model_dump(),
        metadata={key: value for key, value in metadata.items() if value},
        **fields,
    )


def answer_in_state(state: Mapping[str, Any]) -> Iterator[Any]:
    """The answer in a graph's state that has no messages, if just one key is named like one."""
    if len(answers := [state[key] for key in ANSWER_KEYS if state.get(key) is not None]) == 1:
        yield answers[0]


def agents_texts(messages: Sequence[Any]) -> list[str]:
    """What the agent said since the user last spoke, a text for each of its messages."""
    said = map(speech, current_turn(messages))
    return ["\n".join(texts) for role, texts in said if role == "agent" and texts]


def _replay(spans: Sequence[Span], trace: Trace) -> list[SpanNode]:
    """Give the spans to a trace as if they were live, and return them in the order they started."""
    nodes = {span.id: SpanNode(trace, None, span) for span in spans}
    for node in nodes.values():
        parent = nodes.get(node.span.parent)
        if parent and node is not parent and node not in parent.ancestors():
            node.parent = parent
    depths = {node: len(list(node.ancestors())) for node in nodes.values()}
    started = sorted(depths, key=lambda n: (n.span.started, depths[n], n.span.ended, n.span.id))
    for node in started:
        node.start()
    for node in sorted(started, key=lambda node: (node.span.ended, -depths[node])):
        with trace.catching_errors(f"the span {node.span.name!r}"):
            node.end(node.span)
    return started


def _report_calls_without_spans(models: Sequence[SpanNode], trace: Trace) -> None:
    """The last request repeats this turn's calls, even those whose spans are not in the file."""
    calls = (node.seen.model for node in models if node.seen and node.seen.model)
    asked = {request.id for call in calls for request in call.asked or ()}
    for node in [node for node in models if node.reading.prompt][-1:]:
        with suppress(ValueError):
            for call in calls_in(current_turn(node.reading.prompt or ()), node.reading):
                if call.id not in asked:
                    trace.report(Observer.REPLY, call.step)
                    trace.mark_cost_unknown(f"the request for {call.step.name} has no span")


def _question(outermost: Sequence[SpanNode], models: Sequence[SpanNode]) -> tuple[Any, list[Any]]:
    """The user's last message, and the conversation before it."""
    for node in dict.fromkeys([*outermost, *models]):
        given = node.reading.input if node.reading.kind == "agent" else None
        messages = _messages_in(given) or node.reading.prompt or []
        if at := len(messages) - len(current_turn(messages)):
            *history, question = (
                {"role": "user" if role == "user" else "assistant", "content": "\n".join(texts)}
                for role, texts in map(speech, messages[:at])
                if texts
            )
            return question["content"], history
        if given is not None:
            return given, []
    raise _Unreadable(f"the trace shows no question: {_NO_CONTENT}")


def _check_is_the_answer(last: SpanNode, outermost: Sequence[SpanNode]) -> None:
    """An unknown span that follows another reply may be a grader's, or a tool's."""
    for above in last.ancestors():
        if above.reading.kind == "unknown" and any(above not in n.ancestors() for n in outermost):
            raise _Unreadable(above.why_unclear)


def _answer(node: SpanNode, models: Sequence[SpanNode]) -> Any:
    """What an outermost agent or model call gave the user."""
    below = [model for model in models if model is node or node in model.ancestors()]
    reading = node.reading
    if reading.kind == "agent" and reading.reply and (texts := agents_texts(reading.reply)):
        return texts[-1]
    if reading.kind != "agent" or (output := reading.output) is None:
        # An agent's span may have no links to its model calls.
        return _last_reply(below or [m for m in models if m.span.started >= node.span.started])
    if isinstance(output, dict) and output.get("structured_response") is not None:
        return output["structured_response"]
    if (messages := _messages_in(output)) is not None:
        if texts := agents_texts(messages):
            return texts[-1]
        return _last_reply(below)
    if not (isinstance(output, dict) and _is_state(node, output)):
        return output
    for answer in answer_in_state(output):
        return answer
    with suppress(_Unreadable):
        if (reply := _last_reply(below)) in output.values():
            return reply
    raise _Unreadable(
        f"the span {node.span.name!r} gives a graph's state, and it is not clear which of "
        f"{preview(list(output))} the user was told. Name that key `answer`"
    )


def _is_state(node: SpanNode, output: dict[str, Any]) -> bool:
    """Whether an agent's output carries its input along, or comes from a graph."""
    given = node.reading.input
    if isinstance(given, dict) and given and all(output.get(k) == v for k, v in given.items()):
        return True
    return node.span.name == "LangGraph" or "documents" in output


def _messages_in(value: Any) -> list[Any] | None:
    """The messages of a value that is one, is a list of them, or has them as a graph's state."""
    is_state = isinstance(value, dict) and "messages" in value
    messages = value["messages"] if is_state else value
    messages = messages if isinstance(messages, list) else [messages]
    spoken = (speech(each)[0] for each in messages if isinstance(each, dict | list))
    return messages if any(spoken) else None


def _last_reply(models: Sequence[SpanNode]) -> str:
    """The text of the last model call, from whichever of its spans has it."""
    began = max((model.span.started for model in models), default=0)
    for model in sorted(models, key=lambda model: -model.span.ended):
        reading = model.reading
        if model.span.ended < began:
            break
        if why := reading.why_no_answer:
            raise _Unreadable(f"the span {model.span.name!r} shows no answer: {why}")
        if _asks_for_a_tool(model):  # "Let me look that up" is not the answer
            break
        if texts := agents_texts(reading.reply or ()):
            return "\n".join(texts)
    raise _Unreadable(f"the trace shows no answer. If it is whole, {_NO_CONTENT}")


def _asks_for_a_tool(model: SpanNode) -> bool:
    """One that the provider ran is not counted, since the answer follows in the same reply."""
    if calls := read_calls(model.reading.reply or ()):
        return not all(call.settled for call in calls)
    return bool(model.seen and model.seen.model and model.seen.model.asked)


def _all_told(outermost: Sequence[SpanNode], models: Sequence[SpanNode], answer: Any) -> str | None:
    """All that the user was told, if that is more than the answer.

    A reply that is only text may be a draft or a router's choice. It counts if it is an agent's
    answer, or if a later request gives it as a part of the conversation.
    """
    told: list[Any] = []
    earlier = [speech(each)[1] for model in models[:1] for each in model.reading.prompt or ()]
    for model in models:
        repeated = map(speech, model.reading.prompt or ())
        told += ("\n".join(t) for role, t in repeated if role == "agent" and t not in earlier)
        if _asks_for_a_tool(model):
            told += agents_texts(model.reading.reply or ())
    for agent in (node for node in outermost if node.reading.kind == "agent"):
        told += agents_texts(agent.reading.reply or _messages_in(agent.reading.output) or ())
        with suppress(_Unreadable):
            told.append(_answer(agent, models))
    texts = dict.fromkeys(text for text in told if text and isinstance(text, str))
    more = [text for text in texts if answer not in (text, from_json(text))]
    return "\n\n".join([*more, answer] if isinstance(answer, str) else more) if more else None
