"""`max_fall` and `max_rise`: whether a metric's change is over its limit, and is more than noise.

docs/reference/methods.md explains the method.
"""

import math
import random
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, product
from statistics import fmean
from typing import Literal, NamedTuple

from evalflow.core.experiment import StoredMetric
from evalflow.core.fingerprint import digest
from evalflow.gate.measures import ByCase, Custom, Measure, Observations, ranked
from evalflow.gate.statistics import by_group, too_few_groups
from evalflow.gate.wording import undecided

RECURRENCES = 10
"""A change that comes back in so many rounds in a row is real."""
_QUIET_ATTEMPTS = 16
# Rounds of every case begin at a p-value within the first factor of significance, and end beyond
# the second.
_NEAR, _HOPELESS = 5, 8
_UNLIKELY = 0.2
_MOST_ENUMERATED = 1_024
_MOST_SHUFFLES = 4_000


class Bar(NamedTuple):
    """An earlier value that the metric is held against."""

    stored: StoredMetric
    since: str
    """For messages, such as " since the first or approved run"."""
    alpha: float
    is_first: bool
    slowness: Sequence[float]
    """Of a latency: that of the green runs around it."""


class Decision(NamedTuple):
    """Of a change that is over its limit."""

    kind: Literal["real", "noise", "unclear", "open"]
    """It is open until the cases that are `due` have run again."""
    why: str = ""
    due: Sequence[str] = ()


_NOISE = Decision("noise", "but its cases ran again, and that was within their noise")
_NOT_RUN = "and its cases have not run again"
_UNCLEAR = Decision(
    "unclear",
    "and stayed so on average when its cases ran again. They are too few to tell whether the "
    "baseline was only lucky. If it was, approve this run",
)


@dataclass(frozen=True, kw_only=True)
class Change:
    """A metric's move in one direction, from a bar to this run."""

    measure: Measure
    bar: Bar
    then: ByCase
    now: ByCase
    """The same cases as `then`, unless the run's cases are new."""
    groups: Mapping[str, str]
    """By case."""
    sign: int
    """1 for a rise, and -1 for a fall."""
    limit: float | str
    again: Callable[[str, int], Observations | None] | None
    """A case's observations in a further round, counted from 0; `None` if it has yet to run."""
    tested: dict[str, float]
    """As in `Reference`."""

    @cached_property
    def before(self) -> float:
        if isinstance(self.measure, Custom):
            return self.bar.stored.value
        # A total is scaled, in case the run's cases are new and there are more of them.
        scale = len(self.now) / len(self.then) if self.measure.is_total else 1
        return self.measure.of(self.then) * scale

    @cached_property
    def after(self) -> float:
        return self.measure.of(self.now)

    def is_over(self, value: float) -> bool:
        limit = self.limit
        room = float(limit[:-1]) / 100 * abs(self.before) if isinstance(limit, str) else limit
        return self.sign * (value - self.before) > room + 1e-9

    def in_words(self) -> str:
        moved = "rose" if self.sign > 0 else "fell"
        return (
            f"{moved} from {self.before:.4g} to {self.after:.4g}{self.bar.since}, "
            f"by more than {self.limit}"
        )

    @cached_property
    def movers(self) -> list[str]:
        """The cases that moved it, furthest first. Small moves beside large ones are left out."""
        moves = self.measure.moves(self.then, self.now, self.sign)
        if not moves or self.measure.unit == "share":
            return ranked(moves) or list(self.now)
        typical = abs(self.after - self.before) / (len(self.now) if self.measure.is_total else 1)
        least = min(typical, max(moves.values())) / 2
        return ranked({case: move for case, move in moves.items() if move >= least})

    def decide(self) -> Decision:
        """Test the change. If that cannot tell, see whether it comes back on further rounds."""
        if self.again is None:
            return Decision("real")
        chance = self._chance(0)
        if chance <= self.bar.alpha:
            return Decision("real")
        # One quiet round of a few cases says little about a change that comes and goes.
        fewest_rounds, always = math.ceil(_QUIET_ATTEMPTS / len(self.movers)), True
        for number in range(RECURRENCES):
            if due := self._lacking(self.movers, number):
                return Decision("open", _NOT_RUN, due)
            always &= self._is_over_with(self._round(self.movers, number))
            if not always and number + 1 >= fewest_rounds:
                break
        if always:
            return Decision("real", f"and again in each of {RECURRENCES} more rounds")
        lingers = self._is_over_with(self._pooled(self.movers, number + 1))
        # A test over a few large groups is never near significance, whatever their cases did.
        if lingers or min(chance, self._chance(0, by_case=True)) <= _NEAR * self.bar.alpha:
            return self._on_all_cases()
        return _NOISE

    def _on_all_cases(self) -> Decision:
        """The cases that moved were picked for it, so only more of every case can tell."""
        for rounds in range(1, RECURRENCES + 1):
            if due := self._lacking(self._relevant, rounds - 1):
                return Decision("open", _NOT_RUN, due)
            runs = self._runs(rounds)
            if not self._is_over_with({case: list(chain(*each)) for case, each in runs.items()}):
                return _NOISE
            # Each round is one more look, so each has less of the chance of a false alarm.
            if (chance := self._chance(rounds)) <= self.bar.alpha / 2:
                return Decision("real", "and again when every case ran again")
            hopeless = chance > (0.5 if self._is_one_sided else _HOPELESS * self.bar.alpha)
            if hopeless and rounds > 1 and not self._has_too_few_groups(rounds):
                return _NOISE
        if self._has_too_few_groups(rounds):
            return Decision("unclear", f"and stayed so on average. {undecided(self._sizes)}")
        return _UNCLEAR if self._is_one_sided and chance <= _UNLIKELY else _NOISE

    def _has_too_few_groups(self, rounds: int) -> bool:
        return too_few_groups(self._sizes, self._chance(rounds, by_case=True), self.bar.alpha)

    @cached_property
    def _sizes(self) -> list[int]:
        return list(Counter(self.groups[case] for case in self._relevant).values())

    @cached_property
    def _is_one_sided(self) -> bool:
        """Whether next to nothing moved the other way, so that no test could have found more.

        Only the first bar counts, since some later night is bound to be lucky.
        """
        forth, back = (self.measure.moves(self.then, self.now, s) for s in (self.sign, -self.sign))
        return self.bar.is_first and 10 * sum(back.values()) <= sum(forth.values())

    def _is_over_with(self, replaced: ByCase) -> bool:
        return self.is_over(self.measure.of({**self.now, **replaced}))

    def _pooled(self, cases: Sequence[str], rounds: int) -> ByCase:
        """Each case's observations so many times over; for `cases`, from the further rounds."""
        later = [self._round(cases, number) for number in range(rounds)]
        return {c: list(chain(*(each.get(c, x) for each in later))) for c, x in self.now.items()}

    @cached_property
    def _relevant(self) -> list[str]:
        return [case for case, seen in self.now.items() if self.measure.can_move(seen)]

    def _lacking(self, cases: Sequence[str], number: int) -> list[str]:
        found = self._round(cases, number)
        return [case for case in cases if case not in found]

    def _round(self, cases: Sequence[str], number: int) -> ByCase:
        assert self.again is not None
        return {case: seen for case in cases if (seen := self.again(case, number)) is not None}

    def _runs(self, rounds: int) -> dict[str, list[Observations]]:
        """By case, its observations in this run and in so many further rounds."""
        later = [self._round(self._relevant, number) for number in range(rounds)]
        return {
            case: [first, *(each.get(case, first) for each in later)]
            for case, first in self.now.items()
        }

    def _chance(self, rounds: int, *, by_case: bool = False) -> float:
        """If nothing changed, any one of a group's runs could have been the bar's."""
        measure, runs, value = self.measure, self._runs(rounds), self.measure.value
        if isinstance(measure, Custom):  # only its value on each case alone was stored
            runs, value = {case: list(map(measure.alone, of)) for case, of in runs.items()}, _mean
        cases = {case: [self.then[case], *runs[case]] for case in self._relevant}
        groups = by_group((c if by_case else self.groups[c], x) for c, x in cases.items() if all(x))
        if not groups:
            return 1.0
        if (key := digest(repr((measure, groups, self.sign, self.bar.alpha)))) not in self.tested:
            self.tested[key] = _permutation_test(groups, value, self.sign, self.bar.alpha)
        return self.tested[key]


