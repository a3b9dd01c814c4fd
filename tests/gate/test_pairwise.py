import math
import random
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

from evalflow.gate.pairwise import (
    ALPHA,
    WORST,
    PairwiseTests,
    Scale,
    anytime_p,
    holm,
)
from evalflow.gate.sequential import shuffled

counts = st.integers(0, 40) | st.integers(0, 400)


def played(rows, names="ab", *, stop_early=False, finished=True):
    contest = PairwiseTests(list(names), stop_early=stop_early)
    for row in rows:
        contest.add(dict(zip(names, row, strict=True)))
    return contest.pairs(finished=finished)


def duel(wins, losses, ties=0):
    return [(True, False)] * wins + [(False, True)] * losses + [(True, True)] * ties


@given(counts, counts)
def test_the_exact_test_is_mcnemars(wins, losses):
    theirs = mcnemar([[0, wins], [losses, 0]], exact=True).pvalue
    assert played(duel(wins, losses))[0].p == pytest.approx(theirs, rel=1e-8, abs=1e-200)


@given(st.lists(st.floats(0, 0.07) | st.floats(0, 1), min_size=1, max_size=15))
def test_the_correction_is_holms(p_values):
    with mock.patch("gc.collect"):  # statsmodels collects garbage on each call, which is slow
        assert holm(p_values) == list(multipletests(p_values, ALPHA, "holm")[0])


@given(st.integers(0, 300), st.integers(1, 300))
def test_the_anytime_test_is_a_likelihood_ratio(wins, losses):
    total = wins + losses
    ratio = stats.binom.pmf(wins, total, 0.5) / stats.betabinom.pmf(wins, total, 3, 3)
    assert anytime_p(wins, losses) == pytest.approx(min(1, ratio), rel=1e-8)


def test_looking_after_every_case_keeps_the_level():
    """Exactly, over every way in which equal variants can differ on 300 cases."""
    undecided = {0: 1.0}
    for total in range(1, 301):
        after = {}
        for wins in range(total + 1):
            if anytime_p(wins, total - wins) > ALPHA:
                after[wins] = (undecided.get(wins, 0) + undecided.get(wins - 1, 0)) / 2
        undecided = after
    assert 0.01 < 1 - sum(undecided.values()) <= ALPHA


@pytest.mark.parametrize(("win", "loss"), [(0.1, 0.1), (0.2, 0.05), (0.02, 0.01), (0.45, 0.3)])
def test_the_interval_holds_the_true_difference(win, loss):
    cases, held = 30, 0.0
    for wins in range(cases + 1):
        for losses in range(cases + 1 - wins):
            ties = cases - wins - losses
            low, high = played(duel(wins, losses, ties))[0].interval
            chance = math.comb(cases, wins) * math.comb(cases - wins, losses)
            chance *= win**wins * loss**losses * (1 - win - loss) ** ties
            held += chance * (low <= win - loss <= high)
    assert held >= 0.945


@given(st.integers(0, 30), st.integers(0, 30), st.integers(1, 50), st.booleans())
def test_the_interval_agrees_with_the_decision(wins, losses, ties, stop_early):
    [pair] = played(duel(wins, losses, ties), stop_early=stop_early)
    low, high = pair.interval
    assert -1 <= low <= pair.difference <= high <= 1
    assert {"a": low >= 0, "b": high <= 0, None: low <= 0 <= high}[pair.winner]
    assert pair.decided == (pair.p <= ALPHA)


@given(st.integers(0, 25), st.integers(0, 8), st.randoms(use_true_random=False))
def test_errors_never_make_a_claim_that_the_hidden_results_would_not(wins, losses, rng):
    rows = duel(wins, losses, 10) + [(False, False)] * 10
    hidden = [[None if rng.random() < 0.1 else each for each in row] for row in rows]
    [truth], [seen] = played(rows), played(hidden)
    assert seen.winner in (None, truth.winner)
    assert seen.p >= truth.p - 1e-12
    assert seen.decided or seen.hidden_by_errors or not truth.decided


def test_errors_on_the_hard_cases_do_not_make_a_winner():
    [pair] = played(duel(8, 0, 20) + [(None, True)] * 8)
    assert (pair.decided, pair.hidden_by_errors) == (False, True)
    assert played(duel(20, 0, 20) + [(None, True)] * 2)[0].winner == "a"


def test_an_unfinished_comparison_decides_only_with_stop_early():
    assert not played(duel(30, 0), finished=False)[0].decided
    assert played(duel(30, 0), finished=False, stop_early=True)[0].winner == "a"


def test_the_last_look_decides_what_the_way_there_could_not():
    rows = [(True, False), (True, False), (False, True)] * 19
    assert not played(rows, stop_early=True, finished=False)[0].decided
    assert played(rows, stop_early=True)[0].winner == "a"


def test_a_winner_inherits_the_wins_of_those_it_beats():
    rows = [(False, True, False), (True, True, False)] * 8 + [(True, False, False)] * 60
    ab, ac, bc = played(rows, "abc", stop_early=True)
    assert (ab.winner, ac.winner, bc.winner) == ("a", "a", "b")
    assert (ac.inferred, ac.cases) == (True, bc.cases)


@pytest.mark.parametrize(("wins", "losses", "cases"), [(8, 4, 100), (30, 20, 200), (3, 1, 20)])
def test_the_cases_that_it_asks_for_decide_four_times_in_five(wins, losses, cases):
    ties, rng = cases - wins - losses, random.Random(0)
    size = cases + played(duel(wins, losses, ties))[0].more_cases
    weights = [wins, losses, ties]
    draws = (rng.choices("wlt", weights, k=size) for _ in range(300))
    decided = [played(duel(draw.count("w"), draw.count("l")))[0].decided for draw in draws]
    assert 0.72 <= sum(decided) / len(decided) <= 0.88
    assert played(duel(wins, wins, ties))[0].more_cases is None


def test_the_order_depends_on_the_seed_and_the_names_alone():
    names = [f"case {n}" for n in range(50)]
    assert shuffled(names, 1) == shuffled(names[::-1], 1) != shuffled(names, 2)
    assert sorted(shuffled(names, 1)) == sorted(names)


def in_groups(groups, scale=None):
    contest = PairwiseTests("ab", stop_early=False, scale=scale)
    for group in groups:
        contest.add(*({"a": a, "b": b} for a, b in group))
    return contest.pairs(finished=True)[0]


def test_scores_get_the_permutation_test_of_their_groups_sums():
    groups = [[(5, 1), (2, 3)], [(4, 2)], [(1, 2)], [(5, 4), (3, 1)], [(4, 3)], [(5, 1)], [(3, 3)]]
    sums = [sum(a - b for a, b in group) for group in groups]
    theirs = stats.permutation_test([sums], sum, permutation_type="samples", vectorized=False)
    pair = in_groups(groups)
    assert (pair.p, pair.difference) == pytest.approx((theirs.pvalue, 12 / 9))


@pytest.mark.parametrize("sign", [1, -1])
def test_a_crash_is_worse_than_any_result_on_a_scale_with_no_ends(sign):
    pair = in_groups([[(WORST, sign * 7)]] * 6, Scale(0, 0))
    assert (pair.winner, pair.losses) == ("b", 6)


def test_a_run_of_small_wins_does_not_stop_early_where_a_loss_could_be_large():
    assert played([(1, 0)] * 12, stop_early=True, finished=False)[0].decided
    assert not played([(5, 4)] * 12, stop_early=True, finished=False)[0].decided
