"""What a comparison is decided by: the pass rate, a scorer, a metric or a judge's preferences.

A criterion turns each case into paired results, where higher is better, for `PairwiseTests`.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from statistics import fmean
from typing import Literal, NamedTuple

from evalflow.core.attempt import AttemptResult
from evalflow.core.errors import ConfigError, choices
from evalflow.core.experiment import Fingerprints
from evalflow.core.fingerprint import digest
from evalflow.core.record import Name, Record, optional
from evalflow.core.report import RunRecord
from evalflow.core.score import Score
from evalflow.gate.measures import (
    CannotCompute,
    Classification,
    Cost,
    Latency,
    Mean,
    Measure,
    Observations,
    PassRate,
    percentile,
)
from evalflow.gate.pairwise import (
    WORST,
    Pair,
    Paired,
    PairwiseTests,
    Result,
    Scale,
    VariantCase,
    escapes,
    side_by_side,
)
from evalflow.judges.prefer import ORDER_FLIP
from evalflow.run.plan import Plan, PlannedScorer

# A case's effect on a metric is measured against at most so many cases.
_BACKGROUND = 1_000

Sides = Mapping[str, VariantCase]
"""One case, by variant."""
Observed = dict[str, Observations | None]
"""What a metric saw of one run, by case. `None` stands for an error."""


class By(Record):
    """What decided a comparison."""

    kind: Literal["pass rate", "scorer", "metric", "preference"] = "pass rate"
    name: str = "pass rate"
    """For a preference, its question."""
    lower_is_better: bool = optional(False)
    unit: Literal["share", "number", "seconds", "dollars"] = "share"
    judges: Name | None = optional()
    """If judges had a part in it: a digest of them, and of the scorers that asked them."""
    question: str | None = optional()
    """Then also: what a person who checks them is asked."""
    rubric: Name | None = optional()
    """And a digest of what the judges were asked."""

    @property
    def sign(self) -> int:
        return -1 if self.lower_is_better else 1


class Criterion:
    """The pass rate, and the base of the other criteria."""

    by = By()
    scale = Scale()
    can_stop_early = True

    def scorers(self, every: Sequence[str]) -> Sequence[str]:
        """Those whose scores it reads."""
        return every

    def read(self, runs: Mapping[str, RunRecord]) -> list[str]:
        """Take what it needs from the whole runs. Returns warnings."""
        return []

    def has_all(self, sides: Sides) -> bool:
        """Whether nothing more is to come for this case."""
        return True

    def results(self, sides: Sides) -> dict[str, Result]:
        """Each variant's result on one case. A variant that it does not apply to is left out."""
        return side_by_side(sides)

    def paired(self, a: str, b: str, sides: Sides, results: Mapping[str, Result]) -> Paired:
        return results[a], results[b]

    def count(self, tests: PairwiseTests, group: Sequence[Sides]) -> None:
        """Give the tests one group's cases."""
        cases = [(sides, self.results(sides)) for sides in group]
        tests.add_paired(
            lambda a, b: [self.paired(a, b, *case) for case in cases if {a, b} <= case[1].keys()]
        )

    def values(self, results: Mapping[str, Mapping[str, Result]]) -> dict[str, float]:
        """Each variant's figure, from its results by case."""
        worst = self.scale.including(chain(*(own.values() for own in results.values()))).ends[0]
        known = {
            name: [max(each, worst) for each in own.values() if each is not None]
            for name, own in results.items()
        }
        return {name: self.by.sign * fmean(own) + 0.0 for name, own in known.items() if own}

    def reasons(self, variant: str, sides: Sides) -> dict[str, str]:
        """Why a variant got its result."""
        scores = sides[variant].case.scores
        return {name: why for name in self.scorers([]) if (why := scores[name].explanation)}

    def shown(self, pair: Pair, counted: Mapping[str, Sides]) -> Pair:
        """A tested pair in the criterion's own terms, given the cases that the tests took."""
        if not self.by.lower_is_better or pair.difference is None or pair.interval is None:
            return pair
        low, high = pair.interval
        return pair.model_copy(
            update={"difference": 0 - pair.difference, "interval": (0 - high, 0 - low)}
        )


