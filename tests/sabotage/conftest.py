from functools import cache

import pytest

from tests.sabotage.setups import SETUPS
from tests.sabotage.simulation import simulated
from tests.sabotage.team import Team


@pytest.fixture(autouse=True)
def simulation():
    with simulated():
        yield


@pytest.fixture(scope="session")
def team_of(tmp_path_factory):
    """`team_of(name)` builds a set-up's history once for all tests."""
    return cache(lambda name: Team(SETUPS[name], name, tmp_path_factory.mktemp("team")))
