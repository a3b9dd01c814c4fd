from functools import cache

import pytest

from tests.support import reports
from tests.support.browser import browser  # noqa: F401
from tests.support.results import store


@cache
def nights():
    """Two green nights, and then two on which "charged twice" is refunded twice."""
    found = []
    for wrong in None, None, {"charged twice": "tools"}, {"charged twice": "tools"}:
        found.append(reports.report_of(reports.refund_run(wrong), before=found))
    return found


@pytest.fixture
def green():
    return nights()[0]


@pytest.fixture
def red():
    return nights()[-1]


@pytest.fixture
def results(tmp_path):
    """refund-agent is red since 3 March, and triage is green."""
    for night, report in enumerate(nights()):
        store(tmp_path / "results", report, night)
    store(tmp_path / "results", nights()[0], 3, "triage")
    return tmp_path / "results"
