"""Runs one setup's agent in its environment, alone and then as a subject. See `record.py`."""

import asyncio
import json
import sys
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from evalflow.subjects import Trace, adapt
from tests.conformance import shop
from tests.conformance.model import serving
from tests.conformance.setups import SETUPS


def instrument(setup):
    provider, exporter = TracerProvider(resource=Resource({})), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    for module in map(import_module, setup.instrumentors):
        names = (n for n in vars(module) if n.endswith("Instrumentor") and n != "BaseInstrumentor")
        getattr(module, next(names))().instrument(tracer_provider=provider)
    return exporter


def written(span):
    return {
        "id": str(span.context.span_id),
        "parent": str(span.parent.span_id) if span.parent else "",
        "name": span.name,
        "library": span.instrumentation_scope.name,
        "started": span.start_time,
        "ended": span.end_time,
        "attributes": dict(span.attributes),
        "events": [{"name": e.name, "attributes": dict(e.attributes)} for e in span.events],
        "failed": not span.status.is_ok,
        "status": span.status.description,
        "dropped": span.dropped_attributes,
    }


def main(name, out):
    setup = SETUPS[name]
    exporter = instrument(setup)
    # An application's own span, as a web framework would start for a request.
    with serving(setup.replies) as url, trace.get_tracer("app").start_as_current_span("POST /chat"):
        assert setup.agent(url) == shop.ANSWER
    spans = list(map(written, exporter.get_finished_spans()))
    recording = {"version": version(setup.package), "spans": spans, "live": live(setup)}
    Path(out).write_text(json.dumps(recording))


def live(setup):
    """What evalflow sees of the agent as a subject."""
    with serving(setup.replies) as url:
        reply = asyncio.run(adapt(lambda _: setup.agent(url)).call(shop.QUESTION, Trace()))
    steps = reply.steps and [s.model_dump(mode="json", exclude={"seconds"}) for s in reply.steps]
    return {"steps": steps, "usage": reply.usage and reply.usage.model_dump()}


if __name__ == "__main__":
    main(*sys.argv[1:])
