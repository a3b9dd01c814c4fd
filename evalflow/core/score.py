"""A scorer's result for one attempt."""

import math
from collections.abc import Mapping
from contextlib import suppress
from numbers import Real
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from evalflow.core.record import CutAt, Message, Name, Record, optional
from evalflow.core.values import preview

Status = Literal["pass", "fail", "unsure", "error", "skip"]


class Claim(Record):
    """One claim of an output, with a judge's verdict on whether the context supports it."""

    text: str
    """The claim as it was judged: after its heading or record, without markup or citations."""
    verdict: Literal["supported", "unverifiable", "contradicted", "unsure"]
    """`unverifiable` means that the context neither supports nor contradicts it."""
    reason: str = ""
    """The judge's explanation."""
    passage: str | None = optional()
    """The words of the context that support or contradict it. " … " joins separate parts."""
    written: str | None = optional()
    """Its words exactly as in the output. Claims are in the output's order, so to mark one,
    search for these words after those of the claim before it."""


Checked = Literal[
    "calls", "steps", "retrieval", "state", "refusal", "schema", "value", "phrase", "limit"
]
"""What a built-in scorer looks at. A fault in an earlier one often explains one in a later."""


class Clue(Record):
    """What a built-in scorer knows of a fail besides its `cause`."""

    checked: Checked
    detail: Message[str | None] = optional()
    """The cause in more exact words. It is the title if all of the cause's cases have it."""
    splits: bool = optional(False)
    """Cases that share a detail, such as a pair of labels, are a cause of their own."""


class Score(Record):
    """A scorer's result for one attempt.

    Args:
        passed: Whether the attempt passes. By default it passes if `value` is 1.
        value: A grade from 0 to 1. By default it is 1 for a pass and 0 otherwise.
        explanation: Why, in words. Reports show it.
        cause: A few words for what went wrong. Reports group the failures that share them.
        measure: A number on a scale of its own, for `metrics.mean`. By itself, it passes.
        status: `pass`, `fail`, `unsure`, `error` or `skip`, in place of `passed`.

    Example:
        `Score(passed=words <= 50, explanation=f"{words} words")`
    """

    status: Status
    value: Annotated[float, Field(ge=0, le=1, allow_inf_nan=False, strict=True)] | None = None
    """From 0 to 1. An error counts as 0, and a skip has none."""
    explanation: Message[str] = ""
    cause: Message[str | None] = optional()
    clue: Clue | None = optional()
    """For a built-in scorer: what it checked, and a more exact wording of its `cause`."""
    measure: Annotated[float, Field(allow_inf_nan=False, strict=True)] | None = optional()
    probabilities: dict[Name, float] | None = optional()
    """A judge's probability for each answer."""
    confidence: float | None = optional()
    judge: Name | None = optional()
    """The judge that decided: the last one, if the question was escalated."""
    model: str | None = optional()
    escalated: bool | None = optional()
    votes: dict[str, Status] | None = optional()
    """If the judge is a panel: the status that each member alone would have given."""
    raw: Message[str | None] = optional()
    """The reply of a judge that could not be read."""
    wrong_steps: list[int] | None = optional()
    """Indexes into the attempt's steps of those that are extra, differ or are out of order."""
    wrong_turns: list[int] | None = optional()
    """The turns that wrote a wrong value into the state, numbered by the user's messages."""
    criterion: Message[str | None] = optional()
    """For `mentions`: the phrases that it looked for, which the labelling page shows."""
    claims: Annotated[list[Claim] | None, CutAt(2_000)] = optional()
    """For faithfulness: each claim of the output, with its verdict."""
    retries: int = optional(0)
    skipped_by: Literal["case", "flag", "subject"] | None = optional()
    """What caused a skip, where that is known. The gate fails one that the subject caused."""

    if TYPE_CHECKING:

        def __init__(self, *, passed: bool = ..., **fields: Any) -> None: ...

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        fields = dict(given)
        passed, value = _plain(fields.pop("passed", None)), _plain(fields.get("value"))
        if "status" not in fields:
            if unknown := fields.keys() - cls.model_fields.keys():
                raise ValueError(f"Score has no field {min(unknown)!r}")
            if passed is None and value is None:
                if fields.get("measure") is None:
                    raise ValueError("a Score needs `passed` or `value`, or a `measure`")
                passed = True
            if not isinstance(passed, bool | None):
                raise ValueError(f"`passed` must be True or False, not {preview(passed)}")
            fields["status"] = "pass" if (value == 1 if passed is None else passed) else "fail"
        if value is None and fields["status"] != "skip":
            value = fields["status"] == "pass"
        fields["value"] = float(value) if isinstance(value, Real) else value
        if isinstance(measure := _plain(fields.get("measure")), Real):
            fields["measure"] = float(measure)
        fields["explanation"] = fields.get("explanation") or ""
        return fields

    @classmethod
    def skip(cls, why: str = "") -> Self:
        """Say that the scorer does not apply. The attempt is left out of its pass rate.

        Args:
            why: The explanation.
        """
        return cls(status="skip", explanation=why)

    @classmethod
    def error(cls, why: str, **details: Any) -> Self:
        """Say that the scorer could not decide. This is a miss, reported apart from failures.

        Args:
            why: The explanation.
            **details: Other fields of the score.
        """
        return cls(status="error", explanation=why, **details)

    @property
    def passed(self) -> bool:
        """Whether the status is `pass`."""
        return self.status == "pass"

    @property
    def missed(self) -> bool:
        """Whether the status is `fail`, `unsure` or `error`."""
        return self.status not in ("pass", "skip")

    @property
    def escaped(self) -> bool:
        """Whether it is a skip that may be due to what the subject returned."""
        return self.status == "skip" and self.skipped_by is None

    def __bool__(self) -> bool:
        # Scorers and pass rules get combined with `and` and `all`, where a miss must be false.
        return self.passed


