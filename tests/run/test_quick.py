"""`--quick`, in whole runs with no server."""

import asyncio
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

import pytest

from evalflow import (
    LAST_GREEN,
    Allow,
    ClaudeJudge,
    ConfigError,
    Evaluation,
    Reply,
    Score,
    Usage,
    metrics,
)
from evalflow.core.experiment import Experiment, Outcome
from evalflow.gate.quick import QuickGate
from evalflow.run.estimate import dry_run
from evalflow.store.baselines import dump_experiment

CASES = 120
MARGIN = 0.15
BATCHES = ClaudeJudge(batch=True, api_key="never-sent-anywhere")
USUAL = set(range(0, CASES, 5))
"""The cases that the baseline misses."""


@dataclass
class Shop:
    """An evaluation whose subject misses, crashes or is slow on the cases that a test names."""

    folder: Path
    runner: object
    wrong: set = field(default_factory=USUAL.copy)
    crashes: set = field(default_factory=set)
    unjudged: set = field(default_factory=set)
    skipped: set = field(default_factory=set)
    slow: set = field(default_factory=set)
    calls: list = field(default_factory=list)
    rows: list = field(
        default_factory=lambda: [{"name": f"c{n}", "input": n} for n in range(CASES)]
    )

    def __post_init__(self):
        self.baseline = self.folder / "baseline.json"
        passed = {f"c{n}": n not in USUAL for n in range(CASES)}
        cases = {name: {"ok": Outcome(passed=ok, value=ok)} for name, ok in passed.items()}
        self.baseline.write_text(dump_experiment(Experiment(name="shop", cases=cases)))

    async def subject(self, number):
        self.calls.append(number)
        await asyncio.sleep(0.03 * (number in self.slow))
        if number in self.crashes:
            raise ValueError("crash")
        return number not in self.wrong

    def ok(self, attempt):
        if attempt.input in self.unjudged:
            raise ValueError("no score")
        return Score.skip() if attempt.input in self.skipped else attempt.output

    def evaluation(self, **arguments):
        usual = {"allow": "any", "compare": self.baseline, "results_dir": self.folder / "results"}
        usual |= {"subject": self.subject, "scorers": {"ok": self.ok}}
        return Evaluation("shop", self.rows, **usual | arguments)

    def run(self, arguments=None, **settings):
        self.calls.clear()
        given = {"quick": MARGIN, "seed": 1, "same_subject": True, "command": ["eval"]} | settings
        given = {name: value for name, value in given.items() if value is not None}
        return self.runner(self.evaluation(**arguments or {}), **given)


@pytest.fixture
def shop(tmp_path, runner):
    return Shop(tmp_path, runner)


def test_an_unchanged_subject_passes_on_a_part_of_the_cases(shop):
    before = shop.baseline.read_text()
    report = shop.run(
        {"threshold": 0.5, "metrics": {"p95": metrics.latency(95)}}, save=shop.baseline
    )

    assert (report.exit_code, report.complete, report.stopped) == (0, False, None)
    quick = json.loads(report.to_json())["quick"]
    assert quick["cases_run"] == len(shop.calls) == CASES - len(report.not_run) < CASES / 3
    assert quick["margin"] == MARGIN
    assert -MARGIN < quick["interval"][0] < 0 < quick["interval"][1]
    said = report.markdown()
    assert "or less than 15 points below it" in said
    assert f"Not checked: the other {len(report.not_run)} cases; single drops; whether" in said
    assert quick["not_checked"][-1] == "the metrics (p95)"
    assert shop.baseline.read_text() == before
    assert not shop.runner.history.runs[0].run.green
    for baseline in (report.run_id, f"{report.folder}/report.json"):
        with pytest.raises(ConfigError, match="cannot be a baseline"):
            shop.run(compare=baseline)


def test_a_worse_subject_fails_early(shop):
    shop.wrong |= set(range(0, CASES, 2))
    report = shop.run()
    assert (report.exit_code, report.quick.finding) == (1, "worse")
    assert report.violations == ["pass rate: a full run's would be below the baseline's"]
    assert report.quick.interval[1] < 0
    assert len(shop.calls) < CASES / 4


