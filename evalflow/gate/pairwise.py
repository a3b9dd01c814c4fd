"""Which of several subjects beat which, on the same cases. docs/variants.md has the method."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from itertools import combinations, product
from statistics import NormalDist
from typing import Self

from evalflow.core.attempt import AttemptResult
from evalflow.core.record import Name, Record, optional
from evalflow.core.report import CaseResult, Interval, Verdict
from evalflow.gate.statistics import paired_interval

ALPHA = 0.05
"""The chance of any false claim in one comparison."""
# With `stop_early`, this much of it goes to the test on the way, and the rest to one at the end.
_ON_THE_WAY = 0.6
# That test weighs each share of wins by a Beta distribution with both parameters at this value.
_PRIOR = 3
_POWER = 0.8

_z = NormalDist().inv_cdf

Result = bool | None
"""Whether a variant passed a case. `None` if it could have gone either way."""


class Pair(Record):
    """How two variants compare."""

    a: Name
    b: Name
    difference: float | None
    """a's pass rate less b's, on the cases where both have a result."""
    interval: Interval | None
    """Widened for the number of pairs, so that all of them hold at once."""
    p: float
    """Before the correction for the number of pairs."""
    decided: bool
    winner: Name | None
    cases: int
    wins: int
    """The cases that a passed and b failed."""
    losses: int
    more_cases: int | None
    """Of an undecided pair: about how many more would decide it, if the difference is real."""
    inferred: bool = optional(False)
    """The winner beat a variant that beat the other."""
    hidden_by_errors: bool = optional(False)
    """It is undecided, but the cases that had an error could decide it."""


@dataclass(frozen=True)
class VariantCase:
    """One variant's run of one case."""

    case: CaseResult
    result: Result
    """Before it is set beside the other variants."""

    @classmethod
    def all_of(cls, verdict: Verdict, *, has_pass_rule: bool) -> dict[str, Self]:
        """Every case of one variant's run, by the case's name."""
        rule_failed = {
            name
            for breach in verdict.breaches
            if breach.kind == "no-verdict" and not (breach.scorer or breach.metric)
            for name in breach.cases
        }
        return {
            case.name: cls(case, _result(case, has_pass_rule, case.name in rule_failed))
            for case in verdict.cases
        }

    def checked_by(self, scorer: str) -> bool:
        scores = (each.scores[scorer] for each in self.case.attempts if scorer in each.scores)
        return any(each.status not in ("skip", "error") for each in scores)

    def skipped_by(self, scorer: str) -> bool:
        """Whether it skipped an attempt, other than because the user told it to."""
        scores = (each.scores[scorer] for each in self.case.attempts)
        return any(each.escaped for each in scores)


def side_by_side(variant_cases: Mapping[str, VariantCase]) -> dict[str, Result]:
    """Each variant's result on one case, leaving out a variant that no scorer checked.

    A variant that a scorer skipped, though it checked another, gets a miss.
    """
    own = {name: each.result for name, each in variant_cases.items() if each.case.scored}
    return own | dict.fromkeys(escapes(variant_cases), False)


def escapes(variant_cases: Mapping[str, VariantCase]) -> dict[str, str]:
    """For each variant that was skipped by a scorer which checked another variant, that scorer."""
    return {
        name: scorer
        for name, variant_case in variant_cases.items()
        for scorer in variant_case.case.scores
        if variant_case.skipped_by(scorer)
        and any(
            other is not variant_case and other.checked_by(scorer)
            for other in variant_cases.values()
        )
    }


def shows_pass_rule(runs: Iterable[Verdict]) -> bool:
    """Whether the runs had a `pass_rule`. Reports do not say, but a pass with a miss shows it."""
    cases = (case for run in runs for case in run.cases if case.passed)
    return any(score.missed for case in cases for score in case.scores.values())


def errored(attempt: AttemptResult) -> bool:
    return attempt.error is not None or any(s.status == "error" for s in attempt.scores.values())


def _result(case: CaseResult, has_pass_rule: bool, rule_failed: bool) -> Result:
    if any(each.crashed for each in case.attempts):
        return False
    if not rule_failed and not any(map(errored, case.attempts)):
        return case.passed
    # With no rule, one failed score settles the case, whatever an error hides.
    statuses = {score.status for each in case.attempts for score in each.scores.values()}
    return False if not has_pass_rule and statuses & {"fail", "unsure"} else None


