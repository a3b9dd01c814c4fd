"""Reads a span in whichever conventions it follows.

A reader is a function `(span, reading)` that adds what it knows. The general conventions go first,
so that a library's reader can correct them.
"""

import re

from evalflow.core.errors import describe
from evalflow.tracing.conventions import genai, libraries, openinference, openllmetry
from evalflow.tracing.spans import Attributes, Reading, Span

_READERS = (genai.read, openinference.read, openllmetry.read, *libraries.READERS)
_TOOL_KEY = re.compile(r"(\b|_)(tool[._]?(name|call|use|input|arg|param)|function[._]?call)", re.I)
_TOOL_SPAN = re.compile(
    r"(execute|call|run|invoke|use)[._ ]?tool(\b|_)|tool[._ ]?(call|use|exec|run)|(^|\.)tool\b",
    re.I,
)
_KIND_KEY = re.compile(r"(span|observation|run)[._]?(type|kind|attributes)$", re.I)
_CALL_KIND = re.compile(r"\b(tool|llm|chat_model|generation|embedding)\b", re.I)
_TOKEN_KEY = re.compile(r"(input|output|prompt|completion|total)[._]?tokens|token[._]?count", re.I)


def read(span: Span) -> Reading:
    """What a span says. One that might be a call, and is not understood, is of kind "unknown"."""
    reading = Reading(error=span.error)
    try:
        for reader in _READERS:
            reader(span, reading)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        return Reading(kind="unknown", unclear=describe(error))
    if reading.kind is None:
        _guess_kind(span, reading)
    if reading.kind == "unknown":
        reading.fill(unclear="evalflow does not know its kind")
    if reading.kind == "tool" and not reading.tool:
        reading.fill(unclear="it does not name its tool")
    if span.dropped:
        reading.kind = reading.kind or "unknown"
        reading.unclear = (
            f"{span.dropped} of its attributes or events were dropped: raise "
            "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT and OTEL_SPAN_EVENT_COUNT_LIMIT where it is recorded"
        )
    return reading


def is_model_or_agent(attributes: Attributes) -> bool:
    """Whether a span may be of a model or an agent, and so may hold a question and its answer."""
    span = Span(id="", name="", started=0, ended=0, attributes=attributes)
    stated = Reading()  # most spans state their kind, and a large file has many
    stated.classify(span.get("gen_ai.operation.name"), genai.KINDS)
    stated.classify(span.get("openinference.span.kind"), openinference.KINDS)
    return stated.kind in ("model", "agent") or read(span).kind in ("model", "agent", "unknown")


def _guess_kind(span: Span, reading: Reading) -> None:
    """For a span that states no kind."""
    if reading.tool:
        reading.kind = "tool"
    elif reading.model or reading.reply:
        reading.kind = "model"
    elif key := next(filter(_TOOL_KEY.search, span.attributes), None):
        reading.kind, reading.unclear = "unknown", f"it has {key!r}, and may be a tool call"
    elif key := _states_a_call(span):
        reading.kind, reading.unclear = "unknown", f"its {key!r} says that it is a call"
    # A query is named after its table, which may be `tool_calls`.
    elif _TOOL_SPAN.search(span.name) and not span.get("db.system", "db.system.name"):
        reading.kind, reading.unclear = "unknown", "it is named like a tool call"
    elif not reading.tokens and (key := next(filter(_TOKEN_KEY.search, span.attributes), None)):
        reading.kind, reading.unclear = "unknown", f"it has {key!r}, and may be a model call"


def _states_a_call(span: Span) -> str | None:
    """The attribute in which a convention with no reader here marks a tool's or a model's span."""
    keys = filter(_KIND_KEY.search, span.attributes)
    return next((key for key in keys if _CALL_KIND.search(str(span.attributes[key]))), None)
