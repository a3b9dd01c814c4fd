"""Chooses which cases to run on which candidate, and weighs the results. It does no I/O.

Candidates are numbered from 0, the good end, to the bad end. A check is one scorer on one case. It
either has one unknown pass rate throughout, or has broken: it has a high rate before some
candidate, and a low one from there on. The rates are integrated out, so none is taken as known.
"""

from collections import Counter, defaultdict
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, cycle, islice, pairwise
from math import exp, expm1, lgamma, log

from evalflow.gate.sequential import shuffled
from evalflow.gate.statistics import Tally

CERTAINTY = 0.95
_FALSE_ALARM = 0.02
"""The most that the chance can be of finding a difference between ends that are alike."""

# Beta priors of a pass rate. Most cases of a real agent nearly always pass, or nearly never.
_UNCHANGED, _BEFORE, _AFTER = (0.4, 0.4), (4.0, 0.6), (0.6, 2.0)
_EXPECTED_BROKEN = 4
_ELSEWHERE = 0.15
"""The prior chance that a broken check was broken by another candidate than the culprit."""
_DOUBTFUL, _LIKELY = 0.2, 0.9

_CASES_AT_ONCE = 100
_LEAST_IN_A_PROBE, _MOST_IN_A_PROBE = 3, 4
"""Calls. Each probe has a cost of its own, but a large one cannot learn as it goes."""
_MOST_PAIRS_AT_A_BREAK = 4
_PATIENCE = 0.02
"""Each pair of calls on the ends raises by this the chance that a case needs to get another."""


@dataclass(frozen=True)
class Probe:
    candidate: int
    cases: Sequence[str]
    """One call each. A case may be there several times."""


Passes = Mapping[str, bool | None]
"""One call's result by scorer. `None` is an error that says nothing about the candidate."""
Step = list[Probe]
"""Probes that are to run side by side, so that an outage hits them alike."""


@dataclass(frozen=True)
class Break:
    """Cases that pass on candidate `before` and fail on `after`. None between those can run."""

    before: int
    after: int
    probability: float
    checks: Mapping[str, str]
    """By case, the scorer that shows it best."""

    @property
    def suspects(self) -> range:
        return range(self.before + 1, self.after + 1)


class _Check:
    """The results of one scorer on one case."""

    def __init__(self, case: str, scorer: str, candidates: int, prior: float) -> None:
        self.case, self.scorer, self._candidates, self._prior = case, scorer, candidates, prior
        self.results: dict[int, list[bool]] = {}

    def add(self, candidate: int, passed: bool | None) -> None:
        self.results.setdefault(candidate, []).extend([] if passed is None else [passed])
        for cached in ("odds", "mean_odds"):
            vars(self).pop(cached, None)

    @cached_property
    def odds(self) -> list[float]:
        """By candidate: the odds that it broke there and is not unchanged, if a break is there."""
        unchanged = _log_likelihood(self._tally(0, self._candidates), _UNCHANGED)
        odds, prior = [0.0], self._prior / (1 - self._prior)
        for start, end in pairwise(sorted({0, *self.results, self._candidates - 1})):
            before, after = self._tally(0, end), self._tally(end, self._candidates)
            broken = _log_likelihood(before, _BEFORE) + _log_likelihood(after, _AFTER)
            # Any change fits a case that was fixed better than none does, so weigh that too.
            fixed = _log_likelihood(before, _AFTER) + _log_likelihood(after, _BEFORE)
            other = max(unchanged, fixed) if after.share > before.share else unchanged
            odds += [prior * exp(min(broken - other, 200))] * (end - start)
        return odds

    @cached_property
    def mean_odds(self) -> float:
        return sum(self.odds) / (self._candidates - 1)

    @property
    def chance(self) -> float:
        """That it broke anywhere."""
        return self.mean_odds / (1 + self.mean_odds)

    @property
    def fall(self) -> float:
        """How far its pass rate is expected to fall, where it most likely broke."""
        at = self.odds.index(max(self.odds))
        before, after = self._tally(0, at), self._tally(at, self._candidates)
        return max(_mean(before, _BEFORE) - _mean(after, _AFTER), 0.01)

    def chance_at(self, culprit: int) -> float:
        """That it broke at this candidate, given that some check did."""
        here = (1 - _ELSEWHERE) * self.odds[culprit]
        return here / (1 + here + _ELSEWHERE * self.mean_odds)

    def _tally(self, start: int, end: int) -> Tally:
        seen = (each for at, each in self.results.items() if start <= at < end)
        return Tally.total(Tally(sum(each), len(each)) for each in seen)


