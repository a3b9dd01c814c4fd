import random
from statistics import fmean

from benchmarks.preferences import Labeller, lenient, pair_of, win_rate


def test_labels_take_back_a_lenient_judges_winners_and_cover_the_truth():
    rng, found = random.Random(0), []
    for _ in range(150):
        said, truth = lenient(rng)
        labeller = Labeller(said, truth, rng)
        low, high = win_rate(labeller.lead()).interval
        by_judge = pair_of([[(each, 0)] for each in said]).decided
        found.append((by_judge, labeller.decides(), low <= (1 + fmean(truth)) / 2 <= high))
    by_judge, by_labels, covered = map(fmean, zip(*found, strict=True))
    assert (by_judge > 0.3, by_labels <= 0.05, covered >= 0.93) == (True, True, True)


def test_a_good_judge_narrows_the_interval_and_a_contrary_one_does_not_widen_it():
    truth = random.Random(0).choices([1, -1], k=200)
    good, none, contrary = (
        Labeller([sign * each for each in truth], truth, random.Random(1)).lead().margin
        for sign in (1, 0, -1)
    )
    assert 0 < good < none / 2 == contrary / 2
