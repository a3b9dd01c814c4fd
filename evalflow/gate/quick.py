"""`--quick`: a verdict on the pass rate from some of the cases.

docs/reference/methods.md has the method.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from statistics import fmean
from typing import Literal, Self

from evalflow.core.attempt import AttemptResult
from evalflow.core.case import Case
from evalflow.core.experiment import Experiment
from evalflow.core.report import Breach, QuickResult, Verdict
from evalflow.core.score import Score
from evalflow.core.values import count
from evalflow.gate.attempts import FORGIVEN, CaseAttempts, subject_failed
from evalflow.gate.baseline import Reference
from evalflow.gate.best_case import BestCase
from evalflow.gate.experiments import runs_in
from evalflow.gate.limits import ANY, Allowed
from evalflow.gate.rules import RunResults
from evalflow.gate.sequential import MoreHitsThan, Prediction, shuffled
from evalflow.gate.verdict import Gate

# Each test nearly uses up its chance of being wrong. The rest of the stated 5% is a reserve, as a
# resume that tries errors again is a second look.
_ALPHA = 0.045
# The bets suit a pass rate that is so many margins above, or below, the one that they test against.
_ABOVE, _BELOW = 1.5, 2.0
_REHEARSALS = 5

Result = bool | Literal["unknown", "unscored"]
"""Whether a case passed. An error may hide that, or every scorer may have skipped it."""


@dataclass(frozen=True, kw_only=True)
class QuickPlan:
    """Which cases a quick run takes first, and what it expects of the others."""

    margin: float
    before: Mapping[str, bool]
    """Whether each case passed in the baseline, if that has a result for it."""
    always: Sequence[str]
    """The cases that have a `must`, or no result in the baseline."""
    drawn: Mapping[str, Prediction]
    """The others, each with its chance of a pass."""
    recent: Mapping[str, str]
    """As in the baseline."""

    @classmethod
    def of(cls, gate: Gate, cases: Sequence[Case], margin: float) -> Self:
        baseline = gate.reference.baseline or Experiment(name="", cases={})
        before, runs = _baseline_results(gate, cases), runs_in(baseline.recent)
        drawn = {
            case.name: _predict(baseline.recent.get(case.name) or str(int(passed)) * runs)
            for case in cases
            if (passed := before.get(case.name)) is not None and not case.must
        }
        always = [case.name for case in cases if case.name not in drawn]
        return cls(margin=margin, before=before, always=always, drawn=drawn, recent=baseline.recent)

    @cached_property
    def baseline_rate(self) -> Fraction:
        return Fraction(sum(self.before.values()), len(self.before) or 1)

    def order(self, seed: int) -> list[str]:
        weights = {case: each.weight for case, each in self.drawn.items()}
        return [*self.always, *shuffled(self.drawn, seed, weights)]

    def play(self, results: Mapping[str, Result], seed: int) -> "QuickTest":
        """The test after these results, in the seed's order and up to the first that is lacking."""
        test = QuickTest(self)
        for case in self.order(seed):
            if test.finding or case not in results:
                break
            test.add(case, results[case])
        return test

    def cases_needed(self, *, steady: bool = False) -> int:
        """About how many cases it takes to pass a subject with the baseline's pass rate.

        A `steady` one repeats each result. Otherwise cases that were as unsteady swap theirs.
        """
        results = dict.fromkeys(self.always, True) | dict(self.before)
        if not steady:
            passes = {x: self.recent[x][1:].count("1") for x in self.drawn if x in self.recent}
            these, those = (sorted(shuffled(passes, n), key=passes.__getitem__) for n in (-1, -2))
            results |= {case: self.before[other] for case, other in zip(these, those, strict=True)}
        return round(fmean(self.play(results, seed).cases for seed in range(_REHEARSALS)))


