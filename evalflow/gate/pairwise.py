"""Which of several subjects beat which, on the same cases.

docs/reference/methods.md has the method.

Pass rates, scores and preferences get one test: of the paired differences, summed by group.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache
from itertools import chain, combinations, product
from statistics import NormalDist, fmean
from typing import Self

from pydantic import computed_field

from evalflow.core.attempt import AttemptResult
from evalflow.core.record import Name, Record, Verbatim, optional
from evalflow.core.report import CaseResult, CorrectedRate, Interval, Verdict
from evalflow.gate.statistics import difference_interval, sign_flip_p

ALPHA = 0.05
"""The chance of any false claim in one comparison."""
# With `stop_early`, this much of it goes to the test on the way, and the rest to one at the end.
_ON_THE_WAY = 0.6
# That test weighs each share of wins by a Beta distribution with both parameters at this value.
_PRIOR = 3
_POWER = 0.8

_z = NormalDist().inv_cdf

Result = float | None
"""How well a variant did on a case: higher is better. `None` if an error hides it."""
WORST = -math.inf
"""The result of a crash, on any scale."""
Paired = tuple[Result, Result]
"""Two variants' results on one case."""


class PairOutcome(StrEnum):
    """How one variant fared against another on a case. Labels can overrule the first four."""

    WIN = "w"
    LOSS = "l"
    TIE = "t"
    JUDGE_ERROR = "?"
    OTHER_CRASHED = "W"
    CRASHED = "L"
    SAME = "T"
    """Their outputs are the same, or both crashed."""
    NO_OUTPUT = "!"
    LEFT_OUT = "-"


class Pair(Record):
    """How two variants compare."""

    a: Name
    b: Name
    difference: float | None
    """a's pass rate or score less b's, on the cases where both have a result."""
    interval: Interval | None
    """Widened for the number of pairs, so that all of them hold at once."""
    p: float
    """Before the correction for the number of pairs."""
    decided: bool
    winner: Name | None
    cases: int
    wins: int
    """The cases on which a did better than b."""
    losses: int
    more_cases: int | None
    """Of an undecided pair: about how many more would decide it, if the difference is real."""
    inferred: bool = optional(False)
    """The winner beat a variant that beat the other."""
    hidden_by_errors: bool = optional(False)
    """It is undecided, but the cases that had an error could decide it."""
    order_flips: int | None = optional()
    """Of preferences: the cases on which the judge's answer changed with the order."""
    longer_won: float | None = optional()
    """Of preferences: the share of the judge's picks that went to the longer output."""
    outcomes: Name | None = optional()
    """If a judge had a part in them: a `PairOutcome` for each case."""
    corrected: CorrectedRate | None = optional()
    """a's win rate by a person's labels, which then give `p`, `decided` and `winner`."""
    before_labels: "Verbatim[Pair | None]" = optional()
    """The pair as the judge left it, if labels have changed it."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ties(self) -> int:
        return self.cases - self.wins - self.losses

    @computed_field  # type: ignore[prop-decorator]
    @property
    def win_rate(self) -> float | None:
        """a's, where a tie is half a win."""
        return (self.wins + self.ties / 2) / self.cases if self.cases else None

    def turned(self) -> "Pair":
        """The pair as a report shows it from b's side."""
        turned: dict[str, object] = {
            "a": self.b,
            "b": self.a,
            "wins": self.losses,
            "losses": self.wins,
            "difference": self.difference and -self.difference,
            "interval": self.interval and (-self.interval[1], -self.interval[0]),
        }
        if rate := self.corrected:
            turned["corrected"] = CorrectedRate(
                value=1 - rate.value,
                interval=(1 - rate.interval[1], 1 - rate.interval[0]),
                labels=rate.labels,
                uncorrected=1 - rate.uncorrected,
            )
        return self.model_copy(update=turned)


@dataclass(frozen=True)
class Scale:
    """The range of some results, which bounds what an error may hide and what a crash costs."""

    low: float = 0.0
    high: float = 1.0
    """Where results are expected. For a measure with no known range, both are 0."""
    lowest: float = 0.0
    highest: float = 0.0
    """Of those seen."""

    def including(self, results: Iterable[Result]) -> "Scale":
        seen = [each for each in results if each is not None and each != WORST]
        lowest, highest = min([self.lowest, *seen]), max([self.highest, *seen])
        return Scale(self.low, self.high, lowest, highest)

    @property
    def ends(self) -> tuple[float, float]:
        """The worst and the best result. Beyond the expected range, twice the furthest seen."""
        return (
            self.low if self.lowest >= self.low else 2 * self.lowest,
            self.high if self.highest <= self.high else 2 * self.highest,
        )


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


@lru_cache(maxsize=65_536)
def anytime_p(wins: float, losses: float) -> float:
    """How likely the results are for equal variants, against unequal ones.

    For equal variants, the chance that this is ever at or under x is at most x (Ville's
    inequality), so it may be looked at after every case.
    """

    def log_beta(a: float, b: float) -> float:
        return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)

    if_unequal = log_beta(wins + _PRIOR, losses + _PRIOR) - log_beta(_PRIOR, _PRIOR)
    return math.exp(min(0.0, -(wins + losses) * math.log(2) - if_unequal))


