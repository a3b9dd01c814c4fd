"""Turn passing attempts of any run into misses or skips, and nothing gets better.

What this cannot demand:

- Anything of `strict=False`, or across an approval. Each asks for a lower bar, so no set-up has
  the first, and only the history's first night is ever approved.
- That a run which was never made still raises the bar. If the original night mends a case and the
  worsened one does not, or is red, the baseline stays as it was. So a later night is held only
  to what both the original history and the history without that night would say.
- That a green night moves no test at all. `confirm`, a test of new traffic and any gate on a flaky
  agent learn what is usual from green nights, so a miss that passed as noise shifts their edge a
  little. The matrix holds them to clear regressions. A red night may shift nothing.
- That `Allow(drop="any")` watches a case. Where a set-up has it, the metric's bar is checked.
"""

import random
from dataclasses import replace

import pytest

from tests.sabotage.sabotages import Sabotage, cite_nothing, hang, only, refuse
from tests.sabotage.setups import SETUPS
from tests.sabotage.team import Team, against_the_incumbent
from tests.sabotage.world import crash, wrong

EFFECTS = [wrong, crash, hang, refuse, cite_nothing]
GATES = [name for name, setup in SETUPS.items() if setup.routine is not against_the_incumbent]


def some_damage(dice, setup):
    """Little enough that the verdict is often near its limit."""
    cases = dice.sample(range(setup.cases), dice.choice([0, 0, 1, 2, setup.cases // 4]))
    return [Sabotage(None, dice.choice(EFFECTS), only(case)) for case in cases]


def spoil(dice, calls, effect):
    """Spoils these calls if they would pass, and perhaps all later calls on their cases."""
    places = {(call.case, call.number) for call in calls}
    cases = {call.case for call in calls}
    reaches = dice.choice([lambda call: (call.case, call.number) in places, only(*cases)])
    return Sabotage(None, lambda act: effect(act) if act.passes else act, reaches)


def two_steps_down(dice, night):
    """Two steps of one size, since a bar that the first lowers may let the second through."""
    passing = dice.sample(night.world.passing_calls, len(night.world.passing_calls))
    size, effect = dice.choice([1, 1, 2, 3, len(passing) // 3]), dice.choice(EFFECTS)
    return spoil(dice, passing[:size], effect), spoil(dice, passing[size : 2 * size], effect)


def learns_what_is_usual(setup):
    return bool(setup.gate.get("confirm") or setup.traffic or setup.agent.flaky or setup.learns)


def assert_no_better(original, worsened):
    assert original.green or not worsened.green, f"green, in place of {original.violations}"
    for name, before in original.rates.items():
        after = worsened.rates[name]
        if before is not None and after is not None:
            assert after <= before + 1e-9, f"{name} rose"


def check_example(team, dice):
    damage = some_damage(dice, team.setup)
    team.rewind()
    original = team.night(1, *damage)
    after_original = team.mark()

    worse, worse_still = two_steps_down(dice, original)
    team.rewind()
    worsened = team.night(1, *damage, worse)
    if team.setup.flags.keys() & {"fail_fast", "quick"}:  # its rates are of the cases that it took
        original.rates.clear()
    assert_no_better(original, worsened)

    if worsened.green and learns_what_is_usual(team.setup):
        return
    next_night = [*damage, worse, worse_still] if worsened.green else [*damage, worse]
    team.rewind(team.mark())
    if team.night(2, *next_night).green:
        team.rewind(after_original)
        if not team.night(2, *next_night).green:
            team.rewind()
            skipped = team.night(2, *next_night)
            assert skipped.green, f"a worse night made the next one green: {skipped.violations}"


@pytest.mark.parametrize("name", GATES)
def test_a_gate(team_of, name):
    check_example(team_of(name), random.Random(f"{name} 0"))


def test_the_check_finds_the_lower_bar_that_strict_false_allows(tmp_path):
    setup = SETUPS["compare and save one file"]
    team = Team(replace(setup, gate=setup.gate | {"strict": False}), 0, tmp_path)
    with pytest.raises(AssertionError, match="a worse night made the next one green"):
        for example in range(20):
            check_example(team, random.Random(example))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", [name for name in SETUPS if name not in GATES])
def test_a_comparison(team_of, name, seed):
    check_comparison(team_of(name), random.Random(f"{name} {seed}"))


def check_comparison(team, dice):
    cases = dice.sample(range(team.setup.cases), dice.choice([0, 9, 12]))
    damage = Sabotage(None, dice.choice([wrong, crash]), only(*cases))
    team.rewind()
    original = team.night(1, damage)
    worse, _ = two_steps_down(dice, original)
    team.rewind()
    worsened = team.night(1, damage, worse)
    assert_no_better(original, worsened)
    assert worsened.violations or not original.violations, "it escaped being beaten"
    assert worsened.result.best != "candidate" or original.result.best == "candidate"