def with_judges(criterion: Criterion, runs: Collection[RunRecord]) -> By:
    """What decided, with the judges of the scorers that it reads, if they have any."""
    prints = next(iter(runs)).experiment.fingerprints or Fingerprints()
    read = criterion.scorers(list(prints.scorers))
    if not (judged := [name for name in read if name in prints.judges]):
        return criterion.by
    return criterion.by.model_copy(
        update={
            "judges": digest([[prints.judges[x], prints.scorers[x]] for x in judged])[:12],
            "question": f"Which output is better on {' and '.join(read)}?",
            "rubric": digest([prints.questions.get(name) for name in judged])[:12],
        }
    )


def has_output(attempt: AttemptResult) -> bool:
    return attempt.error is None and not attempt.disqualified


def failures(sides: Sides) -> dict[str, Result]:
    """The results of the variants that lack an output to judge. A crash is the worst result."""
    return {
        name: WORST
        if any(each.crashed or each.disqualified for each in side.case.attempts)
        else None
        for name, side in sides.items()
        if not all(map(has_output, side.case.attempts))
    }


class ByScore(Criterion):
    """A scorer's measure or else its value, averaged over a case's attempts."""

    def __init__(self, by: By, scorer: str, cases: Collection[str] | None = None) -> None:
        self.by, self._scorer, self._cases = by, scorer, cases
        self.scale = Scale(*sorted([0, by.sign]))

    def scorers(self, every: Sequence[str]) -> Sequence[str]:
        return [self._scorer]

    def results(self, sides: Sides) -> dict[str, Result]:
        scores = {
            name: [each.scores[self._scorer] for each in side.case.attempts]
            for name, side in sides.items()
            if self._cases is None or side.case.name in self._cases
        }
        given = {n: [each for each in own if each.status != "skip"] for n, own in scores.items()}
        measured = any(each.measure is not None for each in chain(*given.values()))
        found = {name: self._result(own, measured) for name, own in given.items() if own}
        if found:  # so that no variant gains by an output that the scorer passes over
            skipped = (n for n, own in scores.items() if any(map(_escaped, own)))
            found |= dict.fromkeys(skipped, WORST)
        return found | {name: own for name, own in failures(sides).items() if name in found}

    def _result(self, scores: Sequence[Score], measured: bool) -> Result:
        if any(each.status == "error" for each in scores):
            return None
        numbers = [each.measure if measured else each.value for each in scores]
        known = [each for each in numbers if each is not None]
        return self.by.sign * fmean(known) if len(known) == len(numbers) else WORST


def _escaped(score: Score) -> bool:
    return score.escaped or score.skipped_by == "subject"


