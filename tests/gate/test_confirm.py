from itertools import combinations

import pytest

from benchmarks.gate import measure
from evalflow import Allow
from evalflow.core.experiment import Fingerprints, FirstRuns
from evalflow.gate import trend
from evalflow.gate.policy import normal_runs
from evalflow.gate.statistics import Tally, wilson, worse_by_chance
from tests.support.gating import decide, gate_for, past, run_of, tried

STEADY = [past({"x": "P", "y": "P"})] * 10
UNEVEN = [past({"x": letter, "y": "P"}) for letter in "PFPFPFPFPF"]
LOOSE = {"a": Allow(miss=99)}


def outcome(first, extra, history, **limits):
    run = run_of({"x": tried("x", first, extra), "y": "P"})
    gate = gate_for(run, history=history, **{"confirm": 5} | limits)
    return gate.reruns(run), gate.decide(run)


def test_fisher_agrees_with_counting_every_arrangement():
    before, now = Tally(5, 6), Tally(1, 4)
    arrangements = list(combinations(range(10), before.misses + now.misses))
    as_bad = [each for each in arrangements if sum(at >= 6 for at in each) >= now.misses]
    assert worse_by_chance([(before, now)]) == pytest.approx(len(as_bad) / len(arrangements))


def test_wilson():
    assert wilson(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert wilson(0, 0) is None


def test_a_drop_is_run_again_until_it_is_significant():
    assert outcome("F", "F", STEADY)[0] == {"x": ["a"]}
    due, verdict = outcome("F", "F F", STEADY)
    assert not due
    assert verdict.scorers["a"].broke == ["x"]
    assert verdict.evidence[0].p_value == pytest.approx(1 / 286)


def test_a_drop_that_passes_again_is_flaky_and_no_miss():
    due, verdict = outcome("F", "P", STEADY)
    assert (due, verdict.passed, verdict.scorers["a"].flaky) == ({}, True, ["x"])
    assert verdict.pass_rate == 0.5


def test_must_holds_for_a_flaky_case():
    cases = {"x": tried("x", "F", "P", must=["a"]), "y": "P"}
    assert not decide(cases, history=STEADY, confirm=5).passed


def test_an_uneven_case_runs_on_until_its_misses_cannot_be_chance():
    assert outcome("F", "F F F F F", UNEVEN)[0] == {"x": ["a"]}
    assert outcome("F", "F F F F F F F P", UNEVEN)[1].passed
    due, verdict = outcome("F", "F " * 11, UNEVEN, allow=LOOSE)
    assert (due, verdict.violations) == ({}, ["a: 1 dropped, 0 allowed"])


def test_a_case_that_seldom_passed_is_a_drop_after_60_misses_in_a_row():
    seldom = [past({"x": letter, "y": "P"}) for letter in "PFFFFFFFFP"]
    padding = {str(n): "P" for n in range(50)}
    for misses, due in ((59, {"x": ["a"]}), (60, {})):
        run = run_of({"x": tried("x", "F", "F " * misses)} | padding)
        gate = gate_for(run, history=seldom, confirm=5, allow=LOOSE)
        assert (gate.reruns(run), gate.decide(run).exit_code) == (due, 1)


def test_with_little_history_a_drop_counts_when_every_extra_attempt_fails():
    assert outcome("F", "F F F F", STEADY[:1])[0]
    verdict = outcome("F", "F F F F F", STEADY[:1], allow=LOOSE)[1]
    assert (verdict.exit_code, verdict.evidence[0].p_value) == (1, None)


@pytest.mark.parametrize(("extra", "code"), [("C C C C C", 1), ("S S S S S", 1), ("E E E E E", 3)])
def test_extra_attempts_without_a_result_clear_nothing(extra, code):
    assert outcome("F", extra, UNEVEN, allow=LOOSE)[1].exit_code == code


def test_a_scorers_fault_or_an_outage_is_not_run_again():
    assert not outcome("E", "", STEADY)[0]
    run = run_of({"x": "C", "y": "C"})
    assert not gate_for(run, history=STEADY, confirm=5).reruns(run)


def test_a_case_that_flaked_last_night_can_still_drop():
    flaked = past({"x": tried("x", "F", "P"), "y": "P"}, history=STEADY, confirm=5)
    verdict = outcome("F", "F F F F F", [flaked, *STEADY], allow=LOOSE)[1]
    assert verdict.scorers["a"].broke == ["x"]


def test_history_is_of_green_runs_since_the_last_approval():
    red, partial = past({"x": "F"}, passed=False), past({"x": "F"}, complete=False)
    approved = past({"x": "F"}, passed=False, approved=True)
    assert normal_runs([red, partial, *STEADY, *STEADY]) == STEADY
    assert normal_runs([STEADY[0], approved, *STEADY]) == [STEADY[0], approved]


def test_history_of_an_edited_case_does_not_count():
    history = [past({"x": "P", "y": "P"}, fingerprints=Fingerprints(cases={"x": "old"}))] * 10
    verdict = outcome("F", "P", history, fingerprints=Fingerprints(cases={"x": "new"}))[1]
    assert verdict.evidence[0].history_attempts == 1  # that of the baseline


@pytest.mark.parametrize(("flakes", "kinds"), [(2, []), (8, ["decline"])])
def test_many_small_drops_are_a_decline(flakes, kinds):
    history = [past({str(n): "P" for n in range(50)})] * 10
    cases = {str(n): tried(str(n), "F", "P") if n < flakes else "P" for n in range(50)}
    assert [each.kind for each in decide(cases, history=history, confirm=9).breaches] == kinds


def test_trend():
    nights = zip("FFPPP", "PFPFP", "FFFFF", strict=True)
    history = [past({"x": x, "y": y, "z": z}, run_id=str(n)) for n, (x, y, z) in enumerate(nights)]
    found = trend([past({"x": "P"}, complete=False), *history])
    assert [(f.case, f.run_id, f.runs, f.ever_passed) for f in found.failing] == [
        ("x", "1", 2, True),
        ("z", "4", 5, False),
    ]
    assert [(f.case, f.flips) for f in found.flakiest] == [("y", 4)]


@pytest.mark.slow
def test_the_simulation_tells_the_gates_apart():
    results, _ = measure(trials=3)
    assert results["confirm=10", "one steady case broken"] == 1
    assert results["confirm=10", "unchanged"] < 0.5 < results["plain drop gate", "unchanged"]


def steady(cases=20, **settings):
    return past({str(n): "P" for n in range(cases)}, **settings)


def fallen(first="F", extra="P", cases=20, down=13):
    return {str(n): tried(str(n), first, extra) if n < down else "P" for n in range(cases)}


def kinds(verdict):
    return [breach.kind for breach in verdict.breaches]


def test_with_no_history_the_baseline_is_the_history():
    verdict = decide(fallen(), baseline=steady(), confirm=10)
    assert kinds(verdict) == ["decline"]
    assert "only the baseline" in verdict.sensitivity and "6 or more cases" in verdict.sensitivity
    assert "too little history" in decide(fallen(down=1), baseline=steady(), confirm=10).warnings[0]


def test_editing_the_scorer_does_not_hide_a_fall():
    history = [steady(fingerprints=Fingerprints(scorers={"a": "old"}))] * 10
    edited = Fingerprints(scorers={"a": "new"})
    assert kinds(decide(fallen(), history=history, fingerprints=edited, confirm=10)) == ["decline"]


def test_a_case_that_crashes_often_is_not_cleared_by_one_pass():
    history, size = [steady(100)] * 10, {"cases": 100, "down": 1}
    run = run_of(fallen("C", "P", **size))
    assert gate_for(run, history=history, confirm=5).reruns(run) == {"0": []}
    assert decide(fallen("C", "P P P P P", **size), history=history, confirm=5).passed
    verdict = decide(fallen("C", "P C P C", **size), history=history, confirm=5)
    assert kinds(verdict) == ["drop"]
    assert "crashed 3 times" in verdict.evidence[0].explanation


def settled(first, later, **settings):
    """The verdict and the number of extra attempts. `later(case, number)` gives each one."""
    extra = {case: [] for case in first}
    while True:
        run = [tried(case, first[case], " ".join(extra[case])) for case in first]
        gate = gate_for(run, **{"confirm": 10, "allow": LOOSE} | settings)
        if not (due := gate.reruns(run)):
            return gate.decide(run), sum(map(len, extra.values()))
        for case in due:
            extra[case].append(later(int(case), len(extra[case])))


@pytest.mark.parametrize("letter", "FC")
def test_too_few_misses_for_a_test_make_every_case_run_again(letter):
    first = {str(n): letter if n < 2 else "P" for n in range(12)}
    worse, _ = settled(first, lambda n, k: "P" if (n + k) % 2 else letter, baseline=steady(12))
    assert (worse.exit_code, set(kinds(worse))) == (1, {"decline"})
    unlucky, calls = settled(first, lambda n, k: "P", baseline=steady(12))
    assert (unlucky.passed, 12 <= calls <= 100) == (True, True)


def test_a_question_that_is_left_open_is_no_pass():
    assert decide(fallen(cases=12, down=2), baseline=steady(12), confirm=10).exit_code == 3


def test_with_enough_cases_a_few_misses_cost_one_attempt_each():
    first = {str(n): "F" if n < 3 else "P" for n in range(100)}
    verdict, calls = settled(first, lambda n, k: "P", history=[steady(100)] * 10)
    assert (verdict.passed, calls) == (True, 3)


def test_a_run_that_fails_anyway_pays_for_no_further_round():
    first = {str(n): "F" if n < 2 else "P" for n in range(12)}
    verdict, calls = settled(first, lambda n, k: "P", baseline=steady(12), threshold=0.9)
    assert (verdict.violations, calls) == (["pass rate: 10 of 12 is under 90%"], 2)


@pytest.mark.parametrize(
    ("first", "extra", "declined"),
    [("T", "P", False), ("T", "T T P P P", False), ("T", "T P P T P", True), ("C", "P", True)],
)
def test_only_transient_errors_that_are_over_are_an_outage(first, extra, declined):
    verdict = decide(fallen(first, extra), history=[steady()] * 10, confirm=5)
    assert ("decline" in kinds(verdict), bool(verdict.scorers["a"].excused)) == (
        declined,
        not declined,
    )


def test_an_outage_excuses_no_fault_of_the_harness():
    cases = fallen("T", "P")
    cases[list(cases)[-1]] = "TH"
    limits = {"confirm": 5, "allow": LOOSE}
    assert decide(cases, history=[steady()] * 10, **limits).exit_code == 3


def test_an_outage_does_not_become_part_of_what_is_normal():
    history = [steady()] * 9
    outage = past(fallen("T", "P"), history=history, confirm=5)
    verdict = decide(fallen(down=1), history=[outage, *history], confirm=5)
    assert (verdict.evidence[0].history_passes, verdict.evidence[0].history_attempts) == (9, 9)


def test_a_case_that_was_mended_last_night_is_not_taken_for_flaky():
    history = [past({"x": letter, "y": "P"}) for letter in "PFFFFFFFFF"]
    assert outcome("F", "F F F F F", history, allow=LOOSE)[1].scorers["a"].broke == ["x"]


@pytest.mark.parametrize(("tonight", "expected"), [(4, ["decline"]), (0, [])])
def test_a_drift_is_measured_from_the_first_runs_while_it_lasts(tonight, expected):
    def night(number, misses):
        return {str(n): "F" if (n + number * 4) % 40 < misses else "P" for n in range(40)}

    origin = {str(n): {"a": FirstRuns(10, 10, 30)} for n in range(40)}
    history = [past(night(n, 4)).model_copy(update={"origin": origin}) for n in range(1, 11)]
    cases = {name: tried(name, s, "P" * (s == "F")) for name, s in night(0, tonight).items()}
    verdict = decide(cases, history=history, confirm=5, allow=LOOSE)
    assert kinds(verdict) == expected
    assert all("drifted down" in text for text in verdict.violations)


def test_a_break_that_was_fixed_is_an_episode_and_not_flakiness():
    found = trend([past({"x": letter}) for letter in "PPFFP"])
    assert (found.flakiest, [each.runs for each in found.episodes]) == ([], [2])


def test_one_case_that_keeps_crashing_within_the_allowance_does_not_hide_the_others():
    steady = {str(n): "P" for n in range(20)}
    cases = steady | {str(n): tried(str(n), "C", "P P P P P") for n in range(3)}
    cases["3"] = tried("3", "C", "P C C C C")
    settings = {"history": [past(steady)] * 10, "confirm": 5, "allow": {"a": Allow(error=1)}}
    [violation] = decide(cases, **settings).violations
    assert violation.startswith("the subject crashed on 4 of 20 calls")


def test_five_cases_are_enough_to_run_again_for_a_decline():
    steady = dict.fromkeys("vwxyz", "P")
    run = run_of(steady | {name: tried(name, "F", "P") for name in "xyz"})
    assert list(gate_for(run, history=[past(steady)], confirm=5).reruns(run)) == ["v", "w"]