class QuickTest:
    """Tests the change in the pass rate that a full run would show, one case at a time.

    New cases can lower that change but not raise it, so easy ones cannot hide a fall in the others.
    """

    def __init__(self, plan: QuickPlan) -> None:
        self._plan, self.cases = plan, 0
        self._always: dict[str, Result] = {}
        self.finding: Literal["within-margin", "worse"] | None = None

    def add(self, case: str, passed: Result) -> None:
        """Count the next case in the plan's order. One without a result helps neither finding."""
        if self.finding:
            return
        self.cases += 1
        if prediction := self._plan.drawn.get(case):
            self._passes.add(prediction, passed is True)
            self._misses.add(_opposite(prediction), passed is False)
        elif passed != "unscored" or case in self._plan.before:  # or no pass rate has it
            self._always[case] = passed
        if self.cases >= len(self._plan.always):
            passes, misses = self._passes.shown, self._misses.shown
            self.finding = "within-margin" if passes else "worse" if misses else None

    def cases_left(self) -> float:
        """A guess at how many more a finding takes."""
        if self.cases < len(self._plan.always):
            return math.inf
        return min(self._passes.cases_left(), self._misses.cases_left())

    def interval(self) -> tuple[float, float] | None:
        """Of the change. `None` until the cases that always run are in."""
        if self.cases < len(self._plan.always):
            return None
        most = len(self._plan.drawn) - self._misses.fewest_hits()
        low = self._change(self._passes.fewest_hits(), unknown=False)
        high = self._change(most, unknown=True)
        return float(min(low, high)), float(max(low, high))

    @cached_property
    def _passes(self) -> MoreHitsThan:
        needed = self._passes_for(-Fraction(str(self._plan.margin)), unknown=False)
        return self._test(math.floor(needed), self._plan.drawn.values(), _ABOVE)

    @cached_property
    def _misses(self) -> MoreHitsThan:
        drawn, needed = self._plan.drawn.values(), self._passes_for(0, unknown=True)
        return self._test(len(drawn) - math.ceil(needed), map(_opposite, drawn), _BELOW)

    def _test(self, bar: int, cases: Iterable[Prediction], margins: float) -> MoreHitsThan:
        excess = margins * self._plan.margin * len(self._plan.before)
        return MoreHitsThan(bar, cases, excess, _ALPHA)

    def _passes_for(self, change: Fraction | int, *, unknown: bool) -> Fraction:
        """How many of the drawn cases have to pass for this change."""
        rate = self._plan.baseline_rate + change
        return max(rate * cases - passes for passes, cases in self._totals(unknown))

    def _change(self, drawn_passes: int, *, unknown: bool) -> Fraction:
        rates = (Fraction(passes + drawn_passes, cases) for passes, cases in self._totals(unknown))
        return min(rates) - self._plan.baseline_rate

    def _totals(self, unknown: bool) -> Iterator[tuple[int, int]]:
        """The passes before the draw, and the cases in the pass rate: without and with new."""
        known = [passed for case, passed in self._always.items() if case in self._plan.before]
        for results in (known, list(self._always.values())):
            passes = len(results) - results.count(False) if unknown else results.count(True)
            yield passes, len(results) + len(self._plan.drawn)


