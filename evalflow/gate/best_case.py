"""The best that an unfinished run can still do, which tells `--fail-fast` when to stop."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from evalflow.core.attempt import AttemptResult
from evalflow.core.case import Case
from evalflow.core.report import Breach, CaseResult, Verdict
from evalflow.core.score import Score
from evalflow.core.usage import Usage
from evalflow.gate.attempts import FORGIVEN, CaseAttempts
from evalflow.gate.limits import PlannedMetric, no_miss
from evalflow.gate.measures import CannotCompute, Classification, Cost, Latency, PassRate
from evalflow.gate.verdict import Gate

# More results can only add to these. A test of significance could still go either way.
_LASTING = ("miss", "drop", "must", "threshold", "removed")
_AT_BEST = "even if every other case passes"


@dataclass(frozen=True)
class BestCase:
    """Applies the gate as if every case that is still open went as well as it could."""

    gate: Gate
    cases: Sequence[tuple[Case, int]]
    """All that the run sets out to do, each with its number of attempts."""
    whole: bool
    """As in `Gate.decide`."""

    def to_confirm(self, finished: Sequence[CaseAttempts]) -> dict[str, list[str]]:
        """The drops to run again at once. A crash waits for the end, when an outage may be over."""
        sound = [tried for tried in finished if not _has_error(tried)]
        return self.gate.drops_to_confirm(self._filled(sound)) if self.gate.limits.confirm else {}

    def breaches(self, finished: Sequence[CaseAttempts]) -> list[Breach]:
        """The limits that are broken whatever the other cases bring."""
        return self._at_best(finished)[1]

    def verdict(self, finished: Sequence[CaseAttempts], stopped: str) -> Verdict:
        """The verdict of a run that stopped on `breaches`, with the limits of the whole run."""
        partial = self.gate.decide(finished, stopped=stopped, whole=False)
        best, breaches = self._at_best(finished)
        if not breaches:  # an extra attempt that was still in flight has cleared the drop
            return partial
        of_whole_run = {"broke", "misses", "allowed_misses", "allowed_drops"}
        broken = {breach.metric for breach in breaches}
        return partial.model_copy(
            update={
                "exit_code": 1,
                "breaches": breaches,
                "violations": [breach.message for breach in breaches],
                "removed": best.removed,
                "changes": [c for c in partial.changes if c.kind == "fixed" or c in best.changes],
                "evidence": best.evidence,
                "sensitivity": best.sensitivity,
                "warnings": [f"The run stopped early: {stopped}.", *partial.warnings],
                "scorers": {
                    name: each.model_copy(
                        update=best.scorers[name].model_dump(include=of_whole_run)
                    )
                    for name, each in partial.scorers.items()
                },
                "metrics": {
                    name: each.model_copy(update={"passed": False if name in broken else None})
                    for name, each in partial.metrics.items()
                },
            }
        )

    def _at_best(self, finished: Sequence[CaseAttempts]) -> tuple[Verdict, list[Breach]]:
        settled = self._settled(finished)
        names = {tried.case.name for tried in settled}
        verdict = self._lenient(names).decide(self._filled(settled), whole=self.whole)
        # If every attempt errors, the whole run has no verdict. So one must have been scored.
        scored = any(not _has_error(tried) for tried in settled)
        if not scored or any(_voids(breach) for breach in verdict.breaches):
            return verdict, []
        breaches = [
            breach.model_copy(update={"message": f"{breach.message}, {_AT_BEST}"})
            if breach.kind == "threshold"
            else breach
            for breach in verdict.breaches
            if breach.kind in _LASTING
        ]
        results = {result.name: result for result in verdict.cases}
        for name, planned in self.gate.limits.metrics.items():
            cases = [(c, results[c.name]) for c, _ in self.cases if c.name in planned.cases]
            breaches += _beyond_reach(name, planned, cases, names)
        return verdict, breaches

    def _settled(self, finished: Sequence[CaseAttempts]) -> list[CaseAttempts]:
        """The cases whose result says something about the subject, and can no longer change."""
        settled = [
            tried
            for tried in finished
            if not tried.has_scorer_error
            and not any(attempt.harness_fault for attempt in (*tried.attempts, *tried.extra))
        ]
        if not self.gate.limits.confirm:
            return settled
        due = self.to_confirm(settled)
        return [tried for tried in settled if not _has_error(tried) and tried.case.name not in due]

    def _filled(self, settled: Sequence[CaseAttempts]) -> list[CaseAttempts]:
        known = {tried.case.name: tried for tried in settled}
        perfect = AttemptResult(scores=dict.fromkeys(self.gate.scorers, FORGIVEN))
        return [known.get(case.name) or CaseAttempts(case, [perfect] * n) for case, n in self.cases]

    def _lenient(self, settled: Collection[str]) -> Gate:
        """The gate, with no `pass_rule` for the open cases, and with nothing for its metrics."""
        limits = self.gate.limits

        def rule(case: Case, scores: Mapping[str, Score]) -> bool:
            return case.name not in settled or (limits.pass_rule or no_miss)(case, scores)

        metrics = {name: replace(each, cases=()) for name, each in limits.metrics.items()}
        return replace(self.gate, limits=replace(limits, pass_rule=rule, metrics=metrics))


def _voids(breach: Breach) -> bool:
    """Whether the run has no verdict at all, as when `pass_rule` raises."""
    return breach.kind == "no-verdict" and breach.scorer is None and breach.metric is None


def _has_error(tried: CaseAttempts) -> bool:
    attempts = (*tried.attempts, *tried.extra)
    return any(score.status == "error" for each in attempts for score in each.scores.values())


def _beyond_reach(
    name: str,
    planned: PlannedMetric,
    cases: Sequence[tuple[Case, CaseResult]],
    settled: Collection[str],
) -> Iterator[Breach]:
    """Only some metrics have a best possible result: the right answer, at once and for free."""
    measure, least, most = planned.metric.measure, planned.metric.at_least, planned.metric.at_most
    if isinstance(measure, Classification | PassRate) and least is not None:
        sign, limit = -1, least
    elif isinstance(measure, Latency | Cost) and most is not None:
        sign, limit = 1, most
    else:
        return

    def ideal(case: Case, result: CaseResult) -> CaseResult:
        output = planned.context.stored(case.expected_output)
        attempt = AttemptResult(output=output, seconds=0, usage=Usage(cost=0))
        return result.model_copy(update={"attempts": [attempt] * len(result.attempts)})

    best = [(case, each if case.name in settled else ideal(case, each)) for case, each in cases]
    try:
        seen = measure.observe(best, planned.context)
        value = round(measure.value(list(seen.values())), 9) if seen else limit
    except CannotCompute:
        return
    if sign * (value - limit) > 0:
        said = f"{name}: {value:.4g} is {'over' if sign > 0 else 'under'} {limit:g}"
        why = "even if the other cases add nothing" if sign > 0 else _AT_BEST
        missed = [result.name for _, result in cases if not result.passed and sign < 0]
        yield Breach(kind="metric", metric=name, message=f"{said}, {why}", cases=missed)