def _mean(cases: Sequence[Observations]) -> float:
    return fmean(map(fmean, cases))


def _permutation_test(
    groups: Sequence[Sequence[Sequence[Observations]]],
    value: Callable[[Sequence[Observations]], float],
    sign: int,
    alpha: float,
) -> float:
    """The chance of so large a change from each case's first result to its others.

    The cases of a group have their results swapped together.
    """
    ways = [
        [
            [(results[at], list(chain(*results[:at], *results[at + 1 :]))) for results in cases]
            for at in range(len(cases[0]))
        ]
        for cases in groups
    ]
    fixed = [each[0] for each in ways if all(way == each[0] for way in each)]
    free = [each for each in ways if any(way != each[0] for way in each)]

    def change(chosen: Sequence[Sequence[tuple[Observations, Observations]]]) -> float:
        before, now = map(value, zip(*chain(*fixed, *chosen), strict=True))
        return sign * (now - before)

    observed = change([each[0] for each in free]) - 1e-12
    if (arrangements := math.prod(map(len, free))) <= _MOST_ENUMERATED:
        return sum(change(chosen) >= observed for chosen in product(*free)) / arrangements
    return _sampled(lambda rng: change([rng.choice(each) for each in free]) >= observed, alpha)


def _sampled(as_large: Callable[[random.Random], bool], alpha: float) -> float:
    rng, hits = random.Random(0), 1
    shuffles = min(math.ceil(12 / alpha), _MOST_SHUFFLES)
    for done in range(1, shuffles + 1):
        hits += as_large(rng)
        if hits > max(alpha * (shuffles + 1), 10):  # it can no longer be significant
            return hits / (done + 1)
        if hits == 1 and done * alpha >= 3:  # so stark that more shuffles would add little
            return hits / (done + 1)
    return hits / (shuffles + 1)


def bars(old: StoredMetric, alpha: float) -> Iterator[Bar]:
    """The last value that was within the limit, and the first or approved one."""
    share = alpha / 2 if old.first else alpha
    # A bar that has outlasted later runs may be the luckiest of many, so it needs more evidence.
    yield Bar(old.held or old, "", share / 25 if old.held else share, not old.first, old.slowness)
    if old.first:
        yield Bar(old.first, " since the first or approved run", share, True, old.first.slowness)
