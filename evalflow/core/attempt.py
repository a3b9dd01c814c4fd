"""An attempt: what a subject returns, what a scorer is given, and what is stored of it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from itertools import islice
from typing import Annotated, Any, Literal

from pydantic import Field

from evalflow.core.case import Case
from evalflow.core.record import CutAt, Message, Name, Omitted, Record, Verbatim, optional
from evalflow.core.score import Score
from evalflow.core.step import Step
from evalflow.core.usage import ReplayCounts, Usage
from evalflow.core.values import preview

Role = Literal["user", "agent"]
Ended = Literal["user", "script", "max_turns"]
HarnessPart = Literal["simulated user", "environment", "worker process", "replay", "variation"]

_MOST_CHANGES = 50
_DEEPEST_CHANGE = 8
_ABSENT = object()


class StateChange(Record):
    """One value of the environment's state that a turn added, changed or removed."""

    path: str
    """Such as `orders.A1.refunded`, or "" for the whole state."""
    before: str | None
    """A short preview. `None` if the value was added."""
    after: str | None
    """A short preview. `None` if the value was removed."""

    def __str__(self) -> str:
        return f"{self.path or 'state'}: {self.before or 'absent'} → {self.after or 'absent'}"


class Turn(Record):
    """One message of a conversation.

    Args:
        role: `"user"` or `"agent"`.
        content: What was said. It is `None` for a turn that the agent did not finish.
        steps: The steps that the agent took in this turn. `None` means that evalflow could not
            see the tool calls.
        changes: What this turn changed in the evaluation's `state`.

    Example:
        replies = [turn.content for turn in attempt.turns if turn.role == "agent"]
    """

    role: Role
    content: Any
    steps: list[Step] | None
    changes: list[StateChange] = optional([])

    def __init__(
        self,
        role: Role,
        content: Any,
        steps: Sequence[Step] | None = (),
        changes: Sequence[StateChange] = (),
        **_: Any,
    ) -> None:
        super().__init__(role=role, content=content, steps=steps, changes=changes)


def path_text(path: Iterable[str | int]) -> str:
    """The keys that lead to a value, written as in `items[0].price`."""
    return "".join(
        f".{key}" if isinstance(key, str) and key.isidentifier() else f"[{preview(key, 40)}]"
        for key in path
    ).removeprefix(".")


def state_changes(before: Any, after: Any) -> list[StateChange]:
    """How two states in JSON form differ. Too many changes are summed up by what holds them."""
    for depth in range(_DEEPEST_CHANGE, -1, -1):
        changes = list(islice(_changes(before, after, (), depth), _MOST_CHANGES + 1))
        if len(changes) <= _MOST_CHANGES:
            break
    return changes


def _changes(old: Any, new: Any, path: tuple[str | int, ...], depth: int) -> Iterator[StateChange]:
    if old == new:
        return
    if depth and type(old) is type(new) and isinstance(old, dict | list):
        old, new = (dict(enumerate(x)) if isinstance(x, list) else x for x in (old, new))
        for key in old | new:
            pair = old.get(key, _ABSENT), new.get(key, _ABSENT)
            yield from _changes(*pair, (*path, key), depth - 1)
    else:
        before, after = (None if each is _ABSENT else preview(each, 200) for each in (old, new))
        yield StateChange(path=path_text(path), before=before, after=after)


@dataclass(frozen=True)
class Reply:
    """An output, with the steps, context and usage behind it. A subject may return one.

    Args:
        output: The answer to score.
        steps: Every step that the subject took, as `Step`s, dicts or names. An empty list states
            that it took none.
        context: The texts that the output should be based on. They replace the case's `context`.
        retrieved_refs: The ids of the retrieved documents, best first.
        usage: A `Usage`, a dict of token counts, or a model SDK's usage object or whole response.

    Example:
        Reply("Within 30 days.", context=[policy], retrieved_refs=["policy.md"])
    """

    output: Any
    _: KW_ONLY
    steps: Sequence[Step | Mapping[str, Any] | str] | None = None
    context: Sequence[str] | None = None
    retrieved_refs: Sequence[str] | None = None
    usage: Usage | Mapping[str, Any] | object | None = None


@dataclass(frozen=True, kw_only=True)
class Observations:
    """What was seen of one call of the subject. `Attempt` describes each field.

    A field that is added here is given to scorers, redacted, stored, and restored on a resume.
    """

    output: Any
    seconds: float | None = None
    steps: list[Step] | None = None
    why_no_steps: Omitted[str] = None
    known_tools: Omitted[list[str]] = None
    sees_only_known_tools: Omitted[bool] = None
    context: Omitted[list[str]] = None
    retrieved_refs: Omitted[list[str]] = None
    cited_refs: Omitted[list[str]] = None
    turns: Omitted[list[Turn]] = None
    why_no_turns: Omitted[str] = None
    ended: Omitted[Ended] = None
    state: Omitted[Any] = None
    streamed: Omitted[str] = None
    usage: Omitted[Usage] = None
    replay: Omitted[ReplayCounts] = None


