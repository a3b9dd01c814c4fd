"""What each kind of metric observes of a case, and how it turns observations into one number."""

import math
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from numbers import Real
from statistics import fmean
from typing import Any, ClassVar, Literal

from evalflow.core.attempt import Attempt, AttemptResult
from evalflow.core.case import Case
from evalflow.core.errors import ConfigError, describe
from evalflow.core.experiment import StoredMetric
from evalflow.core.fingerprint import digest
from evalflow.core.report import CaseResult
from evalflow.core.score import Score
from evalflow.core.usage import is_replayed
from evalflow.core.values import as_text, preview, spells, spelt
from evalflow.gate.attempts import FORGIVEN

Observations = list[Any]
"""Of one case, in JSON's types. Most kinds make one for each attempt."""
ByCase = Mapping[str, Observations]
Cases = Sequence[tuple[Case, CaseResult]]

_LONGEST_LABEL = 80
_MOST_EFFECTS = 900
_LIST_AS_TEXT = re.compile(r"""\[\s*["'].*["']\s*\]""", re.S)
_FOR_A_BOOL = {True: ("1", "yes", "y"), False: ("0", "no", "n")}
_ONE_LABEL = (
    "and this metric takes one label for each case. Give each label a key of its own and use "
    "field=, or use metrics.custom"
)


class CannotCompute(Exception):
    """The run lacks what a metric needs."""


class LeftOut(CannotCompute):
    """The user asked for a partial run that cannot show it, so its limits do not apply."""


@dataclass(frozen=True, kw_only=True)
class MeasureContext:
    """What measures need to know about the run."""

    timeout: float
    stored: Callable[[Any], Any]
    """Turns a value into the form in which outputs are stored."""
    restore: Callable[[AttemptResult, Case], Attempt]


class Measure(ABC):
    errors_make_it: ClassVar[Literal["lower", "higher"]] = "lower"
    """An error counts as the worst result. This says which way that moves the number."""
    unit: ClassVar[Literal["share", "number", "seconds", "dollars"]] = "share"
    is_total: ClassVar[bool] = False
    """Whether it grows with the number of cases."""

    @abstractmethod
    def observe(self, cases: Cases, context: MeasureContext) -> dict[str, Observations]:
        """By case. A case that the metric does not apply to is left out."""

    @abstractmethod
    def value(self, cases: Sequence[Observations]) -> float: ...

    def errored(self, case: CaseResult) -> bool:
        """Whether an error went into the case's observations."""
        return any(attempt.error is not None for attempt in case.attempts)

    def size(self, cases: Sequence[Observations]) -> int:
        """Of a share: how many cases it is a share of."""
        return len(cases)

    def scorers(self, every: Sequence[str]) -> Sequence[str]:
        """The scorers whose scores it reads."""
        return ()

    def can_move(self, seen: Observations) -> bool:
        """Whether another result of this case could change the value."""
        return True

    def can_read(self, stored: StoredMetric) -> bool:
        """Whether stored observations are of this kind."""
        return not stored.custom and not any(
            isinstance(x, list) for x in chain(*stored.cases.values())
        )

    def of(self, cases: ByCase) -> float:
        return self.value(list(cases.values()))

    def moves(self, then: ByCase, now: ByCase, sign: int) -> dict[str, float]:
        """By case, how far it moved the value since `then`, if in the direction of `sign`."""
        changes = {c: self.value([now[c]]) - self.value([then[c]]) for c in now if c in then}
        return _beyond_zero(changes, sign)

    def pulls(self, now: ByCase, sign: int) -> dict[str, float]:
        """By case, how far it pulls the value, if in the direction of `sign`."""
        typical = self.of(now) / (len(now) if self.is_total else 1)
        return _beyond_zero(
            {case: self.value([seen]) - typical for case, seen in now.items()}, sign
        )


def _beyond_zero(amounts: Mapping[str, float], sign: int) -> dict[str, float]:
    return {case: sign * amount for case, amount in amounts.items() if sign * amount > 1e-12}


def ranked(amounts: Mapping[str, float]) -> list[str]:
    """The cases, largest amount first."""
    return sorted(amounts, key=lambda case: -amounts[case])


