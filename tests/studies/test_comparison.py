import asyncio
import json
import time
from collections import Counter
from pathlib import Path

import pytest

from evalflow import (
    LAST_GREEN,
    Allow,
    Comparison,
    ConfigError,
    FunctionJudge,
    Reply,
    Score,
    Usage,
    grid,
    matches,
    metrics,
)
from evalflow.studies.compare.ranking import rank_stored_runs
from tests.support.model_servers import Fault, OpenAIServer

pytestmark = pytest.mark.slow

ANY = {"matches": Allow(miss="any")}


def numbers(size):
    return [{"name": f"c{n}", "input": n, "expected_output": n} for n in range(size)]


class Team:
    """Makes subjects, and notes the calls to them all."""

    def __init__(self):
        self.calls, self.down = [], set()
        self.running = self.most_running = 0

    def __call__(self, name, wrong=lambda n: False, seconds=0, cost=None):
        async def subject(number):
            self.calls.append((name, number))
            self.running += 1
            self.most_running = max(self.most_running, self.running)
            await asyncio.sleep(seconds(number) if callable(seconds) else seconds)
            self.running -= 1
            if (name, number) in self.down:
                raise ConnectionError("the service is down")
            usage = None if cost is None else Usage(cost=cost)
            return Reply(-1 if wrong(number) else number, usage=usage)

        return subject

    @property
    def counts(self):
        return Counter(name for name, _ in self.calls)


@pytest.fixture
def team():
    return Team()


def test_a_comparison(evaluate, runner, team):
    variants = {
        "poor": team("poor", lambda n: n % 2, cost=0.01),
        "good": team("good", lambda n: n == 0, cost=0.02),
        "alike": team("alike", lambda n: n % 2 and n != 1, cost=0.01),
    }
    limits = {"threshold": 0.9, "metrics": {"right": metrics.accuracy()}}
    comparison = runner.compare(evaluate(numbers(40), **limits), variants)
    good, poor = comparison.variants["good"], comparison.variants["poor"]
    assert (comparison.best, comparison.exit_code, poor.beaten_by) == ("good", 0, ["good"])
    assert (good.pass_rate, good.attempts, good.gate, poor.gate) == (0.975, 40, "passed", "failed")
    assert (good.cost, good.metrics["right"].value) == (pytest.approx(0.8), 0.975)
    first, level, _ = comparison.pairs
    assert (first.a, first.b, first.difference, first.winner) == ("poor", "good", -0.475, "good")
    assert (level.decided, level.more_cases > 100) == (False, True)
    lost, *others = comparison.differing
    assert (lost.name, lost.variants["good"].output, len(others)) == ("c0", -1, 20)
    stored = Path(comparison.folder, "comparison.json").read_text()
    assert Comparison.model_validate_json(stored).to_json() == comparison.to_json()
    assert json.loads(Path(good.folder, "report.json").read_text())["run_id"] == good.run_id


def test_history_and_baseline_are_left_alone(evaluate, runner, team, tmp_path):
    file = tmp_path / "baseline.json"
    gate = {"compare": LAST_GREEN, "save": file, "confirm": 2}
    evaluation = evaluate(numbers(4), subject=team("own"), **gate)
    own = runner(evaluation)
    before = file.read_text(), list(runner.history.stored)
    runner.compare(evaluation, {"a": team("a", bool), "b": team("b")})
    assert (file.read_text(), runner.history.stored) == before
    assert team.counts == {"own": 4, "a": 4, "b": 4}
    assert runner(evaluation, resume=True).run_id == own.run_id


def test_variants_keep_in_step_within_one_concurrency(evaluate, runner, team):
    variants = {"quick": team("quick"), "slow": team("slow", seconds=0.01)}
    runner.compare(evaluate(numbers(30), concurrency=3), variants)
    assert [number for _, number in team.calls] == sorted([*range(30)] * 2)
    assert team.most_running == 3


def test_they_share_the_throttle_and_the_data(evaluate, runner, team):
    batches, starts = iter([numbers(3), numbers(9)]), []
    variants = dict.fromkeys("ab", lambda n: starts.append(time.monotonic()))
    runner.compare(evaluate(lambda: next(batches), throttle=0.05), variants)
    assert len(starts) == 6
    assert starts[-1] - starts[0] >= 0.2


def test_one_budget_stops_all_and_they_resume_together(evaluate, runner, team):
    variants = {"a": team("a", cost=1), "b": team("b", bool, cost=3)}
    evaluation = evaluate(numbers(20), budget=48, concurrency=1)
    stopped = runner.compare(evaluation, variants, repeats=1)
    assert (stopped.exit_code, stopped.best, team.counts) == (3, None, {"a": 12, "b": 12})
    assert "budget of $48" in stopped.text()
    whole = runner.compare(evaluation, variants, resume=stopped.variants["b"].run_id)
    assert (whole.exit_code, whole.best, len(set(team.calls)), len(team.calls)) == (0, "a", 40, 40)
    assert whole.variants["a"].run_id == stopped.variants["a"].run_id
    wider = runner.compare(evaluation, variants | {"c": team("c", cost=0)}, resume=True)
    assert (team.counts, wider.variants["a"].attempts) == ({"a": 20, "b": 20, "c": 20}, 20)
    with pytest.raises(ConfigError, match="no comparison 'other'"):
        runner.compare(evaluation, variants, resume="other")


