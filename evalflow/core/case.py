"""`Case`: one input to evaluate, and what is known about its right result."""

import math
import re
from collections.abc import Mapping, Set
from enum import Enum
from numbers import Integral, Real
from typing import TYPE_CHECKING, Annotated, Any
from uuid import UUID

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    ValidationError,
    field_validator,
    model_validator,
)

from evalflow.core.errors import ConfigError, choices
from evalflow.core.file import replace_saved_files
from evalflow.core.record import Record
from evalflow.core.step import Steps, explain_invalid
from evalflow.core.values import as_text, encodable, preview, to_jsonable
from evalflow.core.variation import VARIATION, VARIED_FROM

LIST_SEPARATOR = re.compile(r"[,;|\n]")
_MAY_BE_NONE = ("input", "expected_output", "output")
_VERDICTS = {
    **dict.fromkeys(("pass", "passed", "correct"), True),
    **dict.fromkeys(("fail", "failed", "incorrect"), False),
}
RECORDED_FIELDS = ("turns", "messages", "state", "error", "seconds", "usage")
"""What a recorded row may say of its attempt, beside `output` and `steps`."""
TRACE_METADATA = ("why_no_steps", "known_tools", "streamed")
"""What `load_traces` says of a row's attempt in its `metadata`, under `Attempt`'s names."""
UNCHECKED_FIELDS = ("group", "expected_state", *RECORDED_FIELDS)
"""Fields that take any value, since a file may have a `state` or `messages` of another meaning."""


def is_missing(value: Any) -> bool:
    """Whether this is one of pandas' marks for an empty cell: NaN, `NA` or `NaT`."""
    if isinstance(value, Real):
        return bool(value != value)
    return type(value).__name__ in ("NAType", "NaTType")


def _text(value: Any) -> str:
    """Accept numbers, enums and UUIDs as text, since ids and amounts often come as those."""
    if isinstance(value, Enum):
        value = value.value
    number = isinstance(value, Integral) or (isinstance(value, float) and math.isfinite(value))
    if isinstance(value, str | UUID) or (number and not isinstance(value, bool)):
        return encodable(str(value))
    raise ValueError("should be text")


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("should not be blank")
    return text


def _listed(value: Any) -> Any:
    if isinstance(value, Set):
        return sorted(value, key=str)  # the same order, and so fingerprint, in every process
    return [value] if isinstance(value, str | int | float) else value


def _flag(value: Any) -> Any:
    """pandas writes a column of 1 and 0 as 1.0 and 0.0 when it has a gap."""
    return value.strip().removesuffix(".0") if isinstance(value, str) else value


def _flattened(value: Any) -> Any:
    """Data sets and vector stores often nest ids, with one list for each query or hop."""
    value = _listed(value.tolist() if getattr(value, "ndim", 0) else value)
    if not isinstance(value, list | tuple):
        return value
    refs: list[Any] = []
    for item in value:
        is_nested = isinstance(item, list | tuple | Set) or getattr(item, "ndim", 0) > 0
        refs += _flattened(item) if is_nested else [item]
    return refs


def _verdict(value: Any) -> Any:
    return _VERDICTS.get(value.strip().lower(), value) if isinstance(value, str) else value


def group_name(value: Any) -> str | None:
    """Any value as a group's name. 7, 7.0 and " 7" are one group, and a blank is none."""
    if value is None or is_missing(value):
        return None
    text = re.sub(r"^(-?\d+)\.0$", r"\1", encodable(as_text(value)).strip())
    return None if text in ("", "[]") else text


Flag = Annotated[bool, BeforeValidator(_flag)]
Text = Annotated[str, BeforeValidator(_text)]
Texts = Annotated[list[Text], BeforeValidator(_listed)]
Words = Annotated[list[Annotated[Text, AfterValidator(_not_blank)]], BeforeValidator(_listed)]


