"""OTLP JSON. Tempo writes it too, under the names of the protocol's first versions."""

import base64
import re
from collections.abc import Iterator
from typing import Any

from evalflow.tracing.spans import Event, Span

NAME = "OTLP"

_HEX_ID = re.compile(r"[0-9a-f]{16}(?:[0-9a-f]{16})?", re.I)
_FAILED = (2, "STATUS_CODE_ERROR")


def fits(record: dict[str, Any]) -> bool:
    has_other_signals = record.keys() <= {"resourceLogs", "resourceMetrics"}
    return "resourceSpans" in record or "batches" in record or has_other_signals


def spans(export: dict[str, Any]) -> Iterator[tuple[str, Span]]:
    for resource in export.get("resourceSpans") or export.get("batches") or ():
        service = _attributes(resource.get("resource") or {}).get("service.name")
        for scope in (
            resource.get("scopeSpans") or resource.get("instrumentationLibrarySpans") or ()
        ):
            library = scope.get("scope") or scope.get("instrumentationLibrary") or {}
            for span in scope.get("spans") or ():
                yield _id(span["traceId"]), _span(span, library.get("name", ""), service)


def _span(span: dict[str, Any], library: str, service: str | None) -> Span:
    status, events = span.get("status") or {}, span.get("events") or ()
    dropped = sum(int(each.get("droppedAttributesCount", 0)) for each in (span, *events))
    return Span(
        id=_id(span["spanId"]),
        parent=_id(span.get("parentSpanId") or ""),
        name=span.get("name", ""),
        library=library,
        service=service,
        started=int(span["startTimeUnixNano"]) / 1e9,
        ended=int(span["endTimeUnixNano"]) / 1e9,
        attributes=_attributes(span),
        events=[Event(each.get("name", ""), _attributes(each)) for each in events],
        failed=status.get("code") in _FAILED,
        status=status.get("message"),
        dropped=dropped + int(span.get("droppedEventsCount", 0)),
    )


def _id(written: str) -> str:
    """OTLP writes ids in hex, but protobuf's own JSON writer uses base64."""
    if _HEX_ID.fullmatch(written):
        return written.lower()
    return base64.b64decode(written, validate=True).hex()


def _attributes(owner: dict[str, Any]) -> dict[str, Any]:
    return {each["key"]: _value(each.get("value") or {}) for each in owner.get("attributes") or ()}


def _value(typed: dict[str, Any]) -> Any:
    if "stringValue" in typed:
        return typed["stringValue"]
    if "intValue" in typed:
        return int(typed["intValue"])
    if "arrayValue" in typed:
        return [_value(item) for item in typed["arrayValue"].get("values", ())]
    if "kvlistValue" in typed:
        return _attributes({"attributes": typed["kvlistValue"].get("values")})
    return next(iter(typed.values()), None)