def test_equal_outputs_are_judged_once(evaluate, runner, team):
    asked = []

    async def judge(state, questions):
        asked.append(state)
        await asyncio.sleep(0.01)
        return dict.fromkeys(questions, 1.0)

    evaluation = evaluate(
        numbers(5), scorers={"q": "Good?"}, judge=FunctionJudge(judge, version="1")
    )
    comparison = runner.compare(evaluation, {name: team(name) for name in "abc"})
    assert (len(asked), comparison.judging.requests, comparison.judging.cached) == (5, 5, 10)


@pytest.mark.parametrize("stop_early", [False, True])
def test_a_judge_that_is_down_stops_them_all(evaluate, runner, team, stop_early):
    with OpenAIServer(Fault(401, "wrong key")) as server:
        evaluation = evaluate(
            numbers(99), scorers={"q": "Good?"}, judge=server.judge(concurrency=1)
        )
        comparison = runner.compare(evaluation, {name: team(name) for name in "ab"}, stop_early)
    assert (comparison.exit_code, len(server.requests)) == (3, 1)
    assert "wrong key" in comparison.stopped


@pytest.mark.parametrize("stop_early", [False, True])
def test_an_outage_is_no_difference_and_a_resume_mends_it(evaluate, runner, team, stop_early):
    team.down = {("b", n) for n in range(5, 30)}
    evaluation, variants = evaluate(numbers(40), retries=0), {name: team(name) for name in "ab"}
    comparison = runner.compare(evaluation, variants, stop_early)
    [pair], b = comparison.pairs, comparison.variants["b"]
    assert (comparison.best, comparison.exit_code, comparison.differing) == (None, 3, [])
    assert (pair.decided, pair.difference, pair.p) == (False, 0, 1)
    assert (b.pass_rate, b.errors, b.gate, b.scorers) == (1, 25, None, {"matches": 1})
    assert "the service is down" in comparison.warnings[0]
    team.down = set()
    assert runner.compare(evaluation, variants, resume=True, same_subject=True).exit_code == 0
    assert team.counts == {"a": 40, "b": 65}


def test_a_variant_that_never_answers(evaluate, runner, team):
    team.down = {("b", n) for n in range(3)}
    comparison = runner.compare(
        evaluate(numbers(3), retries=0), {name: team(name) for name in "ab"}
    )
    assert (comparison.exit_code, comparison.variants["b"].pass_rate) == (3, None)
    assert all("could change" in form() for form in (comparison.text, comparison.html))


def test_repeats_are_not_more_cases(evaluate, runner, team):
    variants = {"a": team("a"), "b": team("b", lambda n: n < 3)}
    [pair] = runner.compare(evaluate(numbers(6), repeats=10), variants).pairs
    assert (pair.decided, pair.p, pair.cases) == (False, pytest.approx(0.25), 6)


def test_stop_early_drops_the_beaten_whatever_the_timing(evaluate, runner, team):
    def variants(seconds):
        wrong = {"a": lambda n: n == 1, "b": lambda n: n == 2, "poor": lambda n: n < 50}
        return {name: team(name, each, seconds) for name, each in wrong.items()}

    evaluation = evaluate(numbers(80), allow=ANY)
    first = runner.compare(evaluation, variants(0), True, seed=3)
    assert (first.exit_code, first.best, first.variants["poor"].beaten_by) == (0, None, ["b"])
    assert team.counts["a"] == 80 > 45 > team.counts["poor"] == first.variants["poor"].attempts
    calls = len(team.calls)
    assert runner.compare(evaluation, variants(0), resume=True).pairs == first.pairs
    assert len(team.calls) == calls
    with pytest.raises(ConfigError, match="began with the seed 3"):
        runner.compare(evaluation, variants(0), resume=True, seed=4)
    whole = runner.compare(evaluation, variants(0), False, resume=True)
    assert (whole.variants["poor"].attempts, len(team.calls)) == (80, 240)

    team.calls = []
    uneven = variants(lambda n: 0.1 * (n % 20 == 7))
    assert runner.compare(evaluation, uneven, True, seed=3).pairs == first.pairs
    assert team.counts["poor"] <= first.pairs[1].cases + 8
    assert runner.compare(evaluation, variants(0), True, seed=4).pairs != first.pairs


def test_stop_early_ends_once_there_is_a_best(evaluate, runner, team):
    comparison = runner.compare(evaluate(numbers(99)), {"a": team("a"), "b": team("b", bool)}, True)
    assert (comparison.best, comparison.exit_code, comparison.stopped) == ("a", 0, None)
    assert len(team.calls) < 50


def test_a_file_that_cannot_be_written_is_no_verdict(evaluate, runner, team, tmp_path):
    def blocking(number):
        (tmp_path / "page.html").mkdir(exist_ok=True)

    page = tmp_path / "page.html"
    comparison = runner.compare(evaluate(numbers(2)), dict.fromkeys("ab", blocking), html_out=page)
    assert (comparison.exit_code, "page.html is not written" in comparison.text()) == (3, True)
    assert json.loads(Path(comparison.folder, "comparison.json").read_text())["exit_code"] == 3


