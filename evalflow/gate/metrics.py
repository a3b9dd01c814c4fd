"""The rule for metrics: computes each one, and applies its limits."""

import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from statistics import fmean, pstdev
from typing import Literal

from evalflow.core.experiment import StoredMetric
from evalflow.core.fingerprint import differs, fingerprint
from evalflow.core.report import Breach, MetricResult
from evalflow.core.values import count
from evalflow.gate.attempts import CaseAttempts
from evalflow.gate.changes import RECURRENCES, Bar, Change, Decision, bars
from evalflow.gate.limits import Metric, PlannedMetric
from evalflow.gate.measures import (
    ByCase,
    CannotCompute,
    Classification,
    Custom,
    Latency,
    LeftOut,
    Observations,
    percentile,
    ranked,
)
from evalflow.gate.nights import SLOWEST_NIGHT, highest_usual
from evalflow.gate.policy import WINDOW
from evalflow.gate.rules import Findings, Rule, RunResults, ask_for
from evalflow.gate.statistics import by_group, design_effect, group_of, resampling_tail, wilson

# The rest of the rule's chance of a false alarm is for the further rounds.
_FIRST_LOOK = 0.5
# An interval takes between so many samples, fewer where there are many cases.
_RESAMPLES, _RESAMPLED_CASES = (100, 400), 200_000
_CASES_NAMED = 10
_MOST_CLASSES = 30
_SHORTEST = 0.0001  # seconds: times are rounded to this
_SLOW_NIGHT = Decision("noise", "but green runs differ that much in speed")

_Kind = Literal["metric", "no-verdict", "no-baseline"]


def _apply(results: RunResults, alpha: float, found: Findings) -> None:
    share = alpha * _FIRST_LOOK / max(_relative_limits(results), 1)
    for name, planned in results.limits.metrics.items():
        metric = planned.metric
        try:
            _Assessment(name, planned, results, share).add_to(found)
        except CannotCompute as why:
            said = f"{name} cannot be computed: {why}"
            gated = bool(metric.limits) and not isinstance(why, LeftOut)
            if gated:
                found.breaches.append(Breach(kind="no-verdict", metric=name, message=said))
            else:
                found.warnings.append(f"{said}.")
            found.metrics[name] = partial(_uncomputed, metric, str(why), gated)


def _relative_limits(results: RunResults) -> int:
    return sum(len(each.metric.relative_limits) for each in results.limits.metrics.values())


def _can_run_again(results: RunResults) -> bool:
    """New cases could, but that would not show whether they are harder than the baseline's."""
    return results.reference.scope.can_run_again and not (results.fresh or results.stopped)


def _takes_a_chance(results: RunResults) -> bool:
    """Without further rounds the limit decides alone, but for a latency's test of a slow night."""
    limited = (x.metric for x in results.limits.metrics.values() if x.metric.relative_limits)
    return any(_can_run_again(results) or isinstance(x.measure, Latency) for x in limited)


RULE = Rule(_apply, _takes_a_chance)


def _uncomputed(metric: Metric, why: str, gated: bool) -> MetricResult:
    passed = False if gated else None
    return MetricResult(passed=passed, unit=metric.measure.unit, limits=metric.limits, error=why)