class Case(Record):
    """One input to evaluate, with what is known about its right result.

    A field that holds a list also accepts a single value. NaN, which is how pandas marks an empty
    cell, counts as absent in every field but `input`.

    Args:
        input: The argument that the subject is called with.
        name: Identifies the case from run to run. By default the input's text or compact JSON.
        expected_output: The right output. `None` is a value; use `has` to test for absence.
        context: The texts that the output should be based on.
        expected_steps: The tool calls to expect, as names, dicts or `Step`s. `[]` expects none.
        category: A kind of case, for filters and pass rules.
        tags: More kinds, for filters.
        group: What it shares with cases that tend to pass or fail with it, such as a document or
            a session. Intervals and tests count groups. By default, `metadata["group"]`.
        must: Scorers that have to pass on this case, whatever the evaluation allows.
        skip: Scorers that neither run nor count on this case.
        labels: The right verdict by scorer name, for calibration.
        must_mention: Phrases that the `must_mention` scorer requires.
        must_not_mention: Phrases that the `must_not_mention` scorer bans.
        expect_refusal: Whether the subject should refuse, for the `expect_refusal` scorer.
        relevant_refs: The sources that should be retrieved, for `recall`.
        metadata: Anything else, including a file's other columns.
        output: A recorded output, which is scored when the evaluation has no subject.
        steps: The recorded output's steps.
        retrieved_refs: The sources retrieved for the recorded output, best first.
        attempt: Numbers the recorded rows that share a name, as repeats of one case.
        expected_state: What `final_state` expects the environment to hold.
        turns: A recorded conversation, as `Turn`s or dicts of their fields.
        messages: A recorded conversation, in any form that `steps_from_messages` reads.
        state: The state that the recorded attempt left.
        error: Why the recorded attempt has no output.
        seconds: How long the recorded attempt took.
        usage: The recorded attempt's tokens and cost.

    Raises:
        ConfigError: A field is unknown, or has a value of the wrong type.

    Example:
        `Case(input="I was charged twice", must_mention="refund", tags=["billing"])`
    """

    model_config = ConfigDict(extra="forbid")

    input: Any
    name: Text = ""
    expected_output: Any = None
    context: Texts | None = None
    expected_steps: Steps | None = None
    category: Text | None = None
    tags: Words = Field(default_factory=list)
    group: Annotated[str | None, BeforeValidator(group_name)] = None
    must: Words = Field(default_factory=list)
    skip: Words = Field(default_factory=list)
    labels: dict[str, Annotated[Flag, BeforeValidator(_verdict)]] = Field(default_factory=dict)
    must_mention: Words = Field(default_factory=list)
    must_not_mention: Words = Field(default_factory=list)
    expect_refusal: Flag | None = None
    relevant_refs: Annotated[Words, BeforeValidator(_flattened)] = Field(default_factory=list)
    metadata: dict[str, Any] = Field(default_factory=dict)

    output: Any = None
    steps: Steps | None = None
    retrieved_refs: Annotated[Texts, BeforeValidator(_flattened)] | None = None
    attempt: NonNegativeInt | None = None
    expected_state: Any = None
    turns: Any = None
    messages: Any = None
    state: Any = None
    error: Any = None
    seconds: Any = None
    usage: Any = None

    if not TYPE_CHECKING:  # type checkers take the signature from the fields

        def __init__(self, /, **fields):
            try:
                super().__init__(**fields)
            except ValidationError as error:
                raise ConfigError(explain_invalid(error)) from None

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        if unknown := given.keys() - cls.model_fields.keys():
            raise ValueError(_no_such_field(min(unknown)))
        fields = {field: value for field, value in given.items() if _is_given(field, value)}
        name = fields.get("name", "")
        if isinstance(name, float) and name.is_integer():  # pandas' form of an id column with gaps
            fields["name"] = int(name)
        if "input" in fields and isinstance(name, str) and not name.strip():
            fields["name"] = _default_name(fields["input"])
        if isinstance(metadata := fields.get("metadata"), Mapping) and "group" in metadata:
            fields.setdefault("group", metadata["group"])
        return fields

    @field_validator("must_not_mention", mode="before")
    @classmethod
    def _not_a_list_in_one_text(cls, value: Any) -> Any:
        # Read as one phrase, a list of words would never be found, and so always pass.
        if isinstance(value, str) and LIST_SEPARATOR.search(value.strip()):
            parts = [part.strip() for part in LIST_SEPARATOR.split(value)]
            raise ValueError(
                f"may be one phrase or several. Write {preview([value])} or {preview(parts)}"
            )
        return value

    @property
    def variation(self) -> str | None:
        """For a copy that `vary` made, the name of its variation."""
        return group_name(self.metadata.get(VARIATION)) if self.varied_from else None

    @property
    def varied_from(self) -> str | None:
        """For a copy that `vary` made, the name of its original."""
        return None if (name := self.metadata.get(VARIED_FROM)) is None else str(name)

    def has(self, field: str) -> bool:
        """Return whether the case gives a value for a field.

        Args:
            field: The field's name. `None` counts as a value of `input`, `expected_output` and
                `output`, and `[]` as a value of `expected_steps`, `steps` and `retrieved_refs`.
        """
        if field in _MAY_BE_NONE:
            return field in self.model_fields_set
        value = getattr(self, field)
        if field in ("expected_steps", "steps", "retrieved_refs", *UNCHECKED_FIELDS):
            return value is not None
        return value not in (None, [], {})


def _default_name(input: Any) -> str:
    text = as_text(input)
    if '"$file"' in text:  # without its digest, so that editing an image does not rename the case
        text = as_text(replace_saved_files(to_jsonable(input), lambda name, _: name))
    return text if text.strip() else repr(text)


def _is_given(field: str, value: Any) -> bool:
    if value is None:
        return field in _MAY_BE_NONE
    return field == "input" or not is_missing(value)


def _no_such_field(name: str) -> str:
    if name in ("expect", "expected"):
        return f"Case has no field {name!r}. Write `expected_output`"
    hint = choices(name, Case.model_fields, most=30)
    return f"Case has no field {name!r}. {hint} Use `metadata` for more"
