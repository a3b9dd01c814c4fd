"""Langfuse's observations, alone or under their trace: from its API, its UI or blob storage."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from pydantic.alias_generators import to_snake

from evalflow.core.values import from_json
from evalflow.tracing.exports.payloads import Attributes, model_call, other_step, seconds, tool_call
from evalflow.tracing.spans import Span

NAME = "Langfuse"

# The API writes `traceId`, and blob storage `trace_id`.
_snake = lru_cache(to_snake)


def fits(record: dict[str, Any]) -> bool:
    match record:
        case {"observations": [dict(), *_]}:
            return True
    return {"type", "trace_id", "start_time"} <= set(map(_snake, record))


def spans(record: dict[str, Any]) -> Iterator[tuple[str, Span]]:
    if "observations" not in record:
        fields = _fields(record)
        yield fields["trace_id"], _span(fields)
        return
    trace = _fields(record.get("trace", record))
    session = {"session_id": trace.get("session_id")}
    below = [_span(session | _fields(each)) for each in record["observations"]]
    yield from ((trace["id"], span) for span in _with_root(trace, below))


def _fields(record: dict[str, Any]) -> dict[str, Any]:
    """Tables have "" for what is absent, and objects as JSON text."""
    return {_snake(key): value for key, value in record.items() if value not in (None, "")}


def _with_root(trace: dict[str, Any], below: list[Span]) -> list[Span]:
    """The question and the answer may be on the trace alone."""
    if "output" not in trace:
        return below
    for span in below:
        span.parent = span.parent or "trace"
    root = Span(
        id="trace",
        name=trace.get("name", ""),
        started=min(span.started for span in below),
        ended=max(span.ended for span in below),
        attributes=other_step("CHAIN", _question(trace), from_json(trace["output"])),
    )
    return [root, *below]


def _span(fields: dict[str, Any]) -> Span:
    is_open = "end_time" not in fields and fields["type"] != "EVENT"
    return Span(
        id=fields["id"],
        parent=fields.get("parent_observation_id", ""),
        name=fields.get("name", ""),
        library="langfuse",
        session=fields.get("session_id"),
        started=seconds(fields["start_time"]),
        ended=seconds(fields.get("end_time", fields["start_time"])),
        attributes=_attributes(fields),
        failed=is_open or fields.get("level") == "ERROR",
        status=fields.get("status_message", "had not finished" if is_open else None),
    )


def _attributes(fields: dict[str, Any]) -> Attributes:
    input, output = from_json(fields.get("input")), from_json(fields.get("output"))
    metadata = from_json(fields.get("metadata"))
    metadata = metadata if isinstance(metadata, dict) else {}
    match fields["type"]:
        case "GENERATION":
            model = fields.get("model") or fields.get("provided_model_name")
            return model_call(model, input, output, _usage(fields))
        case "TOOL":
            return tool_call(
                fields["name"], metadata.get("tool_call_id"), _arguments(input), output
            )
        case "SPAN" | "EVENT" as kind:
            # Of a span that it does not know, Langfuse keeps OpenTelemetry's attributes.
            original = from_json(metadata.get("attributes"))
            if isinstance(original, dict) and "parent_observation_id" in fields:
                return original
            is_step = kind == "SPAN" and (input, output) != (None, None)
            return other_step("CHAIN", _question(fields), output) if is_step else {}
    return other_step(fields["type"], _question(fields), output)


def _arguments(input: Any) -> Any:
    """`@observe` records no names for positional arguments."""
    match input:
        case {"args": list(positional), "kwargs": dict(named)}:
            return {"args": positional, **named} if positional else named
    return input


def _question(fields: dict[str, Any]) -> Any:
    match input := from_json(fields.get("input")):
        case {"args": list(positional), "kwargs": dict(named)} if len(positional) + len(named) == 1:
            return [*positional, *named.values()][0]
    return _arguments(input)


def _usage(fields: dict[str, Any]) -> Attributes:
    """Each token is under one name, such as `input`, `input_cache_read` or `reasoning_tokens`."""
    older = from_json(fields.get("usage", {}))
    details = from_json(fields.get("usage_details")) or {
        name: older.get(name) for name in ("input", "output", "total")
    }

    def tokens(*words: str) -> int:
        # Priority tokens, and cache writes by lifetime, repeat tokens that are under another name.
        apart = (name for name in details if "priority" not in name and "ephemeral" not in name)
        return sum(int(details[name] or 0) for name in apart if any(w in name for w in words))

    input = tokens("input", "cache")
    return {
        "input_tokens": input,
        "output_tokens": max(tokens("output", "reasoning"), tokens("total") - input),
        "cache_read.input_tokens": tokens("cache_read", "cached"),
        "cache_creation.input_tokens": tokens("cache_creation", "cache_write"),
        "cost": fields.get("total_cost") or fields.get("calculated_total_cost"),
    }