OBSERVED = tuple(field.name for field in fields(Observations))
_ABOUT_THE_STEPS = {"why_no_steps", "known_tools", "sees_only_known_tools"}
CONTENT = frozenset(OBSERVED) - {
    "seconds",
    "why_no_turns",
    "ended",
    "usage",
    "replay",
    *_ABOUT_THE_STEPS,
}
"""The fields that hold the subject's own values. If one is cut or redacted, scores may differ."""


def observations(source: Observations, **changes: Any) -> dict[str, Any]:
    """The fields that an `Attempt` and an `AttemptResult` share, to make one from the other."""
    return {name: getattr(source, name) for name in OBSERVED} | changes


@dataclass(frozen=True, kw_only=True)
class Attempt(Observations):
    """One call of the subject on one case. Every scorer is given one.

    Args:
        case: The case that was run.
        output: What the subject returned.
        context: The subject's context if it gave one, otherwise the case's.
        steps: The steps in the order they started. `None` means that evalflow could not see the
            tool calls, and `[]` that it watched and there were none.
        retrieved_refs: The ids of the retrieved documents, best first.
        cited_refs: What the evaluation's `citations` found in the output, or `None` without one.
        seconds: The subject's own time, without queueing, throttling or waits between retries.
        usage: The tokens and cost of the subject's model calls, if any were reported.
        replay: With `replay`, how many model calls were `reused`, and so took no time, and `sent`.
        why_no_steps: Why `steps` is `None` and how to fix that, where the cause is known.
        known_tools: The tools that are `@traced`, that an MCP server listed, or that a model was
            offered.
        sees_only_known_tools: True if a call of any other tool would not be in `steps`.
        turns: Every message of a conversation, in order. `None` if this was not a conversation.
        ended: What ended the conversation: `"user"`, `"script"` or `"max_turns"`.
        state: What the evaluation's `state` read from the environment, or a recorded row's `state`.
        why_no_turns: Why `turns` is `None`, if a recorded transcript could not be read.
        streamed: All the text that the user was sent, joined, if that is more than the output.

    Example:
        def is_short(attempt: Attempt) -> bool:
            return len(attempt.output) < 400
    """

    case: Case

    @property
    def input(self) -> Any:
        """The case's input."""
        return self.case.input

    @property
    def expected_output(self) -> Any:
        """The case's expected output."""
        return self.case.expected_output


class FailedTry(Record):
    """A try of the subject that ended in a transient error, and was followed by another."""

    error: Message[str]
    steps: list[Step] | None = None


class LargeState(Record):
    """A state as its differences from another, which is stored whole."""

    base: Name
    """The digest of that other state."""
    changes: list[list[Any]]
    """Each is `[path, value]`, or `[path]` for a removal. A path is a list of keys."""


class AttemptResult(Record, Observations):
    """An attempt with how it ended, as the journal and the report hold it.

    Once it has been through `Encoder.attempt`, its values are JSON, redacted and cut to size.
    """

    output: Any = None
    error: Message[str | None] = None
    """Why the subject gave no output. Every score of the attempt is then an error."""
    transient: bool = optional(False)
    """The error was of a kind that is retried, such as a lost connection."""
    harness_fault: HarnessPart | None = optional()
    """The part of the harness that caused the error, which then says nothing of the subject."""
    traceback: Message[str | None] = optional()
    disqualified: Message[str | None] = optional()
    """Why every score of the attempt is a fail, such as a conversation that did not end."""
    user_usage: Usage | None = optional()
    """The simulated user's, which is no part of `usage`."""
    warnings: Annotated[list[str], CutAt(500)] = optional([])
    """What went wrong without spoiling the attempt, such as an environment that did not close."""
    retries: int = 0
    earlier_tries: list[FailedTry] = optional([])
    cases_context: bool = optional(False)
    """`context` is the case's own, since the subject gave none."""
    large_state: LargeState | None = optional()
    """Set if the state is too large to be stored here. `state` is then only a note of that."""

    # What encoding lost, which decides whether a resume may score the stored form.
    altered: bool = optional(False)
    """Some text was cut or redacted."""
    exact: bool = optional(True)
    """False if the subject's own object cannot be rebuilt from `output`."""
    output_type: Verbatim[str | None] = optional()
    """`module:class` of an output that can be rebuilt from its JSON."""
    exact_steps: bool = optional(True)
    """False if a step held objects, which are stored as JSON."""
    state_objects: list[str] = optional([])
    """The types in `state` and in the turns' content that are stored as JSON, such as "tuple"."""

    scores: dict[Name, Score] = Field(default_factory=dict)

    @property
    def crashed(self) -> bool:
        """Whether it ended in the subject's own error or timeout, which is not transient."""
        return self.error is not None and not self.transient and self.harness_fault is None