def sequential_p(z: float, size: int, last: float = 1.0) -> float:
    """A p-value that may be looked at after every one of `size` observations.

    A lead of `z` standard errors counts as the wins and losses that would give it. `last` is the
    p-value of an ordinary test, at the one look that was planned.
    """
    lead = min(size, z * math.sqrt(size))
    on_the_way = anytime_p((size + lead) / 2, (size - lead) / 2)
    return min(1.0, on_the_way / _ON_THE_WAY, last / (1 - _ON_THE_WAY))


def sequential_z(bar: float, size: int, *, at_end: bool) -> float:
    """About how many standard errors `sequential_p` asks for."""
    size, prior = max(size, 1), 2 * _PRIOR
    evidence = math.log(1 + size / prior) - 2 * math.log(bar * _ON_THE_WAY)
    last = _z(1 - bar * (1 - _ON_THE_WAY) / 2) if at_end else math.inf
    return min(math.sqrt((1 + prior / size) * evidence), last)


def holm(p_values: Sequence[float]) -> list[bool]:
    """Which are significant, with at most a chance of `ALPHA` that any of those is false."""
    significant = [False] * len(p_values)
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        if p_values[index] > ALPHA / (len(p_values) - rank):
            break
        significant[index] = True
    return significant


@dataclass
class _Lead:
    """One variant's lead over another, in each group where they differ."""

    sums: list[float] = field(default_factory=list)
    total: float = 0.0
    squares: float = 0.0

    def add(self, differences: Iterable[float], times: int = 1) -> None:
        if lead := round(sum(differences), 12):
            self.sums += [lead] * times
            self.total += lead * times
            self.squares += lead**2 * times

    def z(self, scale: Scale) -> float:
        """In standard errors, allowing for one difference as large as the results themselves."""
        if self.total <= 1e-12:
            return 0.0
        unseen = (scale.highest - scale.lowest) ** 2 - self.squares / len(self.sums)
        return self.total / math.sqrt(self.squares + max(0.0, unseen))

    def p(self) -> float:
        """Two-sided. With a pass or a fail for each case and no groups, it is McNemar's."""
        return min(1.0, 2 * sign_flip_p(self.sums)) if self.total > 0 else 1.0


class _Differences:
    """Two variants' results on the cases that both ran, by group."""

    def __init__(self, a: str, b: str, scale: Scale) -> None:
        self.a, self.b, self.scale = a, b, scale
        self._groups: Counter[tuple[Paired, ...]] = Counter()
        self._leads: dict[str, _Lead] = {}
        """What `lead` has worked out. It is kept up, since `stop_early` asks after each group."""

    def add(self, group: tuple[Paired, ...]) -> None:
        if (times := self._groups[group]) == 0:
            before, self.scale = self.scale.ends, self.scale.including(chain(*group))
            if self.scale.ends != before:
                self._leads.clear()
        self._groups[group] = times + 1
        for name, lead in self._leads.items():
            lead.add(self._of(group, name))

    def lead(self, name: str) -> _Lead:
        """A variant's lead, if each error hides its own worst result or the other's best."""
        if name not in self._leads:
            self._leads[name] = lead = _Lead()
            for group, times in self._groups.items():
                lead.add(self._of(group, name), times)
        return self._leads[name]

    @property
    def leader(self) -> str:
        """The variant that is ahead however the errors would have gone, if either is."""
        return max(self.a, self.b, key=lambda name: self.lead(name).total)

    def best_lead(self, name: str) -> _Lead:
        """A variant's lead, if every error went its way."""
        other = self.lead(self.b if name == self.a else self.a)
        return _Lead([-each for each in other.sums], -other.total, other.squares)

    def at_worst(self, name: str) -> list[list[float]]:
        """The differences that `lead` sums."""
        return [self._of(group, name) for group in self._groups.elements()]

    def known(self) -> list[list[float]]:
        """By group, a's result less b's on the cases where no error hides either."""
        groups = ([case for case in group if None not in case] for group in self._groups.elements())
        return [self._of(group, self.a) for group in groups if group]

    def _of(self, group: Iterable[Paired], name: str) -> list[float]:
        worst, best = self.scale.ends
        ordered = group if name == self.a else ((b, a) for a, b in group)
        return [
            round(
                (worst if own is None else max(own, worst))
                - (best if other is None else max(other, worst)),
                12,
            )
            for own, other in ordered
        ]