def shuffled(cases: Sequence[str], seed: int) -> list[str]:
    """A random order that depends on the names alone, so a resume finds it again."""
    return sorted(cases, key=lambda name: sha256(f"order {seed} {name}".encode()).digest())


def exact_p(wins: int, losses: int) -> float:
    """McNemar's exact test, two-sided."""
    fewer, total = min(wins, losses), wins + losses
    log_chance = math.lgamma(total + 1) - math.lgamma(fewer + 1) - math.lgamma(total - fewer + 1)
    term, tail = math.exp(log_chance - total * math.log(2)), 0.0
    for count in range(fewer, -1, -1):
        tail += term
        term *= count / (total - count + 1)
    return min(1.0, 2 * tail)


@lru_cache(maxsize=65_536)
def anytime_p(wins: int, losses: int) -> float:
    """How likely the results are for equal variants, against unequal ones.

    For equal variants, the chance that this is ever at or under x is at most x (Ville's
    inequality), so it may be looked at after every case.
    """

    def log_beta(a: int, b: int) -> float:
        return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)

    if_unequal = log_beta(wins + _PRIOR, losses + _PRIOR) - log_beta(_PRIOR, _PRIOR)
    return math.exp(min(0.0, -(wins + losses) * math.log(2) - if_unequal))


def holm(p_values: Sequence[float]) -> list[bool]:
    """Which are significant, with at most a chance of `ALPHA` that any of those is false."""
    significant = [False] * len(p_values)
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        if p_values[index] > ALPHA / (len(p_values) - rank):
            break
        significant[index] = True
    return significant


class _PairCounts:
    """Two variants' results on the cases that both ran."""

    def __init__(self, a: str, b: str) -> None:
        self.a, self.b = a, b
        self.results: Counter[tuple[Result, Result]] = Counter()

    def score(self, *, errors_favour: str) -> tuple[int, int]:
        """a's wins and losses, if each error hides a pass for one and a miss for the other."""
        seen = self.results
        wins, losses, both = seen[True, False], seen[False, True], seen[None, None]
        if errors_favour == self.a:
            return wins + seen[None, False] + seen[True, None] + both, losses
        return wins, losses + seen[False, None] + seen[None, True] + both

    def lead(self) -> tuple[str | None, int, int]:
        """The variant that is ahead however the errors would have gone, and a's score then."""
        wins, losses = self.score(errors_favour=self.b)
        if wins > losses:
            return self.a, wins, losses
        wins, losses = self.score(errors_favour=self.a)
        return (self.b, wins, losses) if losses > wins else (None, 0, 0)


