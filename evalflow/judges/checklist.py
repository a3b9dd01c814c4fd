"""`rubric`: a checklist of weighted questions, as one scorer."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from evalflow.core.attempt import Attempt
from evalflow.core.case import Case
from evalflow.core.errors import ConfigError
from evalflow.core.score import Score
from evalflow.core.values import is_number, preview, shorten
from evalflow.judges.base import Judge, Question, check_share
from evalflow.judges.scorer import Decision, Guidance, Judged, deciding

MOST_ITEMS = 50
_MARKS = {"pass": "yes", "fail": "no", "unsure": "unsure"}


@dataclass(frozen=True, kw_only=True)
class Checklist(Judged):
    """The scorer that `rubric` makes."""

    weights: dict[str, float]
    """By question."""
    at_least: float
    column: str | None

    @property
    def question(self) -> Question:
        listed = " ".join(f"{item} ({weight:g})" for item, weight in self.weights.items())
        share = f"{self.at_least:.0%}"
        return Question(text=f"Does the output earn {share} of its rubric? {listed}".strip())

    def for_case(self, case: Case) -> Self:
        columns = {key.strip().casefold(): value for key, value in case.metadata.items()}
        own = columns.get(self.column.casefold()) if self.column else None
        whose = f"The rubric of case {preview(case.name)}"
        weights = self.weights | _read_items(own, whose)
        if not weights:
            raise ConfigError(
                f"{whose} has no items. Give rubric() some, give the case a column "
                f"{self.column!r}, or put the scorer in the case's `skip`."
            )
        if len(weights) > MOST_ITEMS:
            raise ConfigError(f"{whose} has {len(weights):,} items. The most is {MOST_ITEMS}.")
        return replace(self, weights=weights)

    def questions(self, attempt: Attempt) -> list[Question]:
        return [Question(text=item) for item in self.weights]

    def value(self, verdict: Decision) -> float:
        return float(verdict.status == "pass")

    def sum_up(self, verdicts: Sequence[Decision]) -> Score:
        answered = dict(zip(self.weights, verdicts, strict=True))
        earned = sum(self.weights[item] * self.value(each) for item, each in answered.items())
        whole = sum(self.weights.values())
        lines = [f"{earned:g} of {whole:g} points, and {self.at_least * whole:g} pass"]
        # Misses come first, heaviest first, since reports may cut a long explanation short.
        items = sorted(answered, key=lambda item: (self.value(answered[item]), -self.weights[item]))
        for item in items:
            verdict = answered[item]
            line = f"{_MARKS[verdict.status]} ({self.weights[item]:g}): {item}"
            lines.append(shorten(f"{line} {verdict.answer.reason}".strip(), 400))
        decides = deciding(verdicts, self.at_least, list(self.weights.values()))
        failed = [item for item in items if answered[item].status == "fail"]
        return Score(
            status=decides.status,
            value=earned / whole,
            explanation="\n".join(lines),
            cause=f"the judge said no to: {failed[0]}" if decides.status == "fail" else None,
            **decides.details() | {"escalated": any(each.escalated for each in verdicts)},
        )


def rubric(
    items: Mapping[str, float] | Sequence[str] = (),
    *,
    at_least: float = 1.0,
    column: str | None = "rubric",
    judge: Judge | None = None,
    guidance: Guidance | None = None,
) -> Judged:
    """Make a scorer that asks several yes/no questions in one request, and weighs the answers.

    Its value is the share of the weight that the yeses earn. An item that the judge is unsure of
    earns nothing, and makes the score `unsure` if the verdict hangs on it.

    Args:
        items: `{question: weight}`, or a list of questions of equal weight. Word each so that yes
            is good.
        at_least: The least value that passes.
        column: The column, or key of `metadata`, in which a case may add items of its own: in
            either of those forms, or as text with a question on each line.
        judge: A judge for this scorer, in place of the evaluation's.
        guidance: Your own rules for the judge: text, or a function that takes the case and
            returns text.

    Example:
        `rubric({"Is it accurate?": 5, "Is it complete?": 3}, at_least=0.7)`
    """
    check_share("at_least", at_least)
    weights = _read_items(items, "A rubric")
    return Checklist(
        weights=weights, at_least=at_least, column=column, judge=judge, guidance=guidance
    )


def _read_items(given: object, whose: str) -> dict[str, float]:
    if isinstance(given, str):
        try:  # as a cell of a spreadsheet holds them
            is_json = given.lstrip().startswith(("{", "["))
            given = json.loads(given) if is_json else list(filter(str.strip, given.splitlines()))
        except ValueError as error:
            raise ConfigError(f"{whose} starts as JSON does, but is not JSON: {error}.") from None
    match given:
        case None:
            return {}
        case {**weighted}:
            pairs = list(weighted.items())
        case [*questions]:
            pairs = [(question, 1) for question in questions]
        case _:
            pairs = [(given, 1)]
    weights = {}
    for item, weight in pairs:
        if not (isinstance(item, str) and item.strip()):
            raise ConfigError(
                f"{whose} must be a list of questions, or {{question: weight}}. "
                f"{preview(item)} is not a question."
            )
        weights[item.strip()] = _read_weight(weight, f"{whose}: the weight of {preview(item)}")
    return weights


def _read_weight(given: Any, which: str) -> float:
    try:
        weight = float(given) if is_number(given) or isinstance(given, str) else math.nan
    except ValueError:
        weight = math.nan
    if not 0 < weight < math.inf:
        raise ConfigError(
            f"{which} must be a number above 0, not {preview(given)}. To take points off for a "
            "fault, ask whether the output is free of it."
        )
    return weight
