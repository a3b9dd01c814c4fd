"""`Step`: one thing that a subject did, such as a tool call."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, ValidationError, model_validator

from evalflow.core.errors import choices
from evalflow.core.record import Message, Record
from evalflow.core.values import preview

StepKind = Literal["tool", "llm", "step"]


# What other tools' case files call the fields.
_OTHER_NAMES = {
    "tool_name": "name",
    "toolName": "name",
    "tool_input": "args",
    "tool_args": "args",
    "arguments": "args",
    "input_parameters": "args",
    "tool_output": "output",
}


class Step(Record):
    """A tool call, a model call or any other step. In a case, a bare name stands for a step.

    Args:
        kind: `"tool"`, `"llm"` for a model call, or `"step"` for anything else.
        name: The name of the tool, model or step.
        args: Usually a dict by parameter name. In an expected step, `None` accepts any arguments.
        output: What the step returned.
        error: Why it failed or was denied. A step with an error is not a successful call.
        seconds: How long it took.

    Example:
        Step(name="refund", args={"order": "A1"}, error="denied: over the limit")
    """

    # A misspelt `args` in an expected step would otherwise match any arguments.
    model_config = ConfigDict(extra="forbid")

    kind: StepKind = "tool"
    name: Message[str]
    args: Any = None
    output: Any = None
    error: Message[str | None] = None
    seconds: float | None = None

    @model_validator(mode="before")
    @classmethod
    def _read(cls, value: Any) -> Any:
        if isinstance(value, str):
            return {"name": value}
        if not isinstance(value, Mapping) or value.keys() <= cls.model_fields.keys():
            return value
        fields = _without_envelope(value)
        for other, name in _OTHER_NAMES.items():
            if other in fields and name not in fields:
                fields[name] = fields.pop(other)
        if unknown := fields.keys() - cls.model_fields.keys():
            key = min(map(str, unknown))
            raise ValueError(f"has no field {key!r}. {choices(key, cls.model_fields)}")
        return fields


def _without_envelope(call: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a call that was copied from an OpenAI, Anthropic or LangChain message."""
    fields = dict(call)
    kind = fields.get("type")
    if kind in ("function", "function_call", "tool_call", "tool_use") or "function" in fields:
        fields = {key: fields[key] for key in fields if key not in ("type", "id", "call_id")}
    if isinstance(fields.get("function"), Mapping):
        fields |= fields.pop("function")
    if kind == "tool_use" and "input" in fields:
        fields["tool_input"] = fields.pop("input")
    return fields


Steps = Annotated[
    list[Step],
    BeforeValidator(lambda value: [value] if isinstance(value, str | Mapping | Step) else value),
]

_SHOULD_BE = {
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "dict_type": "an object of keys and values",
    "int_parsing": "a whole number",
    "model_type": 'a name or {"name": ..., "args": ...}',
    "string_type": "text",
}


def explain_invalid(error: ValidationError, argument: str = "") -> str:
    """The first fault of a case or of its steps as one sentence: the field, its value, the fix."""
    fault = error.errors()[0]
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in fault["loc"])
    field = (argument + path).lstrip(".")
    problem = fault["msg"].removeprefix("Value error, ").removeprefix("Input ").rstrip(".")
    if fault["type"] == "missing":
        problem = "is missing"
    elif fault["type"] in _SHOULD_BE:
        problem = f"should be {_SHOULD_BE[fault['type']]}"
    if problem.startswith("should"):
        problem += f", but is {preview(fault['input'])}"
    return f"`{field}` {problem}." if field else f"{problem}."