@dataclass(frozen=True)
class Classification(Measure):
    """Observes `[expected, answered]`. The answer is `None` for an error."""

    kind: Literal["accuracy", "precision", "recall", "f1"]
    label: str | None = None
    average: Literal["macro", "micro", "weighted"] = "macro"
    field: str | None = None

    @property
    def is_over_classes(self) -> bool:
        """Whether it is an average of the classes' values."""
        return self.label is None and self.kind != "accuracy"

    def expected(self, case: Case, stored: Callable[[Any], Any]) -> str | None:
        if not case.has("expected_output"):
            return None
        expected = stored(case.expected_output)
        # The expected output may be the bare label, even where the output is a record.
        label = self._picked(expected)
        if isinstance(label, list) or (isinstance(label, str) and _LIST_AS_TEXT.fullmatch(label)):
            raise ConfigError(f"{preview(case.name)} expects a list, {_ONE_LABEL}.")
        return class_name(label)

    def observe(self, cases: Cases, context: MeasureContext) -> dict[str, Observations]:
        labelled = [
            (expected, result)
            for case, result in cases
            if (expected := self.expected(case, context.stored)) is not None
        ]
        outputs = [a.output for _, result in labelled for a in result.attempts if a.error is None]
        if outputs and all(isinstance(self._picked(output), list) for output in outputs):
            raise CannotCompute(f"every output is a list, {_ONE_LABEL}")
        classes = dict.fromkeys(expected for expected, _ in labelled)
        return {
            result.name: [[expected, self._answered(each, classes)] for each in result.attempts]
            for expected, result in labelled
        }

    def _answered(self, attempt: AttemptResult, classes: Collection[str]) -> str | None:
        """A table's labels are text, so a number or a bool goes to the class that spells it."""
        if attempt.error is not None:
            return None
        answer = self._picked(attempt.output)
        name = class_name(answer)
        if name in classes or not isinstance(answer, int | float):
            return name
        words = _FOR_A_BOOL[answer] if isinstance(answer, bool) else ()
        return next((c for c in classes if c.lower() in words or spells(c, answer)), name)

    def value(self, cases: Sequence[Observations]) -> float:
        right: Counter[str] = Counter()
        actual: Counter[str] = Counter()
        answered: Counter[str] = Counter()
        errors: Counter[str] = Counter()
        for (expected, given), times in Counter(map(tuple, chain(*cases))).items():
            actual[expected] += times
            right[expected] += times * (given == expected)
            if given is None:
                errors[expected] += times
            else:
                answered[given] += times
        if self.kind == "accuracy" or (self.label is None and self.average == "micro"):
            return right.total() / actual.total()

        def score(label: str) -> float:
            # An error could have been a wrong answer of any class, so it counts against each.
            claimed = answered[label] + errors.total() - errors[label]
            of = {
                "precision": claimed,
                "recall": actual[label],
                "f1": (claimed + actual[label]) / 2,
            }
            return right[label] / of[self.kind] if right[label] else 0.0

        if self.label is not None:
            return score(self.label)
        labels = sorted(actual.keys() | answered.keys())
        weights = [actual[label] for label in labels] if self.average == "weighted" else None
        return fmean(map(score, labels), weights)

    def size(self, cases: Sequence[Observations]) -> int:
        if self.label is None:
            return len(cases)
        sides = {"recall": slice(0, 1), "precision": slice(1, 2)}.get(self.kind, slice(2))
        return sum(any(self.label in pair[sides] for pair in case) for case in cases)

    def can_move(self, seen: Observations) -> bool:
        return self.kind != "recall" or self.label in (None, seen[0][0])

    def can_read(self, stored: StoredMetric) -> bool:
        return all(isinstance(each, list) for each in chain(*stored.cases.values()))

    def moves(self, then: ByCase, now: ByCase, sign: int) -> dict[str, float]:
        """A case's move is how far the value would go back if it had its earlier result."""
        value, moves = self.of(now), {}
        effects: dict[str, float] = {}  # cases that changed in the same way have the same effect
        for case, seen in now.items():
            if (earlier := then.get(case, seen)) != seen:
                change = repr([seen, earlier])
                if change not in effects and len(effects) < _MOST_EFFECTS:
                    effects[change] = value - self.of({**now, case: earlier})
                moves[case] = effects.get(change, sign * 1e-9)
        return _beyond_zero(moves, sign)

    def pulls(self, now: ByCase, sign: int) -> dict[str, float]:
        right = {case: [[label, label] for label, _ in seen] for case, seen in now.items()}
        return self.moves(right, now, sign)

    def _picked(self, value: Any) -> Any:
        has_field = isinstance(value, Mapping) and self.field in value
        return value[self.field] if has_field else value


def class_name(value: object) -> str:
    """A label as text, so that 1, 1.0 and "1" are one class, and so are True and "TRUE"."""
    text = as_text(int(value) if isinstance(value, float) and value.is_integer() else value)
    if isinstance(truth := spelt(text), bool):
        return as_text(truth)
    text = re.sub(r"^(-?\d+)\.0$", r"\1", text)  # pandas' form of a column of numbers with a gap
    return text if len(text) <= _LONGEST_LABEL else f"{text[:60]}… #{digest(text)[:8]}"


class _Average(Measure):
    def value(self, cases: Sequence[Observations]) -> float:
        return fmean(map(fmean, cases))


@dataclass(frozen=True)
class PassRate(_Average):
    def observe(self, cases: Cases, context: MeasureContext) -> dict[str, Observations]:
        return {result.name: [int(result.passed)] for _, result in cases if result.scored}

    def errored(self, case: CaseResult) -> bool:
        return any(score.status == "error" for score in case.scores.values())

    def scorers(self, every: Sequence[str]) -> Sequence[str]:
        return every


