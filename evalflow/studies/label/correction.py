"""A scorer's pass rate, corrected by a person's labels on a random sample of a run's outputs."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from itertools import accumulate
from math import exp, lgamma
from typing import NamedTuple

from evalflow.core.attempt import AttemptResult
from evalflow.core.errors import ConfigError, choices
from evalflow.core.report import CaseResult, CorrectedRate, Estimate, RunRecord
from evalflow.core.values import preview

# With 2.5% in each tail, the interval covers the truth too rarely at some rates near 0 and 1.
_TAIL = 0.02


class Output(NamedTuple):
    """One attempt that a person can label."""

    case: CaseResult
    number: int
    """Which of the case's attempts it is, from 0."""

    @property
    def attempt(self) -> AttemptResult:
        return self.case.attempts[self.number]


class Stratum(NamedTuple):
    """The outputs that the scorer passed, or those that it did not."""

    size: int
    good: int
    bad: int
    """`good` and `bad` count the labels."""

    @property
    def unlabelled(self) -> int:
        return self.size - self.good - self.bad


def corrected_pass_rate(report: RunRecord, scorer: str, labels: Mapping[str, bool]) -> Estimate:
    """Estimate the share of a run's outputs that you would pass, from your labels on a sample.

    An attempt on which the subject raised an error counts as a miss, and one that the scorer
    skipped is left out, whatever their labels say.

    Args:
        report: The run.
        scorer: The name of the scorer whose pass rate to correct.
        labels: Whether the output should pass, by case name. The cases must be a random sample of
            the run's. Where a case has repeats, its label is about the first attempt.

    Returns:
        The estimate's `value`, and its 95% `interval`.

    Raises:
        ConfigError: The scorer or a case is not in the run, or no label is about an output.

    Example:
        `corrected_pass_rate(report, "correct", {"q7": True, "q31": False, "q52": True})`
    """
    firsts = {each.case.name: each for each in outputs(report, scorer) if each.number == 0}
    if not isinstance(labels, Mapping):
        raise ConfigError(f"labels must be a dict, {{case name: bool}}, not {preview(labels)}.")
    names = {case.name for case in report.cases}
    for name, label in labels.items():
        if name not in names:
            raise ConfigError(f"The run has no case {name!r}. {choices(str(name), names, most=8)}")
        if label not in (True, False):
            raise ConfigError(f"The label of {name!r} must be True or False, not {preview(label)}.")
    sample = [(firsts[name], bool(label)) for name, label in labels.items() if name in firsts]
    if (rate := corrected_rate(report, scorer, sample)) is None:
        raise ConfigError(f"No label is about an output that {scorer!r} scored.")
    return Estimate(value=rate.value, interval=rate.interval)


def outputs(report: RunRecord, scorer: str) -> list[Output]:
    """The attempts that have an output, except those that the scorer skipped."""
    if scorer not in report.scorers:
        raise ConfigError(f"The run has no scorer {scorer!r}. {choices(scorer, report.scorers)}")
    return [
        Output(case, number)
        for case in report.cases
        for number, attempt in enumerate(case.attempts)
        if attempt.error is None and attempt.scores[scorer].status != "skip"
    ]


def corrected_rate(
    report: RunRecord, scorer: str, sample: Iterable[tuple[Output, bool]]
) -> CorrectedRate | None:
    """From a random sample of `outputs`, each with its label. `None` if the sample is empty."""
    labelled = [(output.attempt.scores[scorer].passed, label) for output, label in sample]
    if not labelled:
        return None
    verdicts = [output.attempt.scores[scorer].passed for output in outputs(report, scorer)]
    passed, missed = (
        Stratum(verdicts.count(side), labelled.count((side, True)), labelled.count((side, False)))
        for side in (True, False)
    )
    total = sum(
        attempt.scores[scorer].status != "skip"
        for case in report.cases
        for attempt in case.attempts
    )
    return CorrectedRate(
        **dict(stratified(passed, missed, total)),
        labels=len(labelled),
        uncorrected=passed.size / total,
    )


def stratified(passed: Stratum, missed: Stratum, total: int) -> Estimate:
    """The share of good outputs among `total` attempts. Those in neither stratum are bad.

    Only the unlabelled outputs are uncertain. With a Jeffreys prior on each stratum's rate, the
    number of good ones among them is beta-binomial, and the interval is that of the two numbers'
    sum. The value uses the labels' own rates, since the prior would pull it towards a half.
    """
    first, second = _good_among_unlabelled(passed), _good_among_unlabelled(missed)
    cumulative = list(accumulate(second))

    def at_most(good: int) -> float:
        shares = enumerate(first[: good + 1])
        return sum(chance * cumulative[min(good - n, missed.unlabelled)] for n, chance in shares)

    possible = range(passed.unlabelled + missed.unlabelled + 1)
    low, high = (bisect_left(possible, level, key=at_most) for level in (_TAIL, 1 - _TAIL))
    likely = sum(
        each.unlabelled * (each.good / (each.good + each.bad) if each.good + each.bad else 0.5)
        for each in (passed, missed)
    )
    known = passed.good + missed.good
    return Estimate(
        value=(known + likely) / total,
        interval=((known + min(low, likely)) / total, (known + max(high, likely)) / total),
    )


def _good_among_unlabelled(stratum: Stratum) -> list[float]:
    """The chance that 0, 1, 2... of them are good."""
    rest, good, bad = stratum.unlabelled, stratum.good + 0.5, stratum.bad + 0.5
    logs = [
        lgamma(n + good) - lgamma(n + 1) + lgamma(rest - n + bad) - lgamma(rest - n + 1)
        for n in range(rest + 1)
    ]
    peak = max(logs)
    weights = [exp(each - peak) for each in logs]
    whole = sum(weights)
    return [weight / whole for weight in weights]
