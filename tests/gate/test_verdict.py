import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalflow import Allow, ConfigError, by_category
from evalflow.core.experiment import Fingerprints
from tests.support.gating import decide, gate_for, past, run_of, tried


def test_errors_stay_in_the_denominator():
    verdict = decide(dict(zip("vwxyz", "PPEEE", strict=True)), threshold=0.9)
    summary = verdict.scorers["a"]
    assert (summary.pass_, summary.error, summary.mean) == (2, 3, 0.4)
    assert (verdict.pass_rate, verdict.passed) == (0.4, False)


def test_a_fix_does_not_offset_a_drop():
    baseline = past({"x": "P", "y": "F"})
    verdict = decide({"x": "F", "y": "P"}, baseline=baseline, allow={"a": Allow(miss=1)})
    assert (verdict.scorers["a"].broke, verdict.scorers["a"].fixed) == (["x"], ["y"])
    assert verdict.violations == ["a: 1 dropped, 0 allowed"]
    assert verdict.exit_code == 1


@pytest.mark.parametrize(
    ("cases", "limits", "code"),
    [
        ({"x": "P", "y": "S"}, {}, 0),
        ({"x": "P", "y": "F"}, {}, 1),
        ({"x": "P", "y": "U"}, {}, 1),
        ({"x": "P", "y": "C"}, {}, 1),
        ({"x": "P", "y": "F"}, {"allow": {"a": Allow(miss=1)}}, 0),
        ({"x": "P", "y": "F"}, {"threshold": 0.5}, 0),
        ({"x": "P", "y": "F"}, {"threshold": 0.51}, 1),
        ({"x": "P", "y": "F"}, {"threshold": 0.5, "allow": {"a": Allow()}}, 1),
        ({"x": "P", "y": "E"}, {}, 3),
        ({"x": "F", "y": "E"}, {}, 1),
        ({"x": "F", "y": "E", "z": "P"}, {"threshold": 0.6}, 3),
        ({"x": "E F"}, {}, 1),
        ({"x": "C", "y": "C"}, {"threshold": 0}, 3),
        ({"x": "S", "y": "S"}, {"threshold": 0}, 3),
        ({"x": "E", "y": "S"}, {"allow": {"a": Allow(miss=9)}}, 3),
        ({}, {}, 3),
    ],
)
def test_exit_codes(cases, limits, code):
    verdict = decide(cases, **limits)
    assert (verdict.exit_code, verdict.passed, bool(verdict.violations)) == (
        code,
        not code,
        code > 0,
    )


def test_a_stopped_run_has_no_verdict_and_removes_no_case():
    run = run_of({"x": "P"})
    verdict = gate_for(run, baseline=past({"x": "P", "y": "P"})).decide(run, stopped="Ctrl-C")
    assert (verdict.exit_code, verdict.removed) == (3, [])


def test_a_threshold_lifts_neither_drops_nor_must():
    assert decide({"x": "F"}, baseline=past({"x": "P"}), threshold=0).exit_code == 1
    must = tried("x", "F", must=["a"])
    assert decide({"x": must}, threshold=0, allow={"a": Allow(9, 9)}).breaches[0].kind == "must"


def test_a_must_that_was_skipped_is_not_green():
    assert decide({"x": tried("x", "SP", must=["a"])}).exit_code == 3


def test_cases_that_every_scorer_skipped_do_not_raise_the_pass_rate():
    verdict = decide({"w": "S", "x": "S", "y": "P", "z": "F"}, threshold=0.75)
    assert (verdict.pass_rate, verdict.passed) == (0.5, False)
    assert "skipped 2 cases" in verdict.warnings[0]


def test_repeats():
    verdict = decide({"x": "P P P P", "y": "P F P F"})
    summary = verdict.scorers["a"]
    assert (summary.pass_, summary.flaky, summary.mean) == (1, ["y"], 0.75)
    assert summary.pass_hat_k == pytest.approx({"1": 0.75, "2": 7 / 12, "3": 0.5, "4": 0.5})
    assert summary.pass_at_k == pytest.approx({"1": 0.75, "2": 11 / 12, "3": 1, "4": 1})
    assert summary.interval == decide({"x": "P", "y": "F"}).scorers["a"].interval


