"""The rule for cases that the baseline lacks, such as the day's traffic.

They cannot drop, so their pass rate is tested against that of earlier runs.
docs/reference/methods.md explains the method.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from evalflow.core.experiment import Experiment
from evalflow.core.report import Breach, CaseResult
from evalflow.core.values import count
from evalflow.gate.baseline import (
    checked,
    in_groups,
    passed_by_case,
    passes_to_match,
    traffic_of,
)
from evalflow.gate.nights import FEWEST_NIGHTS, Spread, spread_of_rates
from evalflow.gate.rules import Findings, Rule, RunResults
from evalflow.gate.statistics import (
    Groups,
    Tally,
    as_p,
    by_group,
    correlation,
    fisher,
    group_of,
    group_size,
    too_few_groups,
    widened,
)
from evalflow.gate.wording import cases_in_groups, undecided

# Each test's share of the rule's chance of a false alarm.
_PASS_RATE, _WITHOUT_ERRORS, _SKIPS = 0.9, 0.05, 0.05
# With groups, this part of a test's share goes to counting the groups that have a miss.
_GROUPS_HIT = 0.15


@dataclass(frozen=True)
class _Earlier:
    """A rate to test against.

    How nights and groups differ is taken from earlier runs alone. Otherwise more misses tonight
    could look like more noise, and make a worse run pass.
    """

    where: str
    tally: Tally
    alpha: float
    groups: Groups
    """The baseline's results."""
    spread: Spread
    nights: int = 1
    """How many runs `tally` is of."""

    def by_case(self, now: Tally) -> float:
        """The p-value if cases were independent."""
        usual_night = max(self.tally.attempts, 1) / self.nights
        return self.spread.widen(fisher(self.tally, now), now.attempts / usual_night, self.nights)

    def by_size(self, now: Tally, sizes: Sequence[int]) -> float:
        """The p-value for cases in groups of these sizes, wherever the misses are."""
        if (size := group_size(sizes)) == 1:
            return self.by_case(now)
        if (before := group_size(list(map(len, self.groups)))) > 1:
            weight = now.attempts / (now.attempts + self.tally.attempts)
            size += (before - size) * weight
        chance = widened(fisher(self.tally, now), 1 + self._correlation * (size - 1))
        return max(self.by_case(now), chance / (1 - _GROUPS_HIT))

    def chance(self, now: Groups) -> float:
        """The p-value. Where misses were too rare to show how they cluster, the groups hit tell."""
        chance = self.by_size(_tally(now), list(map(len, now)))
        if self._is_grouped and len(now) < sum(map(len, now)):
            clean = (Tally(sum(map(all, each)), len(each)) for each in (self.groups, now))
            chance = min(chance, max(self.by_case(_tally(now)), fisher(*clean) / _GROUPS_HIT))
        return chance

    def why_not_clear(self, now: Groups) -> str | None:
        """Set if the cases show a fall, and either run has too few groups to rule it out."""
        chance, sizes = self.by_case(_tally(now)), list(map(len, now))
        if group_size(sizes) == 1 or chance > self.alpha:
            return None
        if not self._is_grouped:
            return (
                "The baseline has no groups to show if that is chance. If it is, approve this run"
            )
        both = sizes, list(map(len, self.groups))
        return next((undecided(x) for x in both if too_few_groups(x, chance, self.alpha)), None)

    @cached_property
    def _correlation(self) -> float:
        return correlation(self.groups)

    @cached_property
    def _is_grouped(self) -> bool:
        return any(len(group) > 1 for group in self.groups)


def _apply(results: RunResults, alpha: float, found: Findings) -> None:
    new, baseline = _new_cases(results), results.reference.baseline
    if not new or baseline is None:
        return
    scored = [case for case in new if case.scored]
    rates = _earlier_rates(results, baseline, alpha * _PASS_RATE)
    if scored and rates:
        falls = list(_falls(scored, rates))
        if errors := sum(
            any(x.error or x.crashes for x in of.values()) for of in baseline.cases.values()
        ):
            # The baseline's errors lowered its rate, which could hide a fall in the other cases.
            passes, size = rates[0].tally
            without_errors = replace(
                rates[0],
                where="the baseline, leaving out errors",
                tally=Tally(passes, max(passes, size - errors)),
                alpha=alpha * _WITHOUT_ERRORS,
            )
            answered = [c for c in scored if all(s.status != "error" for s in c.scores.values())]
            falls += _falls(answered, [without_errors])
        found.breaches += _clearest(falls) or _too_few(results, scored, rates)
        found.sensitivity.append(partial(_sensitivity, list(map(len, _passes(scored))), rates))
    for scorer in results.scorers:
        share = alpha * _SKIPS / len(results.scorers)
        found.breaches += _clearest(list(_rises_in_skips(new, scorer, baseline, share)))


def _new_cases(results: RunResults) -> list[CaseResult]:
    if results.reference.baseline is None or not results.representative:
        return []
    return [case for case in results.cases if case.name not in results.reference.known_cases]


RULE = Rule(_apply, lambda results: bool(_new_cases(results)))


