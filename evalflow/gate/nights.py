"""How much green runs of an unchanged subject differ, as when a provider has a slow night.

docs/reference/methods.md explains the method.
"""

from collections.abc import Iterator, Sequence
from math import fsum, sqrt
from statistics import NormalDist, fmean, linear_regression
from typing import NamedTuple

from evalflow.gate.statistics import Tally, student, widened

FEWEST_NIGHTS = 5
"""Fewer green runs say too little about their spread, and none is allowed for."""
_CLEAR_SHAPE = 3.1  # standard errors: one chance in 500
# The worst nights were red, so green runs understate the spread, the first ones most of all. These
# make up for that, divided by the number of runs. benchmarks/error_rates.py checks them.
_UNSEEN_IN_RATES, _UNSEEN_IN_TIMES = 0.013, 5
# A subject that improves in uneven steps looks like nights that differ widely. These bounds keep
# that from excusing a large fall: the standard deviation of a rate, and a factor on times.
_WIDEST_IN_RATES, SLOWEST_NIGHT = 0.03, 1.5


class Spread(NamedTuple):
    """What the differences between nights add to a test that takes all nights to be alike."""

    excess: float = 0
    """The variance between nights, as a multiple of that which chance gives one night."""
    nights: int = 1
    most: float = 0
    """The `excess` of nights that differ as widely as is ever allowed for."""

    def widen(self, chance: float, tonight: float = 1, before: float | None = None) -> float:
        """The p-value that allows for it. Each side has the attempts of so many usual nights."""
        before = before or self.nights
        weight = (1 + 1 / before) / (1 / tonight + 1 / before)
        if not (added := self.excess * weight):
            return chance
        # Only the added part of the variance is estimated from these few nights.
        estimated = widened(chance, 1 + added, (self.nights - 1) * (1 + 1 / added))
        return min(estimated, widened(chance, 1 + self.most * weight))


def spread_of_rates(nights: Sequence[Tally]) -> Spread:
    """Of nights that each had their own cases."""
    nights, usual = [each for each in nights if each.attempts], Tally.total(nights)
    gaps = [(each.share - usual.share) * sqrt(each.attempts) for each in nights]
    number = max(1, len(nights))
    cases = usual.attempts / number
    unseen = _UNSEEN_IN_RATES * cases / number
    return _spread(gaps, usual.share * (1 - usual.share), sqrt(cases), unseen)


def spread_of_totals(parts: Sequence[Sequence[float]], cases: int) -> Spread:
    """Of nights that had the same cases. `parts` has each group's number on each night."""
    by_chance = fsum(_variance(part, [fmean(part)] * len(part), 1) for part in parts)
    return _spread([fsum(night) for night in zip(*parts, strict=True)], by_chance, cases)


def _spread(values: Sequence[float], by_chance: float, scale: float, unseen: float = 0) -> Spread:
    """The `values` are pass rates times `scale`. `by_chance` is the variance of alike nights."""
    if len(values) < FEWEST_NIGHTS or by_chance < 1e-12:
        return Spread()
    excess = max(0.0, _fit(values)[1] / by_chance + unseen - 1)
    return Spread(excess, len(values), (_WIDEST_IN_RATES * scale) ** 2 / by_chance)


def highest_usual(values: Sequence[float], alpha: float) -> float | None:
    """What one more night exceeds only with the chance `alpha`. `values` are oldest first."""
    if (nights := len(values)) < FEWEST_NIGHTS:
        return None
    latest, variance = _fit(values)
    errors = student(NormalDist().inv_cdf(1 - alpha), nights - 1) * (1 + _UNSEEN_IN_TIMES / nights)
    return min(latest, fmean(values)) + errors * sqrt(variance * (1 + 1 / nights))


def _fit(values: Sequence[float]) -> tuple[float, float]:
    """The level at the end of the values, and their variance around their level.

    A clear trend or step is a change in the subject. Counted as spread, it would hide the next one.
    """
    size, mean = len(values), fmean(values)
    flat = _variance(values, [mean] * size, 1)
    rest, latest = min((_variance(values, each, 2), each[-1]) for each in _shapes(values))
    explained = flat * (size - 1) - rest * (size - 2)
    return (
        (latest, rest) if explained > student(_CLEAR_SHAPE, size - 2) ** 2 * rest else (mean, flat)
    )


def _shapes(values: Sequence[float]) -> Iterator[list[float]]:
    """The straight line through the values, and a step at each place."""
    slope, start = linear_regression(range(len(values)), values)
    yield [start + slope * at for at in range(len(values))]
    for at in range(1, len(values)):
        yield [fmean(values[:at])] * at + [fmean(values[at:])] * (len(values) - at)


def _variance(values: Sequence[float], fitted: Sequence[float], parameters: int) -> float:
    squares = fsum((value - fit) ** 2 for value, fit in zip(values, fitted, strict=True))
    return squares / max(1, len(values) - parameters)