class _Assessment:
    """One metric in one run."""

    def __init__(
        self, name: str, planned: PlannedMetric, results: RunResults, alpha: float
    ) -> None:
        self._name, self._planned, self._results, self._alpha = name, planned, results, alpha
        metric = self._metric = planned.metric
        measure = self._measure = metric.measure
        self._cases = {
            case.name: (tried, case)
            for tried, case in zip(results.run, results.cases, strict=True)
            if case.name in planned.cases
            # A fault of the harness that was forgiven leaves no output to measure.
            and not any(each.harness_fault and each.error is None for each in tried.attempts)
        }
        pairs = [(tried.case, case) for tried, case in self._cases.values()]
        self._seen = measure.observe(pairs, planned.context)
        if not self._seen:
            raise CannotCompute("it applies to no case in this run")
        if isinstance(measure, Classification) and measure.label and measure.kind != "precision":
            expected = (observations[0][0] for observations in self._seen.values())
            if measure.label not in expected:
                raise CannotCompute(f"no case in this run expects {measure.label!r}")
        self._errors = [c.name for _, c in pairs if c.name in self._seen and measure.errored(c)]
        self._groups = {case.name: group_of(case) for _, case in pairs}
        self._value = measure.of(self._seen)
        self._key = fingerprint([type(measure).__name__, vars(measure), metric.where])
        baseline = results.reference.baseline
        old = baseline.metrics.get(name) if baseline else None
        self._old = (
            old if old and not differs(old.key, self._key) and measure.can_read(old) else None
        )
        self._rounds: dict[int, ByCase] = {}

    def add_to(self, found: Findings) -> None:
        own = Findings(breaches=list(self._absolute()))
        changes = list(self._changes(own))
        over = [change for change in changes if change.is_over(change.after)]
        for sign in self._metric.relative_limits:
            self._decide([change for change in over if change.sign == sign], own)
        if self._metric.relative_limits and not (changes or own.breaches):
            said = f"{self._name} has no baseline on these cases, so its change is not gated."
            own.warnings.append(said)
        if not own.breaches:
            self._refuse_if_errors_keep_a_limit()

        found.breaches += own.breaches
        found.unsettled += own.unsettled
        found.warnings += own.warnings
        ask_for(found.follow_ups, own.follow_ups, self._measure.scorers(self._results.scorers))
        passed = not (own.breaches or own.unsettled) if self._metric.limits else None
        found.metrics[self._name] = partial(self._result, passed, bool(over))
        if self._metric.relative_limits and _can_run_again(self._results):
            found.sensitivity.append(self._sensitivity)
        found.sensitivity += (partial(str, said) for said in self._slow_nights())

    def _absolute(self) -> Iterator[Breach]:
        least, most, value = self._metric.at_least, self._metric.at_most, round(self._value, 9)
        if least is not None and value < least:
            yield self._breach(f"{value:.4g} is under {least:g}", self._pulling(-1))
        if most is not None and value > most:
            yield self._breach(f"{value:.4g} is over {most:g}", self._pulling(1))

    def _changes(self, found: Findings) -> Iterator[Change]:
        again = self._observed_again if _can_run_again(self._results) else None
        for bar in bars(self._old, self._alpha) if self._old else ():
            for sign, limit in self._metric.relative_limits.items():
                for then, now in self._comparable(bar, found):
                    yield Change(
                        measure=self._measure,
                        bar=bar,
                        then=then,
                        now=now,
                        groups=self._groups,
                        sign=sign,
                        limit=limit,
                        again=again,
                        tested=self._results.reference.tested,
                    )

    def _comparable(self, bar: Bar, found: Findings) -> Iterator[tuple[ByCase, ByCase]]:
        """The cases on which to compare the bar and this run, in each way that makes sense."""
        old, seen = bar.stored, self._seen
        sound = _without(old.cases, old.errors)
        if self._results.fresh:
            yield old.cases, seen
            # What stands in for the baseline's errors could hide a change in the other cases.
            if old.errors and sound and (answered := _without(seen, self._errors)):
                yield sound, answered
        elif old.custom and (lacking := len(sound.keys() - seen.keys())):
            said = (
                f"{self._name}: its earlier value is of {count(lacking, 'case')} that this run "
                "lacks, so the two cannot be compared. If they are gone for good, approve the run"
            )
            if not any(breach.kind == "no-baseline" for breach in found.breaches):
                found.breaches.append(Breach(kind="no-baseline", metric=self._name, message=said))
        elif shared := [case for case in seen if case in sound]:
            yield {case: sound[case] for case in shared}, {case: seen[case] for case in shared}

    def _decide(self, changes: Sequence[Change], found: Findings) -> None:
        """`changes` are those in one direction that are over the limit."""
        cleared = []
        for measured in changes:
            change = self._on_a_slow_night(measured)
            if change.is_over(change.after):
                kind, why, due = change.decide()
            else:
                change, (kind, why, due) = measured, _SLOW_NIGHT
            said = ", ".join(filter(None, [change.in_words(), why]))
            if kind == "noise":
                cleared.append(f"{self._name} {said}. It keeps its earlier baseline.")
                continue
            moved = self._pulling(change.sign) if self._results.fresh else change.movers
            if kind == "open":
                ask_for(found.follow_ups, due, [])
                found.unsettled.append(self._breach(said, moved, "no-verdict"))
            else:
                breach = self._breach(said, moved, "metric" if kind == "real" else "no-baseline")
                found.breaches.append(breach)
            return
        found.warnings += cleared[:1]

    def _on_a_slow_night(self, change: Change) -> Change:
        """The change from the bar as it would be on the slowest of ordinary nights.

        A run that is slower all over than such a night gets no allowance.
        """
        most = highest_usual(change.bar.slowness, self._alpha)
        if most is None or change.sign < 0 or self._slowness(self._seen) > most:
            return change
        bar = change.bar.stored
        factor = math.exp(max(0, most - self._slowness(_without(bar.cases, bar.errors))))
        factor = min(factor, SLOWEST_NIGHT)
        then = {case: [factor * time for time in times] for case, times in change.then.items()}
        since = f"{change.bar.since}, allowing for a slow night"
        return replace(change, then=then, bar=change.bar._replace(since=since))

    def _slowness(self, seen: ByCase) -> float:
        """How much slower these times are than the first bar's, as a mean logarithm."""
        assert self._old is not None
        bar = self._old.first or self._old.held or self._old
        first = _without(bar.cases, bar.errors)
        if not self._results.fresh and (shared := [case for case in seen if case in first]):
            seen, first = ({case: each[case] for case in shared} for each in (seen, first))
        return _mean_log(seen) - _mean_log(first) if seen and first else 0.0

    def _observed_again(self, case: str, number: int) -> Observations | None:
        if number not in self._rounds:
            self._rounds[number] = self._observe_round(number)
        return self._rounds[number].get(case)

    def _observe_round(self, number: int) -> ByCase:
        """A round has as many attempts at a case as the run had."""
        results, needed = self._results, self._measure.scorers(self._results.scorers)
        pairs = []
        for tried, case in self._cases.values():
            usable = [each for each in tried.extra if all(name in each.scores for name in needed)]
            size = len(tried.attempts)
            if len(attempts := usable[number * size : (number + 1) * size]) < size:
                continue
            if len(needed) == len(results.scorers):
                case = results.result_of(CaseAttempts(tried.case, attempts))
            pairs.append((tried.case, case.model_copy(update={"attempts": attempts})))
        # A case that gave nothing to observe this time has cleared nothing.
        first = {case.name: self._seen[case.name] for _, case in pairs if case.name in self._seen}
        return first | self._measure.observe(pairs, self._planned.context)

    def _refuse_if_errors_keep_a_limit(self) -> None:
        lower = self._measure.errors_make_it == "lower"
        helped = ("at_most", "max_rise") if lower else ("at_least", "max_fall")
        # Where every case has an error, there is no result to take the worst from.
        at_stake = self._metric.limits if len(self._errors) == len(self._seen) else helped
        if self._errors and any(name in self._metric.limits for name in at_stake):
            errors = count(len(self._errors), "case")
            raise CannotCompute(f"{errors} ended in an error, which could be what keeps its limit")

    def _pulling(self, sign: int) -> list[str]:
        return ranked(self._measure.pulls(self._seen, sign)) or list(self._seen)

    def _breach(self, said: str, cases: Sequence[str], kind: _Kind = "metric") -> Breach:
        errors = f" ({count(len(self._errors), 'case')} with an error)" if self._errors else ""
        message, named = f"{self._name}: {said}{errors}", list(cases[:_CASES_NAMED])
        return Breach(kind=kind, metric=self._name, message=message, cases=named)

    def _sensitivity(self) -> str:
        cases = sum(map(self._measure.can_move, self._seen.values()))
        return (
            f"{self._name} rests on {count(cases, 'case')}. Against a baseline, it can detect a "
            f"change that comes back in {RECURRENCES} rounds in a row; it cannot detect one that "
            "comes and goes in a few cases."
        )

    def _slow_nights(self) -> Iterator[str]:
        usual = self._old.slowness if self._old and 1 in self._metric.relative_limits else []
        most = highest_usual(usual, self._alpha)
        if most is not None and (slower := math.expm1(most - fmean(usual))) >= 0.01:
            slower = min(slower, SLOWEST_NIGHT - 1)
            yield f"Nights differ, so {self._name} allows for one that is {slower:.0%} slower."

    def _result(self, passed: bool | None, over: bool) -> MetricResult:
        measure, old = self._measure, self._old
        return MetricResult(
            value=self._value,
            interval=self._interval(),
            baseline=(old.held or old).value if old else None,
            passed=passed,
            unit=measure.unit,
            limits=self._metric.limits,
            errors=len(self._errors),
            confusion=self._confusion() if isinstance(measure, Classification) else None,
            stored=self._with_bars(over),
        )

    @cached_property
    def _stored(self) -> StoredMetric:
        measure, cases, spread = self._measure, self._seen, None
        if isinstance(measure, Custom):
            cases = {case: measure.alone(seen) for case, seen in cases.items()}
            spread = round(pstdev(self._resamples or [0]), 6)
        value, errors = round(self._value, 9), self._errors
        return StoredMetric(key=self._key, value=value, cases=cases, errors=errors, spread=spread)

    def _with_bars(self, over: bool) -> StoredMetric:
        """What the next run is held against. A value that is `over` its limit is not."""
        old = self._old
        if old is None or not self._metric.relative_limits:
            return self._stored
        held = self._with_new_cases(old.held or old) if over else None
        first = self._with_new_cases(old.first or old.held or old)
        recent = []
        if isinstance(self._measure, Latency):
            tonight = round(self._slowness(_without(self._seen, self._errors)), 4)
            recent = [*(old.slowness or [0.0]), tonight][-WINDOW:]
            earliest = [*(first.slowness or [0.0]), tonight][:WINDOW]
            first = first.model_copy(update={"slowness": earliest})
        return self._stored.model_copy(update={"held": held, "first": first, "slowness": recent})

    def _with_new_cases(self, bar: StoredMetric) -> StoredMetric:
        """A case that the bar has no result for gets this one."""
        bare = bar.model_copy(update={"held": None, "first": None, "carried": False})
        if bar.custom or self._results.fresh:
            return bare
        answered = _without(self._seen, self._errors)
        cases = bar.cases | answered | _without(bar.cases, bar.errors)
        errors = [case for case in bar.errors if case not in answered]
        return bare.model_copy(update={"cases": cases, "errors": errors})

    def _interval(self) -> tuple[float, float] | None:
        measure, groups = self._measure, self._by_group
        ends: list[float] = []
        if measure.unit == "share":
            counted = {case: x for case, x in self._seen.items() if measure.size([x])}
            alone = by_group((self._groups[c], measure.value([x])) for c, x in counted.items())
            size = len(counted) / design_effect(alone)
            ends += wilson(self._value * size, size) or ()
            over_classes = isinstance(measure, Classification) and measure.is_over_classes
            if not over_classes:
                return (ends[0], ends[1]) if ends else None
        if len(groups) < 2 or not (values := self._resamples):
            return None
        tail = 100 * resampling_tail(list(map(len, groups)))
        ends += [self._value, percentile(values, tail), percentile(values, 100 - tail)]
        return min(ends), max(ends)

    @cached_property
    def _by_group(self) -> list[list[Observations]]:
        return by_group((self._groups[case], seen) for case, seen in self._seen.items())

    @cached_property
    def _resamples(self) -> list[float]:
        """The metric on samples of the groups, drawn with replacement."""
        rng, values, cases, groups = random.Random(0), [], len(self._seen), self._by_group
        fewest, most = _RESAMPLES
        for _ in range(max(fewest, min(_RESAMPLED_CASES // cases, most))):
            drawn = list(chain(*rng.choices(groups, k=len(groups))))
            scale = cases / len(drawn) if self._measure.is_total else 1
            with suppress(CannotCompute):
                values.append(self._measure.value(drawn) * scale)
        return values

    def _confusion(self) -> dict[str, dict[str, int]]:
        """By expected class and then by answer. Rare answers are counted together."""
        pairs = Counter(map(tuple, chain(*self._seen.values())))
        expected = sorted({pair[0] for pair in pairs})
        answers = Counter(pair[1] for pair in pairs.elements())
        shown = {*expected, *(answer for answer, _ in answers.most_common(_MOST_CLASSES))}
        matrix = {label: Counter[str]() for label in expected}
        for (label, answer), times in pairs.items():
            column = "(error)" if answer is None else answer if answer in shown else "(other)"
            matrix[label][column] += times
        return {label: dict(sorted(row.items())) for label, row in matrix.items()}


def _mean_log(times: ByCase) -> float:
    return fmean(math.log(max(each, _SHORTEST)) for each in chain(*times.values()))


def _without(cases: ByCase, names: Sequence[str]) -> dict[str, Observations]:
    left_out = set(names)
    return {case: seen for case, seen in cases.items() if case not in left_out}
