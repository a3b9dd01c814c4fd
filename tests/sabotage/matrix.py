"""Trials: a set-up meets a sabotage, or an unchanged agent, for some nights in a row."""

import re

from tests.sabotage.sabotages import SABOTAGES


def sabotages_for(setup):
    """The names of those that the set-up is meant to catch, or would with more cases."""
    kinds = setup.catches | setup.too_few_cases_for
    return [name for name, sabotage in SABOTAGES.items() if sabotage.kind in kinds]


def unchanged_nights(team, nights):
    team.rewind()
    for number in range(1, nights + 1):
        yield team.night(number)
        team.lose_results()


def sabotaged_nights(team, sabotage, nights):
    """The nights that should not be green: the regression is clear, and it reached a call."""
    team.rewind()
    for number in range(1, sabotage.clear_from + nights):
        night = team.night(number, sabotage)
        team.lose_results()
        if number >= sabotage.clear_from and night.world.felt:
            yield night


def admitted_limits(team):
    """What a report says, before any sabotage, of the least that the gate can detect."""
    report = next(unchanged_nights(team, 1)).result
    sentences = [*report.gate, *re.split(r"(?<=\.) ", report.sensitivity or "")]
    return [each for each in sentences if re.search(r"cannot|at least|or more|takes", each)]
