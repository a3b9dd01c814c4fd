"""The numbers behind the charts in templates/figures.html."""

import math
from bisect import bisect_right
from datetime import datetime
from typing import NamedTuple

from evalflow.core.experiment import RunFacts
from evalflow.core.report import RunRecord
from evalflow.gate.measures import percentile
from evalflow.reports.document import Tone
from evalflow.reports.history import result_of
from evalflow.reports.text import amount, moment

_PERCENTILES = 50, 90, 95, 99
_BINS = 24
_SPARKLINE_HEIGHT = 20


class Latency(NamedTuple):
    attempts: int
    least: float
    most: float
    percentiles: dict[int, float]
    bins: list[int]
    """How many attempts fell in each equal part of the range."""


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
        percentiles={p: percentile(times, p) for p in _PERCENTILES},
        bins=[upto[n + 1] - upto[n] for n in range(_BINS)],
    )


def axis_floor(shares: list[float]) -> float:
    """Where a chart of these pass rates starts: a round share a little under the least."""
    return max(0, math.floor(min(shares) * 5 - 0.25)) / 5


class Bar(NamedTuple):
    """One run in a strip of runs. `height` is from 0 to 1, or `None` if it is unknown."""

    tone: Tone
    title: str
    link: str | None
    height: float | None = 1
    chosen: bool = False


class TrendPoint(NamedTuple):
    started: datetime
    pass_rate: float
    complete: bool
    result: str
    tone: Tone
    link: str | None = None


def trend_points(runs: list[RunFacts]) -> list[TrendPoint]:
    return [TrendPoint(run.started, run.pass_rate, run.complete, *result_of(run)) for run in runs]


class Point(NamedTuple):
    x: float
    y: float
    tone: Tone
    title: str


def metric_points(run: RunRecord, name: str) -> list[Point]:
    """The metric in the complete runs of the trend: x in percent, and y in pixels from the top."""
    runs = [past for past in (run.trend.runs if run.trend else ()) if past.complete]
    runs = [past for past in runs if name in past.metrics]
    values = [past.metrics[name] for past in runs]
    if len(values) < 2:
        return []
    top, span = max(values), max(values) - min(values)
    return [
        Point(
            x=round(3 + 94 * index / (len(runs) - 1), 2),
            y=round(4 + _SPARKLINE_HEIGHT * ((top - value) / span if span else 0.5), 1),
            tone=result_of(past)[1],
            title=f"{moment(past.started)}: {amount(run.metrics[name], value)}",
        )
        for index, (past, value) in enumerate(zip(runs, values, strict=True))
    ]
