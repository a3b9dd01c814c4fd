"""A pair's win rate, corrected by a person's labels on a random sample of its cases.

It is prediction-powered inference: the judge's lead on all cases, plus the amount by which the
labels differ from the judge on the sample. docs/reference/methods.md has the method.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import NormalDist, fmean, linear_regression
from typing import NamedTuple

from evalflow.core.errors import ConfigError, choices
from evalflow.core.report import CorrectedRate, Estimate
from evalflow.core.values import preview
from evalflow.gate.pairwise import ALPHA, Pair, PairOutcome, as_decided, sequential_p
from evalflow.gate.statistics import by_group, student
from evalflow.studies.compare.ranking import ComparisonRecord

_JUDGED: dict[str, int] = {
    PairOutcome.WIN: 1,
    PairOutcome.LOSS: -1,
    PairOutcome.TIE: 0,
    PairOutcome.JUDGE_ERROR: 0,
}
_KNOWN: dict[str, int] = {
    PairOutcome.OTHER_CRASHED: 1,
    PairOutcome.CRASHED: -1,
    PairOutcome.SAME: 0,
}
# A judge that agrees with every label may still be wrong now and then. So the labels are taken to
# differ from it by at least as much as if it had picked the wrong winner this often.
_FEWEST_MISTAKES = 2.5
_NORMAL = NormalDist()


class Lead(NamedTuple):
    """The share of the cases that a person would give to one variant, less the other's share."""

    value: float
    margin: float
    """Of the 95% interval of what labelling every case would give."""
    z: float
    """Standard errors by which it differs from 0, for cases like these and despite any errors."""
    size: int
    """How many independent observations `z` rests on."""
    labels: int
    uncorrected: float

    @property
    def p(self) -> float:
        """For a number of labels that was fixed beforehand."""
        return 2 * _NORMAL.cdf(-abs(self.z))

    def win_rate(self, *, decided: bool) -> CorrectedRate:
        """A lead that is not `decided` may be these cases' luck, so its interval holds a half."""
        ends = max(-1.0, self.value - self.margin), min(1.0, self.value + self.margin)
        low, high = as_decided(ends, self.value, decided * (1 if self.z > 0 else -1))
        return CorrectedRate(
            value=(1 + self.value) / 2,
            interval=((1 + low) / 2, (1 + high) / 2),
            labels=self.labels,
            uncorrected=(1 + self.uncorrected) / 2,
        )


def corrected_win_rate(
    comparison: ComparisonRecord, a: str, b: str, labels: Mapping[str, str]
) -> Estimate:
    """Estimate how often you would prefer one variant to another, from your labels on a sample.

    A tie is half a win. Whatever their labels say, a crash is a loss and equal outputs are a tie.

    Args:
        comparison: One that `prefer` or a judged scorer decided.
        a: The variant whose win rate to estimate.
        b: The other variant.
        labels: By case name, the better variant's name or "tie". The cases must be a random sample
            whose size you chose beforehand. With repeats, a label is about the first attempts.

    Returns:
        The estimate's `value`, and its 95% `interval`. That leaves out 0.5 only if the lead is too
        large to be the luck of these cases.

    Raises:
        ConfigError: No judge had a part in the comparison, or a name is not in it.

    Example:
        `corrected_win_rate(comparison, "short", "long", {"q7": "short", "q31": "tie"})`
    """
    pair = judged_pair(comparison, a, b)
    if not isinstance(labels, Mapping):
        raise ConfigError(f"labels must be a dict, {{case: variant}}, not {preview(labels)}.")
    leads, cases = {"tie": 0, pair.a: 1, pair.b: -1}, comparison.case_groups
    for case, label in labels.items():
        if case not in cases:
            hint = choices(str(case), cases, most=8)
            raise ConfigError(f"The comparison has no case {case!r}. {hint}")
        if not isinstance(label, str) or label not in leads:
            raise ConfigError(
                f"The label of {case!r} must be {a!r}, {b!r} or 'tie', not {preview(label)}."
            )
    sample = {case: leads[labels[case]] for case in to_label(comparison, pair) if case in labels}
    if not sample:
        raise ConfigError("No label is about a case on which the two gave different outputs.")
    lead = corrected_lead(cases, pair.outcomes or "", sample)
    if a != pair.a:
        lead = lead._replace(value=-lead.value, z=-lead.z)
    rate = lead.win_rate(decided=labels_p(lead, lead) <= ALPHA)
    return Estimate(value=rate.value, interval=rate.interval)


