"""A slice of the matrix, and checks that its simulation is true to a real run."""

import random

import pytest

from tests.sabotage.matrix import admitted_limits, sabotaged_nights, sabotages_for, unchanged_nights
from tests.sabotage.sabotages import SABOTAGES
from tests.sabotage.setups import SETUPS
from tests.sabotage.simulation import TIMEOUT


@pytest.mark.parametrize("name", [name for name in SETUPS if not SETUPS[name].agent.flaky])
def test_a_steady_agent_that_is_unchanged_is_green(team_of, name):
    (night,) = unchanged_nights(team_of(name), 1)
    assert night.exit_code == (0 if SETUPS[name].can_be_green else 3), night.violations


@pytest.mark.parametrize("name", SETUPS)
def test_a_gate_stops_one_of_the_regressions_that_it_is_for(team_of, name):
    team = team_of(name)
    meant = [
        each for each in sabotages_for(team.setup) if SABOTAGES[each].kind in team.setup.catches
    ]
    for sabotage in random.Random(name).sample(meant, len(meant)):
        if nights := list(sabotaged_nights(team, SABOTAGES[sabotage], 1)):
            assert not nights[0].green, sabotage
            return
    pytest.fail("no sabotage reached a call")


@pytest.mark.parametrize("name", [name for name in SETUPS if SETUPS[name].too_few_cases_for])
def test_a_gate_with_too_few_cases_says_so_beforehand(team_of, name):
    assert admitted_limits(team_of(name))


def test_every_sabotage_meets_a_gate_that_was_set_up_for_it():
    for name, sabotage in SABOTAGES.items():
        meant = (setup.catches | setup.too_few_cases_for for setup in SETUPS.values())
        assert any(sabotage.kind in kinds for kinds in meant), name


def test_the_set_ups_really_resume_replay_and_stop_early(team_of):
    def report(name):
        return next(unchanged_nights(team_of(name), 1)).result

    suite, quick = report("a suite, resumed"), report("quick, groups and replay")
    assert 0 < suite.reused < len(suite.cases)
    assert quick.replay.reused == len(quick.cases) > quick.groups
    assert quick.not_run


def test_reports_show_the_simulated_time(team_of):
    team = team_of("defaults")

    def attempt(*sabotages):
        team.rewind()
        return team.night(1, *map(SABOTAGES.get, sabotages)).result.cases[1].attempts[0]

    usual, hung = attempt(), attempt("times out on one case")
    assert usual.seconds == pytest.approx(1.1, rel=0.1)
    assert attempt("twice as slow").seconds == pytest.approx(2 * usual.seconds, rel=0.01)
    assert (hung.seconds, hung.error) == (TIMEOUT, f"timed out after {TIMEOUT} s")
