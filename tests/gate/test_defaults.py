"""What the gate does when it is given few settings, and how it says so."""

import re
from collections import Counter

import pytest

from evalflow import (
    LAST_GREEN,
    Allow,
    ConfigError,
    FunctionJudge,
    Score,
    matches,
    metrics,
    must_mention,
)

CASES = [{"input": n, "expected_output": n} for n in range(10)]
TWO = {"a": matches(), "b": matches()}
ONLY_A_METRIC = {
    "allow": Allow(miss="any", drop="any"),
    "metrics": {"right": metrics.accuracy(max_fall=0.1)},
}


def wrong_on(*broken):
    return lambda n: -1 if n in broken else n


@pytest.fixture
def night(evaluate, runner):
    def run(*broken, cases=(), **settings):
        usual = {"data": CASES, "subject": wrong_on(*broken), "allow": "any", "compare": LAST_GREEN}
        return runner(evaluate(**usual | settings), cases=cases)

    return run


def test_no_worse_than_before_starts_with_an_approval(night, runner):
    first, second = night(0, 1), night(0, 1)
    assert [(r.exit_code, r.breaches[0].kind) for r in (first, second)] == [(3, "no-baseline")] * 2
    assert f"evalflow approve {second.run_id}" in second.text()
    runner.approve(second.run_id)
    assert [night(*broken).exit_code for broken in ([0, 1], [0, 2], [0, 2], [0])] == [0, 1, 1, 0]


def test_a_first_run_needs_no_approval_if_it_has_no_miss_or_saves_its_file(night, tmp_path):
    file = tmp_path / "baseline.json"
    assert night(0, compare=file, save=file, name="saved").passed
    assert night(0, compare=None, branch="change").passed
    assert night().passed


@pytest.mark.parametrize("gate", [{}, ONLY_A_METRIC])
def test_a_run_that_did_worse_is_not_the_latest_to_compare_with(night, gate):
    night(compare=None, **gate)
    red = [night(*range(7), compare="latest", **gate) for _ in range(2)]
    assert [each.exit_code for each in red] == [1, 1]
    assert night(*range(7), compare=red[1].run_id, **gate).passed
    assert night(*range(7), compare="latest", **gate).passed


