"""The search alone, on simulated calls."""

import random

import pytest

from evalflow.studies.bisect.search import Search, usual_limit

CASES = [f"case {n}" for n in range(20)]


def search(passes, candidates=16, cases=CASES, cannot_run=()):
    """`passes(candidate, number of the case)` gives a result, or results by scorer."""
    found, calls = Search(candidates, cases), 0
    for step in found.steps():
        for probe in step:
            if probe.candidate in cannot_run:
                found.passed_over.add(probe.candidate)
                continue
            for case in probe.cases:
                calls += 1
                result = passes(probe.candidate, int(case.split()[1]))
                found.record(
                    probe.candidate, case, result if isinstance(result, dict) else {"s": result}
                )
        assert calls <= usual_limit(len(cases))
    return found


def breaks(found):
    return [(each.before, each.after, sorted(each.checks)) for each in found.breaks]


@pytest.mark.parametrize(("candidates", "culprit"), [(2, 1), (3, 1), (16, 15), (1000, 617)])
def test_one_broken_case_is_enough(candidates, culprit):
    found = search(lambda at, case: case != 3 or at < culprit, candidates)
    assert breaks(found) == [(culprit - 1, culprit, ["case 3"])]
    assert found.breaks[0].probability >= 0.95


def test_flaky_cases_neither_hide_a_fault_nor_make_one():
    def blamed(seed, culprit):
        draw = random.Random(seed).random
        found = search(
            lambda at, case: draw() < (0.5 if case > 2 else 0.05 if at >= culprit else 0.9)
        )
        return [each.after for each in found.breaks]

    assert sum(blamed(seed, 6) == [6] for seed in range(40)) >= 36
    assert sum(blamed(seed, 99) == [] for seed in range(40)) >= 38


def test_cases_that_were_fixed_are_not_taken_for_broken():
    def blamed(seed):
        draw = random.Random(seed).random
        rates = [(11, 0.95, 0.3), (4, 0.05, 0.9), (4, 0.05, 0.9), (0, 1, 1)]
        found = search(lambda at, n: draw() < rates[n][1 + (at >= rates[n][0])], cases=CASES[:4])
        return breaks(found)

    assert sum(blamed(seed) == [(10, 11, ["case 0"])] for seed in range(40)) >= 38


@pytest.mark.parametrize(
    ("first", "second"), [({0}, {1, 2, 3}), ({0, 1, 2}, {3}), ({0, 1}, {2, 3})]
)
def test_two_faults_are_each_named_with_their_cases(first, second):
    found = search(lambda at, case: at < (4 if case in first else 11 if case in second else 99))
    names = [[f"case {n}" for n in sorted(each)] for each in (first, second)]
    assert breaks(found) == [(3, 4, names[0]), (10, 11, names[1])]
    assert not found.unexplained


def test_a_candidate_that_cannot_run_is_a_suspect_only_beside_the_break():
    def passes(at, case):
        return case > 0 or at < 10

    assert breaks(search(passes, cannot_run={7, 8})) == [(9, 10, ["case 0"])]
    assert breaks(search(passes, cannot_run={9, 10})) == [(8, 11, ["case 0"])]
    assert breaks(search(passes, cannot_run=range(1, 15))) == [(0, 15, ["case 0"])]


def test_a_drop_on_one_scorer_shows_though_another_always_fails():
    found = search(lambda at, case: {"hard": False, "easy": case > 0 or at < 5})
    assert [(each.after, each.checks) for each in found.breaks] == [(5, {"case 0": "easy"})]


def test_errors_are_no_evidence_of_a_break_nor_of_its_absence():
    found = search(lambda at, case: None if case == 2 and at >= 5 else True)
    assert (found.ends_differ, found.unjudged) == (False, ["case 2"])


def test_a_large_set_is_examined_only_until_it_shows_the_break():
    cases = [f"case {n}" for n in range(20_000)]
    found = search(lambda at, case: case % 50 > 0 or at < 9, cases=cases)
    assert [each.after for each in found.breaks] == [9]
    assert len(found.unexamined) >= 19_500
