"""OpenTelemetry's GenAI conventions, with the names that their older versions used."""

import re
from dataclasses import replace
from typing import Any

from evalflow.core.values import from_json
from evalflow.tracing.spans import Event, Kind, Reading, Span, as_list

KINDS: dict[str, Kind] = {
    **dict.fromkeys(("chat", "text_completion", "generate_content"), "model"),
    **dict.fromkeys(("invoke_agent", "invoke_workflow"), "agent"),
    **dict.fromkeys(("create_agent", "plan", "execute_event_loop_cycle"), "other"),
    "execute_tool": "tool",
    "embeddings": "embedding",
    "retrieval": "retriever",
}
_TOKENS = {
    "input": ("input_tokens", "prompt_tokens"),
    "output": ("output_tokens", "completion_tokens"),
    "total": ("total_tokens",),
    "reasoning": ("reasoning.output_tokens", "reasoning_tokens"),
    "cache_read": ("cache_read.input_tokens", "cache_read_input_tokens", "cache_read_tokens"),
    "cache_write": (
        *("cache_write.input_tokens", "cache_write_input_tokens", "cache_write_tokens"),
        *("cache_creation.input_tokens", "cache_creation_input_tokens", "cache_creation_tokens"),
    ),
}
_ONE_HOUR_WRITES = re.compile(r"usage\..*(?<![a-z\d])1h")
_MESSAGE_EVENT = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")
_EVENTS_WITH_ATTRIBUTES = ("gen_ai.client.inference.operation.details", "gen_ai.content.")


def read(span: Span, reading: Reading) -> None:
    for event in span.events:
        if event.name.startswith(_EVENTS_WITH_ATTRIBUTES):
            span = replace(span, attributes={**event.attributes, **span.attributes})
    reading.classify(span.get("gen_ai.operation.name"), KINDS)
    if reading.kind != "agent" and span.get("gen_ai.evaluation.name"):
        reading.fill(kind="grader")
    named = span.name.startswith("execute_tool ") and span.name.removeprefix("execute_tool ")
    reading.fill(
        tool=span.get("gen_ai.tool.name") or named or None,
        call_id=span.get("gen_ai.tool.call.id"),
        input=span.json("gen_ai.tool.call.arguments"),
        output=span.json("gen_ai.tool.call.result"),
        model=span.get("gen_ai.request.model", "gen_ai.response.model"),
        priced_as=span.get("gen_ai.response.model"),
        finish=span.get("gen_ai.response.finish_reasons"),
        offered=as_list(span.get("gen_ai.tool.definitions")),
        prompt=as_list(span.get("gen_ai.input.messages", "gen_ai.prompt")),
        cost=span.get("gen_ai.usage.cost"),
    )
    reading.read_reply(span.get("gen_ai.output.messages", "gen_ai.completion"))
    reading.fill(
        prompt=[_message(e) for e in span.events if _MESSAGE_EVENT.fullmatch(e.name)] or None,
        reply=[_message(e) for e in span.events if e.name == "gen_ai.choice"] or None,
    )
    for name, keys in _TOKENS.items():
        reading.count(**{name: span.get(*(f"gen_ai.usage.{key}" for key in keys))})
    reading.count(cache_write_1h=span.get(*filter(_ONE_HOUR_WRITES.search, span.attributes)))
    if (documents := as_list(span.get("gen_ai.retrieval.documents"))) is not None:
        texts = [document.get("content") for document in documents]
        reading.documents = texts if all(isinstance(text, str) for text in texts) else None


def _message(event: Event) -> dict[str, Any]:
    """The message that an event holds, as its attributes or as JSON in one of them."""
    role = match[1] if (match := _MESSAGE_EVENT.fullmatch(event.name)) else "assistant"
    body = from_json(event.attributes.get("gen_ai.event.content", event.attributes))
    content = body.get("message", body.get("content"))
    match from_json(content):
        case {"content": _} | {"tool_calls": _} as message:
            body, content = message, message.get("content")
        case [dict(), *_] as parts:
            content = parts
    calls, answers = from_json(body.get("tool_calls")), body.get("id") if role == "tool" else None
    return {"role": role, "content": content, "tool_calls": calls, "tool_call_id": answers}