def test_a_first_run_with_an_error_cannot_be_approved(night, runner):
    with pytest.raises(ConfigError, match="gave no verdict"):
        runner.approve(night(subject=lambda n: n // n * n).run_id)


@pytest.mark.parametrize(
    ("allow", "allowed"),
    [
        ("any", [None, None]),
        (2, [2, 2]),
        (Allow(miss="30%"), [3, 3]),
        ({"*": "any", "b": 1}, [None, 1]),
        ({"*": {"miss": 4}}, [4, 4]),
        ({"a": 1}, [1, 0]),
    ],
)
def test_one_allowance_covers_every_scorer(night, allow, allowed):
    report = night(scorers=TWO, allow=allow)
    assert [each.allowed_misses for each in report.scorers.values()] == allowed


@pytest.mark.parametrize("allow", ["all", True, ["a"], 0.5])
def test_an_allowance_that_means_nothing_is_refused(night, allow):
    with pytest.raises(ConfigError, match=r"(?i)allow"):
        night(allow=allow)


@pytest.mark.parametrize(("cases", "code"), [(1, 1), (4, 1), (5, 0)])
def test_a_count_shrinks_with_the_share_of_cases_run(night, cases, code):
    assert night(0, allow=2, compare=None, cases=list(map(str, range(cases)))).exit_code == code


def test_an_allowed_drop_cannot_be_used_again_the_next_night(night, runner):
    allow = Allow(miss="any", drop=1)
    runs = [night(*broken, allow=allow) for broken in ([], [0], [0], [0, 1])]
    assert [each.exit_code for each in runs] == [0, 0, 0, 1]
    runner.approve(runs[2].run_id)
    assert night(0, 1, allow=allow).passed


def test_a_check_that_the_subject_escapes_is_a_drop(night, runner):
    scorers = {"claims": lambda a: a.output >= 0 or Score.skip("no claim"), "any": lambda a: True}
    night(0, scorers=scorers)
    red = night(*range(9), scorers=scorers)
    assert (red.violations, red.pass_rate) == (["claims: 8 dropped, 0 allowed"], 0.2)
    assert "was skipped this time: no claim" in red.text()
    runner.approve(red.run_id)
    assert night(*range(9), scorers=scorers).passed


def test_with_no_baseline_most_cases_have_to_be_scored(night, runner):
    scorers = {"claims": lambda a: a.output >= 0 or Score.skip("no claim")}
    assert night(*range(5), scorers=scorers, compare=None, name="half").passed
    assert night(*range(6), scorers=scorers, compare=None, name="lenient", strict=False).passed
    data = [each | {"skip": ["claims"] * (each["input"] < 9)} for each in CASES]
    assert night(data=data, scorers=scorers, compare=None, name="meant").passed

    report = night(*range(6), scorers=scorers)
    assert (report.exit_code, report.violations[0][:31]) == (3, "only 4 of 10 cases were scored,")
    runner.approve(report.run_id)
    assert night(*range(6), scorers=scorers).passed


def test_a_skip_that_the_case_asks_for_is_no_drop(night):
    data = [each | {"must_mention": [str(each["input"])]} for each in CASES]
    scorers = {"says": must_mention(), "right": matches()}
    night(data=data, scorers=scorers)
    assert night(data=[CASES[0], data[1] | {"skip": ["right"]}, *data[2:]], scorers=scorers).passed


def test_a_run_with_no_judge_is_partial(evaluate, runner):
    scorers = {"right": matches(), "polite": "Is it polite?"}
    evaluation = evaluate(CASES, subject=int, scorers=scorers, judge=FunctionJudge(pytest.fail))
    report = runner(evaluation, judge="none")
    assert (report.passed, report.complete) == (True, False)


@pytest.mark.parametrize(
    "gate",
    [
        {"allow": "any"},
        {"allow": None, "threshold": 0.5},
        {"allow": {"a": "any", "b": 3}},
        {"allow": None, "subject": int, "scorers": {"a": lambda a: a.input // a.input == 1}},
    ],
)
def test_an_error_that_costs_the_verdict_comes_with_the_line_that_allows_it(night, gate):
    settings = {"subject": lambda n: n // n * n, "scorers": TWO, "compare": None} | gate
    report = night(**settings)
    [line] = re.findall(r"set allow=(.+)", "\n".join([*report.violations, *report.warnings]))
    assert (report.exit_code, night(**settings | {"allow": eval(line)}).exit_code) == (3, 0)


def test_no_line_is_offered_that_would_switch_a_scorer_off(night):
    report = night(scorers={"a": matches(), "broken": lambda a: 1 / 0}, compare=None)
    assert (report.exit_code, "set allow=" in report.text()) == (3, False)


def test_an_agent_that_crashes_on_some_calls_is_not_confirmed_as_flaky(night):
    calls = Counter()

    def crashing(n):
        calls[n] += 1
        return n if (n + calls[n]) % 3 else 1 / 0

    night(confirm=10)
    assert [night(confirm=10, subject=crashing).exit_code for _ in range(3)] == [1, 1, 1]


def test_crashes_that_are_allowed_are_no_decline_but_wrong_answers_beside_them_are(night, runner):
    def crashing(crashes, wrong=()):
        return lambda n: 1 / 0 if n in crashes else wrong_on(*wrong)(n)

    data = [{"input": n, "expected_output": n} for n in range(30)]
    gate = {"data": data, "confirm": 3, "allow": Allow(miss="any", drop="any", error=8)}
    runner.approve(night(subject=crashing(range(8)), **gate).run_id)
    unchanged = night(subject=crashing(range(8, 16)), **gate)
    assert unchanged.passed and not any(case.extra_attempts for case in unchanged.cases)
    worse = night(subject=crashing(range(8), wrong=range(20, 30)), **gate)
    assert [breach.kind for breach in worse.breaches] == ["decline"]


def test_the_gate_against_a_baseline_is_stated_as_it_applies(night):
    gate = {"allow": Allow(miss="any", drop="any"), "confirm": 3}
    night(**gate)
    assert night(**gate).gate[:2] == [
        "It fails if the cases decline or crash together; or if new cases pass significantly less "
        "often; or if a case or scorer that passed is gone.",
        "A drop runs again, and is neither a drop nor a miss if `confirm` finds it flaky.",
    ]
    assert night(cases=["3"], allow=gate["allow"]).gate[0].startswith("Nothing could fail")
    unknown = night(data=[{"input": 11, "expected_output": 11}], **gate)
    assert "It can detect" not in unknown.sensitivity


@pytest.mark.parametrize(
    ("gate", "said"),
    [
        ({"allow": None}, ["It fails if a case misses a or b."]),
        (
            {"allow": 2, "scorers": TWO | {"c": matches()}},
            ["It fails if more than 2 cases miss any one scorer."],
        ),
        ({}, ["Nothing could fail this run: it has no limit that applies."]),
        ({"allow": 10}, ["Nothing could fail this run: it has no limit that applies."]),
        (
            {"allow": {"a": 2, "b": "any"}},
            ["It fails if more than 2 cases miss a.", "No limit applies to b."],
        ),
        (
            {"threshold": 0.8, "metrics": {"p95": metrics.latency(at_most=5, max_rise="9%")}},
            ["It fails if under 80% of the cases pass; or if p95 is over 5."],
        ),
    ],
)
def test_the_gate_is_stated_before_the_run_and_in_its_report(evaluate, runner, gate, said):
    evaluation = evaluate(CASES, subject=int, **{"scorers": TWO, "allow": "any"} | gate)
    report = runner(evaluation)
    assert report.gate == runner.plan(evaluation).gate_in_words
    assert report.gate[:-1] == said
    assert "With 10 attempts, it cannot reliably detect" in report.gate[-1]