def test_added_removed_and_edited():
    then = Fingerprints(cases={"x": "1"}, scorers={"a": "1"})
    baseline = past({"x": "P", "gone": "P"}, fingerprints=then)
    now = then.model_copy(update={"scorers": {"a": "2"}})
    verdict = decide({"x": "F", "new": "P"}, baseline=baseline, fingerprints=now)
    assert (verdict.added, verdict.removed) == (["new"], ["gone"])
    assert verdict.changes[0].note == "the scorer changed"


@pytest.mark.parametrize(
    ("cases", "warning"),
    [
        ({"x": "P"}, "a scorer b that this run does not"),
        ({"x": "PPP"}, "c is not in the baseline"),
        ({"x": "PN"}, "b checked nothing"),
        ({"x": "PN", "y": "PP"}, "b skipped 1 case that passed in the baseline"),
    ],
)
def test_what_is_no_longer_gated_is_said(cases, warning):
    assert warning in " ".join(decide(cases, baseline=past({"x": "PP"}), strict=False).warnings)


def test_a_judges_outage_does_not_hide_a_later_break():
    allow = {"a": Allow(miss=9, drop=1)}
    outage = past({"x": "E", "y": "P"}, baseline=past({"x": "P", "y": "P"}), allow=allow)
    assert decide({"x": "F", "y": "P"}, baseline=outage).scorers["a"].broke == ["x"]


def test_by_category():
    rule = by_category({"loose": ["a"], "either": lambda case, s: s["a"] or s["b"]})
    cases = {
        "loose": tried("loose", "PF", category="loose"),
        "either": tried("either", "FP", category="either"),
        "other": tried("other", "PF"),
        "unheard": tried("unheard", "SF", category="loose"),
    }
    verdict = decide(cases, pass_rule=rule, threshold=0.5)
    assert [case.passed for case in verdict.cases] == [True, True, False, False]
    with pytest.raises(ConfigError, match="list of scorer names"):
        by_category({"x": []})


@pytest.mark.parametrize("rule", [lambda case, scores: 1 / 0, lambda case, scores: "yes"])
def test_a_broken_pass_rule_gives_no_verdict(rule):
    verdict = decide({"x": "P"}, pass_rule=rule, threshold=0)
    assert verdict.exit_code == 3
    assert verdict.violations[0].startswith("pass_rule")


def test_no_pass_rule_passes_a_crashed_case():
    verdict = decide({"x": "C", "y": "P"}, pass_rule=lambda case, scores: True, threshold=1)
    assert verdict.pass_rate == 0.5


letters = st.text("PPPFUES", min_size=2, max_size=2)
grids = st.lists(st.lists(letters, min_size=2, max_size=2), min_size=3, max_size=3)
allowances = st.builds(Allow, st.integers(0, 3), st.integers(0, 3))


@settings(max_examples=400)
@given(
    now=grids,
    before=st.none() | grids,
    allow=st.dictionaries(st.sampled_from("ab"), allowances),
    threshold=st.none() | st.floats(0, 1),
    must=st.lists(st.sampled_from("ab"), unique=True, max_size=1),
    rule=st.sampled_from([None, by_category({}, default=["a"])]),
    worse=st.sampled_from("FUECS"),
)
def test_losing_a_pass_never_turns_red_to_green(now, before, allow, threshold, must, rule, worse):
    baseline = before and past({str(n): " ".join(row) for n, row in enumerate(before)})

    def passes(rows):
        cases = {str(n): tried(str(n), row, must=must * (n == 0)) for n, row in enumerate(rows)}
        limits = {"allow": allow, "threshold": threshold, "pass_rule": rule}
        return decide(cases, baseline=baseline, **limits).passed

    rows = [" ".join(row) for row in now]
    if passes(rows):
        return
    for index, row in enumerate(rows):
        for at in (at for at, letter in enumerate(row) if letter == "P"):
            assert not passes([*rows[:index], row[:at] + worse + row[at + 1 :], *rows[index + 1 :]])