class PairwiseTests:
    """Tests every pair of variants for a difference, given their results one case at a time.

    With `stop_early`, the cases have to come in a random order, and a variant leaves `running`
    once it is beaten or has beaten all the others. Its later results are ignored.
    """

    def __init__(self, variants: Sequence[str], *, stop_early: bool) -> None:
        self.running = list(variants)
        self._variants, self._stop_early = list(variants), stop_early
        self._counts = [_PairCounts(a, b) for a, b in combinations(variants, 2)]
        self._open = list(self._counts)

    def add(self, results: Mapping[str, Result]) -> None:
        """Count one case. A variant is left out of `results` if every scorer skipped the case."""
        may_decide = False
        for pair in self._open:
            if pair.a in results and pair.b in results:
                a, b = results[pair.a], results[pair.b]
                pair.results[a, b] += 1
                if self._stop_early and a != b and not may_decide:
                    may_decide = self._p(pair, finished=False) <= ALPHA
        if may_decide:
            beaten = {loser for _, loser in self._claims(finished=False)}
            left = [name for name in self.running if name not in beaten]
            self.running = left if len(left) > 1 else []
            self._open = [d for d in self._open if d.a in self.running and d.b in self.running]

    def beaten_by(self, variant: str) -> list[str]:
        """Those that have beaten it so far."""
        return [winner for winner, loser in self._claims(finished=False) if loser == variant]

    def pairs(self, *, finished: bool) -> list[Pair]:
        """Each pair's result. Until all cases are in (`finished`), only `stop_early` decides."""
        direct = self._claims(finished)
        claims = set(direct)
        # A beaten variant no longer runs, so a later winner may not get to beat it directly.
        for middle in self._variants if self._stop_early else ():
            claims |= {
                (winner, loser)
                for winner, loser in product(self._variants, repeat=2)
                if (winner, middle) in claims and (middle, loser) in claims
                if winner != loser and (loser, winner) not in claims
            }
        return [self._pair(pair, direct, claims, finished) for pair in self._counts]

    def _claims(self, finished: bool) -> list[tuple[str, str]]:
        """Each winner with the variant that it beats."""
        if not (finished or self._stop_early):
            return []
        significant = holm([self._p(pair, finished) for pair in self._counts])
        return [
            (pair.a, pair.b) if pair.lead()[0] == pair.a else (pair.b, pair.a)
            for pair, decided in zip(self._counts, significant, strict=True)
            if decided
        ]

    def _p(self, pair: _PairCounts, finished: bool) -> float:
        return self._test(*pair.lead()[1:], at_end=finished and pair in self._open)

    def _test(self, wins: int, losses: int, *, at_end: bool) -> float:
        if not self._stop_early:
            return exact_p(wins, losses)
        last = exact_p(wins, losses) / (1 - _ON_THE_WAY) if at_end else 1.0
        return min(1.0, anytime_p(wins, losses) / _ON_THE_WAY, last)

    def _pair(
        self,
        pair: _PairCounts,
        direct: Sequence[tuple[str, str]],
        claims: set[tuple[str, str]],
        finished: bool,
    ) -> Pair:
        a, b, seen = pair.a, pair.b, pair.results
        wins, losses = seen[True, False], seen[False, True]
        cases = wins + losses + seen[True, True] + seen[False, False]
        winner = a if (a, b) in claims else b if (b, a) in claims else None
        at_end = finished and pair in self._open
        bar = ALPHA / max(1, len(self._counts) - len(direct))
        hidden = cases < seen.total() and any(
            self._test(*pair.score(errors_favour=name), at_end=at_end) <= bar for name in (a, b)
        )
        difference = (wins - losses) / cases if cases else None
        final_bar = bar * (1 - _ON_THE_WAY) if self._stop_early else bar
        return Pair(
            a=a,
            b=b,
            difference=difference,
            interval=None
            if difference is None
            else self._interval(pair, difference, winner, at_end),
            p=self._p(pair, finished),
            decided=winner is not None,
            winner=winner,
            cases=cases,
            wins=wins,
            losses=losses,
            more_cases=None if winner else more_cases(wins, losses, cases, final_bar),
            inferred=winner is not None and (a, b) not in direct and (b, a) not in direct,
            hidden_by_errors=hidden and winner is None,
        )

    def _interval(
        self, pair: _PairCounts, difference: float, winner: str | None, at_end: bool
    ) -> tuple[float, float]:
        worst, best = pair.score(errors_favour=pair.b), pair.score(errors_favour=pair.a)
        z, cases = min(self._critical_values(sum(worst), at_end)), pair.results.total()
        low, high = paired_interval(*worst, cases, z)[0], paired_interval(*best, cases, z)[1]
        # The interval is approximate and the test exact, so the test has the last word on 0.
        low = max(low, 0.0) if winner == pair.a else min(low, 0.0)
        high = min(high, 0.0) if winner == pair.b else max(high, 0.0)
        return min(low, difference), max(high, difference)

    def _critical_values(self, differing: int, at_end: bool) -> Iterator[float]:
        """How many standard errors each test that applies asks for."""
        bar = ALPHA / len(self._counts)
        if not self._stop_early:
            yield _z(1 - bar / 2)
            return
        if at_end:
            yield _z(1 - bar * (1 - _ON_THE_WAY) / 2)
        size, prior = max(differing, 1), 2 * _PRIOR  # `anytime_p` in its normal approximation
        evidence = math.log(1 + size / prior) - 2 * math.log(bar * _ON_THE_WAY)
        yield math.sqrt((1 + prior / size) * evidence)


def more_cases(wins: int, losses: int, cases: int, bar: float) -> int | None:
    """About how many more cases give four chances in five of a p-value under `bar`.

    That is, if the two go on differing as they have. `None` if they are level.
    """
    if wins == losses:
        return None
    gap, differing = abs(wins - losses) / cases, (wins + losses) / cases
    spread = _z(1 - bar / 2) * math.sqrt(differing) + _z(_POWER) * math.sqrt(differing - gap**2)
    needed = (spread / gap) ** 2 + 1 / gap  # the last term is for the exact test's caution
    more = max(1, math.ceil(needed - cases))
    return round(more, 2 - len(str(more)))
