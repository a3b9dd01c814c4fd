"""`prefer`: asks a judge which of two outputs is better, in both orders."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from evalflow.core.attempt import Attempt, Observations
from evalflow.core.errors import ConfigError
from evalflow.core.score import Score
from evalflow.core.values import preview
from evalflow.judges.base import Judge, Question, State
from evalflow.judges.scorer import Decision, Guidance, Judged

_SHARE_OF_FIRST = {"first": 1.0, "second": 0.0, "tie": 0.5}
_MEANINGS = {
    "first": "`first` is better.",
    "second": "`second` is better.",
    "tie": "Neither is better in a way that matters.",
}
PREFERENCE = "by=prefer"
"""The name under which it is planned, and its key in a judge's `questions`."""
ORDER_FLIP = "the judge's answer changed with the order"


@dataclass(frozen=True, kw_only=True)
class Pairing(Attempt):
    """An attempt that is shown first, with the one that is shown second."""

    second: Attempt


@dataclass(frozen=True, kw_only=True)
class Preference(Judged):
    """What `prefer` makes. A score's value is 1 if the first output is better, and 0.5 a tie."""

    text: str

    sees = ("input", "first", "second")

    @property
    def question(self) -> Question:
        options = tuple(_SHARE_OF_FIRST)
        return Question(
            text=self.text, kind="options", options=options, passing=("first",), meanings=_MEANINGS
        )

    def own_state(self, attempt: Attempt) -> State:
        second = attempt.second if isinstance(attempt, Pairing) else attempt  # in a dry run
        return {"first": what_was_said(attempt), "second": what_was_said(second)}

    def value(self, verdict: Decision) -> float:
        """An answer is a pick only if it is likelier than the other two together."""
        shares = verdict.answer.probabilities
        return next((_SHARE_OF_FIRST[option] for option in shares if shares[option] > 0.5), 0.5)

    def sum_up(self, verdicts: Sequence[Decision]) -> Score:
        return (
            super().sum_up(verdicts).model_copy(update={"explanation": verdicts[0].answer.reason})
        )


def prefer(
    question: str, *, judge: Judge | None = None, guidance: Guidance | None = None
) -> Preference:
    """Compare variants by asking a judge which of two outputs is better. It needs no reference.

    Each pair of outputs is shown in both orders, and two answers that disagree are a tie. The judge
    sees `input`, `first` and `second`, and answers `first`, `second` or `tie`.

    Args:
        question: What to ask about the two outputs.
        judge: A judge for this question, in place of the evaluation's.
        guidance: Your own rules for the judge: text, or a function that takes the case and
            returns text.

    Example:
        `compare_variants(evaluation, variants, by=prefer("Which reply is more helpful?"))`
    """
    if not isinstance(question, str) or not question.strip():
        raise ConfigError(f"A question must be text that asks something, not {preview(question)}.")
    return Preference(text=question, judge=judge, guidance=guidance)


def what_was_said(attempt: Observations) -> Any:
    """The output or, if the user was told more than that, all of it."""
    if attempt.turns:
        return [{"role": turn.role, "content": turn.content} for turn in attempt.turns]
    return attempt.streamed or attempt.output


def in_both_orders(as_first: Score, as_second: Score) -> Score:
    """One output's share of the win, from the answers with it shown first and shown second."""
    for each in (as_first, as_second):
        if each.status == "error":
            return each
        if each.status == "unsure" and "error" in (each.votes or {}).values():
            return Score.error(each.explanation)  # a panel's missing votes could have decided it
    if (as_first.value or 0) + (as_second.value or 0) != 1:
        return Score(passed=True, value=0.5, explanation=ORDER_FLIP, cause=ORDER_FLIP)
    winner_first = as_first if as_first.value else as_second
    return Score(passed=True, value=as_first.value, explanation=winner_first.explanation)