def test_a_skip_does_not_hide_a_later_break():
    skipped = past({"x": "N", "y": "P"}, baseline=past({"x": "P", "y": "P"}))
    verdict = decide({"x": "F", "y": "P"}, baseline=skipped, threshold=0)
    assert (verdict.scorers["a"].broke, verdict.added) == (["x"], [])


def test_no_pass_rule_passes_a_case_with_an_error():
    verdict = decide({"x": "PE", "y": "PF"}, pass_rule=by_category({}, default="a"), threshold=1)
    assert (verdict.pass_rate, verdict.exit_code) == (0.5, 3)


@pytest.mark.parametrize(
    ("cases", "limits", "code"),
    [
        ({"x": "PS"}, {}, 3),
        ({"x": "P", "y": "E"}, {"threshold": 0.5}, 3),
        ({"x": "P", "y": "C"}, {"allow": {"a": Allow(miss=1)}}, 3),
        ({"x": "P", "y": "C", "z": "E"}, {"allow": {"a": Allow(miss=2, error=1)}}, 3),
        ({"x": "P"}, {"baseline": past({"x": "P", "y": "P"})}, 1),
        ({"x": "P"}, {"baseline": past({"x": "PP"})}, 1),
    ],
)
def test_strict_turns_each_leniency_from_a_warning_into_a_verdict(cases, limits, code):
    lenient, strict = decide(cases, **limits, strict=False), decide(cases, **limits)
    assert (lenient.exit_code, len(lenient.warnings)) == (0, 1)
    assert (strict.exit_code, strict.warnings) == (code, [])
    assert ["strict=False" in each.gate[-1] for each in (lenient, strict)] == [True, False]


@pytest.mark.parametrize(
    ("cases", "limits", "code"),
    [
        ({"x": "P", "y": "E"}, {}, 0),
        ({"x": "P", "y": "C"}, {"baseline": past({"x": "P", "y": "P"})}, 0),
        ({"x": "P", "y": "F"}, {}, 1),
        ({"x": "P", "y": "E", "z": "F"}, {"threshold": 0.3}, 0),
        ({"x": "P", "y": "C"}, {"threshold": 0.9}, 1),
        ({"x": "P", "y": tried("y", "C", must=["a"])}, {}, 1),
        ({"x": "P"}, {"baseline": past({"x": "P", "y": "F"})}, 0),
    ],
)
def test_an_allowed_error_is_no_miss_but_lowers_the_pass_rate(cases, limits, code):
    assert decide(cases, allow={"a": Allow(error=1)}, **limits).exit_code == code


@pytest.mark.parametrize("limits", [{}, {"threshold": 0}, {"confirm": 2}, {"strict": False}])
def test_a_fault_of_the_harness_is_no_drop_and_gives_no_verdict(limits):
    verdict = decide({"x": "H", "y": "P"}, baseline=past({"x": "P", "y": "P"}), **limits)
    assert (verdict.exit_code, verdict.scorers["a"].broke) == (3, [])
    assert "the environment failed on 1 case" in verdict.violations


def test_a_fault_of_the_harness_hides_no_drop():
    before = past({"x": "P", "y": "P"})
    assert decide({"x": "H", "y": "F"}, baseline=before).exit_code == 1
    assert decide({"x": "H F", "y": "P P"}, baseline=before).scorers["a"].broke == ["x"]


def test_a_case_stays_watched_after_an_allowed_fault_of_the_harness():
    settings = {"baseline": past({"x": "P", "y": "P"}), "allow": {"a": Allow(error=1)}}
    assert decide({"x": "H", "y": "P"}, **settings).passed
    assert past({"x": "H", "y": "P"}, **settings).cases["x"]["a"].can_drop
