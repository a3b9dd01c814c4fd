"""The arithmetic behind the gate. Every test here is exact and one-sided."""

from collections.abc import Iterable, Sequence
from math import comb, exp, hypot, lgamma, log, sqrt
from typing import NamedTuple

_Z_95 = 1.959964
_NEGLIGIBLE = 1e-18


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
    return sum(
        exp(_log_comb(trials, each) + each * log(chance) + (trials - each) * log(1 - chance))
        for each in range(hits + 1)
    )


def wilson(passes: float, total: int) -> tuple[float, float] | None:
    """The 95% Wilson interval of a share."""
    if total == 0:
        return None
    share, spread = passes / total, _Z_95**2 / total
    centre = (share + spread / 2) / (1 + spread)
    half = sqrt(spread * (share * (1 - share) + spread / 4)) / (1 + spread)
    return max(0.0, min(centre - half, share)), min(1.0, max(centre + half, share))


def paired_interval(fixed: int, broke: int, cases: int, z: float = _Z_95) -> tuple[float, float]:
    """The 95% interval of a change in the pass rate on the same cases (Bonett and Price)."""
    up, down = (fixed + 1) / (cases + 2), (broke + 1) / (cases + 2)
    half = z * sqrt((up + down - (up - down) ** 2) / (cases + 2))
    return max(-1.0, up - down - half), min(1.0, up - down + half)


def unpaired_interval(before: Tally, now: Tally) -> tuple[float, float]:
    """The same on different cases (Newcombe)."""
    old, new = before.passes / before.attempts, now.passes / now.attempts
    (old_low, old_high), (low, high) = (wilson(*each) or (0.0, 1.0) for each in (before, now))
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
    observed = 0
    chances = {0: 1.0}
    for before, now in pairs:
        if not (before.misses + now.misses):  # most cases, and they add nothing
            continue
        weight = _weight(before, now)
        observed += weight * now.misses
        spread = {weight * misses: share for misses, share in _misses_now(before, now).items()}
        combined: dict[int, float] = {}
        for so_far, chance in chances.items():
            if chance > _NEGLIGIBLE:  # keeps thousands of cases quick
                for more, share in spread.items():
                    combined[so_far + more] = combined.get(so_far + more, 0.0) + chance * share
        chances = combined
    return min(1.0, sum(chance for misses, chance in chances.items() if misses >= observed))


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


def _weight(before: Tally, now: Tally) -> int:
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
