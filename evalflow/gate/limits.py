"""What a run may get wrong and still pass."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import NamedTuple

from evalflow.core.case import Case
from evalflow.core.errors import ConfigError
from evalflow.core.score import Score
from evalflow.gate.measures import Measure, MeasureContext

PassRule = Callable[[Case, Mapping[str, Score]], bool]

ANY = "any"

_PERCENTAGE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*%\s*")


@dataclass(frozen=True)
class Allow:
    """How many cases may go wrong on one scorer before the run fails.

    Each is a count, a share of the scored cases such as "5%", rounded down, or "any". In a run
    of only some cases, a count shrinks with their share.

    Args:
        miss: How many cases may not pass.
        drop: How many cases that passed in the baseline may miss now.
        error: How many cases may end in an error of the subject, scorer or judge. They then
            count neither as misses nor as drops. If there are more, all count.

    Example:
        `Evaluation(..., allow={"polite": Allow(miss=2), "*": Allow(error="2%")})`
    """

    miss: int | str = 0
    drop: int | str = 0
    error: int | str = 0

    def __post_init__(self) -> None:
        for name, given in vars(self).items():
            is_count, share = type(given) is int and given >= 0, percentage(given)
            if not (is_count or given == ANY or (share is not None and share <= 100)):
                raise ConfigError(
                    f'Allow\'s {name} is a count of cases, a share such as "5%", or "any", '
                    f"not {given!r}."
                )


def percentage(value: object) -> float | None:
    """The number in a text such as "5%"."""
    written = _PERCENTAGE.fullmatch(value) if isinstance(value, str) else None
    return float(written[1]) if written else None


@dataclass(frozen=True, kw_only=True)
class Metric:
    """A number about a whole run, with its limits. The functions in `evalflow.metrics` make one.

    Attributes:
        measure: What is measured. Its type is not public.
        where: The filters that select its cases.
        at_least: The least value that passes.
        at_most: The greatest value that passes.
        max_fall: How far it may fall from the baseline.
        max_rise: How far it may rise from the baseline.
    """

    measure: Measure
    where: tuple[str, ...] = ()
    at_least: float | None = None
    at_most: float | None = None
    max_fall: float | str | None = None
    max_rise: float | str | None = None

    @property
    def limits(self) -> dict[str, float | str]:
        """The limits that are set, by name."""
        names = ("at_least", "at_most", "max_fall", "max_rise")
        return {name: limit for name in names if (limit := getattr(self, name)) is not None}

    @property
    def relative_limits(self) -> dict[int, float | str]:
        """`max_fall` under -1 and `max_rise` under 1, where they are set."""
        limits = {-1: self.max_fall, 1: self.max_rise}
        return {sign: limit for sign, limit in limits.items() if limit is not None}


@dataclass(frozen=True)
class PlannedMetric:
    metric: Metric
    cases: Collection[str]
    """The names of those that `where` selects."""
    context: MeasureContext

    def __fingerprint__(self) -> object:
        return self.metric


class Allowed(NamedTuple):
    """An `Allow`, as numbers of cases in one run."""

    misses: int | None
    """`None` where there is no limit, as when the threshold stands in for one."""
    drops: int
    errors: int


@dataclass(frozen=True, kw_only=True)
class Limits:
    allow: Mapping[str, Allow] = field(default_factory=dict)
    threshold: float | None = None
    pass_rule: PassRule | None = None
    confirm: int = 0
    strict: bool = True
    metrics: Mapping[str, PlannedMetric] = field(default_factory=dict)
    optional: Collection[str] = ()
    """Scorers that evalflow chose itself, and that may skip every case."""
    measuring: Sequence[str] = ()
    """Scorers that pass whatever their judge answers."""

    @property
    def may_rerun(self) -> bool:
        """Whether any of them can ask for extra attempts."""
        return bool(self.confirm) or any(x.metric.relative_limits for x in self.metrics.values())

    def written(self, scorer: str) -> Allow:
        """A scorer's allowance, with `miss="any"` where the threshold stands in for that limit."""
        allow = self.allow.get(scorer, Allow())
        names_misses = scorer in self.allow and (allow.miss or allow.drop or not allow.error)
        return allow if names_misses or self.threshold is None else replace(allow, miss=ANY)

    def allowed(self, scorer: str, cases: int, share_run: Fraction) -> Allowed:
        """`cases` were scored, in a run that has this share of the evaluation's."""

        def number(allowance: int | str) -> int:
            if isinstance(allowance, int):
                return math.floor(allowance * share_run)
            share = percentage(allowance)
            return cases if share is None else math.floor(share * cases / 100 + 1e-9)

        allow = self.written(scorer)
        misses = None if allow.miss == ANY else number(allow.miss)
        return Allowed(misses, number(allow.drop), number(allow.error))


def no_miss(case: Case, scores: Mapping[str, Score]) -> bool:
    return not any(score.missed for score in scores.values())


@dataclass(frozen=True)
class ByCategory:
    rules: Mapping[str, PassRule | tuple[str, ...]]
    default: PassRule | tuple[str, ...]

    @property
    def scorers(self) -> set[str]:
        rules = [*self.rules.values(), self.default]
        return {name for rule in rules if not callable(rule) for name in rule}

    def __call__(self, case: Case, scores: Mapping[str, Score]) -> bool:
        rule = self.rules.get(case.category or "", self.default)
        if callable(rule):
            return rule(case, scores)
        deciding = {name: scores[name] for name in rule if scores[name].status != "skip"}
        # If every scorer that the rule names skipped the case, the other scorers decide.
        return no_miss(case, deciding or scores)


def by_category(
    rules: Mapping[str, PassRule | Sequence[str]],
    *,
    default: PassRule | Sequence[str] | None = None,
) -> PassRule:
    """Make an evaluation's `pass_rule` from one rule for each category of case.

    Args:
        rules: By category, the names of the scorers that have to pass, or a function
            `rule(case, scores)` that returns whether the case passes.
        default: The rule for other cases. Without it, they pass when no score misses.

    Returns:
        A function for `Evaluation(pass_rule=...)`.

    Example:
        `by_category({"off-topic": ["refusal"]}, default=["exact", "cites"])`
    """

    def read(rule: PassRule | Sequence[str]) -> PassRule | tuple[str, ...]:
        if callable(rule):
            return rule
        names = [rule] if isinstance(rule, str) else rule
        if isinstance(names, list | tuple | set) and names:
            return tuple(names)
        raise ConfigError(f"by_category takes a list of scorer names or a function, not {rule!r}.")

    return ByCategory(
        {category: read(rule) for category, rule in rules.items()},
        no_miss if default is None else read(default),
    )
