"""Numbers about a whole run, with limits: `Evaluation(metrics={"f1": metrics.f1(at_least=0.85)})`.

Every function here takes the same keyword arguments, those of `MetricLimits`.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypedDict, Unpack, get_args

from evalflow.core.attempt import Attempt
from evalflow.core.errors import ConfigError, choices
from evalflow.gate.limits import Metric, percentage
from evalflow.gate.measures import (
    Classification,
    Cost,
    Custom,
    Latency,
    Mean,
    Measure,
    PassRate,
    class_name,
)

__all__ = [
    "Metric",
    "MetricLimits",
    "accuracy",
    "cost",
    "custom",
    "f1",
    "latency",
    "mean",
    "pass_rate",
    "precision",
    "recall",
]

Average = Literal["macro", "micro", "weighted"]


class MetricLimits(TypedDict, total=False):
    """The keyword arguments of every metric. With no limit, a metric is only reported.

    Attributes:
        where: Only the cases that fit this filter, such as "category=billing", or all of several.
        at_least: The least value that passes.
        at_most: The greatest value that passes.
        max_fall: How far it may fall from the baseline: a number, or a share such as "20%".
        max_rise: How far it may rise from the baseline.
    """

    where: str | Sequence[str] | None
    at_least: float | None
    at_most: float | None
    max_fall: float | str | None
    max_rise: float | str | None


def accuracy(*, field: str | None = None, **limits: Unpack[MetricLimits]) -> Metric:
    """The share of outputs that equal `expected_output`.

    Args:
        field: The key that holds the class, if the output is a record.
        **limits: See `MetricLimits`.
    """
    return _metric(Classification("accuracy", field=field), limits)


def precision(
    label: object = None,
    *,
    average: Average = "macro",
    field: str | None = None,
    **limits: Unpack[MetricLimits],
) -> Metric:
    """Of the outputs that name a class, the share for which it is the expected one.

    Args:
        label: The class. Without one, the classes' values are averaged.
        average: How: "macro" (equally), "weighted" (by their cases) or "micro" (over all outputs).
        field: The key that holds the class, if the output is a record.
        **limits: See `MetricLimits`.
    """
    return _metric(_classification("precision", label, average, field), limits)


def recall(
    label: object = None,
    *,
    average: Average = "macro",
    field: str | None = None,
    **limits: Unpack[MetricLimits],
) -> Metric:
    """Of the cases that expect a class, the share whose output names it.

    Args:
        label: The class. Without one, the classes' values are averaged.
        average: As for `precision`.
        field: The key that holds the class, if the output is a record.
        **limits: See `MetricLimits`.
    """
    return _metric(_classification("recall", label, average, field), limits)


def f1(
    label: object = None,
    *,
    average: Average = "macro",
    field: str | None = None,
    **limits: Unpack[MetricLimits],
) -> Metric:
    """The harmonic mean of a class's precision and recall.

    Args:
        label: The class. Without one, the classes' values are averaged.
        average: As for `precision`.
        field: The key that holds the class, if the output is a record.
        **limits: See `MetricLimits`.
    """
    return _metric(_classification("f1", label, average, field), limits)


def pass_rate(**limits: Unpack[MetricLimits]) -> Metric:
    """The share of the cases that pass. With `where`, it is a threshold for some of them.

    Args:
        **limits: See `MetricLimits`.
    """
    return _metric(PassRate(), limits)


def mean(scorer: str, **limits: Unpack[MetricLimits]) -> Metric:
    """The mean over cases of a scorer's `measure` or, where it gives none, its `value`.

    Args:
        scorer: The scorer's name.
        **limits: See `MetricLimits`.
    """
    return _metric(Mean(scorer), limits)


def latency(percentile: float = 95, **limits: Unpack[MetricLimits]) -> Metric:
    """A percentile of the subject's own time, in seconds.

    Args:
        percentile: From 1 to 100.
        **limits: See `MetricLimits`.
    """
    if not _is_number(percentile) or not 1 <= percentile <= 100:
        raise ConfigError(f"latency takes a percentile from 1 to 100, not {percentile!r}.")
    return _metric(Latency(float(percentile)), limits)


def cost(**limits: Unpack[MetricLimits]) -> Metric:
    """What the subject costs, in dollars, for one attempt at every case. Judges are left out.

    Args:
        **limits: See `MetricLimits`.
    """
    return _metric(Cost(), limits)


def custom(function: Callable[[list[Attempt]], float], **limits: Unpack[MetricLimits]) -> Metric:
    """A number of your own. The function is also called on samples of the cases, for an interval.

    Args:
        function: Takes a list of attempts and returns a number.
        **limits: See `MetricLimits`.

    Example:
        `metrics.custom(lambda attempts: median(len(a.output) for a in attempts), at_most=400)`
    """
    if not callable(function) or inspect.iscoroutinefunction(function):
        raise ConfigError(f"custom takes a sync function of a list of attempts, not {function!r}.")
    return _metric(Custom(function), limits)


def _classification(
    kind: Literal["precision", "recall", "f1"], label: object, average: Average, field: str | None
) -> Classification:
    if average not in get_args(Average):
        raise ConfigError(
            f"There is no average {average!r}. {choices(str(average), get_args(Average))}"
        )
    return Classification(kind, None if label is None else class_name(label), average, field)


def _metric(measure: Measure, given: MetricLimits) -> Metric:
    known = MetricLimits.__annotations__
    limits: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    for name in limits.keys() - known:
        raise ConfigError(f"A metric has no argument {name!r}. {choices(name, known)}")
    where = limits.pop("where", ())
    where = [where] if isinstance(where, str) else where
    if not isinstance(where, list | tuple) or not all(isinstance(each, str) for each in where):
        raise ConfigError(f'where is a filter such as "category=billing", not {where!r}.')
    for name, limit in limits.items():
        relative, is_share = name.startswith("max"), measure.unit == "share"
        if relative and (share := percentage(limit)) is not None:
            limits[name] = f"{share:g}%"
        elif (
            not _is_number(limit)
            or ((relative or is_share) and limit < 0)
            or (is_share and limit > 1)
        ):
            wanted = "a share from 0 to 1" if is_share else "a number"
            wanted += ' that is not negative, or text such as "20%"' if relative else ""
            raise ConfigError(f"{name} must be {wanted}, not {limit!r}.")
    if limits.get("at_least", -math.inf) > limits.get("at_most", math.inf):
        raise ConfigError("at_least is above at_most, so no value could pass.")
    return Metric(measure=measure, where=tuple(where), **limits)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
