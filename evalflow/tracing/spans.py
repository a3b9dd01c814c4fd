"""`Span`, as it was recorded, and `Reading`, which is what it says in any convention."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from evalflow.core.step import StepKind
from evalflow.core.values import from_json
from evalflow.tracing.messages import FAILED

Attributes = Mapping[str, Any]
Kind = Literal["model", "embedding", "tool", "agent", "retriever", "grader", "other", "unknown"]
"""An agent is also any chain or workflow. "other" is known to be of no interest."""


@dataclass(frozen=True)
class Event:
    """Something that happened during a span, such as an exception or a message."""

    name: str
    attributes: Attributes


@dataclass(eq=False, kw_only=True)
class Span:
    """One span, live or from a file. Its times are in seconds."""

    id: str
    parent: str = ""
    name: str
    library: str = ""
    service: str | None = None
    session: Any = None
    """The id of its conversation, where an export has that outside the attributes."""
    started: float
    ended: float
    attributes: Attributes
    events: Sequence[Event] = ()
    failed: bool = False
    status: str | None = None
    """The message of its status."""
    dropped: int = 0
    """How many attributes and events were left out because of a limit."""

    @property
    def error(self) -> str | None:
        """Why it failed, from its status and its exception events."""
        kind = self.get("error.type")
        if not self.failed and kind is None:
            return None
        for raised in (e.attributes for e in reversed(self.events) if e.name == "exception"):
            name = str(raised.get("exception.type", "")).rpartition(".")[2]
            if why := ": ".join(filter(None, (name, str(raised.get("exception.message", ""))))):
                return why
        return self.status or str(kind or FAILED)

    def get(self, *keys: str) -> Any:
        """The first of these attributes that it has, with content that was hidden left out."""
        for key in keys:
            if key in self.attributes and self.attributes[key] not in (None, "__REDACTED__"):
                return self.attributes[key]
        return None

    def json(self, *keys: str) -> Any:
        """Like `get`, for an attribute that may hold an object or an array as text."""
        return from_json(self.get(*keys))

    def listed(self, prefix: str) -> list["Span"]:
        """The items of a list that is spread over attributes such as `PREFIX.0.name`, in order.

        Each is a span that has only that item's attributes, without the prefix and the index.
        """
        items: dict[int, dict[str, Any]] = {}
        prefix += "."
        for key, value in self.attributes.items():
            if key.startswith(prefix):
                index, _, rest = key.removeprefix(prefix).partition(".")
                if index.isdecimal():
                    items.setdefault(int(index), {})[rest] = value
        return [
            Span(id=self.id, name=self.name, started=0, ended=0, attributes=items[index])
            for index in sorted(items)
        ]


@dataclass
class Reading:
    """What a span says. Each convention's reader fills in the part that it knows."""

    kind: Kind | None = None
    error: str | None = None
    unclear: str | None = None
    """What the span holds that was not understood, and may be a tool call."""
    observer: str = ""
    """Set where one library has two kinds of span for the same call."""

    # Of a tool, or of an agent.
    input: Any = None
    output: Any = None
    tool: str | None = None
    call_id: str | None = None
    step_kind: StepKind = "tool"
    sees_all_tools: bool = True
    """Whether the library that made this tool's span makes one for all of the agent's tools."""

    # Of a model call, or of an agent. Messages are in any form that `messages.py` reads.
    prompt: list[Any] | None = None
    reply: list[Any] | None = None
    why_no_answer: str | None = None
    """Why the reply's text is not known to be what the user was told."""
    model: str | None = None
    priced_as: str | None = None
    finish: Any = None
    """One finish reason, or a list of them."""
    request: Any = None
    """The request's parameters, such as `tool_choice`."""
    offered: list[Any] | None = None
    """The definitions of the tools that the model was given."""
    answer_tools: set[str] = field(default_factory=set)
    """Tools that only carry the agent's structured output."""
    runnable: set[str] | None = None
    """If known, the only tools that the framework will run when the model asks for them."""
    tokens: dict[str, int] = field(default_factory=dict)
    """By the names of `Usage`'s fields, and `reasoning_tokens` and `total_tokens`."""
    cost: Any = None

    # Of a retriever.
    documents: list[str] | None = None

    def fill(self, **found: Any) -> None:
        """Set the fields that are not known yet."""
        for name, value in found.items():
            if value is not None and getattr(self, name) is None:
                setattr(self, name, value)

    def classify(self, label: Any, kinds: Mapping[str, Kind]) -> None:
        """Set `kind` from a convention's word for it, unless another convention's is known."""
        if label is not None and self.kind in (None, "unknown"):
            self.kind = kinds.get(str(label).lower(), "unknown")

    def count(self, **tokens: Any) -> None:
        """Keep the counts of tokens that are whole numbers, and not known yet."""
        for name, given in tokens.items():
            if given is not None and (text := str(given).removesuffix(".0")).isdecimal():
                self.tokens.setdefault(f"{name}_tokens", int(text))

    def read_reply(self, given: Any) -> None:
        """Set `reply` from an attribute that should hold a list of messages."""
        if isinstance(messages := from_json(given), list | tuple):
            self.fill(reply=list(messages))
        elif given is not None and self.kind == "model":
            self.unclear = "its reply is cut short, or is not a list of messages"


def as_list(value: Any) -> list[Any] | None:
    """An attribute that holds a list, itself or as JSON."""
    return list(items) if isinstance(items := from_json(value), list | tuple) else None


def decoded(value: Any) -> Any:
    """An attribute that is known to be JSON, which may also be of a text or a number."""
    listed = from_json(f"[{value}]") if isinstance(value, str) else None
    return listed[0] if isinstance(listed, list) and len(listed) == 1 else value


def call_part(id: Any, name: Any, arguments: Any) -> dict[str, Any]:
    """A request for a tool, as a part of a message."""
    return {"type": "tool_call", "id": id, "name": name, "arguments": arguments}
