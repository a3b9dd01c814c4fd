"""What the HTML card and `evalflow show` both say about one attempt."""

from typing import NamedTuple

from evalflow.model.results import AttemptResult, CaseResult
from evalflow.model.score import Score
from evalflow.model.step import Step
from evalflow.reports.text import decimal, label


class MarkedStep(NamedTuple):
    number: int
    step: Step
    faulted_by: list[str]
    """The scorers that found it wrong."""


class Retrieval(NamedTuple):
    found: set[str]
    """Relevant and retrieved."""
    missed: list[str]
    """Relevant, but not retrieved."""
    unfounded: set[str]
    """Cited, but not retrieved."""
    recall: float | None


def telling_attempt(case: CaseResult, scorer: str | None = None) -> AttemptResult:
    """The attempt that shows best what went wrong: one with a wrong answer, else an error."""

    def blandness(attempt: AttemptResult) -> int:
        statuses = {s.status for name, s in attempt.scores.items() if scorer in (None, name)}
        return 0 if statuses & {"fail", "unsure"} else 1 if "error" in statuses else 2

    return min(case.attempts, key=blandness)


def marked_steps(attempt: AttemptResult, most: int) -> list[MarkedStep]:
    """In order. Where not all fit, the wrong ones are kept first."""
    faults: dict[int, list[str]] = {}
    for scorer, score in attempt.scores.items():
        for index in (score.wrong_steps or ()) if score.missed else ():
            faults.setdefault(index, []).append(scorer)
    steps = attempt.steps or []
    kept = sorted(range(len(steps)), key=lambda index: index not in faults)[:most]
    return [MarkedStep(index + 1, steps[index], faults.get(index, [])) for index in sorted(kept)]


def retrieval(case: CaseResult, attempt: AttemptResult) -> Retrieval:
    """Nothing counts as missed or unfounded if the subject did not say what it retrieved."""
    if attempt.retrieved_refs is None:
        return Retrieval(set(), [], set(), None)
    retrieved, relevant = set(attempt.retrieved_refs), dict.fromkeys(case.relevant_refs)
    found = retrieved & relevant.keys()
    return Retrieval(
        found=found,
        missed=[ref for ref in relevant if ref not in retrieved],
        unfounded=set(attempt.cited_refs or ()) - retrieved,
        recall=len(found) / len(relevant) if relevant else None,
    )


def provenance(score: Score) -> list[str]:
    """Who gave a score, and how sure they were."""
    likeliest = sorted((score.probabilities or {}).items(), key=lambda item: -item[1])[:4]
    parts = [
        score.judge and f"judge {label(score.judge)}",
        score.model and score.model not in (score.judge or "") and label(score.model),
        score.escalated and "escalated",
        ", ".join(f"p({label(answer, 40)}) {decimal(p)}" for answer, p in likeliest),
        score.confidence is not None and f"confidence {decimal(score.confidence)}",
        score.retries and f"retries {score.retries}",
    ]
    return [part for part in parts if isinstance(part, str) and part]
