"""The numbers behind the chart of pass rate against cost."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from evalflow.reports.text import dollars, duration, percent, percent_range
from evalflow.studies.compare.ranking import VariantResult

_PLOT_HEIGHT = 260
# Percent of the plot's width that keeps two markers apart.
_APART = 3.5


class Marker(NamedTuple):
    """x is in percent of the width, and the others in pixels from the top."""

    name: str
    x: float
    y: float
    top: float
    bottom: float
    title: str


class Plot(NamedTuple):
    """The variants of a comparison, each with its pass rate and interval."""

    across: str
    """What the horizontal axis shows."""
    markers: list[Marker]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    height: int = _PLOT_HEIGHT

    def has_room(self, marker: Marker) -> bool:
        """Whether its name fits beside it, on the side of the plot's middle."""
        side = 1 if marker.x < 50 else -1
        return not any(
            abs(other.y - marker.y) < 16 and 0 <= side * (other.x - marker.x) < 40
            for other in self.markers
            if other is not marker
        )


def plot(variants: Mapping[str, VariantResult]) -> Plot | None:
    """Pass rate against cost or, where a variant's cost is unknown, against its time."""
    shown = {name: each for name, each in variants.items() if each.pass_rate is not None}
    if not shown:
        return None
    across, values, written = _horizontal(list(shown.values()))
    x_ticks = _ticks(0, max(values))
    ends = [end for each in shown.values() for end in each.interval or ()]
    y_ticks = _ticks(min(ends), max(ends))

    def x(value: float) -> float:
        return round(3 + 94 * value / x_ticks[-1], 2)

    def y(share: float) -> float:
        return round(_PLOT_HEIGHT * (y_ticks[-1] - share) / (y_ticks[-1] - y_ticks[0]), 1)

    markers: list[Marker] = []
    for (name, each), value in zip(shown.items(), values, strict=True):
        rate, (low, high), at = each.pass_rate or 0, each.interval or (0, 1), x(value)
        # Variants with one model often cost the same, and one marker would hide the other.
        step = _APART if at < 50 else -_APART
        while 0 < at + step < 100 and any(
            abs(at - other.x) < _APART / 2 and abs(y(rate) - other.y) < 16 for other in markers
        ):
            at += step / 2
        title = f"{percent(rate)} ({percent_range((low, high))}), {written(value)}"
        markers.append(Marker(name, at, y(rate), y(high), y(low), title.rstrip(", ")))
    return Plot(
        across,
        markers,
        [(x(tick), written(tick)) for tick in x_ticks],
        [(y(tick), percent(round(tick, 6))) for tick in y_ticks],
    )


def _horizontal(variants: list[VariantResult]) -> tuple[str, list[float], Callable[[float], str]]:
    costs = [1000 * v.cost_per_attempt for v in variants if v.cost_per_attempt is not None]
    times = [v.p95_seconds for v in variants if v.p95_seconds is not None]
    if len(costs) == len(variants):
        return "cost of 1,000 attempts", costs, dollars
    if len(times) == len(variants):
        return "p95 latency", times, lambda seconds: duration(seconds) if seconds else "0"
    return "", list(map(float, range(len(variants)))), lambda _: ""


def _ticks(low: float, high: float) -> list[float]:
    """Up to seven round numbers, from at most `low` to at least `high`."""
    span = high - low or 1
    unit = 10 ** math.floor(math.log10(span / 5))
    step = next(unit * times for times in (1, 2, 5, 10) if span / (unit * times) <= 5)
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    return [step * at for at in range(first, max(last, first + 1) + 1)]