class Search:
    """Iterate over `steps()`, and `record` the results of each before taking the next.

    A caller may stop at any step. The attributes then say what is known so far.
    """

    def __init__(self, candidates: int, cases: Sequence[str]) -> None:
        self.ends_differ = False
        self.breaks: list[Break] = []
        """The earliest first."""
        self.chances = [0.0] * candidates
        """By candidate, the chance that it is the culprit that is being looked for."""
        self.passed_over: set[int] = set()
        self.unexamined = shuffled(list(cases), 0)
        """The cases that have not been run."""
        self.unjudged: list[str] = []
        """The cases of which a scorer had nothing but errors on an end."""
        self._last, self._groups = candidates - 1, -(-len(cases) // _CASES_AT_ONCE)
        self._prior = min(0.5, _EXPECTED_BROKEN / min(len(cases), _CASES_AT_ONCE))
        self._open: dict[str, dict[str, _Check]] = {}
        """The checks of the cases that are being examined, and that no break explains yet."""
        self._latest = defaultdict[tuple[int, str], list[Passes]](list)

    def record(self, candidate: int, case: str, passed: Passes) -> None:
        self._latest[candidate, case].append(passed)
        checks = self._open[case]
        for scorer, result in passed.items():
            if scorer not in checks:
                checks[scorer] = _Check(case, scorer, self._last + 1, self._prior)
            checks[scorer].add(candidate, result)

    def steps(self) -> Iterator[Step]:
        """A large set is examined in random groups, until one of them shows a break."""
        while self.unexamined and not self.ends_differ:
            self._open = {case: {} for case in self.unexamined[:_CASES_AT_ONCE]}
            del self.unexamined[:_CASES_AT_ONCE]
            yield from self._screen()
            while (yield from self._show_that_ends_differ()):
                self.ends_differ = True
                if not (yield from self._locate()):
                    break
            self.unjudged += (
                case
                for case, checks in self._open.items()
                if any([] in (c.results.get(0), c.results.get(self._last)) for c in checks.values())
            )

    @property
    def unexplained(self) -> list[str]:
        """The cases that probably broke, and not at any of `breaks`."""
        return [check.case for check in self._promising(0.5)] if self.ends_differ else []

    def suspects(self) -> list[int]:
        """The fewest candidates that hold the culprit with `CERTAINTY`, and any as likely."""
        ranked = sorted(self.chances, reverse=True)
        needed = CERTAINTY * sum(ranked)
        sums = zip(ranked, accumulate(ranked), strict=True)
        least = next(chance for chance, so_far in sums if so_far >= needed)
        return [at for at, chance in enumerate(self.chances) if chance > 0.99 * least]

    def _screen(self) -> Iterator[Step]:
        """Run each case on the bad end, and those that fail there on the good end."""
        yield [Probe(self._last, list(self._open))]
        results = {case: self._latest[self._last, case] for case in self._open}
        failed = [case for case, of in results.items() if not all(all(x.values()) for x in of)]
        if failed:
            yield [Probe(0, failed)]

    def _show_that_ends_differ(self) -> Generator[Step, None, bool]:
        """A sequential sign test on new pairs of calls, one on each end.

        If the ends are alike, a pair that differs is as likely to differ either way, however flaky
        its case is and however that was chosen. So `evidence` is the wealth of a fair bet.
        """
        evidence, pairs = 1.0, Counter[str]()
        least = _DOUBTFUL if self.breaks else min(0.02, self._prior / 5)
        while evidence < self._groups / _FALSE_ALARM:
            checks = [c for c in self._promising(least) if c.chance > pairs[c.case] * _PATIENCE]
            if not checks:
                return False
            checks = [check for check in checks if check.chance >= checks[0].chance / 4]
            if checks[0].chance > _DOUBTFUL:  # a few good ones may well be enough
                checks = _filled(checks[: 2 * _MOST_IN_A_PROBE])
            stakes = {check: 0.9 * check.chance for check in checks}
            pairs.update(check.case for check in checks)
            self._latest.clear()
            yield _pairs(0, self._last, checks)
            for check, stake in stakes.items():
                at_ends = (self._latest[end, check.case] for end in (0, self._last))
                for good, bad in zip(*at_ends, strict=False):
                    was, now = good.get(check.scorer), bad.get(check.scorer)
                    if was is not None and now is not None:
                        evidence *= 1 + stake * (was - now)
        return True

    def _locate(self) -> Generator[Step, None, bool]:
        """Find one break and its cases. False if the difference between the ends fades away."""
        checks, pairs = self._promising(_DOUBTFUL / 2), Counter[str]()
        while sum(self._weigh(checks)) > 1 - _LIKELY:
            runnable = [at for at in range(self._last + 1) if at not in self.passed_over]
            upto = list(accumulate(self.chances))
            before, after = max(pairwise(runnable), key=lambda gap: upto[gap[1]] - upto[gap[0]])
            probability = upto[after] - upto[before]
            if probability >= CERTAINTY:
                unsure = [c for c in checks if _DOUBTFUL < c.chance_at(after) < _LIKELY]
                if unsure := [c for c in unsure if pairs[c.case] < _MOST_PAIRS_AT_A_BREAK]:
                    pairs.update(check.case for check in unsure)
                    yield _pairs(before, after, unsure)
                    continue
                broken = {c.case: c.scorer for c in checks if c.chance_at(after) > 0.5}
                if broken:
                    self._add(Break(before, after, probability, broken))
                return bool(broken)
            if upto[-1] - probability < 1 - upto[-1]:  # the doubt is whether, and not where
                yield _pairs(before, after, self._most_telling(checks, after))
            else:
                middle = min(runnable[1:-1], key=lambda at: abs(upto[at] - upto[-1] / 2))
                yield [Probe(middle, [c.case for c in self._most_telling(checks, middle)])]
        return False

    def _add(self, found: Break) -> None:
        self._open = {case: of for case, of in self._open.items() if case not in found.checks}
        by_place = {each.after: each for each in self.breaks}
        if same := by_place.get(found.after):
            found = replace(same, checks={**same.checks, **found.checks})
        by_place[found.after] = found
        self.breaks = [by_place[at] for at in sorted(by_place)]

    def _weigh(self, checks: Sequence[_Check]) -> list[float]:
        """Set `chances`: that some check broke at a candidate, and none before it.

        What they lack of 1 is the chance that nothing broke.
        """
        with_it, without = [0.0] * (self._last + 1), [0.0] * (self._last + 1)
        for check in checks:
            later = 0.0
            for at in range(self._last, 0, -1):
                otherwise = 1 + _ELSEWHERE * later / self._last
                with_it[at] += log(otherwise + (1 - _ELSEWHERE) * check.odds[at])
                without[at] += log(otherwise)
                later += check.odds[at]
        scale = max(with_it)
        weights = [exp(a - scale) * -expm1(b - a) for a, b in zip(with_it, without, strict=True)]
        for known in self.breaks:  # a further case most likely broke with the others
            for at in known.suspects:
                weights[at] *= self._last / len(known.suspects)
        total = sum(weights) + self._last * exp(-scale)
        self.chances = [weight / total for weight in weights]
        return self.chances

    def _most_telling(self, checks: Sequence[_Check], candidate: int) -> list[_Check]:
        """For one probe: the checks that would fail here if the culprit is here or before."""
        worths = dict.fromkeys(checks, 0.0)
        for at in range(1, candidate + 1):
            shares = [check.chance_at(at) for check in checks]
            weight = self.chances[at] / (sum(shares) or 1)
            for check, share in zip(checks, shares, strict=True):
                worths[check] += weight * share
        worths = {check: worth * check.fall**2 for check, worth in worths.items()}
        ranked = sorted(checks, key=worths.__getitem__, reverse=True)
        best = [check for check in ranked if worths[check] >= worths[ranked[0]] / 4]
        return _filled(best[:_MOST_IN_A_PROBE])

    def _promising(self, least: float) -> list[_Check]:
        """The likeliest first. One check stands for each case, since its scorers fail together."""
        best = (max(of.values(), key=lambda c: c.chance) for of in self._open.values() if of)
        return sorted((c for c in best if c.chance >= least), key=lambda c: -c.chance)


def usual_limit(cases: int) -> int:
    """Calls enough to look at each case twice, and then to search among many candidates."""
    return 6 * cases + 400


def _filled(checks: list[_Check]) -> list[_Check]:
    return list(islice(cycle(checks), max(len(checks), _LEAST_IN_A_PROBE)))


def _pairs(before: int, after: int, checks: Sequence[_Check]) -> Step:
    cases = [check.case for check in checks]
    return [Probe(before, cases), Probe(after, cases)]


def _log_likelihood(tally: Tally, prior: tuple[float, float]) -> float:
    """Of a series of results, over all the rates that the prior allows."""
    return _log_beta(prior[0] + tally.passes, prior[1] + tally.misses) - _log_beta(*prior)


def _log_beta(a: float, b: float) -> float:
    return lgamma(a) + lgamma(b) - lgamma(a + b)


def _mean(tally: Tally, prior: tuple[float, float]) -> float:
    return (prior[0] + tally.passes) / (sum(prior) + tally.attempts)