def test_a_single_drop_is_listed_and_a_resume_without_the_flag_gates_it(shop):
    shop.run()
    shop.wrong.add(dropped := next(n for n in shop.calls[12:] if n not in USUAL))
    report = shop.run()
    first = list(shop.calls)
    assert (report.exit_code, report.scorers["ok"].broke) == (0, [f"c{dropped}"])
    assert "--quick" not in report.resume_command

    whole = shop.run(quick=None, resume=True)
    assert (whole.exit_code, whole.complete, whole.quick) == (1, True, None)
    assert sorted(first + shop.calls) == list(range(CASES))


def test_quick_runs_do_not_hide_a_cases_last_pass(shop):
    whole = shop.run(quick=None)
    for _ in range(5):
        shop.run()
    shop.wrong.add(dropped := next(n for n in shop.calls if n not in USUAL))
    [case] = (case for case in shop.run().cases if case.input == dropped)
    assert case.last_pass.run_id == whole.run_id


def test_confirm_makes_no_extra_attempts(shop):
    shop.run()
    shop.wrong.add(next(n for n in shop.calls[12:] if n not in USUAL))
    assert shop.run({"confirm": 5}).exit_code == 0
    assert len(shop.calls) == len(set(shop.calls))


@pytest.mark.parametrize("repeats", [1, 2])
def test_slow_misses_and_calls_in_flight_do_not_change_the_finding(shop, repeats):
    shop.wrong |= set(range(1, CASES, 4))
    one_by_one = shop.run(concurrency=1).quick
    shop.slow = shop.wrong
    report = shop.run(concurrency=8, repeats=repeats)
    assert (report.quick.finding, report.quick.interval) == ("worse", one_by_one.interval)
    assert report.quick.cases_run <= one_by_one.cases_run + 16 // repeats


def test_few_calls_start_while_the_deciding_case_is_slow(shop):
    needed = shop.run(concurrency=1).quick.cases_run
    shop.slow = set(shop.calls[-2:])
    assert shop.run(concurrency=8).quick.cases_run <= needed + 4


def test_cases_with_a_must_and_new_ones_always_run(shop):
    shop.rows[101]["must"] = ["ok"]
    shop.rows += [{"name": f"c{n}", "input": n} for n in range(200, 230)]
    shop.skipped = set(range(205, 230))  # these are in no pass rate
    assert shop.run().exit_code == 0
    assert {101, *range(200, 230)} <= set(shop.calls)
    shop.wrong.add(101)
    assert [each.kind for each in shop.run().breaches] == ["must"]


def test_easy_new_cases_do_not_hide_a_fall(shop):
    shop.rows += [{"name": f"c{n}", "input": n} for n in range(200, 400)]
    shop.wrong |= set(range(1, CASES, 4))
    assert shop.run().quick.finding == "worse"


def test_a_new_scorer_does_not_lower_the_rate_to_keep(shop):
    def rule(case, scores):
        return bool(scores["ok"] and (case.input % 2 or scores["new"]))

    shop.wrong |= set(range(1, CASES, 3))
    gate = {"scorers": {"ok": shop.ok, "new": lambda _: True}, "pass_rule": rule}
    assert shop.run(gate).quick.finding == "worse"


@pytest.mark.parametrize(
    ("arguments", "kind"), [({"allow": 1}, "miss"), ({"threshold": 0.99}, "threshold")]
)
def test_a_limit_that_is_already_broken_fails_it(shop, arguments, kind):
    shop.run()
    shop.wrong |= set(shop.calls[:2])
    report = shop.run(arguments)
    assert (report.exit_code, report.stopped) == (1, None)
    assert [each.kind for each in report.breaches] == [kind]


def test_a_removed_case_fails_it(shop):
    del shop.rows[1]
    assert [each.kind for each in shop.run().breaches] == ["removed"]


@pytest.mark.parametrize(("fault", "code"), [("crashes", 1), ("skipped", 1), ("unjudged", 3)])
def test_errors_and_skips_never_pass_even_where_they_are_allowed(shop, fault, code):
    setattr(shop, fault, set(range(0, CASES, 2)))
    assert shop.run({"allow": Allow(miss="any", error="any")}).exit_code == code


@pytest.mark.parametrize(("allowed", "code", "at_least"), [(3, 0, 82), ("2%", 0, 100), (1, 3, 2)])
def test_allowed_errors_shrink_so_it_runs_on_until_they_fit(shop, allowed, code, at_least):
    shop.rows += [{"name": f"new{n}", "input": n} for n in (-1, -2)]  # new cases run first
    shop.crashes = {-1, -2}
    report = shop.run({"allow": Allow(miss="any", error=allowed)})
    assert report.exit_code == code
    assert at_least <= report.quick.cases_run < CASES


