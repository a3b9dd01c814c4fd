"""Seeing the spans of the global tracer provider, also when there is none.

The global provider can be set only once, and that is the user's to do. Until then, tracers are
proxies that record nothing; the patch here lends them a private provider inside an attempt. It
rests on `ProxyTracer._tracer` and `_instrumenting_module_name`, which are not public.
"""

from functools import cache
from typing import Any

from opentelemetry.trace import NoOpTracer, ProxyTracer, Tracer, TracerProvider, get_tracer_provider

from evalflow.subjects.spans import watch_spans
from evalflow.subjects.trace import current_trace


def watch_global_provider() -> None:
    """Called for each attempt, since the user may set a provider at any time."""
    _patch_proxies()
    if hasattr(provider := get_tracer_provider(), "add_span_processor"):
        watch_spans(provider)


@cache
def _patch_proxies() -> None:
    original = vars(ProxyTracer).get("_tracer")
    if not isinstance(original, property):
        return  # another version: these spans are then not observed, and scorers say so

    def tracer(proxy: ProxyTracer) -> Any:
        real = original.__get__(proxy)
        library = getattr(proxy, "_instrumenting_module_name", "prefect")
        if current_trace.get() is None or library == "prefect":
            return real
        if isinstance(real, NoOpTracer):
            return _lent_tracer(library)
        watch_global_provider()  # it may have been set during this attempt
        return real

    ProxyTracer._tracer = property(tracer)  # type: ignore[assignment, method-assign]


@cache
def _lent_tracer(library: str) -> Tracer:
    return _private_provider().get_tracer(library)


@cache
def _private_provider() -> TracerProvider:
    from opentelemetry.sdk import trace as sdk
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace.sampling import ALWAYS_ON

    provider = sdk.TracerProvider(ALWAYS_ON, Resource.get_empty(), shutdown_on_exit=False)
    watch_spans(provider)
    return provider