def test_no_secret_is_kept_in_a_variants_name(evaluate, runner, team, monkeypatch, tmp_path):
    monkeypatch.setenv("SHOP_KEY", key := "sk7f3a9c1e5b22")
    runner.compare(evaluate(numbers(2)), grid(lambda key: team(key), key=[key, "other"]))
    files = list(tmp_path.rglob("*"))
    assert not [f for f in files if key in f.name or (f.is_file() and key in f.read_text())]


@pytest.mark.parametrize(
    ("variants", "message"),
    [
        ([str, repr], "dict of subjects by name"),
        ({"a": str}, "2 to 64 variants, not 1"),
        ({"a": str, 2: str}, "name must be text"),
        ({"a": str, "b": None}, "'b' must be a subject"),
        ({"a": str, "b": "a prompt"}, "The variant 'b': subject"),
    ],
)
def test_mistakes(evaluate, runner, variants, message):
    with pytest.raises(ConfigError, match=message):
        runner.compare(evaluate(), variants)


def test_grid():
    made = grid(lambda **given: given, prompt=["Be brief. " * 9, len], heat={"low": 0})
    assert list(made) == ["prompt=#1, heat=low", "prompt=len, heat=low"]
    assert made["prompt=len, heat=low"] == {"prompt": len, "heat": 0}
    for settings, message in [
        ({}, "needs a setting"),
        ({"model": "haiku"}, "must be a list"),
        ({"model": []}, "no values"),
        ({"model": [1, "1"]}, "one name"),
        ({"a": range(9), "b": range(9)}, "81 variants"),
    ]:
        with pytest.raises(ConfigError, match=message):
            grid(dict, **settings)


class TestStoredRuns:
    @pytest.fixture
    def against(self, evaluate, runner, team):
        old = runner(evaluate(numbers(12), subject=team("old", bool), metrics=self.METRICS))

        def compare(data=None, **settings):
            new = evaluate(data or numbers(12), subject=team("new"), metrics=self.METRICS)
            return rank_stored_runs({"old": old, "new": runner(new, **settings)})

        return compare

    METRICS = {"right": metrics.accuracy()}  # noqa: RUF012

    def test_only_the_same_cases_are_compared(self, against):
        assert (against().best, against().warnings) == ("new", [])
        found = against([*numbers(14)[:-3], {"name": "c11", "input": 5, "expected_output": 5}])
        assert (found.pairs[0].cases, found.variants["old"].metrics) == (11, {})
        assert "leaves out 1" in found.warnings[0]

    def test_an_edited_scorer_is_pointed_out(self, against):
        assert "was edited" in against(scorers={"matches": lambda a: True}).warnings[0]

    def test_a_stopped_run_decides_nothing(self, against, team):
        found = against(subject=team("new", cost=1), budget=10, concurrency=1)
        assert (found.exit_code, found.best) == (3, None)

    def test_runs_that_measure_different_things_are_refused(self, against):
        with pytest.raises(ConfigError, match="different repeats"):
            against(repeats=2)
        with pytest.raises(ConfigError, match="scored by 'more'"):
            against(scorers={"matches": matches(), "more": matches()})
        with pytest.raises(ConfigError, match="missing from another"):
            against([{"input": 1, "expected_output": 1}])


def test_isolated_variants_each_run_their_own_subject(evaluate, runner):
    evaluation = evaluate(numbers(7), subject=str, isolate=True, concurrency=1)
    comparison = runner.compare(evaluation, {"right": lambda n: n, "wrong": lambda n: n + 1})
    assert [each.pass_rate for each in comparison.variants.values()] == [1, 0]


@pytest.mark.parametrize("stop_early", [False, True])
@pytest.mark.parametrize("others", [{}, {"answers": lambda a: True}])
def test_a_variant_does_not_win_by_escaping_a_scorer(evaluate, runner, stop_early, others):
    def grounded(attempt):
        return attempt.output in attempt.context if attempt.context else Score.skip("no context")

    variants = {
        "shows": lambda n: Reply("a", context=["a" if n >= 12 else "b"]),
        "hides": lambda n: Reply("a", context=["a"] if n < 12 and not others else None),
    }
    evaluation = evaluate(numbers(30), scorers={"grounded": grounded, **others})
    found = runner.compare(evaluation, variants, stop_early)
    assert (found.best != "hides", found.exit_code) == (True, 0)
    assert found.variants["hides"].pass_rate <= found.variants["shows"].pass_rate
    assert "grounded skipped" in str(found.warnings)


def test_stored_runs_with_different_pass_rules_are_refused(evaluate, runner):
    evaluation = evaluate(numbers(12), subject=lambda n: -1, threshold=0)
    runs = {"a": runner(evaluation), "b": runner(evaluation, pass_rule=lambda case, scores: True)}
    with pytest.raises(ConfigError, match="pass_rule"):
        rank_stored_runs(runs)
