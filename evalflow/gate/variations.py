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
    """Each copy with its variation and its original, if the run scored both."""
    scored = {case.name: case for case in cases if case.scored}
    for copy in scored.values():
        if copy.variation and (original := scored.get(copy.varied_from or "")):
            yield copy.variation, original, copy
