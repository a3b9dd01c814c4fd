import math
import random
from collections import Counter
from itertools import permutations

import pytest

from evalflow.gate.sequential import MoreHitsThan, Prediction, shuffled

KINDS = [Prediction(0.97, 0.4), Prediction(0.5, 0.6), Prediction(0.03, 0.2)]


@pytest.mark.parametrize("seed", range(4))
def test_over_every_order_it_is_wrong_at_most_as_often_as_stated(seed):
    """The exact chance, with the truth on the bar and predictions that are unrelated to it."""
    rng, alpha, wrong = random.Random(seed), 0.4, 0.0
    cases = [(rng.choice(KINDS), at < 3) for at in range(6)]
    for order in permutations(cases):
        weights = [kind.weight for kind, _ in order]
        chance = math.prod(weight / sum(weights[at:]) for at, weight in enumerate(weights))
        test = MoreHitsThan(3, [kind for kind, _ in cases], excess=1.5, alpha=alpha)
        for kind, hit in order:
            test.add(kind, hit)
            if test.shown:
                wrong += chance
                assert test.fewest_hits() > 3
                break
    assert 0 < wrong <= alpha


def test_after_the_last_case_the_bound_is_the_count():
    test = MoreHitsThan(2, KINDS * 2, excess=1, alpha=0.05)
    for kind, hit in zip(KINDS * 2, [True, False, False, True, True, False], strict=True):
        test.add(kind, hit)
    assert (test.shown, test.fewest_hits()) == (True, 3)


def test_a_case_comes_first_in_proportion_to_its_weight():
    weights = {"a": 1, "b": 3, "c": 6}
    firsts = Counter(shuffled("abc", seed, weights)[0] for seed in range(3000))
    assert [firsts[name] / 300 for name in weights] == pytest.approx([1, 3, 6], abs=0.25)
    assert shuffled("abc", 7, weights) == shuffled("cba", 7, weights)