@dataclass(frozen=True)
class Mean(_Average):
    scorer: str

    unit = "number"

    def observe(self, cases: Cases, context: MeasureContext) -> dict[str, Observations]:
        found: dict[str, list[float | None]] = {}
        for _, result in cases:
            for score in (attempt.scores[self.scorer] for attempt in result.attempts):
                if score.status != "skip" and score is not FORGIVEN:
                    number = score.value if score.measure is None else score.measure
                    found.setdefault(result.name, []).append(None if _lost(score) else number)
        worst = min([0.0, *(n for n in chain(*found.values()) if n is not None)])
        return {case: [worst if n is None else n for n in each] for case, each in found.items()}

    def errored(self, case: CaseResult) -> bool:
        return any(_lost(attempt.scores[self.scorer]) for attempt in case.attempts)

    def scorers(self, every: Sequence[str]) -> Sequence[str]:
        return [self.scorer]


def _lost(score: Score) -> bool:
    """Whether a number was due, and an error or the subject's escape took its place."""
    return score.status == "error" or score.skipped_by == "subject"


@dataclass(frozen=True)
class Latency(Measure):
    percentile: float

    errors_make_it = "higher"
    unit = "seconds"

    def observe(self, cases: Cases, context: MeasureContext) -> dict[str, Observations]:
        def seconds(name: str, attempt: AttemptResult) -> float:
            if attempt.seconds is None and attempt.error is None:
                raise CannotCompute("recorded outputs have no time")
            if is_replayed(attempt.replay):
                raise LeftOut("model calls were replayed, so times are not gated")
            return round(attempt.seconds or 0.0, 4)

        return _errors_as_largest(cases, seconds, context.timeout)

    def value(self, cases: Sequence[Observations]) -> float:
        return percentile(list(chain(*cases)), self.percentile)


def _errors_as_largest(
    cases: Cases, amount: Callable[[str, AttemptResult], float], least: float
) -> dict[str, Observations]:
    """Each attempt's amount. That of an error is the largest of them, and at least `least`."""
    amounts = {r.name: [amount(r.name, each) for each in r.attempts] for _, r in cases}
    largest = max([least, *chain(*amounts.values())])
    return {
        result.name: [
            own if attempt.error is None else largest
            for own, attempt in zip(amounts[result.name], result.attempts, strict=True)
        ]
        for _, result in cases
    }


def percentile(numbers: Sequence[float], rank: float) -> float:
    """By nearest rank, so that it is one of the numbers."""
    return sorted(numbers)[max(0, math.ceil(rank * len(numbers) / 100) - 1)]


@dataclass(frozen=True)
class Cost(Measure):
    errors_make_it = "higher"
    unit = "dollars"
    is_total = True

    def observe(self, cases: Cases, context: MeasureContext) -> dict[str, Observations]:
        def dollars(name: str, attempt: AttemptResult) -> float:
            cost = attempt.usage.priced().cost if attempt.usage else None
            if cost is None and attempt.error is None:
                why = attempt.usage and attempt.usage.why_no_cost
                unknown = f"unknown, since {why}" if why else "unknown"
                raise CannotCompute(
                    f"the subject's cost on {preview(name)} is {unknown}; give Reply(usage=)"
                )
            return cost or 0.0

        return _errors_as_largest(cases, dollars, 0.0)

    def value(self, cases: Sequence[Observations]) -> float:
        return math.fsum(map(fmean, cases))


@dataclass(frozen=True)
class Custom(Measure):
    """Observes whole attempts, which cannot be stored."""

    function: Callable[[list[Attempt]], float]

    unit = "number"

    def observe(self, cases: Cases, context: MeasureContext) -> dict[str, Observations]:
        for _, result in cases:
            # Leaving such an attempt out could move the number either way.
            if self.errored(result):
                raise CannotCompute(f"the subject failed on {preview(result.name)}")
            if any(attempt.altered or attempt.large_state for attempt in result.attempts):
                raise CannotCompute(f"the result of {preview(result.name)} was cut or redacted")
        return {r.name: [context.restore(each, case) for each in r.attempts] for case, r in cases}

    def value(self, cases: Sequence[Observations]) -> float:
        try:
            number: object = self.function(list(chain(*cases)))
        except (Exception, SystemExit) as error:
            raise CannotCompute(f"its function raised {describe(error)}") from None
        if not isinstance(number, Real) or not math.isfinite(number):
            raise CannotCompute(f"its function returned {preview(number)}, not a number")
        return round(float(number), 9)

    def alone(self, seen: Observations) -> Observations:
        """What is stored of a case: the function's value on it alone, if it has one there."""
        with suppress(CannotCompute):
            return [self.value([seen])]
        return []

    def can_read(self, stored: StoredMetric) -> bool:
        return stored.custom

    def moves(self, then: ByCase, now: ByCase, sign: int) -> dict[str, float]:
        pairs = {case: (*then.get(case, ()), *self.alone(seen)) for case, seen in now.items()}
        return _beyond_zero({c: p[1] - p[0] for c, p in pairs.items() if len(p) == 2}, sign)

    def pulls(self, now: ByCase, sign: int) -> dict[str, float]:
        value = self.of(now)
        return self.moves({case: [value] for case in now}, now, sign)
