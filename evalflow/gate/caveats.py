"""What a reader should know before believing a verdict, though no limit is broken by it."""

from collections.abc import Iterator, Mapping, Sequence

from evalflow.gate.confirm import Finding
from evalflow.gate.reference import Reference
from evalflow.model.report import ScorerSummary
from evalflow.model.results import CaseResult
from evalflow.model.values import count


def caveats(
    cases: Sequence[CaseResult],
    scorers: Mapping[str, ScorerSummary],
    findings: Sequence[Finding],
    reference: Reference,
) -> Iterator[str]:
    if unscored := sum(not case.scored for case in cases):
        yield f"Every scorer skipped {count(unscored, 'case')}, which the pass rate leaves out."
    if open_cases := {
        f.evidence.case for f in findings if not (f.evidence.confirmed or f.evidence.passes)
    }:
        yield (
            f"{count(len(open_cases), 'case')}, such as {min(open_cases)!r}, missed every extra "
            "attempt, with too uneven a history to confirm a drop."
        )
    for name, summary in scorers.items():
        skipped = [case for case in cases if case.scores[name].status == "skip"]
        if cases and summary.skip == len(cases):
            why = skipped[0].scores[name].explanation
            yield f"{name} checked nothing: it skipped every case" + (f" ({why})." if why else ".")
        elif unchecked := sum(reference.can_drop(case.name, name) for case in skipped):
            yield f"{name} skipped {count(unchecked, 'case')} that passed in the baseline."
    if reference.baseline is not None and cases:
        yield from _unmatched(cases, scorers, reference.baseline.cases)


def _unmatched(
    cases: Sequence[CaseResult],
    scorers: Mapping[str, ScorerSummary],
    baseline: Mapping[str, Mapping[str, object]],
) -> Iterator[str]:
    if not any(case.name in baseline for case in cases):
        yield "The baseline has none of these cases, so no drop could be seen."
        return
    known = {scorer for outcomes in baseline.values() for scorer in outcomes}
    for name in sorted(known - scorers.keys()):
        yield f"The baseline has a scorer {name} that this run does not."
    for name, summary in scorers.items():
        if name not in known and summary.skip < len(cases):
            yield f"{name} is not in the baseline, so its drops are not gated."
