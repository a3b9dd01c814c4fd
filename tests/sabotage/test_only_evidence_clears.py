"""A change over a limit is never cleared by a test that could not have found it.

These agents have no noise, so every change is real, and the cases are too few for a test.
"""

import random
from dataclasses import replace

import pytest

from evalflow import metrics
from tests.sabotage.sabotages import Sabotage, cite_nothing, dearer, hang, only, refuse, slower
from tests.sabotage.setups import (
    COMPARISON,
    CONFIRM,
    ESCAPABLE,
    Setup,
    only_metric,
    share_right,
)
from tests.sabotage.team import Baseline, Team
from tests.sabotage.world import Agent, crash, wrong

EXACT = Agent(jitter=0)
BASELINES = [Baseline.LAST_GREEN, Baseline.FILE, Baseline.ROLLING_FILE]
# Each is over its limit once case 0, a fraud, is hit in a run of at most 16 cases.
METRICS = {
    "accuracy": (metrics.accuracy(max_fall=0.05), wrong),
    "recall": (metrics.recall("fraud", max_fall=0.05), refuse),
    "f1": (metrics.f1(max_fall="5%"), wrong),
    "pass rate": (metrics.pass_rate(max_fall=0.05), refuse),
    "mean": (metrics.mean("matches", max_fall=0.05), wrong),
    "custom": (metrics.custom(share_right, max_fall=0.05), wrong),
    "latency": (metrics.latency(95, max_rise="20%"), slower(20)),
    "cost": (metrics.cost(max_rise="20%"), dearer(10)),
}


def small_setup(dice, gate, **more):
    return Setup(
        catches=None,
        gate=gate,
        agent=EXACT,
        cases=dice.randint(5, 16),
        baseline=dice.choice(BASELINES),
        history=dice.choice([1, 1, 3]),
        **more,
    )


def on_a_few_cases(dice, effect):
    return Sabotage(None, effect, only(*range(dice.randint(1, 3))))


def assert_never_green(team, sabotage):
    assert team.night(1).green
    team.rewind()
    for number in (1, 2):
        night = team.night(number, sabotage)
        assert not night.green, f"night {number}: {night.result.warnings}"


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", METRICS)
def test_a_metric_that_few_cases_moved(tmp_path, name, seed):
    (metric, effect), dice = METRICS[name], random.Random(f"{name} {seed}")
    team = Team(small_setup(dice, only_metric(metric)), seed, tmp_path)
    assert_never_green(team, on_a_few_cases(dice, effect))


# Recall rests on one of these cases, which could as well have been lucky in the baseline.
@pytest.mark.parametrize("name", [name for name in METRICS if name != "recall"])
def test_a_metric_whose_change_comes_and_goes(tmp_path, name):
    """It is over the limit on average too, so a round in which it is absent clears nothing."""
    (metric, effect), dice = METRICS[name], random.Random(name)
    every_other_call = Sabotage(None, effect, lambda call: call.case < 3 and call.number % 2 == 0)
    assert_never_green(Team(small_setup(dice, only_metric(metric)), 0, tmp_path), every_other_call)


@pytest.mark.parametrize("name", METRICS)
def test_a_metric_of_recorded_rows_which_cannot_run_again(tmp_path, name):
    (metric, effect), dice = METRICS[name], random.Random(name)
    setup = replace(small_setup(dice, only_metric(metric), traffic=1), history=1)
    assert_never_green(Team(setup, 0, tmp_path), Sabotage(None, effect, only(0)))


@pytest.mark.parametrize("effect", [wrong, crash, hang, refuse, cite_nothing])
@pytest.mark.parametrize("confirm", [1, 3, 10])
def test_a_drop_with_few_extra_attempts_and_little_history(tmp_path, confirm, effect):
    dice = random.Random(f"{confirm} {effect.__name__}")
    team = Team(small_setup(dice, ESCAPABLE | CONFIRM | {"confirm": confirm}), 0, tmp_path)
    assert_never_green(team, on_a_few_cases(dice, effect))


@pytest.mark.parametrize("effect", [wrong, crash, hang, refuse])
def test_a_comparison_that_cannot_tell_does_not_clear_the_worse_variant(tmp_path, effect):
    dice = random.Random(effect.__name__)
    cases, broken = dice.randint(5, 16), dice.randint(1, 4)
    team = Team(replace(COMPARISON, agent=EXACT, cases=cases), 0, tmp_path)
    comparison = team.night(1, Sabotage(None, effect, only(*range(broken)))).result
    (pair,), candidate = comparison.pairs, comparison.variants["candidate"]
    assert (pair.decided, comparison.best) == (False, None)
    assert candidate.gate != "passed"
    assert candidate.pass_rate == pytest.approx(1 - broken / cases)
    lead = broken / cases * (1 if pair.a == "incumbent" else -1)
    assert pair.interval[0] <= lead <= pair.interval[1]
