"""OpenInference, and the ways in which its instrumentors differ."""

import re
from typing import Any

from evalflow.core.values import from_json
from evalflow.tracing.spans import Kind, Reading, Span, call_part, decoded

KINDS: dict[str, Kind] = {
    **dict.fromkeys(("agent", "chain"), "agent"),
    **dict.fromkeys(("evaluator", "guardrail"), "grader"),
    **dict.fromkeys(("reranker", "prompt"), "other"),
    "llm": "model",
    "tool": "tool",
    "embedding": "embedding",
    "retriever": "retriever",
}
_DSPY_WORKINGS = ("reasoning", "trajectory", "history", "termination_reason")
_PRINTED_OBJECT = re.compile(r"[A-Z]\w*\(\s*\w+=")


def read(span: Span, reading: Reading) -> None:
    reading.classify(span.get("openinference.span.kind"), KINDS)
    tools = [each.json("tool.json_schema") for each in span.listed("llm.tools")]
    reading.fill(
        tool=span.get("tool.name"),
        input=_value(span, "input", reading),
        output=_value(span, "output", reading),
        model=span.get("llm.model_name", "embedding.model_name"),
        finish=span.get("llm.finish_reason"),
        request=span.json("llm.invocation_parameters"),
        offered=tools or None,
        prompt=list(map(_message, span.listed("llm.input_messages"))) or None,
        reply=list(map(_message, span.listed("llm.output_messages"))) or None,
        cost=span.get("llm.cost.total"),
    )
    reading.count(
        input=span.get("llm.token_count.prompt"),
        output=span.get("llm.token_count.completion"),
        total=span.get("llm.token_count.total"),
        reasoning=span.get("llm.token_count.completion_details.reasoning"),
        cache_read=span.get("llm.token_count.prompt_details.cache_read"),
        cache_write=span.get("llm.token_count.prompt_details.cache_write"),
    )
    if reading.kind == "retriever" and reading.documents is None:
        texts = [each.get("document.content") for each in span.listed("retrieval.documents")]
        reading.documents = [str(text) for text in texts if text is not None] or None
    if reading.kind == "model" and isinstance(raw := span.json("output.value"), dict):
        cache = (raw.get("usage") or {}).get("cache_creation") or {}
        reading.count(cache_write_1h=cache.get("ephemeral_1h_input_tokens"))
    if span.get("openinference.span.kind") is None:
        if not (reading.kind or reading.model or reading.tool) and span.get("input.value"):
            reading.kind = "unknown"
        return
    if reading.kind == "tool":
        _read_tool(span, reading)
    if correct := _INSTRUMENTORS.get(span.library.rpartition(".")[2]):
        correct(span, reading)


def _value(span: Span, side: str, reading: Reading) -> Any:
    value = span.get(f"{side}.value")
    if span.get(f"{side}.mime_type") == "application/json":
        return decoded(value)
    return from_json(value) if reading.kind == "tool" else value


def _message(item: Span) -> dict[str, Any]:
    """A message that is spread over attributes. A call may be both listed and a part."""
    role = item.get("message.role")
    parts, calls = [], list(map(_call, item.listed("message.tool_calls")))
    for part in item.listed("message.contents"):
        if any(key.startswith("tool_call.") for key in part.attributes):
            calls += [] if _call(part) in calls else [_call(part)]
        else:
            kind = part.get("message_content.type") or "text"
            parts.append({"type": kind, "text": part.get("message_content.text") or ""})
    if name := item.get("message.function_call_name"):
        calls.append(call_part(None, name, item.get("message.function_call_arguments_json")))
    text = item.get("message.content")
    if text is not None:  # it repeats the parts that are text
        parts = [{"type": "text", "text": text}]
    if answers := item.get("message.tool_call_id"):
        return {"role": "tool", "tool_call_id": answers, "content": parts}
    return {"role": role or "assistant", "content": [*parts, *calls]}


def _call(item: Span) -> dict[str, Any]:
    keys = ("id", "function.name", "function.arguments")
    return call_part(*(item.get(f"tool_call.{key}") for key in keys))


def _read_tool(span: Span, reading: Reading) -> None:
    reading.fill(tool=span.name.removesuffix(".__call__"))
    match reading.input:  # the arguments of the method that runs the tool
        case {"kwargs": dict(named), **rest} if rest.keys() <= {"args", "sanitize_inputs_outputs"}:
            reading.input = {"args": rest["args"], **named} if rest.get("args") else named


def _dspy(span: Span, reading: Reading) -> None:
    if reading.kind == "tool" and not span.name.endswith(".__call__"):
        reading.tool = span.get("tool.name")
    if reading.tool in ("submit", "finish"):
        reading.step_kind = "step"
    if reading.kind == "agent" and isinstance(reading.input, dict):
        reading.input = _only_value(reading.input.get("input_args", reading.input))
    if reading.kind == "agent" and isinstance(reading.output, dict):
        fields = {key: v for key, v in reading.output.items() if key not in _DSPY_WORKINGS}
        reading.output = _only_value(fields)


def _only_value(fields: dict[str, Any]) -> Any:
    return next(iter(fields.values())) if len(fields) == 1 else fields


def _langchain(span: Span, reading: Reading) -> None:
    if reading.kind == "unknown" and span.name.endswith("Parser"):
        reading.kind = "other"


def _llama_index(span: Span, reading: Reading) -> None:
    if reading.kind == "model" and "._prepare_" in span.name and not reading.tokens:
        reading.kind = "other"
    elif reading.kind == "agent":
        # A workflow's spans hold its events, printed and cut short.
        if isinstance(reading.input, dict) and reading.input.keys() & {"init_state", "ctx"}:
            reading.input = None
        if _PRINTED_OBJECT.match(str(reading.output)):
            reading.output = None
    match reading.output:
        case {"raw_output": output, "is_error": False}:
            reading.output = output


def _smolagents(span: Span, reading: Reading) -> None:
    if reading.tool == "final_answer":
        reading.step_kind = "step"
    match reading.kind, from_json(reading.input), reading.output:
        case "agent", {"task": task}, _:
            reading.input = task
        case "model", _, {"role": role, "content": content, "tool_calls": calls}:
            # The spread form gives the reasoning as text.
            reading.reply = [{"role": role, "content": content, "tool_calls": calls}]


_INSTRUMENTORS = {
    "dspy": _dspy,
    "langchain": _langchain,
    "llama_index": _llama_index,
    "smolagents": _smolagents,
}
