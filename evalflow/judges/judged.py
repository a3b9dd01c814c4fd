"""Scorers that a judge answers: a question, and a way from its answers to a score."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar

from evalflow.judges.judge import Judge, check_is_judge
from evalflow.judges.questions import Answer, Question
from evalflow.judges.thresholds import Thresholds
from evalflow.model.attempt import Attempt
from evalflow.model.case import Case
from evalflow.model.errors import ConfigError
from evalflow.model.fingerprint import digest
from evalflow.model.score import Score, Status


@dataclass(frozen=True)
class Verdict:
    """One answer, decided."""

    question: Question
    answer: Answer
    status: Status
    judge: Judge
    escalated: bool

    @property
    def chance(self) -> float:
        return chance(self.question, self.answer.probabilities)

    @property
    def option(self) -> str:
        """The likeliest option among those that fit the status."""
        options: Sequence[str] = self.question.options
        if self.status != "unsure":
            passed = self.status == "pass"
            options = [name for name in options if (name in self.question.passing) == passed]
        return max(options, key=self.answer.probabilities.__getitem__)

    def details(self) -> dict[str, Any]:
        """The fields of a `Score` that say who decided, and how surely."""
        return {
            "probabilities": self.answer.probabilities,
            "confidence": max(self.answer.probabilities.values()),
            "judge": self.judge.name,
            "model": self.judge.model,
            "escalated": self.escalated,
        }


@dataclass(frozen=True, kw_only=True)
class Judged(ABC):
    judge: Judge | None = None
    """Its own judge, in place of the evaluation's."""

    subflow: ClassVar[str | None] = None
    """The subflow that it runs in, if it has one."""
    needs: ClassVar[tuple[str, ...]] = ()
    """`Case` fields that at least one case must have."""
    sees: ClassVar[tuple[str, ...]] = ("input", "output", "expected_output", "context", "steps")
    """What the judge is shown. Scorers that show the same share a request."""

    def __post_init__(self) -> None:
        check_is_judge("judge", self.judge)

    @property
    @abstractmethod
    def question(self) -> Question:
        """What it asks, before anything about an attempt is filled in."""

    @abstractmethod
    def value(self, verdict: Verdict) -> float:
        """What a verdict is worth, from 0 to 1."""

    def questions(self, attempt: Attempt) -> list[Question] | Score:
        """What to ask about an attempt, or its score if that takes no judge."""
        return [self.question]

    def needs_judge(self, case: Case) -> bool:
        return True

    def check_judge(self, judge: Judge) -> None:
        """Refuse a judge that cannot answer this, or that escalates to one that cannot."""
        for link in judge.chain():
            if self.question.kind not in link.kinds:
                asked = self.subflow or f"the question {self.question.text!r}"
                raise ConfigError(
                    f"{type(link).__name__} judges only {' and '.join(link.kinds)}, not {asked}. "
                    "Give that scorer another judge with judge=, such as ClaudeJudge()."
                )

    def bars(self, judge: Judge) -> Thresholds:
        return judge.thresholds

    def override(self, bars: Thresholds) -> str:
        """Python that gives this scorer these bars."""
        return f"Thresholds(yes={bars.yes}, no={bars.no})"

    def sum_up(self, verdicts: Sequence[Verdict]) -> Score:
        (verdict,) = verdicts
        said = f"{verdict.option} (p={verdict.answer.probabilities[verdict.option]:.2f})"
        if verdict.status == "unsure":
            said = f"leaning to {said}"
        reason = verdict.answer.reason
        return Score(
            status=verdict.status,
            value=self.value(verdict),
            explanation=f"{said}: {reason}" if reason else f"the judge answered {said}",
            **verdict.details(),
        )

    def __fingerprint__(self) -> object:
        # The judge has a fingerprint of its own.
        settings = {field.name: getattr(self, field.name) for field in fields(self)}
        return [digest(self.question), settings | {"judge": None}]


def picks(question: Question) -> bool:
    """Whether the likeliest option decides, rather than the chance of a passing answer."""
    return question.kind in ("options", "levels")


def chance(question: Question, probabilities: Mapping[str, float]) -> float:
    """The probability of a passing answer."""
    return min(1.0, round(sum(probabilities[option] for option in question.passing), 6))


def decide(
    question: Question, probabilities: Mapping[str, float], bars: Thresholds | None
) -> Status:
    """With no bars the likelier side wins, and only an exact tie is unsure."""
    if picks(question):
        top = max(probabilities.values())
        sides = {name in question.passing for name, share in probabilities.items() if share == top}
        if len(sides) > 1 or (bars is not None and top < bars.sure):
            return "unsure"
        return "pass" if sides.pop() else "fail"
    passes = chance(question, probabilities)
    if bars is None:
        return "unsure" if passes == 0.5 else "pass" if passes > 0.5 else "fail"
    return "pass" if passes >= bars.yes else "fail" if passes <= bars.no else "unsure"
