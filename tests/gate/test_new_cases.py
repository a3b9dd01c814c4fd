"""Runs whose cases are new each night."""

from itertools import count

import pytest

from evalflow import LAST_GREEN, Allow, Report, Score, matches, metrics

pytestmark = pytest.mark.slow


@pytest.fixture
def night(evaluate, runner, monkeypatch):
    monkeypatch.setattr(Report, "html", lambda report: "")
    numbers = count()

    def run(wrong, rows=40, sample=None, cost=0.01, **settings):
        data = [
            {
                "input": f"trace {next(numbers)}",
                "output": "no" if n < wrong else "yes",
                "expected_output": "yes",
                "usage": {"cost": cost * (1 + n % 3)},
            }
            for n in range(rows)
        ]
        settings = {"compare": LAST_GREEN, "threshold": 0.5} | settings
        report = runner(evaluate(data, **settings), sample=sample)
        if report.baseline is None and not report.passed:
            runner.approve(report.run_id)
        return report

    return run


@pytest.mark.parametrize("size", [{}, {"rows": 44, "sample": 40}])
def test_a_fall_is_red_though_it_clears_the_threshold(night, size):
    first, second = night(2, **size), night(3, **size)
    assert (first.exit_code, second.passed, second.complete, second.warnings) == (3, True, True, [])
    red = night(18, **size)
    [breach] = red.breaches
    assert (red.exit_code, breach.kind) == (1, "decline")
    assert breach.cases == [case.name for case in red.cases if not case.passed]
    again = night(18, **size)
    assert (again.exit_code, again.baseline) == (1, f"last green run {second.run_id}")


def test_the_report_says_how_many_failures_make_a_fall(night, runner):
    night(2)
    green = list(runner.history.stored)
    assert "8 or more failures in 40" in night(7).sensitivity
    for wrong, passed in ((7, True), (8, False)):
        runner.history.stored = list(green)
        assert night(wrong).passed is passed


def test_an_approval_makes_the_lower_rate_normal(night, runner):
    night(0), night(0)
    runner.approve(night(15).run_id)
    assert night(15).passed


