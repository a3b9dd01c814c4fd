"""Which exceptions are worth another try, and how long to wait first."""

import math
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from evalflow.model.errors import Transient

LONGEST_RETRY_AFTER = 60.0

# Matched by name, so that httpx, requests, aiohttp and the model SDKs need not be imported.
_CONNECTION_ERRORS = {
    "APIConnectionError",
    "ClientConnectionError",
    "ConnectTimeout",
    "ConnectionError",
    "NetworkError",
    "RemoteProtocolError",
}


def is_transient(error: BaseException) -> bool:
    """True for a connection error, 408, 429, 5xx or `Transient`, also behind `raise ... from`."""
    for cause in _causes(error):
        if isinstance(cause, Transient):
            return True
        if (status := _status(cause)) is not None:
            return status in (408, 429) or status >= 500
        if any(kind.__name__ in _CONNECTION_ERRORS for kind in type(cause).__mro__):
            return True
    return False


def retry_after(error: BaseException) -> float | None:
    """The wait that the other side asked for, capped."""
    for cause in _causes(error):
        headers = getattr(getattr(cause, "response", cause), "headers", None) or {}
        asked = cause.retry_after if isinstance(cause, Transient) else headers.get("Retry-After")
        if asked is not None and (seconds := _seconds(str(asked))) is not None:
            return min(max(seconds, 0.0), LONGEST_RETRY_AFTER)
    return None


def describe(error: BaseException) -> str:
    """An exception as its type and message, whatever its `__str__` does."""
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(describe, error.exceptions))
    message = ""
    with suppress(Exception):
        message = str(error)
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def _causes(error: BaseException) -> Iterator[BaseException]:
    link: BaseException | None = error
    for _ in range(10):  # chains can be circular
        if link is None:
            return
        yield link
        link = link.exceptions[0] if isinstance(link, BaseExceptionGroup) else link.__cause__


def _status(error: BaseException) -> int | None:
    for holder in (error, getattr(error, "response", None)):
        for name in ("status_code", "status"):
            status = getattr(holder, name, None)
            if isinstance(status, int) and 400 <= status < 600:
                return status
    return None


def _seconds(header: str) -> float | None:
    with suppress(ValueError):
        return seconds if math.isfinite(seconds := float(header)) else None
    with suppress(ValueError, TypeError):
        return (parsedate_to_datetime(header) - datetime.now(UTC)).total_seconds()
    return None