def _earlier_rates(results: RunResults, baseline: Experiment, alpha: float) -> list[_Earlier]:
    """More runs make the test sharper, and the first ones show a slow drift."""
    rule = results.limits.pass_rule
    traffic, own = traffic_of(baseline, rule), passes_to_match(baseline, rule)
    recent, first = ([Tally(*run) for run in runs] for runs in (traffic.recent, traffic.first))
    groups = in_groups(baseline, passed_by_case(baseline, rule)) if baseline.groups else []
    last = _Earlier("the baseline", own, alpha, groups, spread_of_rates(recent))
    if len(recent) <= 1:
        return [last] if own.attempts else []

    def pooled(which: str, runs: Sequence[Tally], share: float) -> _Earlier:
        where, spread = (
            f"the {which} {len(runs)} green runs",
            max(last.spread, spread_of_rates(runs)),
        )
        return _Earlier(where, Tally.total(runs), share * alpha, groups, spread, len(runs))

    alone = 0.3 if len(recent) < FEWEST_NIGHTS else 0.05
    last = replace(last, alpha=alone * alpha)
    if first == recent[::-1]:
        return [last, pooled("last", recent, 1 - alone)]
    return [last, pooled("last", recent, 0.8 - alone), pooled("first", first, 0.2)]


def _falls(cases: Sequence[CaseResult], rates: Sequence[_Earlier]) -> Iterator[Breach]:
    groups = _passes(cases)
    for rate in rates if cases else ():
        said = (
            f"pass rate: fell to {_tally(groups).share:.0%} of {count(len(cases), 'new case')}, "
            f"from {rate.tally.share:.0%} of {rate.tally.attempts:,} in {rate.where}"
        )
        yield from _tested(rate, groups, Breach(kind="decline", message=said, cases=_failed(cases)))


def _tested(rate: _Earlier, now: Groups, fall: Breach) -> Iterator[Breach]:
    """The fall if it is significant, or no verdict if there are too few groups to tell."""
    if (chance := rate.chance(now)) <= rate.alpha:
        yield fall.model_copy(update={"message": f"{fall.message} ({as_p(chance)})"})
    elif why := rate.why_not_clear(now):
        yield fall.model_copy(update={"kind": "no-baseline", "message": f"{fall.message}. {why}"})


def _clearest(falls: Sequence[Breach]) -> list[Breach]:
    return sorted(falls, key=lambda fall: not fall.is_on_quality)[:1]


def _too_few(
    results: RunResults, cases: Sequence[CaseResult], rates: Sequence[_Earlier]
) -> list[Breach]:
    """Where this test is all that guards a run, it clears no fall that it could not have found."""
    now, before = _tally(_passes(cases)), rates[0].tally
    guards_run = results.fresh and results.limits.strict
    if not guards_run or now.share >= before.share or _fewest_misses([1] * len(cases), rates):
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
    if not (skipped := [case.name for case in cases if case.scores[scorer].escaped]):
        return
    scores = ((group_of(case), case.scores[scorer]) for case in cases)
    now = by_group((g, not x.escaped) for g, x in scores if x.escaped or x.status != "skip")
    names = {**baseline.cases, **baseline.groups} if baseline.groups else {}
    had = {case: scorer in baseline.cases.get(case, ()) for case in names}
    traffic = traffic_of(baseline, None)

    def tally(by_scorer: Mapping[str, tuple[int, int]]) -> Tally:
        return Tally(*by_scorer.get(scorer, (0, 0)))

    spread = spread_of_rates(list(map(tally, traffic.recent_checked)))
    earlier = {"the baseline": checked(baseline), "the first green run": traffic.first_checked}
    for where, by_scorer in earlier.items():
        before = tally(by_scorer)
        said = (
            f"{scorer}: skipped {len(skipped):,} of {count(_tally(now).attempts, 'new case')}, "
            f"against {before.misses:,} of {before.attempts:,} in {where}"
        )
        rate = _Earlier(where, before, alpha / len(earlier), in_groups(baseline, had), spread)
        yield from _tested(
            rate, now, Breach(kind="decline", scorer=scorer, message=said, cases=skipped)
        )


def _fewest_misses(sizes: Sequence[int], rates: Sequence[_Earlier]) -> int | None:
    """How many cases in such groups have to fail for a fall. `None` if not even all would do."""
    cases = sum(sizes)

    def is_fall(misses: int) -> bool:
        return any(x.by_size(Tally(cases - misses, cases), sizes) <= x.alpha for x in rates)

    misses = bisect_left(range(cases + 1), True, key=is_fall)
    return misses if misses <= cases else None


def _sensitivity(sizes: Sequence[int], rates: Sequence[_Earlier]) -> str:
    cases = sum(sizes)
    if not (misses := _fewest_misses(sizes, rates)):
        few = cases_in_groups(cases, len(sizes), "new case")
        return f"With only {few}, it cannot detect a fall among them."
    smaller = "cannot detect" if len(sizes) == cases else "may miss"
    return (
        f"The pass rate of new cases is tested: {misses:,} or more failures in {cases:,} are "
        f"a fall, and it {smaller} a smaller one."
    )


def _passes(cases: Sequence[CaseResult]) -> Groups:
    return by_group((group_of(case), case.passed) for case in cases)


def _tally(groups: Groups) -> Tally:
    return Tally(round(sum(map(sum, groups))), sum(map(len, groups)))


def _failed(cases: Sequence[CaseResult]) -> list[str]:
    return [case.name for case in cases if not case.passed]
