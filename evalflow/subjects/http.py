"""`http_subject`: calls a service over HTTP, and reads its reply or its stream of events."""

import base64
import json
import logging
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from ssl import SSLContext
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote_plus

from evalflow.core.attempt import Reply
from evalflow.core.errors import ConfigError, choices, describe, is_transient
from evalflow.core.secrets import REDACTED, Redactor, path_secrets, without_path_secrets
from evalflow.core.signatures import accepts, name_of
from evalflow.core.values import as_text, from_json, shorten, to_jsonable
from evalflow.subjects.base import Subject, read_reply
from evalflow.subjects.replay import NEVER_REPLAYED
from evalflow.tracing.trace import Trace

if TYPE_CHECKING:
    import httpx
    from httpx_sse import ServerSentEvent

_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
# Redacting "application/json" or `?topic=shipping` would blot out ordinary words in reports.
_PLAIN_HEADER = re.compile(r"accept(-.+)?|content-type|user-agent|cache-control", re.I)
_SECRET_PARAMETER = re.compile(r"key|token|secret|pass|pwd|auth|sig|credential|code|session", re.I)
_LONG_AS_A_KEY = 20
_QUOTED = 200

_MEDIA_TYPE = "text/event-stream"
_JSON_LINES = ("jsonl", "jsonlines", "json-seq")
_FIELD = re.compile(r"(data|event|id|retry|):.*|")
_DONE = "[DONE]"
_FAILURE = re.compile(r"(.+\.|run_)?(error|failed)", re.I)
_NOT_THE_REPLY = {"ping", "keepalive", "heartbeat", "done", "end", "close"}

_sending: ContextVar[bool] = ContextVar("evalflow_sending", default=False)


class HttpError(Exception):
    """A request failed. Unlike httpx's errors, it holds neither the request nor its URL."""

    def __init__(
        self, message: str, status_code: int | None = None, retry_after: str | None = None
    ) -> None:
        super().__init__(message)
        self.status_code = status_code
        self.headers = {"Retry-After": retry_after}


def http_subject(
    url: str,
    *,
    method: str = "POST",
    headers: Mapping[str, str] | None = None,
    body: Callable[[Any], Any] | None = None,
    reply: "Callable[[httpx.Response], Any] | None" = None,
    events: "Callable[[list[ServerSentEvent]], Any] | None" = None,
) -> Subject:
    """Make a subject that sends one HTTP request for each attempt.

    A status outside 2xx, or an error in a stream of server-sent events, is the attempt's error.

    Args:
        url: The service's address.
        method: `GET`, `POST`, `PUT`, `PATCH` or `DELETE`.
        headers: Sent with each request. Their values are redacted from reports.
        body: A function of the input that returns what to send. Text and bytes are sent as they
            are, anything else as JSON, or as the query of a GET. By default, `{"input": input}`.
        reply: A function of the `httpx.Response` that returns the output or a `Reply`. By default
            the output is the response's JSON, or its text.
        events: Used instead of `reply` for server-sent events. It is given the list of events,
            each with `event`, `data` and `json()`. By default, plain pieces of text are joined.

    Returns:
        The subject.

    Raises:
        ConfigError: If an argument is not valid.

    Example:
        http_subject(url, events=lambda events: "".join(e.json()["delta"] for e in events))
    """
    if str(method).upper() not in _METHODS:
        raise ConfigError(
            f"http_subject has no method {method!r}. {choices(str(method), _METHODS)}"
        )
    if reply is not None and events is not None:
        raise ConfigError("http_subject takes either reply= or events=, not both.")
    for name, fn, of in (
        ("body", body, "the input"),
        ("reply", reply, "the response"),
        ("events", events, "the list of events"),
    ):
        if fn is not None and not accepts(fn, 1):
            raise ConfigError(
                f"http_subject's {name} must be a function of {of}, not {name_of(fn)}."
            )
    return _HttpSubject(_parse(url), method.upper(), _checked(headers or {}), body, reply, events)


