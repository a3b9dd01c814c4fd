"""The exceptions that users raise or catch, and which errors are worth a retry."""

import math
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from difflib import get_close_matches
from email.utils import parsedate_to_datetime
from functools import cache
from types import TracebackType


class ConfigError(ValueError):
    """The evaluation, its data or its surroundings are wrong, so nothing ran.

    Args:
        *args: The message.
    """

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        _exit_2_if_uncaught()


class NothingToRun(ConfigError):
    """Nothing is wrong, but the flags leave no case. A suite then leaves that evaluation out."""


@cache
def _exit_2_if_uncaught() -> None:
    """Python's usual exit code, 1, would claim a failed gate.

    The hook is set when the first `ConfigError` is made, so that importing evalflow changes none.
    """
    usual = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if not isinstance(error, ConfigError) or hasattr(sys, "ps1") or sys.flags.inspect:
            usual(kind, error, trace)
            return
        from evalflow.cli.exits import refuse

        line = traceback.extract_tb(trace)[0]
        sys.exit(refuse(f"{error} ({line.filename}, line {line.lineno})", sys.argv[1:]))

    sys.excepthook = hook


class Transient(Exception):
    """Raise this from a subject, scorer or judge function to have the call tried again.

    Args:
        message: What went wrong.
        retry_after: Seconds to wait first, up to 60. By default the wait doubles with each try.
    """

    def __init__(self, message: str = "", *, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


def choices(wrong: str, known: Iterable[str], *, most: int = 20) -> str:
    """The end of a message about an unknown name: the nearest one, and those there are."""
    names = sorted(set(known))
    if not names:
        return "There are none."
    listed = ", ".join(map(repr, names[:most]))
    if len(names) > most:
        listed += f" and {len(names) - most} more"
    near = get_close_matches(wrong, names, n=1)
    return (f"Did you mean {near[0]!r}? " if near else "") + f"There are: {listed}."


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
