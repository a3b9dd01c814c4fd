"""A test that may be looked at after every case: how many of a fixed set of cases are hits?

The cases are drawn at random, without replacement. Before each draw the test bets on a hit, at a
price that is fair if the set has only so many hits. Its winnings then reach 1 / alpha with a chance
of at most alpha, whenever it stops (Ville's inequality; Waudby-Smith and Ramdas, 2020). Predictions
only shape the bets, so bad ones cost cases and never validity. Nor does it assume that cases are
independent: only the order is random.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping
from hashlib import sha256
from math import inf, log, log1p, sqrt
from typing import NamedTuple

# A prediction counts for so many results, when it is updated with those of the cases like it.
_TRUST = 25


def shuffled(
    cases: Iterable[str], seed: int, weights: Mapping[str, float] | None = None
) -> list[str]:
    """A random order that depends on the names alone, so a resume finds it again.

    With `weights`, each case comes next with a chance in proportion to its weight.
    """

    def arrival(name: str) -> float:
        bits = int.from_bytes(sha256(f"order {seed} {name}".encode()).digest()[:6])
        return -log1p(-bits / 2**48) / (weights[name] if weights else 1)

    return sorted(cases, key=arrival)


class Prediction(NamedTuple):
    """What is known of a case before it is drawn."""

    chance: float
    """That it is a hit: more than 0 and less than 1."""
    weight: float
    """As it was given to `shuffled`."""


class _Bet(NamedTuple):
    payout: float
    """What it paid for the case that was drawn."""
    fixed_price: float
    price_per_hit: float
    """Its expected payout rises by this for each hit among the cases that were left."""
    hits_before: int

    def log_gain(self, hits: int) -> float:
        """Its return at the price that is fair if the whole set has so many hits."""
        price = self.fixed_price + self.price_per_hit * (hits - self.hits_before)
        return log(self.payout / price)


class MoreHitsThan:
    """Tests whether more than `bar` of the cases are hits. Add them in the order of `shuffled`.

    Args:
        bar: A number of cases.
        cases: The prediction for each case of the set.
        excess: The bets suit a set that has about so many hits more than the bar.
        alpha: The chance that it is ever `shown` wrongly.
    """

    def __init__(self, bar: int, cases: Iterable[Prediction], excess: float, alpha: float) -> None:
        self._bar, self._excess, self._goal = bar, excess, -log(alpha)
        self._left = Counter(cases)
        self._seen = {kind: (_TRUST * kind.chance, _TRUST) for kind in self._left}
        """By prediction, the hits and the cases so far, including those that it counts for."""
        self._bets: list[_Bet] = []
        self._hits, self._log_wealth = 0, 0.0

    @property
    def shown(self) -> bool:
        return self._hits > self._bar or self._log_wealth >= self._goal

    def cases_left(self) -> float:
        """How many more it takes to be `shown`, if the winnings keep their pace."""
        won = self._log_wealth
        return len(self._bets) * (self._goal - won) / won if won > 0 else inf

    def add(self, case: Prediction, hit: bool) -> None:
        bet = self._bet(case, hit)
        self._bets.append(bet)
        if self._hits <= self._bar:
            self._log_wealth += bet.log_gain(self._bar)
        hits, cases = self._seen[case]
        self._seen[case] = hits + hit, cases + 1
        self._left -= Counter([case])
        self._hits += hit

    def fewest_hits(self) -> int:
        """A lower bound on the hits in the whole set, wrong with a chance of at most alpha."""

        def is_plausible(hits: int) -> bool:
            return sum(bet.log_gain(hits) for bet in self._bets) < self._goal

        possible = range(self._hits, self._hits + self._left.total())
        return self._hits + bisect_left(possible, True, key=is_plausible)

    def _bet(self, drawn: Prediction, hit: bool) -> _Bet:
        """Bet on all the cases that are left. Only the payout depends on which one is drawn.

        A case pays a base, and for a hit `price / share` more, where `share` is its chance of being
        drawn. So every hit adds the same to the expected payout, wherever it is. The bases make the
        payout the likelihood ratio of the predictions to the nearest ones with fewer hits.
        """
        weight = sum(kind.weight * cases for kind, cases in self._left.items())
        left = [
            (cases, self._chance(kind), kind.weight / weight) for kind, cases in self._left.items()
        ]
        predicted = sum(cases * chance for cases, chance, _ in left)
        excess = min(self._excess, 0.9 * predicted)
        price = excess / sum(cases * chance * (1 - chance) / share for cases, chance, share in left)
        for _ in range(2):  # that first guess is too bold where the predictions are near 0 or 1
            nearest = sum(
                cases * chance / (_base(chance, price / share) + price / share)
                for cases, chance, share in left
            )
            price *= sqrt(excess / (predicted - nearest))
        bases = sum(cases * share * _base(chance, price / share) for cases, chance, share in left)
        bonus = price * weight / drawn.weight
        return _Bet(_base(self._chance(drawn), bonus) + bonus * hit, bases, price, self._hits)

    def _chance(self, kind: Prediction) -> float:
        hits, cases = self._seen[kind]
        return hits / cases


def _base(chance: float, bonus: float) -> float:
    """(1 - chance) / (1 - p), for the p at which chance / p is greater than that by `bonus`."""
    return (1 - bonus + sqrt((1 - bonus) ** 2 + 4 * bonus * (1 - chance))) / 2
