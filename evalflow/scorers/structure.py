"""Whether the output is the expected value."""

from collections.abc import Callable, Mapping
from typing import Any

from evalflow.model.attempt import Attempt
from evalflow.model.errors import ConfigError
from evalflow.model.faults import describe
from evalflow.model.score import Score
from evalflow.model.values import preview
from evalflow.scorers.check import Check, required, verdict
from evalflow.scorers.difference import differences

Field = str | int | Callable[[Any], Any]


def matches(field: Field | None = None) -> Check:
    """The output equals `expected_output`, deeply; or the same key or accessor of each does."""
    if isinstance(field, bool) or not (isinstance(field, str | int | None) or callable(field)):
        raise ConfigError(f"matches(field=) must be a key or a function, not {field!r}.")

    def score(attempt: Attempt) -> Score:
        expected, output = required(attempt, "expected_output"), attempt.output
        if field is not None:
            try:
                expected = _pick(expected, field)
            except LookupError as error:
                return Score.error(f"the expected output {error}")
            try:
                output = _pick(output, field)
            except LookupError as error:
                return verdict(f"the output {error}")
        path = (field,) if isinstance(field, str | int) else ()
        first = next(differences(expected, output, path=path), None)
        return verdict(str(first) if first else None)

    return Check("matches", (field,), score, needs=("expected_output",))


def _pick(value: Any, field: Field) -> Any:
    if callable(field):
        try:
            return field(value)
        except (LookupError, AttributeError, TypeError, ValueError) as error:
            raise LookupError(
                f"{preview(value)} made the accessor raise {describe(error)}"
            ) from None
    if isinstance(value, Mapping):
        if field in value:
            return value[field]
    elif isinstance(field, int):
        if isinstance(value, list | tuple) and -len(value) <= field < len(value):
            return value[field]
    elif hasattr(value, field) and not callable(getattr(value, field)):  # not `str.title`
        return getattr(value, field)
    raise LookupError(f"has no {field!r}: it is {preview(value)}")
