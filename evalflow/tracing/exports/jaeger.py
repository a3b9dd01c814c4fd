"""The JSON of Jaeger's UI and query API. What OpenTelemetry has as fields, Jaeger has as tags."""

from collections.abc import Iterator
from typing import Any

from evalflow.core.values import from_json
from evalflow.tracing.spans import Event, Span

NAME = "Jaeger"

_DROPPED = ("otel.dropped_attributes_count", "otel.dropped_events_count")


def fits(record: dict[str, Any]) -> bool:
    return "spans" in record and "processes" in record


def spans(trace: dict[str, Any]) -> Iterator[tuple[str, Span]]:
    for span in trace["spans"]:
        process = span.get("process") or trace["processes"][span["processID"]]
        # Jaeger leaves out the zeros that an id starts with.
        yield span["traceID"].zfill(32), _span(span, process.get("serviceName"))


def _span(span: dict[str, Any], service: str | None) -> Span:
    tags = _values(span.get("tags"))
    logs = [_values(log.get("fields")) for log in span.get("logs") or ()]
    links = (each for each in span.get("references") or () if each["traceID"] == span["traceID"])
    parent = min(links, key=lambda link: link["refType"] != "CHILD_OF", default=None)
    return Span(
        id=span["spanID"],
        parent=parent["spanID"] if parent else "",
        name=span["operationName"],
        library=tags.get("otel.scope.name") or tags.get("otel.library.name", ""),
        service=service,
        started=span["startTime"] / 1e6,
        ended=(span["startTime"] + span["duration"]) / 1e6,
        attributes=tags,
        events=[Event(fields.pop("event", ""), fields) for fields in logs],
        failed=tags.get("error") in (True, "true") or tags.get("otel.status_code") == "ERROR",
        status=tags.get("otel.status_description"),
        dropped=sum(int(each.get(key, 0)) for each in (tags, *logs) for key in _DROPPED),
    )


def _values(pairs: list[dict[str, Any]] | None) -> dict[str, Any]:
    return {pair["key"]: _value(pair) for pair in pairs or ()}


def _value(pair: dict[str, Any]) -> Any:
    if pair.get("type") == "int64":
        return int(pair["value"])
    # A list is kept as JSON text. Other attributes may be text that only looks like one.
    return from_json(pair["value"]) if pair["key"].endswith("finish_reasons") else pair["value"]
