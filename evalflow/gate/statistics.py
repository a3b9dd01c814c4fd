"""The arithmetic behind the gate. Every p-value here is one-sided.

Cases of one group are not independent. A function that takes `Groups` allows for that, and gives
the usual result when each case is alone in its group.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from math import comb, erfc, exp, expm1, fsum, hypot, inf, lgamma, log, log1p, sqrt
from statistics import NormalDist, fmean
from typing import NamedTuple, Protocol, TypeVar

T = TypeVar("T")
Groups = Sequence[Sequence[float]]
"""One number for each case, in a list for each group."""

FEWEST_GROUPS = 20
"""With fewer, a test by group finds too little for its silence to clear a change."""
_STARK = 1e-6
_Z_95 = 1.959964
_NEGLIGIBLE = 1e-18
_MOST_FLIPPED, _FLIP_STEPS = 100, 60
_NORMAL = NormalDist()


class InGroup(Protocol):
    """A `Case` or a `CaseResult`."""

    @property
    def name(self) -> str: ...
    @property
    def group(self) -> str | None: ...


def group_of(case: InGroup) -> str:
    """A case with no group is in the one that has its own name."""
    return case.group or case.name


def by_group(values: Iterable[tuple[str, T]]) -> list[list[T]]:
    """Gather `(group, value)` pairs into a list for each group."""
    groups: dict[str, list[T]] = {}
    for group, value in values:
        groups.setdefault(group, []).append(value)
    return list(groups.values())


class Tally(NamedTuple):
    passes: int
    attempts: int

    @property
    def misses(self) -> int:
        return self.attempts - self.passes

    @property
    def share(self) -> float:
        """Of the attempts, those that passed; 1 if there were none."""
        return self.passes / self.attempts if self.attempts else 1.0

    @staticmethod
    def total(tallies: Iterable["Tally"]) -> "Tally":
        passes = attempts = 0
        for each in tallies:
            passes, attempts = passes + each.passes, attempts + each.attempts
        return Tally(passes, attempts)


def as_p(chance: float) -> str:
    return f"p = {chance:.2g}" if chance >= 1e-9 else "p < 1e-09"


def binomial_at_most(hits: int, trials: int, chance: float) -> float:
    """The chance of so few hits, or fewer."""
    if not 0 < chance < 1:
        return float(chance <= 0 or hits >= trials)
    total = 0.0
    for each in range(hits, -1, -1):
        term = exp(_log_comb(trials, each) + each * log(chance) + (trials - each) * log(1 - chance))
        total += term
        if each < trials * chance and term <= total * _NEGLIGIBLE:  # the rest are smaller still
            break
    return total


def wilson(passes: float, total: float, z: float = _Z_95) -> tuple[float, float] | None:
    """The 95% Wilson interval of a share of independent cases."""
    if total == 0:
        return None
    share, spread = passes / total, z**2 / total
    centre = (share + spread / 2) / (1 + spread)
    half = sqrt(spread * (share * (1 - share) + spread / 4)) / (1 + spread)
    return max(0.0, min(centre - half, share)), min(1.0, max(centre + half, share))


def student(z: float, freedom: float) -> float:
    """The value of Student's t that is as unlikely as `z` (Wallace's approximation)."""
    return sqrt(
        freedom * expm1(min(700, (z * (8 * freedom + 3) / (8 * freedom + 1)) ** 2 / freedom))
    )


def widened(chance: float, inflation: float, freedom: float = inf) -> float:
    """The p-value of a test whose variance is really `inflation` times what it took it to be."""
    if inflation <= 1 or chance >= 0.5:
        return chance
    z = -_NORMAL.inv_cdf(max(chance, 1e-300)) / sqrt(inflation)
    if freedom < inf:  # the inverse of `student`
        z = (8 * freedom + 1) / (8 * freedom + 3) * sqrt(freedom * log1p(z**2 / freedom))
    return erfc(z / sqrt(2)) / 2


def too_few_groups(sizes: Sequence[int], by_case: float, alpha: float) -> bool:
    """Whether a test by group cannot clear a change that has the p-value `by_case` over cases."""
    size = group_size(sizes)
    return size > 1 and by_case <= (alpha if sum(sizes) / size < FEWEST_GROUPS else _STARK)


def group_size(sizes: Sequence[int]) -> float:
    """The size of the group that a case is in, on average."""
    return sum(size**2 for size in sizes) / sum(sizes) if any(sizes) else 1.0


def design_effect(groups: Groups, z: float = _Z_95) -> float:
    """How many of these cases are worth one independent case. Their values span about 1.

    It errs towards a whole group where there are few groups, or few cases that differ.
    """
    size, cases = group_size(list(map(len, groups))), list(chain(*groups))
    if size == 1 or (number := len(cases) / size) < 2:
        return size
    mean = fmean(cases)
    squares = fsum((fsum(group) - mean * len(group)) ** 2 for group in groups)
    together = squares * number / (number - 1)
    apart = fsum((value - mean) ** 2 for value in cases)
    effect = (together + size) / (apart + 1) * (student(z, number - 1) / z) ** 2
    return min(size, max(1.0, effect))


def correlation(groups: Groups) -> float:
    """How alike the cases of a group are, from 0 to 1. It is 1 if no cases share a group."""
    size = group_size(list(map(len, groups)))
    return (design_effect(groups) - 1) / (size - 1) if size > 1 else 1.0


def share_interval(groups: Groups, z: float = _Z_95) -> tuple[float, float] | None:
    """The 95% interval of the mean of results from 0 to 1, such as a pass rate."""
    effect = design_effect(groups, z)
    return wilson(fsum(chain(*groups)) / effect, sum(map(len, groups)) / effect, z)


def difference_interval(groups: Groups, z: float = _Z_95) -> tuple[float, float]:
    """The 95% interval of the mean of paired differences from -1 to 1 (Bonett and Price)."""
    effect, cases = design_effect(groups, z), list(chain(*groups))
    size = len(cases) / effect + 2  # with one more case at each end
    mean = fsum(cases) / effect / size
    square = (fsum(value**2 for value in cases) / effect + 2) / size
    half = z * sqrt((square - mean**2) / size)
    return max(-1.0, mean - half), min(1.0, mean + half)


def resampling_tail(sizes: Sequence[int]) -> float:
    """The share of resamples beyond each end of a 95% interval. Few groups vary too little."""
    if (size := group_size(sizes)) == 1:
        return 0.025
    number = max(2, sum(sizes) / size)
    return _NORMAL.cdf(-student(_Z_95, number - 1) * sqrt(number / (number - 1)))


def sign_flip_p(sums: Iterable[float]) -> float:
    """The chance of so large a total, if each group's summed difference could have either sign.

    With differences of 1 and -1, this is the sign test. Double the smaller side's for two sides.
    """
    moved = [each for each in sums if abs(each) > 1e-12]
    sizes = {abs(each) for each in moved}
    if len(sizes) <= 1:
        return min(1.0, binomial_at_most(sum(each < 0 for each in moved), len(moved), 0.5))
    if len(moved) > _MOST_FLIPPED:
        return _NORMAL.cdf((min(sizes) - fsum(moved)) / hypot(*moved))
    # Sizes are rounded to whole steps. That does not depend on the signs, so the test stays exact.
    step = (
        1
        if all(size % 1 == 0 and size <= _FLIP_STEPS for size in sizes)
        else max(sizes) / _FLIP_STEPS
    )
    chances, observed = [1.0], 0
    for each in moved:
        padding = [0.0] * max(1, round(abs(each) / step))
        chances = [(a + b) / 2 for a, b in zip(chances + padding, padding + chances, strict=True)]
        observed += len(padding) * (each > 0)
    return min(1.0, fsum(chances[observed:]))


def unpaired_interval(before: Groups, now: Groups) -> tuple[float, float]:
    """The 95% interval of a change in a share, between different cases (Newcombe)."""
    old, new = fmean(chain(*before)), fmean(chain(*now))
    (old_low, old_high), (low, high) = (share_interval(x) or (0.0, 1.0) for x in (before, now))
    change = new - old
    return change - hypot(new - low, old_high - old), change + hypot(high - new, old - old_low)


def pass_hat_k(cases: Sequence[Tally], k: int) -> float:
    """The chance that all of k attempts pass, averaged over cases."""
    return sum(comb(case.passes, k) / comb(case.attempts, k) for case in cases) / len(cases)


def pass_at_k(cases: Sequence[Tally], k: int) -> float:
    """The chance that at least one of k attempts passes, averaged over cases."""
    return 1 - sum(comb(case.misses, k) / comb(case.attempts, k) for case in cases) / len(cases)


def worse_by_chance(pairs: Iterable[tuple[Tally, Tally]]) -> float:
    """The chance of this many misses now, or more, if nothing changed from `before` to `now`.

    Each `(before, now)` is one case, whose misses could as well have fallen on any of its
    attempts. For one case this is Fisher's test; for several, a stratified permutation test.
    """
    # Most cases have no miss, and add nothing.
    return _worse_by_chance(*(pair for pair in pairs if pair[0].misses or pair[1].misses))


@lru_cache(maxsize=64)  # the gate asks again after each round of extra attempts
def _worse_by_chance(*pairs: tuple[Tally, Tally]) -> float:
    observed, spreads = 0, []
    for before, now in pairs:
        weight = miss_weight(before, now)
        observed += weight * now.misses
        spreads.append({weight * n: share for n, share in _misses_now(before, now).items()})
    return _sum_reaches(observed, spreads)


def worse_by_group(groups: Iterable[tuple[Sequence[int], Sequence[int]]]) -> float:
    """The same, where each `(before, now)` has a group's misses in each run or round.

    Any of a group's runs could as well have been the ones `now`.
    """
    observed, spreads = 0, []
    for before, now in groups:
        observed += sum(now)
        # For each number of runs, in how many ways so many have each total.
        ways = [Counter({0: 1}), *(Counter[int]() for _ in now)]
        for misses in (*before, *now):
            for taken in range(len(now), 0, -1):
                ways[taken].update({total + misses: n for total, n in ways[taken - 1].items()})
        every = ways[-1].total()
        spreads.append({total: n / every for total, n in ways[-1].items()})
    return _sum_reaches(observed, spreads)


def _sum_reaches(observed: int, spreads: Iterable[Mapping[int, float]]) -> float:
    """The chance that independent numbers, each with its distribution, add up to so much."""
    chances = {0: 1.0}
    for spread in spreads:
        combined: dict[int, float] = {}
        for so_far, chance in chances.items():
            if chance > _NEGLIGIBLE:  # keeps thousands of cases quick
                for more, share in spread.items():
                    combined[so_far + more] = combined.get(so_far + more, 0.0) + chance * share
        chances = combined
    return min(1.0, sum(chance for total, chance in chances.items() if total >= observed))


def fisher(before: Tally, now: Tally) -> float:
    """`worse_by_chance` for one pair, in logarithms, which stays quick for many thousand cases."""
    misses, passes = before.misses + now.misses, before.passes + now.passes
    ways = _log_comb(misses + passes, now.attempts)
    chances = (
        exp(_log_comb(misses, drawn) + _log_comb(passes, now.attempts - drawn) - ways)
        for drawn in range(now.misses, min(misses, now.attempts) + 1)
    )
    return min(1.0, sum(chances))


def _log_comb(total: int, chosen: int) -> float:
    return lgamma(total + 1) - lgamma(chosen + 1) - lgamma(total - chosen + 1)


def miss_weight(before: Tally, now: Tally) -> int:
    """A steady case's miss counts more. Only totals set the weight, so the test stays exact."""
    steady = max(now.attempts, (before.attempts + now.attempts) / 10)
    return 3 if before.misses + now.misses <= steady else 1


def _misses_now(before: Tally, now: Tally) -> dict[int, float]:
    """The hypergeometric distribution of the misses that fall on `now`."""
    misses, passes = before.misses + now.misses, before.passes + now.passes
    ways = comb(misses + passes, now.attempts)
    return {
        drawn: comb(misses, drawn) * comb(passes, now.attempts - drawn) / ways
        for drawn in range(max(0, now.attempts - passes), min(misses, now.attempts) + 1)
    }