class ByMetric(Criterion):
    """One that is no average of the cases, such as F1, is tested on each case's effect on it."""

    can_stop_early = False

    def __init__(self, by: By, measure: Measure, observe: Callable[[RunRecord], Observed]) -> None:
        self.by, self._measure, self._observe = by, measure, observe
        self._is_average = isinstance(measure, PassRate | Cost) or (
            isinstance(measure, Classification) and measure.kind == "accuracy"
        )
        is_share = self._is_average and by.unit == "share"
        self.scale = Scale(*sorted([0, by.sign])) if is_share else Scale(0, 0)
        self._seen: dict[str, Observed] = {}
        self._effects = cache(self._find_effects)

    def scorers(self, every: Sequence[str]) -> Sequence[str]:
        return self._measure.scorers(every)

    def read(self, runs: Mapping[str, RunRecord]) -> list[str]:
        self._effects.cache_clear()
        try:
            self._seen = {name: self._observe(run) for name, run in runs.items()}
        except CannotCompute as why:
            self._seen = {name: {} for name in runs}
            return [f"{self.by.name} cannot be computed: {why}."]
        return []

    def results(self, sides: Sides) -> dict[str, Result]:
        case, found = next(iter(sides.values())).case.name, dict[str, Result]()
        for name in sides:
            if case in self._seen[name]:
                seen = self._seen[name][case]
                found[name] = self._of([seen]) if seen else None
        skipped = {name: WORST for name in escapes(sides) if found and name not in found}
        return found | skipped | {n: own for n, own in failures(sides).items() if n in found}

    def paired(self, a: str, b: str, sides: Sides, results: Mapping[str, Result]) -> Paired:
        if self._is_average:
            return results[a], results[b]
        effects = self._effects(a, b).get(sides[a].case.name)
        if effects and WORST not in (results[a], results[b]):
            return effects
        return _unless_ordinary(results[a]), _unless_ordinary(results[b])

    def values(self, results: Mapping[str, Mapping[str, Result]]) -> dict[str, float]:
        if self._is_average:
            return super().values(results)
        found = {
            name: self._of(list(filter(None, own.values())))
            for name, own in self._seen.items()
            if any(own.values())
        }
        return {name: self.by.sign * each for name, each in found.items() if each is not None}

    def shown(self, pair: Pair, counted: Mapping[str, Sides]) -> Pair:
        if self._is_average:
            return super().shown(pair, counted)
        lead = self._lead(self._shared(pair.a, pair.b))
        difference = None if lead is None else self.by.sign * lead + 0.0
        return pair.model_copy(update={"difference": difference, "interval": None})

    def _of(self, cases: Sequence[Observations]) -> float | None:
        with suppress(CannotCompute):
            return self.by.sign * self._measure.value(cases)
        return None

    def _shared(self, a: str, b: str) -> dict[str, tuple[Observations, Observations]]:
        both = ((case, seen, self._seen[b].get(case)) for case, seen in self._seen[a].items())
        return {case: (first, second) for case, first, second in both if first and second}

    def _lead(self, shared: Mapping[str, tuple[Observations, Observations]]) -> float | None:
        if not shared:
            return None
        first, second = map(self._of, zip(*shared.values(), strict=True))
        return None if first is None or second is None else first - second

    def _find_effects(self, a: str, b: str) -> dict[str, Paired]:
        """Effects are measured on both variants' results together, so neither is favoured."""
        shared = self._shared(a, b)
        if (lead := self._lead(shared)) is None:
            return dict.fromkeys(shared, (None, None))
        effect = self._effect_among(list(shared.values()))
        effects = {case: (effect(x), effect(y)) for case, (x, y) in shared.items()}
        total = sum(x - y for x, y in effects.values() if x is not None and y is not None)
        # Only the variant with the better value may win.
        may_win = total * lead > 0 and not self._crosses(list(shared.values()))
        return effects if may_win else dict.fromkeys(shared, (0.0, 0.0))

    def _crosses(self, cases: Sequence[tuple[Observations, Observations]]) -> bool:
        """Whether one variant is faster just below the percentile, and the other just above it.

        Two with the same percentile but another spread cross there, which chance can hide.
        """
        if not isinstance(self._measure, Latency):
            return False
        rank, margin = self._measure.percentile, _margin(self._measure.percentile, len(cases))
        a, b = (list(chain(*side)) for side in zip(*cases, strict=True))
        ends = rank - margin, min(100, rank + margin)
        return math.prod(percentile(a, end) - percentile(b, end) for end in ends) < 0

    def _effect_among(
        self, cases: Sequence[tuple[Observations, Observations]]
    ) -> Callable[[Observations], Result]:
        if isinstance(self._measure, Latency):
            # By the times themselves, a longer tail would pass for a higher percentile.
            rank, times = self._measure.percentile, sorted(chain(*chain(*cases)))
            margin = _margin(rank, len(cases))

            def place(time: float) -> float:
                above = 100 * bisect_right(times, time) / len(times) - (rank - margin)
                return min(2 * margin, max(0.0, above))

            return lambda seen: self.by.sign * fmean(map(place, seen))
        background = list(chain(*cases[:: math.ceil(len(cases) / _BACKGROUND)]))
        without, known = self._of(background), dict[str, Result]()

        def effect(seen: Observations) -> Result:
            if (key := repr(seen)) not in known:
                with_it = self._of([*background, seen])
                known[key] = None if with_it is None or without is None else with_it - without
            return known[key]

        return effect


def _margin(rank: float, cases: int) -> float:
    """Two standard errors of a percentile's rank. Only the ranks within them can move it."""
    return 2 * math.sqrt(rank * (100 - rank) / cases) or 500 / cases


