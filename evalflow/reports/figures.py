"""The numbers behind the HTML report's charts."""

from bisect import bisect_right
from collections import Counter
from math import ceil, floor
from typing import NamedTuple

from evalflow.model.report import RunRecord

_PERCENTILES = 50, 90, 95, 99
_BINS = 24


class Category(NamedTuple):
    name: str | None
    passed: int
    cases: int


class Latency(NamedTuple):
    attempts: int
    least: float
    most: float
    percentiles: dict[int, float]
    bins: list[int]
    """How many attempts fell in each equal part of the range."""


def categories(run: RunRecord) -> list[Category]:
    """The worst first. Empty if no case has a category."""
    scored = [case for case in run.cases if case.scored]
    sizes = Counter(case.category for case in scored)
    passes = Counter(case.category for case in scored if case.passed)
    found = [Category(name, passes[name], size) for name, size in sizes.items()]
    return sorted(found, key=lambda each: each.passed / each.cases) if any(sizes) else []


def latency(run: RunRecord) -> Latency | None:
    """Percentiles by nearest rank, so each is a time that an attempt really took."""
    timed = (attempt.seconds for case in run.cases for attempt in case.attempts)
    times = sorted(seconds for seconds in timed if seconds is not None)
    if not times:
        return None
    step = (times[-1] - times[0]) / _BINS
    upto = [0, *(bisect_right(times, times[0] + step * n) for n in range(1, _BINS)), len(times)]
    return Latency(
        attempts=len(times),
        least=times[0],
        most=times[-1],
        percentiles={p: times[ceil(p * len(times) / 100) - 1] for p in _PERCENTILES},
        bins=[upto[n + 1] - upto[n] for n in range(_BINS)],
    )


def axis_floor(shares: list[float]) -> float:
    """Where a chart of these pass rates starts: a round share a little under the least."""
    return max(0, floor(min(shares) * 5 - 0.25)) / 5