class _HttpSubject(Subject):
    def __init__(
        self,
        url: "httpx.URL",
        method: str,
        headers: dict[str, str],
        body: Callable[[Any], Any] | None,
        reply: Callable[[Any], Any] | None,
        events: Callable[[Any], Any] | None,
    ) -> None:
        self._url, self._method, self._headers = url, method, headers
        self._body, self._reply, self._events = body, reply, events
        address = str(url.copy_with(userinfo=b"", query=None, fragment=None))
        self._shown = f"{method} {without_path_secrets(address)}"
        self.secrets = _secrets(url, headers)
        query = [pair for pair in url.params.multi_items() if pair[1] not in self.secrets]
        self.source = (self._shown, query, body, reply, events)
        logging.getLogger("httpx").addFilter(_not_ours)

    def __repr__(self) -> str:
        return f"<http_subject {self._shown}>"

    async def respond(self, input: Any, trace: Trace) -> Reply:
        body = await trace.run(self._body, input, timed=False) if self._body else {"input": input}
        tls = await trace.run(_tls, timed=False)
        response = await trace.run(self._send, body, tls)
        if not response.is_success:
            status = f"{response.status_code} {response.reason_phrase}".strip()
            message = self._about(f"answered {status}", response.text)
            raise HttpError(message, response.status_code, response.headers.get("Retry-After"))
        return read_reply(await trace.run(self._pick, response, timed=False), trace)

    def _pick(self, response: "httpx.Response") -> Any:
        if self._events is None and not is_event_stream(response):
            return (self._reply or self._whole)(response)
        try:
            events = read_events(response)
            return self._reply(response) if self._reply else (self._events or join_pieces)(events)
        except StreamError as error:
            raise HttpError(self._about(*error.args)) from None

    async def _send(self, body: Any, tls: SSLContext) -> "httpx.Response":
        import httpx

        url, payload = self._url, dict[str, Any](extensions={NEVER_REPLAYED: True})
        if self._method == "GET":
            url = url.copy_merge_params(_query(body))
        elif isinstance(body, str | bytes):
            payload["content"] = body
        else:
            payload["json"] = to_jsonable(body)
        _sending.set(True)
        try:
            # A client for each attempt, so that no cookie passes from one case to the next.
            async with httpx.AsyncClient(verify=tls, timeout=None) as client:
                return await client.request(self._method, url, headers=self._headers, **payload)
        except httpx.HTTPError as error:
            kind = ConnectionError if is_transient(error) else HttpError
            failure = kind(self._about("failed", describe(error)))
        raise failure  # out here, so that it has no link to the request

    def _whole(self, response: "httpx.Response") -> Any:
        if is_json_stream(response):
            problem = "sent a stream of pieces; give http_subject a reply= function that joins them"
            raise HttpError(self._about(problem, response.text))
        if not response.headers.get("Content-Type", "").partition(";")[0].endswith("json"):
            return response.text
        try:
            return response.json()
        except ValueError:
            raise HttpError(self._about("answered broken JSON", response.text)) from None

    def _about(self, what: str, detail: str) -> str:
        """Servers echo credentials. They are taken out before the cut, which could split one."""
        for secret in self.secrets:
            if len(secret) >= 4:
                detail = detail.replace(secret, REDACTED)
        quoted = shorten(" ".join(Redactor(self.secrets)(detail[:50_000]).split()), _QUOTED)
        return f"{self._shown} {what}: {quoted}" if quoted else f"{self._shown} {what}"


@cache
def _tls() -> SSLContext:
    import httpx

    return httpx.create_ssl_context()  # slow, so it is shared


def _not_ours(_record: logging.LogRecord) -> bool:
    return not _sending.get()  # httpx logs each URL in full


def _query(body: Any) -> dict[str, Any]:
    if not isinstance(body, Mapping):
        raise TypeError(f"the body of a GET must be a dict of parameters, not {name_of(body)}")
    return {
        name: list(map(as_text, value)) if isinstance(value, list) else as_text(value)
        for name, value in to_jsonable(body).items()
    }


def _parse(url: str) -> "httpx.URL":
    import httpx

    with suppress(httpx.InvalidURL, TypeError):
        parsed = httpx.URL(url)
        if parsed.scheme in ("http", "https") and parsed.host:
            return parsed
    shown = without_path_secrets(str(url)).rpartition("@")[2].partition("?")[0]
    raise ConfigError(f"http_subject needs a URL like http://localhost:8000/chat, not {shown!r}.")