class PairwiseTests:
    """Tests every pair of variants for a difference, given their results one group at a time.

    With `stop_early`, the groups have to come in a random order, and a variant leaves `running`
    once it is beaten or has beaten all the others. Its later results are ignored.
    """

    def __init__(
        self, variants: Sequence[str], *, stop_early: bool, scale: Scale | None = None
    ) -> None:
        self.running = list(variants)
        self._variants, self._stop_early = list(variants), stop_early
        self._pairs = [_Differences(a, b, scale or Scale()) for a, b in combinations(variants, 2)]
        self._open = list(self._pairs)

    def add(self, *cases: Mapping[str, Result]) -> None:
        """Count one group's cases. Each has the results of the variants that it applies to."""
        self.add_paired(lambda a, b: [(x[a], x[b]) for x in cases if a in x and b in x])

    def add_paired(self, results: Callable[[str, str], Iterable[Paired]]) -> None:
        """`add`, where a variant's results depend on the one that it is set against."""
        may_decide = False
        for pair in self._open:
            if group := tuple(results(pair.a, pair.b)):
                pair.add(group)
                if self._stop_early and not may_decide:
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
        return [self._pair(pair, direct, claims, finished) for pair in self._pairs]

    def _claims(self, finished: bool) -> list[tuple[str, str]]:
        """Each winner with the variant that it beats."""
        if not (finished or self._stop_early):
            return []
        significant = holm([self._p(pair, finished) for pair in self._pairs])
        return [
            (pair.a, pair.b) if pair.leader == pair.a else (pair.b, pair.a)
            for pair, decided in zip(self._pairs, significant, strict=True)
            if decided
        ]

    def _p(self, pair: _Differences, finished: bool) -> float:
        return self._test(pair, pair.lead(pair.leader), at_end=finished and pair in self._open)

    def _test(self, pair: _Differences, lead: _Lead, *, at_end: bool) -> float:
        if not self._stop_early:
            return lead.p()
        return sequential_p(lead.z(pair.scale), len(lead.sums), lead.p() if at_end else 1.0)

    def _pair(
        self,
        pair: _Differences,
        direct: Sequence[tuple[str, str]],
        claims: set[tuple[str, str]],
        finished: bool,
    ) -> Pair:
        a, b, groups = pair.a, pair.b, pair.known()
        known = list(chain(*groups))
        winner = a if (a, b) in claims else b if (b, a) in claims else None
        at_end = finished and pair in self._open
        bar = ALPHA / max(1, len(self._pairs) - len(direct))
        has_errors = pair.lead(a).total + pair.lead(b).total < -1e-12
        hidden = (winner is None and has_errors) and any(
            self._test(pair, pair.best_lead(name), at_end=at_end) <= bar for name in (a, b)
        )
        final_bar = bar * (1 - _ON_THE_WAY) if self._stop_early else bar
        return Pair(
            a=a,
            b=b,
            difference=fmean(known) if known else None,
            interval=self._interval(pair, fmean(known), winner, at_end) if known else None,
            p=self._p(pair, finished),
            decided=winner is not None,
            winner=winner,
            cases=len(known),
            wins=sum(each > 0 for each in known),
            losses=sum(each < 0 for each in known),
            more_cases=None if winner else more_cases(groups, final_bar),
            inferred=winner is not None and (a, b) not in direct and (b, a) not in direct,
            hidden_by_errors=hidden,
        )

    def _interval(
        self, pair: _Differences, difference: float, winner: str | None, at_end: bool
    ) -> Interval:
        bar = ALPHA / len(self._pairs)
        z = _z(1 - bar / 2)
        if self._stop_early:
            z = sequential_z(bar, len(pair.lead(pair.a).sums), at_end=at_end)

        def least(name: str) -> float:
            groups, (worst, best) = pair.at_worst(name), pair.scale.ends
            unit = max(map(abs, chain(*groups))) or best - worst or 1.0
            return unit * difference_interval([[x / unit for x in each] for each in groups], z)[0]

        return as_decided((least(pair.a), -least(pair.b)), difference, sign_of(winner, pair.a))


def sign_of(winner: str | None, a: str) -> int:
    return 0 if winner is None else 1 if winner == a else -1


def as_decided(interval: Interval, difference: float, sign: int) -> Interval:
    """An interval that holds `difference`, and leaves out 0 only if a test found that `sign`."""
    low = max(interval[0], 0.0) if sign > 0 else min(interval[0], 0.0)
    high = min(interval[1], 0.0) if sign < 0 else max(interval[1], 0.0)
    return min(low, difference), max(high, difference)


def more_cases(groups: Sequence[Sequence[float]], bar: float) -> int | None:
    """About how many more cases give four chances in five of a p-value under `bar`.

    That is, if the two go on differing as they have in these groups. `None` if they are level.
    """
    sums = list(map(math.fsum, groups))
    if abs(math.fsum(sums)) < 1e-12:
        return None
    gap, square = abs(fmean(sums)), fmean(each**2 for each in sums)
    spread = _z(1 - bar / 2) * math.sqrt(square) + _z(_POWER) * math.sqrt(max(0, square - gap**2))
    caution = min(abs(each) for each in sums if each) / gap  # of an exact test
    needed = ((spread / gap) ** 2 + caution) / len(groups) - 1
    more = max(1, math.ceil(needed * sum(map(len, groups))))
    return round(more, 2 - len(str(more)))
