"""A case with its attempts, and how their scores add up."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from evalflow.core.attempt import AttemptResult
from evalflow.core.case import Case
from evalflow.core.score import Score
from evalflow.gate.statistics import Tally

FORGIVEN = Score(passed=True)
"""Takes the place of a scorer's error, to see whether the run would fail anyway."""

# A wrong answer says more about the subject than a scorer's error does.
_WORST_FIRST = ("fail", "unsure", "error", "pass")


@dataclass(frozen=True)
class CaseAttempts:
    """Each of `attempts` has a score from every scorer; `extra` ones only from some."""

    case: Case
    attempts: Sequence[AttemptResult]
    extra: Sequence[AttemptResult] = ()

    def score(self, scorer: str) -> Score:
        """A pass only if every attempt passed, with the mean value."""
        scores = [attempt.scores[scorer] for attempt in self.attempts]
        counted = [score for score in scores if score.status != "skip"]
        if len(counted) <= 1:
            return (counted or scores)[0]
        worst = min(counted, key=lambda score: _WORST_FIRST.index(score.status))
        misses = sum(score.missed for score in counted)
        share = f"{misses} of {len(counted)} attempts missed: " if misses else ""
        mean = sum(score.value or 0.0 for score in counted) / len(counted)
        return worst.model_copy(update={"value": mean, "explanation": share + worst.explanation})

    def tally(self, scorer: str) -> Tally:
        return tally(attempt.scores[scorer] for attempt in self.attempts)

    @property
    def harness_faults(self) -> set[str]:
        return {attempt.harness_fault for attempt in self.attempts if attempt.harness_fault}

    @property
    def has_scorer_error(self) -> bool:
        attempts = (*self.attempts, *self.extra)
        return any(scorer_failed(each, scorer) for each in attempts for scorer in each.scores)

    def forgiving_scorer_errors(self) -> Self:
        """The case as it would be if every error but the subject's own had been a pass."""
        return self._with_each(_forgiven)

    def failing_escapes(self, passed_before: Callable[[str, str], bool]) -> Self:
        """Fail each score that passed before, and now skips because of what the subject returned.

        Otherwise an agent that says nothing would get past every scorer that needs some text.
        """

        def failed(attempt: AttemptResult) -> AttemptResult:
            escaped = {
                scorer: _escape(score)
                for scorer, score in attempt.scores.items()
                if score.escaped and passed_before(self.case.name, scorer)
            }
            if not escaped:
                return attempt
            return attempt.model_copy(update={"scores": attempt.scores | escaped})

        return self._with_each(failed)

    def _with_each(self, change: Callable[[AttemptResult], AttemptResult]) -> Self:
        attempts, extra = (list(map(change, each)) for each in (self.attempts, self.extra))
        return replace(self, attempts=attempts, extra=extra)


def tally(scores: Iterable[Score]) -> Tally:
    passed = [score.passed for score in scores if score.status != "skip"]
    return Tally(sum(passed), len(passed))


def scorer_failed(attempt: AttemptResult, scorer: str) -> bool:
    """A fault of the simulated user or the environment counts as each scorer's own."""
    return not subject_failed(attempt) and attempt.scores[scorer].status == "error"


def only_scorer_failed(attempts: Sequence[AttemptResult], scorer: str) -> bool:
    """Whether every miss was an error of the scorer's or the harness's, not the subject's."""
    missed = [attempt for attempt in attempts if attempt.scores[scorer].missed]
    return bool(missed) and all(scorer_failed(attempt, scorer) for attempt in missed)


def subject_failed(attempt: AttemptResult) -> bool:
    return attempt.error is not None and attempt.harness_fault is None


def _forgiven(attempt: AttemptResult) -> AttemptResult:
    failed = [scorer for scorer in attempt.scores if scorer_failed(attempt, scorer)]
    if not failed:
        return attempt
    scores = attempt.scores | dict.fromkeys(failed, FORGIVEN)
    return attempt.model_copy(update={"scores": scores, "error": None})


def _escape(skip: Score) -> Score:
    why = "it passed in the baseline, and was skipped this time"
    explanation = f"{why}: {skip.explanation}" if skip.explanation else why
    return Score(passed=False, explanation=explanation, skipped_by="subject")
