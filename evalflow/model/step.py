"""One thing that a subject did on its way to an output."""

from typing import Any, Literal

from pydantic import ConfigDict, model_validator

from evalflow.model.record import Record

StepKind = Literal["tool", "llm", "step"]


class Step(Record):
    """A tool call, a model call or any other step. In a case, a bare name stands for a step."""

    # A misspelt `args` in an expected step would otherwise match any arguments.
    model_config = ConfigDict(extra="forbid")

    kind: StepKind = "tool"
    name: str
    args: Any = None
    """Usually a dict by parameter name. In an expected step, `None` accepts any arguments."""
    output: Any = None
    error: str | None = None
    """Why it failed or was denied. A step with an error is not a successful call."""
    seconds: float | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value
