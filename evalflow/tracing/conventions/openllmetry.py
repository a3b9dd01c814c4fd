"""OpenLLMetry's own attributes. Its newer instrumentors follow the GenAI conventions."""

from typing import Any

from evalflow.core.values import from_json
from evalflow.tracing.spans import Kind, Reading, Span, call_part, decoded

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("chat", "completion"), "model"),
    **dict.fromkeys(("agent", "workflow"), "agent"),
    **dict.fromkeys(("task", "rerank", "session", "server"), "other"),
    "tool": "tool",
    "embedding": "embedding",
    "guardrail": "grader",
}


def read(span: Span, reading: Reading) -> None:
    reading.classify(span.get("llm.request.type"), _KINDS)
    reading.classify(span.get("traceloop.span.kind"), _KINDS)
    is_tool = reading.kind == "tool"
    if span.get("traceloop.entity.name") and reading.kind is None:
        reading.kind = "unknown"
    reading.fill(
        tool=span.get("traceloop.entity.name") if is_tool else None,
        input=_input(decoded(span.get("traceloop.entity.input")), is_tool),
        output=_output(decoded(span.get("traceloop.entity.output"))),
        finish=span.get("gen_ai.completion.0.finish_reason"),
        offered=[dict(each.attributes) for each in span.listed("llm.request.functions")] or None,
        prompt=list(map(_message, span.listed("gen_ai.prompt"))) or None,
        reply=list(map(_message, span.listed("gen_ai.completion"))) or None,
    )
    reading.count(total=span.get("llm.usage.total_tokens"))
    if span.name == "openai.response":
        _drop_ids([*(reading.prompt or ()), *(reading.reply or ())])


def _input(given: Any, is_tool: bool) -> Any:
    match given:
        case {"input_str": text, "inputs": inputs}:
            return text if inputs is None else inputs
        case {"inputs": inputs, "kwargs": _}:
            return inputs
        case {"args": [only], "kwargs": named} if not (named or is_tool):
            return only
        case {"args": positional, "kwargs": named}:
            # The names of positional arguments are not recorded.
            return {"args": positional, **named} if positional else named
    return given


def _output(given: Any) -> Any:
    match given:
        case {"output": inner, "kwargs": _} | {"outputs": inner, "kwargs": _}:
            return inner
    return given


def _message(item: Span) -> dict[str, Any]:
    role, content = item.get("role") or "assistant", item.get("content")
    if answers := item.get("tool_call_id"):
        return {"role": "tool", "tool_call_id": answers, "content": content}
    match from_json(content):
        case [{"type": str()}, *_] as parts:
            pass
        case _:
            kind = "reasoning" if role == "thinking" else "text"
            parts = [] if content is None else [{"type": kind, "text": content}]
    for call in item.listed("tool_calls"):
        parts.append(call_part(*map(call.get, ("id", "name", "arguments"))))
    if name := item.get("function_call.name"):
        parts.append(call_part(None, name, item.get("function_call.arguments")))
    return {"role": "assistant" if role == "thinking" else role, "content": parts}


def _drop_ids(messages: list[Any]) -> None:
    """For the Responses API it gives a call and its result different ids, so go by their order."""
    for message in messages:
        for part in message.get("parts", ()):
            part.pop("id", None)
