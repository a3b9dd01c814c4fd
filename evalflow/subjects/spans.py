"""Adding evalflow's span processor to a tracer provider."""

import threading
from typing import Any
from weakref import WeakSet

from evalflow.model.errors import ConfigError
from evalflow.subjects.signatures import name_of

_watched: WeakSet[Any] = WeakSet()
_lock = threading.Lock()


def watch_spans(provider: Any) -> None:
    """Read steps from a tracer provider that is not the global one, which is read anyway."""
    if not hasattr(provider, "add_span_processor"):
        raise ConfigError(
            f"watch_spans takes an OpenTelemetry SDK TracerProvider, not {name_of(provider)}."
        )
    with _lock:
        if provider not in _watched:
            from evalflow.subjects.genai import StepProcessor  # imports the SDK

            provider.add_span_processor(StepProcessor())
            _watched.add(provider)
