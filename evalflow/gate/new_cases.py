"""The rule for cases that the baseline lacks, such as the day's traffic.

They cannot drop, so their pass rate is tested against that of earlier runs. docs/gate.md explains
the method.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from evalflow.core.experiment import Experiment
from evalflow.core.report import Breach, CaseResult
from evalflow.core.values import count
from evalflow.gate.baseline import checked, counts_of, passes_to_match, traffic_of
from evalflow.gate.rules import Findings, Rule, RunResults
from evalflow.gate.statistics import Tally, as_p, fisher

# Each test's share of the rule's chance of a false alarm.
_PASS_RATE, _WITHOUT_ERRORS, _SKIPS = 0.9, 0.05, 0.05


class _Earlier(NamedTuple):
    """A pass rate to test against."""

    where: str
    tally: Tally
    alpha: float


def _apply(results: RunResults, alpha: float, found: Findings) -> None:
    new, baseline = _new_cases(results), results.reference.baseline
    if not new or baseline is None:
        return
    scored = [case for case in new if case.scored]
    rates = _earlier_rates(results, baseline, alpha * _PASS_RATE)
    if scored and rates:
        errors = sum(
            any(x.error or x.crashes for x in of.values()) for of in baseline.cases.values()
        )
        # The baseline's errors lowered its rate, which could hide a fall in the other cases.
        passes, size = rates[0].tally
        sound = Tally(passes, max(passes, size - errors))
        without_errors = _Earlier(
            "the baseline, leaving out errors", sound, alpha * _WITHOUT_ERRORS
        )
        answered = [c for c in scored if all(s.status != "error" for s in c.scores.values())]
        falls = [*_falls(scored, rates), *_falls(answered, [without_errors])]
        found.breaches += falls[:1] or _too_few(results, scored, rates)
        found.sensitivity.append(partial(_sensitivity, len(scored), rates))
    for scorer in results.scorers:
        share = alpha * _SKIPS / len(results.scorers)
        found.breaches += list(_rises_in_skips(new, scorer, baseline, share))[:1]


def _new_cases(results: RunResults) -> list[CaseResult]:
    if results.reference.baseline is None or not results.representative:
        return []
    return [case for case in results.cases if case.name not in results.reference.known_cases]


RULE = Rule(_apply, lambda results: bool(_new_cases(results)))


def _earlier_rates(results: RunResults, baseline: Experiment, alpha: float) -> list[_Earlier]:
    """More runs make the test sharper, and the first ones show a slow drift."""
    traffic = traffic_of(baseline, results.limits.pass_rule)
    recent, first = ([Tally(*run) for run in runs] for runs in (traffic.recent, traffic.first))
    own = passes_to_match(baseline, results.limits.pass_rule)
    if len(recent) <= 1:
        return [_Earlier("the baseline", own, alpha)] if own.attempts else []
    return [
        _Earlier("the baseline", own, 0.3 * alpha),
        _Earlier(f"the last {len(recent)} green runs", Tally.total(recent), 0.5 * alpha),
        _Earlier(f"the first {len(first)} green runs", Tally.total(first), 0.2 * alpha),
    ]


def _falls(cases: Sequence[CaseResult], rates: Sequence[_Earlier]) -> Iterator[Breach]:
    now = _tally(cases)
    for where, before, alpha in rates:
        if now.attempts and (chance := fisher(before, now)) <= alpha:
            message = (
                f"pass rate: fell to {now.share:.0%} of {count(now.attempts, 'new case')}, from "
                f"{before.share:.0%} of {before.attempts:,} in {where} ({as_p(chance)})"
            )
            yield Breach(kind="decline", message=message, cases=_failed(cases))


def _too_few(
    results: RunResults, cases: Sequence[CaseResult], rates: Sequence[_Earlier]
) -> list[Breach]:
    """Where this test is all that guards a run, it clears no fall that it could not have found."""
    now, before = _tally(cases), rates[0].tally
    guards_run = results.fresh and results.limits.strict
    if not guards_run or now.share >= before.share or _fewest_misses(now.attempts, rates):
        return []
    message = (
        f"pass rate: {now.passes} of {count(now.attempts, 'new case')} is under the baseline's "
        f"{before.share:.0%}, and they are too few to test. Run more cases, or approve this run"
    )
    return [Breach(kind="no-baseline", message=message, cases=_failed(cases))]


def _rises_in_skips(
    cases: Sequence[CaseResult], scorer: str, baseline: Experiment, alpha: float
) -> Iterator[Breach]:
    """Here a pass is a case that the scorer checked."""
    now = Tally(*counts_of(cases).checked.get(scorer, (0, 0)))
    earlier = {
        "the baseline": checked(baseline),
        "the first green run": baseline.traffic.first_checked if baseline.traffic else {},
    }
    for where, by_scorer in earlier.items():
        before = Tally(*by_scorer.get(scorer, (0, 0)))
        if (chance := fisher(before, now)) <= alpha / len(earlier):
            message = (
                f"{scorer}: skipped {now.misses:,} of {count(now.attempts, 'new case')}, against "
                f"{before.misses:,} of {before.attempts:,} in {where} ({as_p(chance)})"
            )
            skipped = [case.name for case in cases if case.scores[scorer].escaped]
            yield Breach(kind="decline", scorer=scorer, message=message, cases=skipped)


def _fewest_misses(cases: int, rates: Sequence[_Earlier]) -> int | None:
    """How many of so many cases have to fail for a fall. `None` if not even all would do."""

    def is_fall(misses: int) -> bool:
        return any(fisher(each.tally, Tally(cases - misses, cases)) <= each.alpha for each in rates)

    misses = bisect_left(range(cases + 1), True, key=is_fall)
    return misses if misses <= cases else None


def _sensitivity(cases: int, rates: Sequence[_Earlier]) -> str:
    if misses := _fewest_misses(cases, rates):
        return (
            f"The pass rate of new cases is tested: {misses:,} or more failures in {cases:,} are "
            "a fall, and it cannot detect a smaller one."
        )
    return f"With only {count(cases, 'new case')}, it cannot detect a fall among them."


def _tally(cases: Sequence[CaseResult]) -> Tally:
    return Tally(sum(case.passed for case in cases), len(cases))


def _failed(cases: Sequence[CaseResult]) -> list[str]:
    return [case.name for case in cases if not case.passed]