def _unless_ordinary(result: Result) -> Result:
    """Beside an error or a crash, the other variant's result is taken to have no effect."""
    return result if result is None or result == WORST else 0.0


class Preferred(NamedTuple):
    """The judge's answers on one case, for each attempt of one variant against another's."""

    scores: Sequence[Score]
    longer: int
    """1 if the first variant's output is the longer, -1 if the other's is, or else 0."""

    @property
    def share(self) -> float | None:
        """1 if the first variant won more of the attempts than it lost, and 0.5 for as many."""
        if any(each.status == "error" for each in self.scores):
            return None
        mean = fmean(each.value or 0 for each in self.scores)
        return 0.5 if mean == 0.5 else float(mean > 0.5)


class ByPreference(Criterion):
    def __init__(self, scorer: PlannedScorer) -> None:
        assert scorer.judged is not None
        self.scorer, text = scorer, scorer.judged.question.text
        self.by = By(
            kind="preference", name=text, judges=scorer.key, question=text, rubric=scorer.question
        )
        self.found: dict[tuple[str, str], dict[str, Preferred]] = {}
        """By pair and case, for the cases on which both variants have an output."""

    def scorers(self, every: Sequence[str]) -> Sequence[str]:
        return ()

    def read(self, runs: Mapping[str, RunRecord]) -> list[str]:
        every = (each for cases in self.found.values() for each in cases.values())
        errors = [s for each in every for s in each.scores if s.status == "error"]
        said = f"{len(errors):,} of the preferences had an error. The first: "
        return [said + errors[0].explanation] if errors else []

    def has_all(self, sides: Sides) -> bool:
        answered = sides.keys() - failures(sides).keys()
        return all(len(list(self._against(name, sides))) == len(answered) - 1 for name in answered)

    def results(self, sides: Sides) -> dict[str, Result]:
        found = failures(sides)
        for name in sides.keys() - found.keys():
            shares = [share for share, _ in self._against(name, sides) if share is not None]
            shares += [1.0 for each in found.values() if each == WORST]
            found[name] = fmean(shares) if shares else None
        return found

    def paired(self, a: str, b: str, sides: Sides, results: Mapping[str, Result]) -> Paired:
        if preferred := self.found.get((a, b), {}).get(sides[a].case.name):
            return (None, None) if (share := preferred.share) is None else (share, 1 - share)
        failed = failures({a: sides[a], b: sides[b]})
        unjudged = 1.0 if WORST in failed.values() else None  # any output beats a crash
        return failed.get(a, unjudged), failed.get(b, unjudged)

    def reasons(self, variant: str, sides: Sides) -> dict[str, str]:
        won = (why for share, why in self._against(variant, sides) if share == 1 and why)
        return {"the judge, with this one first": why} if (why := next(won, "")) else {}

    def shown(self, pair: Pair, counted: Mapping[str, Sides]) -> Pair:
        found = self.found.get((pair.a, pair.b), {})
        cases = [found[x] for x in found if {pair.a, pair.b} <= counted.get(x, {}).keys()]
        picks = [x.longer * (x.share - 0.5) for x in cases if x.share is not None]
        longer = [each > 0 for each in picks if each]
        flips = sum(any(score.cause == ORDER_FLIP for score in each.scores) for each in cases)
        return pair.model_copy(
            update={"order_flips": flips, "longer_won": fmean(longer) if longer else None}
        )

    def _against(self, name: str, sides: Sides) -> Iterator[tuple[float | None, str]]:
        """A variant's share against each of the others, with the judge's reason."""
        case = sides[name].case.name
        for other in sides:
            if preferred := self.found.get((name, other), {}).get(case):
                yield preferred.share, preferred.scores[0].explanation
            elif preferred := self.found.get((other, name), {}).get(case):
                share = preferred.share
                yield None if share is None else 1 - share, preferred.scores[0].explanation


