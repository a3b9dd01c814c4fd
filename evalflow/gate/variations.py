"""What each variation cost a run: its copies against their originals. It changes no verdict."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from evalflow.core.report import CaseResult, VariationResult
from evalflow.gate.statistics import by_group, difference_interval, group_of


def variation_results(cases: Sequence[CaseResult]) -> dict[str, VariationResult]:
    pairs = defaultdict(list)
    for variation, original, copy in _pairs(cases):
        pairs[variation].append((original, copy))
    results = {}
    for variation, own in pairs.items():
        losses = [(group_of(original), original.passed - copy.passed) for original, copy in own]
        results[variation] = VariationResult(
            lost=fmean(loss for _, loss in losses),
            interval=difference_interval(by_group(losses)),
            cases=len(own),
            broke=[original.name for original, copy in own if original.passed > copy.passed],
        )
    return results


def broken_copies(cases: Sequence[CaseResult]) -> dict[str, CaseResult]:
    """By the name of each copy that fails though its original passes, that original."""
    return {
        copy.name: original for _, original, copy in _pairs(cases) if original.passed > copy.passed
    }


def _pairs(cases: Sequence[CaseResult]) -> Iterator[tuple[str, CaseResult, CaseResult]]:
    """Each copy with its variation and its original, if both have a result."""
    scored = {case.name: case for case in cases if _has_result(case)}
    for copy in scored.values():
        if copy.variation and (original := scored.get(copy.varied_from or "")):
            yield copy.variation, original, copy


def _has_result(case: CaseResult) -> bool:
    """A crash is one. An outage or a scorer's error says nothing about the variation."""
    own = (
        attempt.crashed or score.status in ("fail", "unsure")
        for attempt in case.attempts
        for score in attempt.scores.values()
    )
    has_errors = any(score.status == "error" for score in case.scores.values())
    return case.scored and (case.passed or not has_errors or any(own))