def to_score(returned: object) -> Score:
    """Read what a scorer returned. Anything outside the contract is an error, never a guess."""
    returned = _plain(returned)
    if isinstance(returned, Mapping) and "pass" in returned:
        returned = _from_mapping(returned)
    if isinstance(returned, Score):
        if returned.missed and not returned.explanation:
            why = f"the scorer gave {returned.status} with value {returned.value:.3g}"
            return returned.model_copy(update={"explanation": why})
        return returned
    if isinstance(returned, bool):
        return Score(passed=returned, explanation="" if returned else "the scorer returned False")
    if isinstance(returned, int | float) and 0 <= returned <= 1:
        why = "" if returned == 1 else f"the scorer returned {returned}, and only 1 passes"
        return Score(value=returned, explanation=why)
    shown = returned if isinstance(returned, float) and not math.isfinite(returned) else None
    return Score.error(
        f"the scorer returned {shown or preview(returned)}; "
        "return a bool, a number from 0 to 1, or a Score"
    )


def _from_mapping(given: Mapping[Any, Any]) -> Score:
    """Read `{"pass", "value", "explanation"}`, of which only "pass" is required."""
    # Another key, such as "error", could change what the result means.
    if given.keys() <= {"pass", "value", "explanation"} and given["pass"] is not None:
        with suppress(ValidationError):
            return Score(
                passed=given["pass"], value=given.get("value"), explanation=given.get("explanation")
            )
    return Score.error(
        f'the scorer returned {preview(given)}; a dict needs "pass" (True or False), and may also '
        'have "value" (from 0 to 1) and "explanation" (text)'
    )


def _plain(value: Any) -> Any:
    """NumPy's scalars as Python's."""
    return value.item() if getattr(value, "shape", None) == () else value


def not_for_this_case(why: str) -> Score:
    """A skip that depends on the case alone, so that it says nothing about the subject."""
    return Score(status="skip", explanation=why, skipped_by="case")


SKIPPED_BY_CASE = not_for_this_case("the case skips this scorer")
SKIPPED_WITH_NO_JUDGE = Score(status="skip", explanation="--judge none", skipped_by="flag")
