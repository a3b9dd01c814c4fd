"""The OpenTelemetry span processor that gives each live span to the attempt it started in."""

import time
from dataclasses import replace

from opentelemetry import context
from opentelemetry.sdk import trace as sdk
from opentelemetry.trace import StatusCode

from evalflow.core.calls import cancelled
from evalflow.tracing import conventions
from evalflow.tracing.observed import UNFINISHED
from evalflow.tracing.span_steps import SpanNode
from evalflow.tracing.spans import Event, Span
from evalflow.tracing.trace import current_trace, is_stray, note_stray


class StepProcessor(sdk.SpanProcessor):
    """Records spans as steps. `doubt` says why its provider may leave some spans out."""

    def __init__(self, doubt: str | None = None) -> None:
        self._doubt = doubt
        self._open: dict[int, SpanNode] = {}

    def on_start(self, span: sdk.Span, parent_context: context.Context | None = None) -> None:
        parent = self._open.get(span.parent.span_id) if span.parent else None
        if (trace := current_trace.get() or (parent.trace if parent else None)) is None:
            return
        with trace.catching_errors(f"the span {span.name!r}"):
            node = SpanNode(trace, parent, _read(span))
            self._open[span.context.span_id] = node
            node.start()

    def on_end(self, span: sdk.ReadableSpan) -> None:
        if node := self._open.pop(span.context.span_id, None):
            with node.trace.catching_errors(f"the span {span.name!r}"):
                node.end(replace(_read(span), started=node.span.started))
            if self._doubt and node.seen:
                node.trace.mark_unreliable(self._doubt)
                node.trace.mark_cost_unknown(self._doubt)
        elif is_stray():
            reading = conventions.read(_read(span))
            if reading.kind in ("tool", "model", "unknown"):
                name = reading.tool or reading.model or span.name
                note_stray(name, cost=reading.kind != "tool")


def _moment(nanoseconds: int | None) -> float:
    """A time on the other observers' clock. Some libraries make a span after its call has ended."""
    age = 0 if nanoseconds is None else max(time.time_ns() - nanoseconds, 0)
    return time.perf_counter() - age / 1e9


def _read(span: sdk.ReadableSpan) -> Span:
    stopped = span.end_time is not None and cancelled()
    dropped = (event.dropped_attributes for event in span.events)
    return Span(
        id=str(span.context.span_id),
        name=span.name,
        library=span.instrumentation_scope.name if span.instrumentation_scope else "",
        started=_moment(span.start_time),
        ended=_moment(span.end_time),
        attributes=dict(span.attributes or {}),
        events=[Event(e.name, e.attributes or {}) for e in span.events if not stopped],
        failed=stopped or span.status.status_code is StatusCode.ERROR,
        status=UNFINISHED if stopped else span.status.description,
        dropped=span.dropped_attributes + span.dropped_events + sum(dropped),
    )
