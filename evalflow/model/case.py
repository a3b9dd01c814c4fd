"""One input to try, and what is known about its right result."""

from typing import Any

from pydantic import ConfigDict, Field, NonNegativeInt, model_validator

from evalflow.model.record import Record
from evalflow.model.step import Step
from evalflow.model.values import as_text


class Case(Record):
    """A case or, with `output`, a recorded attempt at one."""

    model_config = ConfigDict(extra="forbid")

    input: Any
    name: str = ""
    """By default the input's text, or its compact JSON."""
    expected_output: Any = None
    """Absent differs from `None`: ask `case.has("expected_output")`."""
    context: list[str] | None = None
    expected_steps: list[Step] | None = None
    """`[]` expects no call at all; `None` says nothing."""
    category: str | None = None
    tags: list[str] = Field(default_factory=list)
    must: list[str] = Field(default_factory=list)
    """Scorers that have to pass on this case, whatever is allowed."""
    skip: list[str] = Field(default_factory=list)
    """Scorers that neither run nor count on this case."""
    labels: dict[str, bool] = Field(default_factory=dict)
    """The right verdict by scorer name, for calibration."""
    must_mention: list[str] = Field(default_factory=list)
    must_not_mention: list[str] = Field(default_factory=list)
    expect_refusal: bool | None = None
    relevant_refs: list[str] = Field(default_factory=list)
    metadata: dict[str, Any] = Field(default_factory=dict)

    output: Any = None
    """A recorded output, scored when the evaluation has no subject. Absent differs from `None`."""
    steps: list[Step] | None = None
    retrieved_refs: list[str] | None = None
    attempt: NonNegativeInt | None = None
    """Recorded rows that share a name and differ in this are one case's repeats."""

    @model_validator(mode="before")
    @classmethod
    def _name_after_input(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and "input" in fields and fields.get("name") in (None, ""):
            return {**fields, "name": as_text(fields["input"])}
        return fields

    def has(self, field: str) -> bool:
        """Whether the case says anything in this field."""
        if field in ("input", "expected_output", "output"):
            return field in self.model_fields_set
        value = getattr(self, field)
        if field in ("expected_steps", "steps", "retrieved_refs"):
            return value is not None
        return value not in (None, [], {})
