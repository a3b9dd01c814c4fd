"""Turns on the automatic sources of steps for an attempt: spans, frameworks and clients.

OpenTelemetry's global provider can be set only once, and that is left to the user. Until it is
set, tracers are proxies that record nothing, so inside an attempt they are patched to use a
provider of evalflow's own. The patch needs two private names: `ProxyTracer._tracer` and
`_instrumenting_module_name`.
"""

import re
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from evalflow.core.errors import ConfigError
from evalflow.core.signatures import name_of
from evalflow.tracing.clients import watch_clients
from evalflow.tracing.trace import Trace, current_trace, is_stray

if TYPE_CHECKING:  # OpenTelemetry is slow to import, so each function imports what it needs
    from opentelemetry.trace import Tracer, TracerProvider

# A framework is watched only if the user's code has imported it. The keys are submodules, because
# users have packages of their own named `agents`.
_FRAMEWORKS = {
    "langchain_core.callbacks": ("LangChain", "evalflow.tracing.langchain"),
    "agents.run_context": ("the OpenAI Agents SDK", "evalflow.tracing.openai_agents"),
}
_KEEPS_ALL = re.compile(r"(ParentBased\{root:)?(AlwaysOnSampler|TraceIdRatioBased\{1(\.0)?\})")
_SAMPLES = (
    "the tracer provider samples spans, so some tool calls may be missing: "
    "use the ALWAYS_ON sampler during evaluations"
)
_UNPATCHED = (
    "evalflow cannot read spans from this version of OpenTelemetry without a tracer provider: call "
    "opentelemetry.trace.set_tracer_provider(TracerProvider()) before the run"
)

_watched: WeakSet[Any] = WeakSet()
_lock = threading.Lock()


@contextmanager
def watching(trace: Trace) -> Iterator[None]:
    """Send the spans and framework events of code started in this context to the trace."""
    watch_clients()
    patched = _patch_proxies()
    if not _watch_if_set() and not patched:  # the user may set a provider at any time
        trace.mark_incomplete(_UNPATCHED)
    absent = _FRAMEWORKS.keys() - sys.modules.keys()
    with ExitStack() as stack:
        stack.enter_context(trace.in_progress())
        for module in _FRAMEWORKS.keys() - absent:
            name, watcher = _FRAMEWORKS[module]
            with trace.catching_errors(f"this version of {name}"):
                stack.enter_context(import_module(watcher).watching(trace))
        try:
            yield
        finally:
            for module in absent & sys.modules.keys():
                trace.mark_unreliable(
                    f"{_FRAMEWORKS[module][0]} was imported during the attempt, too late to be "
                    "watched: import it at the top of the file"
                )


def watch_spans(provider: Any) -> None:
    """Read steps from a tracer provider that is not the global one, which is always read.

    Args:
        provider: An OpenTelemetry SDK `TracerProvider`. Passing it again changes nothing.

    Raises:
        ConfigError: If it is not such a provider.
    """
    if not hasattr(provider, "add_span_processor"):
        raise ConfigError(
            f"watch_spans takes an OpenTelemetry SDK TracerProvider, not {name_of(provider)}."
        )
    with _lock:
        if provider not in _watched:
            from evalflow.tracing.processor import StepProcessor  # imports the SDK

            sampler = getattr(provider, "sampler", None)
            samples = sampler is not None and not _KEEPS_ALL.match(sampler.get_description())
            provider.add_span_processor(StepProcessor(_SAMPLES if samples else None))
            _watched.add(provider)


@cache
def private_provider() -> "TracerProvider":
    """A provider whose spans become steps, and are exported nowhere."""
    from opentelemetry.sdk import trace as sdk
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace.sampling import ALWAYS_ON

    limits = sdk.SpanLimits(max_span_attributes=sys.maxsize, max_events=sys.maxsize)
    provider = sdk.TracerProvider(
        ALWAYS_ON, Resource.get_empty(), shutdown_on_exit=False, span_limits=limits
    )
    watch_spans(provider)
    return provider


def _watch_if_set() -> bool:
    from opentelemetry.trace import get_tracer_provider

    if is_set := hasattr(provider := get_tracer_provider(), "add_span_processor"):
        watch_spans(provider)
    return is_set


@cache
def _patch_proxies() -> bool:
    """Patch the proxies, and return whether they work as the patch expects."""
    from opentelemetry.trace import NoOpTracer, ProxyTracer

    original = vars(ProxyTracer).get("_tracer")
    if not isinstance(original, property) or not _goes_through_tracer(ProxyTracer):
        return False

    def tracer(proxy: ProxyTracer) -> Any:
        real, library = original.__get__(proxy), proxy._instrumenting_module_name
        if library == "prefect" or (current_trace.get() is None and not is_stray()):
            return real
        if isinstance(real, NoOpTracer):
            return _private_tracer(library)
        _watch_if_set()  # it may have been set during this attempt
        return real

    ProxyTracer._tracer = property(tracer)  # type: ignore[assignment, method-assign]
    return True


def _goes_through_tracer(proxy_class: Any) -> bool:
    """Whether a proxy has its library's name, and asks `_tracer` each time it starts a span."""
    from opentelemetry.trace import NoOpTracer

    asked = []

    def tracer(proxy: Any) -> NoOpTracer:
        asked.append(getattr(proxy, "_instrumenting_module_name", None))
        return NoOpTracer()

    probe = type("Probe", (proxy_class,), {"_tracer": property(tracer)})("probe")
    with probe.start_as_current_span("outer"):
        probe.start_span("inner").end()
    return asked == ["probe", "probe"]


@cache
def _private_tracer(library: str) -> "Tracer":
    return private_provider().get_tracer(library)
