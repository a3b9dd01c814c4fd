"""One scorer over all cases, against its limits and the baseline."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from evalflow.gate.confirm import Finding
from evalflow.gate.limits import Limits
from evalflow.gate.reference import Reference
from evalflow.gate.statistics import pass_at_k, pass_hat_k, wilson
from evalflow.gate.tried import tally
from evalflow.model.report import Breach, ScorerSummary
from evalflow.model.results import CaseResult
from evalflow.model.values import count


def summarise(
    scorer: str,
    cases: Sequence[CaseResult],
    findings: Mapping[str, Finding],
    limits: Limits,
    reference: Reference,
) -> tuple[ScorerSummary, list[Breach]]:
    """`findings` are those of `confirm` for this scorer, by case."""
    statuses = Counter(case.scores[scorer].status for case in cases)
    scores = {c.name: c.scores[scorer] for c in cases if c.scores[scorer].status != "skip"}
    tallies = {c.name: tally(attempt.scores[scorer] for attempt in c.attempts) for c in cases}
    counted = [tallies[name] for name in scores]
    ks = range(1, min((each.attempts for each in counted), default=0) + 1)

    cleared = {name for name, finding in findings.items() if not finding.evidence.confirmed}
    missed = [name for name, score in scores.items() if score.missed]
    misses = [name for name in missed if not (name in cleared and findings[name].recovered)]
    broke = [name for name in missed if reference.can_drop(name, scorer) and name not in cleared]
    summary = ScorerSummary(
        pass_=statuses["pass"],
        fail=statuses["fail"],
        unsure=statuses["unsure"],
        error=statuses["error"],
        skip=statuses["skip"],
        mean=sum(score.value or 0.0 for score in scores.values()) / len(scores) if scores else None,
        interval=wilson(statuses["pass"], len(scores)),
        broke=broke,
        fixed=[
            name
            for name, score in scores.items()
            if score.passed and (old := reference.outcome(name, scorer)) and not old.can_drop
        ],
        flaky=[name for name in missed if name in cleared or tallies[name].passes],
        pass_hat_k={str(k): pass_hat_k(counted, k) for k in ks},
        pass_at_k={str(k): pass_at_k(counted, k) for k in ks},
        misses=len(misses),
        allowed_misses=limits.misses(scorer),
        allowed_drops=limits.drops(scorer),
    )
    return summary, [*_over_limits(scorer, summary, misses), *_musts(scorer, cases)]


def _over_limits(scorer: str, summary: ScorerSummary, misses: list[str]) -> Iterator[Breach]:
    if len(summary.broke) > summary.allowed_drops:
        message = f"{scorer}: {len(summary.broke)} dropped, {summary.allowed_drops} allowed"
        yield Breach(kind="drop", scorer=scorer, message=message, cases=summary.broke)
        if misses == summary.broke:  # the same cases again would say nothing new
            return
    if summary.allowed_misses is not None and len(misses) > summary.allowed_misses:
        message = f"{scorer}: {len(misses)} missed, {summary.allowed_misses} allowed"
        yield Breach(kind="miss", scorer=scorer, message=message, cases=misses)


def _musts(scorer: str, cases: Sequence[CaseResult]) -> Iterator[Breach]:
    bound = [case for case in cases if scorer in case.must]
    if missed := [case.name for case in bound if case.scores[scorer].missed]:
        message = f"{scorer}: missed on {count(len(missed), 'case')} where it must pass"
        yield Breach(kind="must", scorer=scorer, message=message, cases=missed)
    if skipped := [case.name for case in bound if case.scores[scorer].status == "skip"]:
        message = f"{scorer}: skipped on {count(len(skipped), 'case')} where it must pass"
        yield Breach(kind="no-verdict", scorer=scorer, message=message, cases=skipped)