def _checked(headers: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(headers, Mapping):
        raise ConfigError(f"http_subject's headers must be a dict, not {name_of(headers)}.")
    for name, value in headers.items():
        if not isinstance(name, str) or not _HEADER_NAME.fullmatch(name):
            raise ConfigError("http_subject's header names must have no spaces or colons.")
        if not (isinstance(value, str) and value.isascii() and value.strip().isprintable()):
            raise ConfigError(
                f"http_subject's header {name!r} must be one line of ASCII text. "
                "If it comes from an environment variable, check that it is set."
            )
    return {name: value.strip() for name, value in headers.items()}


def _secrets(url: "httpx.URL", headers: dict[str, str]) -> tuple[str, ...]:
    found = set(path_secrets(str(url)))
    for name, value in headers.items():
        if name.lower() == "cookie":
            found |= {cookie.partition("=")[2] for cookie in value.split(";")}
        if not _PLAIN_HEADER.fullmatch(name):
            found |= {value, value.partition(" ")[2].strip()}
    if url.userinfo:
        basic = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
        found |= {url.password or url.username, url.userinfo.decode().partition(":")[2], basic}
    for parameter in url.query.decode().split("&"):
        name, _, value = parameter.partition("=")
        if _SECRET_PARAMETER.search(name) or len(value) >= _LONG_AS_A_KEY:
            found |= {value, unquote_plus(value)}
    return tuple(sorted(found - {""}, key=lambda secret: (-len(secret), secret)))


class StreamError(Exception):
    """The stream holds no whole reply. The arguments are what happened, and the text to quote."""


def is_event_stream(response: "httpx.Response") -> bool:
    """Whether the response says so, or has nothing but events under another content type."""
    if _MEDIA_TYPE in response.headers.get("Content-Type", "").lower():
        return True
    lines = re.split(r"\r\n?|\n", response.text.removeprefix("\ufeff"))
    has_data = any(line.startswith("data:") for line in lines)
    return has_data and "" in lines[:-1] and all(map(_FIELD.fullmatch, lines))


def is_json_stream(response: "httpx.Response") -> bool:
    """Whether the response says so, or is several lines of JSON that were sent as they came."""
    headers = response.headers
    kind = headers.get("Content-Type", "").partition(";")[0].lower()
    if kind.endswith(_JSON_LINES) or "x-vercel-ai-data-stream" in headers:
        return True
    lines = [line for line in response.text.split("\n") if line.strip()]
    streamed = "Content-Length" not in headers and len(lines) > 1
    return streamed and all(isinstance(from_json(line), dict) for line in lines)


def read_events(response: "httpx.Response") -> "list[ServerSentEvent]":
    """The events that have data, without the `[DONE]` mark. Raises `StreamError` for a failure."""
    import httpx
    from httpx_sse import EventSource

    # The parser drops a last event that has no blank line after it, which may be the error.
    text = response.content.decode("utf-8-sig", "replace")
    whole = httpx.Response(200, headers={"Content-Type": _MEDIA_TYPE}, text=text + "\n\n")
    events = list(EventSource(whole).iter_sse())
    for event in events:
        if _is_failure(event):
            raise StreamError("sent an error event", event.data)
    if not events:
        raise StreamError("sent no events", text)
    if not text.endswith(("\n", "\r", _DONE)):
        raise StreamError("ended in the middle of an event", events[-1].data)
    return [event for event in events if event.data not in ("", _DONE)]


def join_pieces(events: "list[ServerSentEvent]") -> str:
    """The reply of a stream whose events are plain pieces of text. Any other needs `events=`."""
    pieces = [event for event in events if event.event not in _NOT_THE_REPLY]
    texts = [event.data for event in pieces]
    quoted = sum(len(text) > 1 and text[0] == text[-1] == '"' for text in texts)
    # One piece may be a citation such as [1], or a quoted word.
    structured = (
        any(isinstance(from_json(text), dict) for text in texts)
        or sum(isinstance(from_json(text), list) for text in texts) > max(1, len(texts) / 2)
        or len(texts) / 2 < quoted < len(texts)
    )
    if structured or len({event.event for event in pieces}) != 1:
        raise StreamError(
            "sent events that are not plain pieces of one text; "
            "give http_subject an events= function that builds the reply from them",
            " ".join(f"{event.event}: {event.data}" for event in events[:3]),
        )
    if quoted == len(texts):
        with suppress(ValueError):
            return "".join(map(json.loads, texts))
    return "".join(texts)


def _is_failure(event: "ServerSentEvent") -> bool:
    data = from_json(event.data)
    fields = data if isinstance(data, dict) else {}
    kind = event.event if event.event != "message" else fields.get("type") or fields.get("event")
    if event.data.startswith("[ERROR]"):
        return True
    if kind is not None and str(kind) not in _NOT_THE_REPLY:
        # A tool that failed is one of the agent's steps, not the end of the stream.
        return bool(_FAILURE.fullmatch(str(kind))) and "tool" not in str(kind).lower()
    return bool(fields.get("error")) and fields.keys().isdisjoint({"tool", "name", "tool_name"})