class QuickGate:
    """The gate of a quick run: the test, and the limits that some of the cases can break."""

    def __init__(self, whole_run: BestCase, margin: float, seed: int) -> None:
        gate = self._gate = whole_run.gate
        self.best_case = replace(whole_run, gate=_lifted(gate, drop=ANY))
        self._seed, self._size = seed, len(whole_run.cases)
        # A case that names every scorer in its `skip` is no part of a pass rate.
        cases = [case for case, _ in whole_run.cases if not set(gate.scorers) <= set(case.skip)]
        self.plan = QuickPlan.of(gate, cases, margin)
        self.order = self.plan.order(seed)

    def result_of(self, tried: CaseAttempts) -> Result:
        if any(map(subject_failed, tried.attempts)):
            return False
        tried = tried.failing_escapes(self._gate.reference.can_drop)
        results = _results(self._gate, [tried, tried.forgiving_scorer_errors()])
        as_it_is, at_best = results.cases
        if results.rule_faults or as_it_is.passed != at_best.passed:
            return "unknown"
        return as_it_is.passed if as_it_is.scored else "unscored"

    def errors_need_more_cases(self, errors: Mapping[str, int], cases: int) -> bool:
        """Whether a scorer's errors are too many for so few cases, but not for the whole run."""
        return any(
            self._allowed(scorer, cases).errors < found <= self._allowed(scorer, self._size).errors
            for scorer, found in errors.items()
        )

    def _allowed(self, scorer: str, cases: int) -> Allowed:
        share = Fraction(cases, max(self._gate.reference.scope.cases_in_data, self._size))
        return self._gate.limits.allowed(scorer, cases, share)

    def decide(self, run: Sequence[CaseAttempts], stopped: str | None) -> Verdict:
        """`run` may have cases beyond those that the test needed. They can only break limits."""
        test = self.plan.play({each.case.name: self.result_of(each) for each in run}, self._seed)
        # The drawn cases are no fair sample, so only the errors and each `must` are held to them.
        plain = _lifted(self._gate, drop=ANY, miss=ANY)
        limits = replace(plain.limits, threshold=None, confirm=0, metrics={})
        verdict = replace(plain, limits=limits).decide(run, stopped=stopped, whole=False)
        failures = [] if stopped else [*self.best_case.breaches(run), *self._fall(test, verdict)]
        if all(attempt.error is not None for each in run for attempt in each.attempts):
            failures = []
        breaches = [*failures, *(each for each in verdict.breaches if each not in failures)]
        exit_code = 1 if failures else verdict.exit_code
        if not breaches and test.finding is None:
            why = "errors and skips hide too many results to compare the pass rate"
            breaches, exit_code = [Breach(kind="no-verdict", message=why)], 3
        # The table of scorers shows the whole run's limit on misses, which is the one that applied.
        return verdict.model_copy(
            update={
                "passed": not breaches,
                "exit_code": exit_code,
                "breaches": breaches,
                "violations": [breach.message for breach in breaches],
                "interval": None,
                "gate": [self.in_words],
                "scorers": {
                    name: each.model_copy(
                        update={
                            "allowed_misses": self._allowed(name, self._size).misses,
                            "interval": None,
                        }
                    )
                    for name, each in verdict.scorers.items()
                },
                "quick": QuickResult(
                    margin=self.plan.margin,
                    cases_run=len(run),
                    interval=test.interval(),
                    finding=test.finding,
                    seed=self._seed,
                    not_checked=list(self._not_checked(self._size - len(run))),
                ),
            }
        )

    @property
    def in_words(self) -> str:
        return (
            "It passes once a full run's pass rate is shown to be less than "
            f"{self.plan.margin * 100:g} points below the baseline's. It fails once that is shown "
            "to be below the baseline's at all, or if a `must` or another limit is already broken."
        )

    def _fall(self, test: QuickTest, verdict: Verdict) -> Iterator[Breach]:
        if test.finding == "worse":
            message = "pass rate: a full run's would be below the baseline's"
            failed = (case.name for case in verdict.cases if case.scored and not case.passed)
            cases = [case for case in failed if self.plan.before.get(case, True)]
            yield Breach(kind="decline", message=message, cases=cases)

    def _not_checked(self, left: int) -> Iterator[str]:
        limits = self._gate.limits
        if left:
            yield f"the other {count(left, 'case')}"
        yield "single drops"
        if left and any(limits.written(name).miss != ANY for name in self._gate.scorers):
            yield "whether a full run would keep its limit on misses"
        if left and limits.threshold:
            yield "whether a full run would reach its threshold"
        if limits.metrics:
            yield f"the metrics ({', '.join(limits.metrics)})"


def _predict(results: str) -> Prediction:
    """From a case's recent results, newest first. The newest counts twice."""
    chance = ((results[0] + results).count("1") + 0.3) / (len(results) + 1.6)
    # An unsteady case tells the most. But a fall could hide among the cases that always pass, so
    # those are drawn more often than the ones that always fail.
    return Prediction(chance, weight=math.sqrt((chance + 0.03) * (1.15 - chance)))


def _opposite(of: Prediction) -> Prediction:
    return Prediction(1 - of.chance, of.weight)


def _baseline_results(gate: Gate, cases: Sequence[Case]) -> dict[str, bool]:
    """Whether each case passed in the baseline, by today's scorers and `pass_rule`.

    Nothing that the baseline lacks may lower the rate to keep. So a case with a scorer's error is
    left out, and a scorer that is new counts as passed.
    """
    stored = gate.reference.baseline.cases.values() if gate.reference.baseline else ()
    new = set(gate.scorers).difference(*stored)
    run = []
    for case in cases:
        applied = [scorer for scorer in gate.scorers if scorer not in case.skip]
        outcomes = {s: of for s in applied if (of := gate.reference.outcome(case.name, s))}
        if outcomes and not any(of.error and not of.crashes for of in outcomes.values()):
            scores = dict.fromkeys(gate.scorers, Score.skip())
            scores |= dict.fromkeys(new.intersection(applied), FORGIVEN)
            scores |= {s: Score(passed=of.passed, value=of.value) for s, of in outcomes.items()}
            run.append(CaseAttempts(case, [AttemptResult(scores=scores)]))
    results = _results(gate, run)
    return {
        each.name: each.passed for each in results.cases if each.name not in results.rule_faults
    }


def _results(gate: Gate, run: Sequence[CaseAttempts]) -> RunResults:
    return RunResults(run=run, scorers=gate.scorers, limits=gate.limits, reference=Reference())


def _lifted(gate: Gate, **allowances: str) -> Gate:
    """The gate with these allowances for every scorer."""
    limits = gate.limits
    allow = {name: replace(limits.written(name), **allowances) for name in gate.scorers}
    return replace(gate, limits=replace(limits, allow=allow))