def judged_pair(comparison: ComparisonRecord, a: str, b: str) -> Pair:
    for name in (a, b):
        if name not in comparison.variants:
            hint = choices(str(name), comparison.variants)
            raise ConfigError(f"The comparison has no variant {name!r}. {hint}")
    if a == b:
        raise ConfigError(f"Name two different variants, not {a!r} twice.")
    if not comparison.by.judges:
        why = "No judge had a part in this comparison, so there is nothing for labels to correct."
        old = "This comparison is from an earlier release. Run it again with --resume."
        raise ConfigError(old if comparison.format == 1 else why)
    return next(pair for pair in comparison.pairs if {pair.a, pair.b} == {a, b})


def to_label(comparison: ComparisonRecord, pair: Pair) -> list[str]:
    """The cases on which the two variants gave different outputs."""
    outcomes = zip(comparison.case_groups, pair.outcomes or "", strict=True)
    return [case for case, outcome in outcomes if outcome in _JUDGED]


def corrected_lead(groups: Mapping[str, str], outcomes: str, labels: Mapping[str, int]) -> Lead:
    """`groups` and `outcomes` are by case. `labels` has 1, 0 or -1 for a sample of `to_label`."""
    every = dict(zip(groups, outcomes, strict=True))
    judged = {case: _JUDGED[each] for case, each in every.items() if each in _JUDGED}
    known = {case: _KNOWN[each] for case, each in every.items() if each in _KNOWN}
    cases, size = len(judged) + len(known), len(labels)

    weight = _weight([judged[case] for case in labels], list(labels.values()))
    bias = fmean(label - weight * judged[case] for case, label in labels.items())
    expected = {case: weight * said + bias for case, said in judged.items()} | known
    misses = {case: label - expected[case] for case, label in labels.items()}
    value = fmean(expected.values())

    # The variance that comes from labelling only some cases, and then that of the cases themselves.
    squares = sum(miss**2 for miss in misses.values())
    spread = max(squares, 4 * _FEWEST_MISTAKES) / max(size - 2, 1)
    unlabelled = (len(judged) / cases) ** 2 * (1 / size - 1 / len(judged))
    stands_for = len(judged) / size
    parts = {case: x - value + stands_for * misses.get(case, 0) for case, x in expected.items()}
    sums = list(map(sum, by_group((groups[case], part) for case, part in parts.items())))
    variance = max(math.hypot(*sums), math.hypot(*parts.values())) ** 2 / cases**2
    variance += unlabelled * (spread - squares / size)

    # A case with no output could have gone either way.
    hidden = outcomes.count(PairOutcome.NO_OUTPUT)
    least = max(0.0, abs(value) - hidden / cases)
    independent = min(len(sums), size + sum(map(abs, known.values())))
    margin = student(_NORMAL.inv_cdf(1 - ALPHA / 2), max(size - 2, 1)) * math.sqrt(
        unlabelled * spread
    )
    return Lead(
        value=max(-1.0, min(1.0, value)),
        margin=margin + hidden * (1 + abs(value)) / (cases + hidden),
        z=least and math.copysign(least / math.sqrt(variance + least**2 / independent), value),
        size=independent,
        labels=size,
        uncorrected=(sum(judged.values()) + sum(known.values())) / cases,
    )


def labels_p(now: Lead, at_planned: Lead | None) -> float:
    """A p-value that may be looked at after every label, as that of `stop_early` may.

    `at_planned` is the lead when the sample reached the size that it began with, if it has.
    """
    holds = at_planned is not None and at_planned.z * now.z > 0
    last = max(now.p, at_planned.p) if at_planned and holds else 1.0
    return sequential_p(abs(now.z), now.size, last)


def _weight(said: Sequence[int], labels: Sequence[int]) -> float:
    """How far to trust the judge, from 0 to 1: the slope of the labels against its answers."""
    if len(set(said)) < 2:
        return 0.0
    return max(0.0, min(1.0, linear_regression(said, labels).slope))
