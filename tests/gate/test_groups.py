"""Cases that are not independent, and nights that differ."""

import json
import random
from dataclasses import replace
from itertools import count, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import t

from benchmarks.error_rates import (
    CONFIRM,
    CONTEXT,
    NO_LIMIT,
    RESULTS,
    Team,
    cases_in,
    correlated,
)
from evalflow import Case, ConfigError, load_cases, metrics
from evalflow.gate.limits import PlannedMetric
from evalflow.gate.policy import Scope
from evalflow.gate.slices import find_slices
from evalflow.gate.statistics import (
    Tally,
    fisher,
    share_interval,
    sign_flip_p,
    student,
    wilson,
    worse_by_group,
)

NUMBERS = count()


def test_a_group_column_is_the_group_and_stays_in_metadata(tmp_path):
    (file := tmp_path / "cases.csv").write_text("input,Group\na,7\nb,7.0\nc,\n")
    cases = load_cases(file)
    assert [case.group for case in cases] == ["7", "7", None]
    assert cases[0].metadata == {"Group": "7"}
    assert Case(input="a", metadata={"group": 7}).group == "7"


@pytest.fixture
def run(evaluate, runner):
    rows = [
        {"input": n, "expected_output": n if n < 15 else -1, "group": n // 5, "doc": n // 10}
        for n in range(20)
    ]
    return lambda **given: runner(evaluate(rows, subject=lambda n: n, allow="any"), **given)


def test_group_by_chooses_the_groups_and_edits_no_case(run):
    usual, by_doc, off = run(), run(group_by="doc"), run(group_by="none")
    assert [each.groups for each in (usual, by_doc, off)] == [4, 2, None]
    assert usual.interval[0] < off.interval[0] and off.interval == wilson(15, 20)
    assert usual.experiment.fingerprints == off.experiment.fingerprints
    assert "15 of 20 cases in 4 groups passed" in usual.markdown()
    assert json.loads(usual.to_json())["cases"][5]["group"] == "1"
    with pytest.raises(ConfigError, match=r"no case has 'docs'.*'doc'"):
        run(group_by="docs")


def test_a_secret_in_a_group_is_not_stored(evaluate, runner, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", secret := "k3y-of-the-shop-0123456789")
    rows = [{"input": "a", "expected_output": "a", "group": f"user {secret}"}]
    report = runner(evaluate(rows, subject=str))
    assert report.cases[0].group.startswith("user ") and secret not in report.to_json()


@pytest.mark.parametrize("freedom", [2, 4, 9, 40])
def test_student_is_near_scipys(freedom):
    assert 1 <= student(1.959964, freedom) / t.ppf(0.975, freedom) + 1e-4 < 1.05


@settings(max_examples=30)
@given(st.lists(st.integers(-4, 4), max_size=8))
def test_the_sign_flip_test_counts_every_arrangement(sums):
    totals = [sum(each) for each in product(*([x, -x] for x in sums))]
    assert sign_flip_p(sums) == pytest.approx(sum(x >= sum(sums) for x in totals) / len(totals))


def test_a_group_of_one_case_gets_fishers_test():
    by_group = worse_by_group([([0, 0, 1, 0, 0], [1, 0, 1])])
    assert by_group == pytest.approx(fisher(Tally(4, 5), Tally(1, 3)))


def test_intervals_cover_the_rate_of_correlated_cases():
    rng = random.Random(0)
    runs = (correlated(rng, 40, 5, 0.7, 0.5) for _ in range(400))
    ends = (share_interval([run[at : at + 5] for at in range(0, 200, 5)]) for run in runs)
    assert 0.92 <= sum(low <= 0.7 <= high for low, high in ends) / 400 <= 0.98


def traffic(*nights, size=1):
    """The last night's verdict. Each night is a text with an x for each case that fails."""
    team = Team(NO_LIMIT, Scope(selection=["--sample", "1"], recorded=True))
    for night, each in zip(nights, size if isinstance(size, list) else [size] * 99, strict=False):
        cases = cases_in(len(night) // each, each, next(NUMBERS))
        verdict = team.run(cases, lambda night=night: [RESULTS[x != "x"] for x in night])
    return verdict


def failing(misses, rows=200):
    return "x" * misses + "." * (rows - misses)


def test_a_few_bad_sessions_are_no_fall():
    assert traffic(failing(10), failing(25)).exit_code == 1
    assert traffic(failing(10), failing(25), size=5).exit_code == 0
    assert traffic(failing(10), failing(70), size=5).exit_code == 1


def test_misses_in_many_groups_are_a_fall_after_a_perfect_night():
    assert traffic(failing(0), "x........." * 20, size=10).exit_code == 1


@pytest.mark.parametrize(("size", "why"), [(50, "too few groups"), ([1, 5], "has no groups")])
def test_a_fall_that_the_groups_cannot_test_has_no_verdict(size, why):
    verdict = traffic(failing(5), failing(20), size=size)
    assert (verdict.exit_code, verdict.inconclusive) == (3, False) and why in verdict.violations[0]


@settings(max_examples=15)
@given(st.integers(0, 10), st.permutations(range(60)), st.sampled_from([2, 5, 20]))
def test_more_misses_never_give_a_better_verdict(before, order, size):
    nights = ("".join(".x"[at in order[:n]] for at in range(60)) for n in range(0, 61, 6))
    codes = [traffic(failing(before, 60), night, size=size).exit_code for night in nights]
    assert codes == sorted(codes, key=[0, 3, 1].index) and codes[-1] != 0


def test_a_lucky_night_is_no_bar_after_five_green_ones():
    assert traffic(*map(failing, [40, 18, 38])).exit_code == 1
    assert traffic(*map(failing, [40, 30, 38, 26, 18, 38])).exit_code == 0
    assert traffic(*map(failing, [40, 30, 38, 26, 18, 90])).exit_code == 1


def test_an_improvement_is_not_taken_for_spread():
    assert traffic(*map(failing, [80, 78, 81, 79, 10, 11, 40])).exit_code == 1


def test_several_improvements_do_not_excuse_a_large_fall():
    assert traffic(*map(failing, [100, 76, 60, 20, 18, 16, 20, 18, 60])).exit_code == 1


def confirmed(groups, size, first, again, nights=10):
    """The verdict after clean nights, when so many cases miss at first and in each round."""
    team, cases = Team(CONFIRM), cases_in(groups, size)
    for _ in range(nights):
        team.run(cases, lambda: [RESULTS[True]] * len(cases))
    misses = iter([first, *map(again, range(99))])
    return team.run(cases, lambda: [RESULTS[x] for x in passes(next(misses), len(cases))])


def passes(missing, cases):
    return [n not in missing for n in range(cases)]


def test_one_document_that_slips_is_no_decline():
    assert confirmed(40, 1, range(5), lambda _: ()).exit_code == 1
    assert confirmed(8, 5, range(5), lambda _: ()).exit_code == 0
    assert confirmed(8, 5, range(0, 40, 8), lambda _: ()).exit_code == 1


def test_a_decline_in_a_few_of_many_groups_runs_again_before_it_is_cleared():
    def in_turns(n):
        return range(n % 2, 32, 2)

    assert confirmed(24, 8, in_turns(1), in_turns, nights=1).exit_code == 1
    assert confirmed(24, 8, in_turns(1), lambda _: (), nights=1).exit_code == 0


@pytest.mark.parametrize(("nights", "exit_code"), [(1, 3), (10, 1)])
def test_a_decline_in_one_large_group_is_never_green(nights, exit_code):
    verdict = confirmed(1, 40, range(0, 40, 2), lambda n: range(1 - n % 2, 40, 2), nights)
    assert verdict.exit_code == exit_code


def test_where_many_cases_vary_a_first_pass_may_have_been_luck():
    def verdict(flaky):
        team, cases = Team(CONFIRM), cases_in(8, 1)
        for misses in [[0]], [flaky], [[0]] * 15:  # in each night's first rounds
            rounds = iter(misses + [()] * 99)
            found = team.run(cases, lambda r=rounds: [RESULTS[x] for x in passes(next(r), 8)])
        return found

    assert (verdict(flaky=[1]).exit_code, verdict(flaky=[1, 2, 3]).exit_code) == (1, 0)


@pytest.fixture
def timed(monkeypatch):
    monkeypatch.setattr("evalflow.gate.metrics._RESAMPLES", (1, 1))

    def run(*speeds, slow_cases=0):
        cases, metric = cases_in(20, 1), metrics.latency(90, max_rise="10%")
        planned = PlannedMetric(metric, {case.name for case in cases}, CONTEXT)
        team = Team(replace(NO_LIMIT, metrics={"p90": planned}))
        for night, speed in enumerate(speeds, 1):
            slow = slow_cases * (night == len(speeds))
            times = [speed * (3 if n < slow else 1) for n in range(20)]
            attempts = [RESULTS[True].model_copy(update={"seconds": x}) for x in times]
            verdict = team.run(cases, lambda attempts=attempts: attempts)
        return verdict

    return run


def test_a_slow_night_passes_only_where_nights_differ(timed):
    uneven = (1, 0.95, 1.03, 0.97, 0.88)
    slow = timed(*uneven, 1.15)
    assert slow.passed and "differ that much in speed" in slow.warnings[0]
    assert slow.metrics["p90"].stored.held.value == 0.88
    assert timed(*uneven[1:], 1.15).exit_code == 1
    assert timed(*[1] * 5, 1.15).exit_code == 1
    assert timed(*uneven, 2).exit_code == 1
    assert timed(*uneven, 1, slow_cases=3).exit_code == 1


def test_several_speed_ups_do_not_excuse_a_slow_run(timed):
    assert timed(3.3, 2, 1.8, 1, 1, 1, 2).exit_code == 1


def test_a_creep_is_not_taken_for_spread(timed):
    assert timed(1, 1.02, 1.04, 1.06, 1.08, 1.099, 1.12).exit_code == 1


def test_a_metrics_interval_counts_groups():
    def width(groups, size, metric):
        cases = cases_in(groups, size)
        planned = PlannedMetric(metric, {case.name for case in cases}, CONTEXT)
        team = Team(replace(NO_LIMIT, metrics={"m": planned}))
        verdict = team.run(cases, lambda: [RESULTS[n < 30] for n in range(60)])
        low, high = verdict.metrics["m"].interval
        return high - low

    for metric in metrics.pass_rate(), metrics.mean("good"):
        assert width(12, 5, metric) > 1.8 * width(60, 1, metric)


def test_a_few_bad_documents_are_no_slice():
    def slices(size, topic):
        cases = [
            c.model_copy(update={"category": topic(c.input)}) for c in cases_in(200 // size, size)
        ]
        verdict = Team(NO_LIMIT).run(cases, lambda: [RESULTS[n >= 20] for n in range(200)])
        return [each.title for each in find_slices(verdict)]

    assert slices(1, lambda n: "ab"[n >= 100]) == ["category=a"]
    assert slices(10, lambda n: "ab"[n >= 100]) == []


@pytest.mark.parametrize("groups", [1, 2])
def test_a_fall_in_a_metric_that_comes_and_goes_is_not_cleared_by_large_groups(groups):
    cases = cases_in(groups, 40 // groups)
    planned = PlannedMetric(metrics.pass_rate(max_fall=0.15), {c.name for c in cases}, CONTEXT)
    team = Team(replace(NO_LIMIT, metrics={"m": planned}))
    team.run(cases, lambda: [RESULTS[True]] * 40)
    misses = (range(n % 4, 40, 4) for n in count())
    verdict = team.run(cases, lambda: [RESULTS[x] for x in passes(next(misses), 40)])
    assert not verdict.passed