def for_plan(written: str, plan: Plan) -> Criterion:
    """The criterion that `by` names, for variants that are about to run."""
    metrics = plan.gate.limits.metrics
    name, lower = _named(written, [*(each.name for each in plan.scorers), *metrics])
    if name not in metrics:
        return ByScore(By(kind="scorer", name=name, lower_is_better=lower, unit="number"), name)
    planned = metrics[name]
    measure = planned.metric.measure
    by = _by_metric(name, lower, measure, planned.metric.limits)
    if isinstance(measure, Mean):
        return ByScore(by, measure.scorer, planned.cases)
    cases = {each.case.name: each.case for each in plan.cases}

    def observe(run: RunRecord) -> Observed:
        chosen = [(cases[each.name], each) for each in run.cases if each.name in planned.cases]
        errors = {each.name for _, each in chosen if measure.errored(each)}
        return _observed(measure.observe(chosen, planned.context), errors, run)

    return ByMetric(by, measure, observe)


def for_stored_runs(written: str, runs: Collection[RunRecord]) -> Criterion:
    scorers = set.intersection(*(set(run.scorers) for run in runs))
    metrics = set.intersection(*(set(run.metrics) for run in runs))
    hint = " For a prefer(...), give FILE.py:NAME."
    name, lower = _named(written, sorted(scorers | metrics), hint)
    if name not in metrics:
        return ByScore(By(kind="scorer", name=name, lower_is_better=lower, unit="number"), name)
    measure = _stored_measure(name, runs)

    def observe(run: RunRecord) -> Observed:
        stored = run.experiment.metrics[name]
        return _observed(stored.cases, set(stored.errors), run)

    limits = next(iter(runs)).metrics[name].limits
    return ByMetric(_by_metric(name, lower, measure, limits), measure, observe)


def _named(written: str, known: Sequence[str], hint: str = "") -> tuple[str, bool]:
    """The name, and whether a minus before it says that lower is better."""
    if (name := written if written in known else written.removeprefix("-")) not in known:
        raise ConfigError(
            f"by: there is no scorer or metric {name!r}. {choices(name, known)}{hint}"
        )
    return name, name != written


def _by_metric(name: str, lower: bool, measure: Measure, limits: Collection[str]) -> By:
    only_capped = bool(limits) and set(limits) <= {"at_most", "max_rise"}
    lower = lower or only_capped or measure.errors_make_it == "higher"
    return By(kind="metric", name=name, lower_is_better=lower, unit=measure.unit)


def _observed(
    seen: Mapping[str, Observations], errors: Collection[str], run: RunRecord
) -> Observed:
    """A metric takes any error as the worst result. Here only a crash is known to be that."""
    return {
        case.name: seen[case.name]
        if case.name not in errors or any(each.crashed for each in case.attempts)
        else None
        for case in run.cases
        if case.name in seen
    }


def _stored_measure(name: str, runs: Collection[RunRecord]) -> Measure:
    """A run stores what a metric observed, but not its formula. Find the one that fits."""
    stored = [run.experiment.metrics.get(name) for run in runs]
    own = [each for each in stored if each and not each.carried]
    if len(own) < len(stored) or len({each.key for each in own}) > 1:
        raise ConfigError(f"The metric {name!r} has no value in one run, or was edited.")
    unit = next(iter(runs)).metrics[name].unit
    labels = {x[0] for x in chain(*own[0].cases.values()) if isinstance(x, list)}
    kinds: tuple[Literal["precision", "recall", "f1"], ...] = ("f1", "recall", "precision")
    measures: list[Measure] = [PassRate(), _AnyMean(), Cost(), Classification("accuracy")]
    measures += [Latency(rank) for rank in (50, 95, 90, 99, *range(1, 101), 99.9)]
    measures += [Classification(k, average=a) for k in kinds for a in ("macro", "weighted")]
    measures += [Classification(kind, label) for kind in kinds for label in sorted(labels)]
    for measure in measures:
        if measure.unit == unit and isinstance(measure, Classification) == bool(labels):
            with suppress(ValueError):  # a custom metric may have no value on one case
                if all(math.isclose(measure.of(x.cases), x.value, abs_tol=1e-8) for x in own):
                    return measure
    raise ConfigError(f"Stored runs lack the function of {name!r}. Compare them as variants.")


class _AnyMean(PassRate):
    """The mean of a scorer that is not known."""

    unit = "number"