def test_a_subject_that_always_crashes_has_no_verdict(shop):
    shop.crashes = set(range(CASES))
    assert shop.run().violations[0] == "every attempt errored"


def test_a_resume_mends_an_error_that_came_after_the_finding(shop):
    plan = shop.runner.plan(shop.evaluation(), quick=MARGIN, seed=1)
    gate = QuickGate(plan.best_case(plan.gate.baseline), MARGIN, seed=1)
    test = gate.plan.play(gate.plan.before, seed=1)
    deciding, following = (int(name[1:]) for name in gate.order[test.cases - 1 : test.cases + 1])
    shop.slow, shop.crashes = {deciding}, {following}
    report = shop.run()
    assert (report.exit_code, report.quick.interval) == (3, test.interval())
    assert "--quick 15 --resume" in report.resume_command
    crashed, shop.crashes = shop.crashes, set()
    assert shop.run(resume=True, seed=None).exit_code == 0
    assert set(shop.calls) == crashed


def test_a_spent_budget_gives_no_verdict_and_a_resume_finds_the_same_order(shop):
    async def paid(number):
        return Reply(await Shop.subject(shop, number), usage=Usage(cost=1))

    shop.subject = paid
    stopped = shop.run(seed=None, budget=5, concurrency=1)
    first = list(shop.calls)
    assert (stopped.exit_code, stopped.quick.finding) == (3, None)
    resumed = shop.run(seed=None, resume=True)
    assert (resumed.exit_code, resumed.run_id) == (0, stopped.run_id)
    assert not set(first) & set(shop.calls)
    assert shop.run(seed=stopped.quick.seed).quick.interval == resumed.quick.interval


def test_a_pass_is_not_repeated_once_the_subjects_prompt_has_changed(shop, monkeypatch):
    gate = {"subject": lambda number: os.environ["PROMPT"] == "good"}
    monkeypatch.setenv("PROMPT", "good")
    assert shop.run(gate, same_subject=False).passed
    monkeypatch.setenv("PROMPT", "bad")
    with pytest.raises(ConfigError, match="PROMPT changed since it began"):
        shop.run(gate, resume=True, same_subject=False)


def test_each_run_has_a_new_order_unless_a_seed_is_given(shop):
    assert len({shop.runner.plan(shop.evaluation(), quick=True).settings.seed for _ in "abc"}) > 1


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        ({"compare": None}, {}, "needs a baseline. Add --compare"),
        ({"compare": LAST_GREEN}, {}, "needs a baseline, and there is none yet"),
        ({}, {"limit": 15, "quick": True}, "too few cases for a margin of 5 points .15."),
        ({}, {"quick": 0.9}, "would pass any subject"),
        ({}, {"quick": 5}, "a share such as 0.05"),
        ({}, {"quick": "five"}, "a share such as 0.05"),
        ({}, {"sample": 50}, "cannot go with --sample"),
        ({"scorers": {"ok": "Ok?"}, "judge": BATCHES}, {}, "go with batches"),
    ],
)
def test_it_is_refused_before_any_call(shop, arguments, settings, message):
    with pytest.raises(ConfigError, match=message):
        shop.run(arguments, **settings)
    assert not shop.calls


def test_a_dry_run_estimates_the_calls(shop):
    found = dry_run(shop.runner.plan(shop.evaluation(), quick="15", repeats=2))
    calls = fmean(2 * shop.run(repeats=2, seed=seed).quick.cases_run for seed in range(4))
    assert found.facts["quick"]["subject_calls"] == pytest.approx(calls, rel=0.2)
    assert "With --quick, an unchanged subject would take about" in "".join(found.lines)


@pytest.mark.parametrize(("flag", "points"), [(["--quick"], 5), (["--quick", "12.5"], 12.5)])
def test_the_flag_takes_points(shop, monkeypatch, capfd, flag, points):
    monkeypatch.setattr("evalflow.cli.run.check_server", lambda: None)
    with pytest.raises(SystemExit) as ended:
        shop.evaluation().main([*flag, "--dry-run"])
    assert ended.value.code == 0
    assert f"less than {points} points below" in capfd.readouterr().out
