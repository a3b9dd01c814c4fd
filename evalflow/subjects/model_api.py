"""The HTTP of model APIs: which requests go to a model, and which replies are whole."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

from evalflow.core.fingerprint import digest
from evalflow.core.record import Record
from evalflow.core.usage import Usage, unknown_cost

_ENDPOINT = re.compile(
    r"(/(completions|responses|messages|count_tokens|embeddings|moderations|rerank|converse|invoke)"
    r"|/(converse|invoke-with-response)-stream|/api/(chat|generate|embed)"
    r"|:(stream)?(generateContent|rawPredict))/?$",
    re.I,
)
_MODEL_IN_PATH = re.compile(r"/(models?|deployments)/")
_SDK = re.compile(r"(Async)?(Azure)?(OpenAI|Anthropic)")
_PROMPTS = {"messages", "input", "prompt", "contents", "documents"}

# Names of headers and of query parameters that say nothing about what is asked.
_SECRET = re.compile(
    r"authorization|secret|password|credential|cookie|(^|[-_]|api)(key|token|auth|sig(nature)?)$",
    re.I,
)
_INCIDENTAL = re.compile(
    r"trace|baggage|(^|-)date$|timestamp|stainless|user-agent|accept-encoding|^x-b3|^x-datadog"
    r"|(request|session|correlation|invocation)[-_]?id",
    re.I,
)

Form = Literal["json", "events", "lines"]
CONTENT_TYPES: dict[Form, str] = {
    "json": "application/json",
    "events": "text/event-stream",
    "lines": "application/x-ndjson",
}


def is_endpoint(request: Any) -> bool:
    """Whether an httpx request's address is like a model's. Only its body can confirm that."""
    return request.method == "POST" and bool(_ENDPOINT.search(request.url.path))


@dataclass(frozen=True, repr=False)
class ModelRequest:
    digest: str
    """Of all that may change the reply. A new key or trace id leaves it as it is."""
    credentials: list[str]
    acts: bool
    """The provider calls the subject's tools for it, which a recorded reply would not do."""

    @classmethod
    def of(cls, request: Any) -> Self | None:
        """From an httpx request that has been read. `None` if it is not one to a model."""
        url, body = request.url, _parsed(request.content)
        if not isinstance(body, dict) or _PROMPTS.isdisjoint(body):
            return None
        from_sdk = _SDK.match(request.headers.get("user-agent", ""))
        if not ("model" in body or from_sdk or _MODEL_IN_PATH.search(url.path)):
            return None
        options = [*url.params.multi_items(), *request.headers.multi_items()]
        secret = [pair for pair in options if _SECRET.search(pair[0])]
        kept = sorted(x for x in options if x not in secret and not _INCIDENTAL.search(x[0]))
        tools = [tool for tool in body.get("tools") or () if isinstance(tool, dict)]
        return cls(
            digest([url.host, url.port, url.path, kept, request.content.decode("latin-1")]),
            credentials=[value.rpartition(" ")[2] for _, value in secret],
            acts=bool(body.get("mcp_servers")) or any(x.get("type") == "mcp" for x in tools),
        )


class ModelReply(Record):
    """The body of a reply with status 200."""

    form: Form
    body: str

    @classmethod
    def of(cls, content_type: str, content: bytes) -> Self:
        """Raises `ValueError` if it is not text."""
        forms = (form for form, name in CONTENT_TYPES.items() if name in content_type)
        return cls(form=next(forms, "json"), body=content.decode())

    @cached_property
    def events(self) -> list[Any]:
        """A reply that was not streamed is one event."""
        texts = [self.body] if self.form == "json" else re.findall(r"[^\r\n]+", self.body)
        if self.form == "events":
            texts = [line[5:].strip() for line in texts if line.startswith("data:")]
        return [text if text == "[DONE]" else _parsed(text) for text in texts]

    @property
    def is_whole(self) -> bool:
        """Whether it reached its end with no error, which the status of a stream cannot say."""
        ended = self.form == "json" or any(map(_is_last, self.events))
        return ended and not any(map(_is_failure, self.events))

    @property
    def texts(self) -> list[str]:
        """Its text as sent and as read. A stream may split a word between two events."""
        fields: defaultdict[str, list[str]] = defaultdict(list)
        for name, text in _strings(self.events):
            fields[name].append(text)
        return [self.body, *map("".join, fields.values())]

    @property
    def usage(self) -> Usage:
        model, counts = None, dict[str, Any]()
        for event in (each for each in self.events if isinstance(each, dict)):
            inner = event.get("response") or event.get("message")
            for part in (inner, event) if isinstance(inner, dict) else (event,):
                model = part.get("model") or part.get("modelVersion") or model
                if isinstance(usage := part.get("usage") or part.get("usageMetadata"), dict):
                    counts |= {name: n for name, n in usage.items() if n is not None}
        with suppress(ValueError):
            return Usage.model_validate({"usage": counts, "model": model})
        return unknown_cost("a recorded reply has no usage")


def _parsed(text: str | bytes) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return None


def _is_last(event: Any) -> bool:
    match event:
        case "[DONE]" | {"type": "message_stop" | "response.completed" | "response.incomplete"}:
            return True
        case {"done": True} | {"candidates": [{"finishReason": str()}, *_]}:  # Ollama, Gemini
            return True
    return False


def _is_failure(event: Any) -> bool:
    match event:
        case None | {"error": dict() | str()} | {"type": "error" | "response.failed"}:
            return True
        case {"status": "queued" | "in_progress" | "failed" | "cancelled"}:
            return True
        case {"choices": [{"finish_reason": "error"}, *_]}:
            return True
    return False


def _strings(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Each text in a JSON value, with the name of the field that holds it."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict):
        for field, item in value.items():
            yield from _strings(item, field)
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item, name)