def test_a_slow_drift_is_held_against_the_first_runs(night):
    for _ in range(10):
        night(0)
    red = next(report for wrong in range(1, 20) if not (report := night(wrong // 2)).passed)
    assert red.pass_rate > 0.85


def test_old_traffic_is_not_watched_for_ever(night):
    assert [len(night(0).experiment.missing) for _ in range(4)] == [0, 40, 0, 0]


def test_a_baseline_file_carries_the_earlier_rates(night, tmp_path):
    file = dict.fromkeys(["compare", "save"], tmp_path / "baseline.json")
    assert [night(wrong, **file).exit_code for wrong in (1, 2, 1, 7, 7)] == [0, 0, 0, 1, 1]


def test_a_metrics_change_is_gated_on_other_cases_too(night):
    limited = {"metrics": {"cost": metrics.cost(max_rise="20%")}}
    night(0, **limited)
    assert night(0, rows=80, **limited).passed  # more rows, each as dear as before
    assert [breach.metric for breach in night(0, cost=0.02, **limited).breaches] == ["cost"]


def echo(evaluate, names, broken=(), **settings):
    data = [{"input": name, "expected_output": name} for name in names]
    settings = {"compare": LAST_GREEN, "threshold": 0, "strict": False} | settings
    return evaluate(data, subject=lambda name: "" if name in broken else name, **settings)


def test_a_night_on_the_wrong_file_erases_no_drop(evaluate, runner):
    runner(echo(evaluate, "abcdefgh"))
    assert runner(echo(evaluate, "stuvwxyz", strict=True)).exit_code == 1
    assert runner(echo(evaluate, "stuvwxyz")).fresh
    assert runner(echo(evaluate, "abcdefgh", broken="a")).scorers["matches"].broke == ["a"]


def test_a_sample_of_known_cases_is_partial(evaluate, runner):
    assert not runner(echo(evaluate, "abcdefgh"), sample=3).complete
    whole = runner(echo(evaluate, "abcdefgh"))
    part = runner(echo(evaluate, "abcdefgh", broken="abcdefgh"), sample=3)
    assert (part.complete, part.fresh, len(part.scorers["matches"].broke)) == (False, False, 3)
    assert runner(echo(evaluate, "abcdefgh")).baseline.endswith(whole.run_id)


def test_picked_cases_are_not_held_to_the_baselines_rate(evaluate, runner):
    runner(echo(evaluate, "abcdefgh"))
    assert runner(echo(evaluate, "abcdefghwxyz", broken="wxyz"), cases=list("wxyz")).passed


def test_a_case_that_is_only_left_out_of_samples_stays_watched(evaluate, runner):
    every = [f"q{n}" for n in range(60)]
    runner(echo(evaluate, every[:4]))
    for seed in (1, 2):
        report = runner(echo(evaluate, every), sample=4, seed=seed)
        assert report.fresh and "q0" not in report.experiment.cases
    runner.approve(report.run_id)
    assert runner(echo(evaluate, every, broken=["q0"])).scorers["matches"].broke == ["q0"]


@pytest.mark.parametrize("between", ["the same rows again", "no baseline", "a sample with none"])
def test_no_green_run_loses_the_earlier_rates(night, evaluate, runner, between):
    for _ in range(5):
        last = night(0)
    if between == "the same rows again":
        rows = [{"input": c.input, "output": "yes", "expected_output": "yes"} for c in last.cases]
        assert runner(evaluate(rows, compare=LAST_GREEN)).passed
    else:
        size = {"rows": 44, "sample": 40} if "sample" in between else {}
        assert night(0, compare=None, **size).passed
    assert night(4).exit_code == 1  # against one run alone, it would take five


def test_saving_some_cases_forgets_none_that_are_missing(evaluate, runner, tmp_path):
    file = dict.fromkeys(["compare", "save"], str(tmp_path / "baseline.json"))
    runner(echo(evaluate, "abcd"), **file)
    runner(echo(evaluate, "wxyz"), **file)
    runner(echo(evaluate, "wxyz"), limit=1, **file)
    assert runner(echo(evaluate, "abcd", broken="a"), **file).scorers["matches"].broke == ["a"]


def test_errors_in_the_baseline_hide_no_fall(evaluate, runner):
    def night(number, errors, wrong):
        outputs = [None] * errors + [False] * wrong + [True] * (40 - errors - wrong)
        rows = [{"input": f"{number}.{n}", "output": [each]} for n, each in enumerate(outputs)]
        scorers, allow = {"s": lambda a: a.output[0]}, {"s": Allow(miss="any", error="any")}
        return runner(evaluate(rows, scorers=scorers, allow=allow, compare=LAST_GREEN))

    runner.approve(night(1, 15, 0).run_id)
    assert [night(2, 15, 0).exit_code, night(3, 0, 15).exit_code] == [0, 1]


def rows(numbers, wrong=()):
    return [{"input": n, "output": -1 if n in wrong else n, "expected_output": n} for n in numbers]


@pytest.mark.parametrize("kept", [range(40), range(20, 40), range(-400, 40)])
def test_new_rows_are_tested_whatever_share_of_the_run_they_are(evaluate, runner, kept):
    def night(*data):
        return runner(evaluate(rows(*data), threshold=0.7, compare=LAST_GREEN))

    night(range(min(kept[0], 0), 40))
    red = night([*kept, *range(40, 80)], range(40, 56))
    assert [breach.kind for breach in red.breaches] == ["decline"]
    assert "fell to 60% of 40 new cases" in red.violations[0]
    assert night([*kept, *range(40, 80)]).passed


@pytest.mark.parametrize("has_counts", [True, False])
def test_a_files_pass_rate_is_that_of_the_pass_rule(evaluate, runner, has_counts):
    gate = {
        "scorers": {"right": matches(), "brief": lambda a: a.input % 2 == 0},
        "pass_rule": lambda case, scores: scores["right"],
        "threshold": 0.5,
    }
    baseline = runner(evaluate(rows(range(40)), **gate)).experiment
    if not has_counts:
        baseline = baseline.model_copy(update={"counts": None})
    red = runner(evaluate(rows(range(40, 80), range(40, 56)), compare=baseline, **gate))
    assert (red.exit_code, red.baseline_pass_rate) == (1, 1)


def test_a_rise_in_skips_is_a_fall(evaluate, runner):
    def night(*data):
        scorers = {"claims": lambda a: a.output >= 0 or Score.skip(), "any": lambda a: True}
        return runner(evaluate(rows(*data), scorers=scorers, compare=LAST_GREEN))

    assert [night(range(20), [3]).exit_code, night(range(20, 40), [23, 24]).exit_code] == [0, 0]
    [breach] = night(range(40, 60), range(41, 60)).breaches
    assert breach.message.startswith("claims: skipped 19 of 20 new cases, against 2 of 20")


def test_rows_that_are_too_few_to_test_clear_no_fall(evaluate, runner):
    def night(*data):
        return runner(evaluate(rows(*data), allow="any", compare=LAST_GREEN))

    night([1, 2])
    assert night([3, 4], [3]).violations[0].endswith("Run more cases, or approve this run")
    assert night([5, 6]).passed


def test_a_kinder_pass_rule_than_the_baselines_hides_no_fall(night):
    scorers = {"right": matches(), "even": lambda a: int(a.input.split()[1]) % 2 == 0}
    kinder = {"scorers": scorers, "pass_rule": lambda case, scores: scores["right"]}
    assert night(0, scorers=scorers).pass_rate == 0.5
    [violation] = night(16, **kinder).violations
    assert violation.startswith("pass rate: fell to 60% of 40 new cases, from 100% of 40")
    assert night(0, **kinder).passed
