"""One table: for each kind of run, what may be done with it."""

from datetime import UTC, datetime

import pytest

from evalflow.core.experiment import RunFacts
from evalflow.gate import policy
from evalflow.gate.policy import Resumption, Scope

RED = {"passed": False}
RUNS = [
    # the run; then whether it may be saved, approved, approved into a file, and the last green
    ({}, "save approve file green"),
    (RED, "save approve file"),
    (RED | {"inconclusive": True}, ""),
    ({"complete": False}, "save"),
    ({"overtaken": True}, ""),
    ({"branch": "b"}, "save file"),
    ({"branch": "b", "baseline_file": "b.json"}, "file"),
]


def facts(**changes):
    usual = {"run_id": "r", "started": datetime.now(UTC), "passed": True, "complete": True}
    return RunFacts(**usual | changes, pass_rate=1)


@pytest.mark.parametrize(("run", "allowed"), RUNS)
def test_what_may_be_done_with_a_run(run, allowed):
    run = facts(**run)
    found = {
        "save": not policy.why_not_save(run, lost=False, strict=False, is_baseline=True),
        "approve": not policy.why_not_approve(run, into_file=False),
        "file": not policy.why_not_approve(run, into_file=True),
        "green": policy.may_become_last_green(run),
    }
    assert [action for action, may in found.items() if may] == allowed.split()


@pytest.mark.parametrize(
    ("run", "lost", "is_baseline", "saved"),
    [
        ({}, False, True, True),
        (RED, False, True, False),
        (RED, False, False, True),
        ({}, True, False, False),
    ],
)
def test_saving_under_strict(run, lost, is_baseline, saved):
    why = policy.why_not_save(facts(**run), lost=lost, strict=True, is_baseline=is_baseline)
    assert (why is None) == saved


@pytest.mark.parametrize(
    ("scope", "stopped", "complete"),
    [
        (Scope(), False, True),
        (Scope(branch="b"), False, True),
        (Scope(), True, False),
        (Scope(selection=["--limit", "1"]), False, False),
        (Scope(unjudged=True), False, False),
        (Scope(stored=True), False, False),
        (Scope(history=False), False, False),
    ],
)
def test_complete(scope, stopped, complete):
    assert policy.is_complete(scope, stopped=stopped) == complete


@pytest.mark.parametrize(
    ("same_config", "has_verdict", "work_left", "how"),
    [
        (True, False, True, Resumption.IN_PLACE),
        (None, False, True, Resumption.IN_PLACE),
        (False, False, True, Resumption.NEW_RUN),
        (True, True, False, Resumption.REPLAY),
        (True, True, True, Resumption.NEW_RUN),
        (False, True, False, Resumption.NEW_RUN),
        (None, True, False, Resumption.NEW_RUN),
    ],
)
def test_resuming(same_config, has_verdict, work_left, how):
    asked = {"same_config": same_config, "has_verdict": has_verdict, "work_left": work_left}
    assert policy.how_to_resume(**asked) is how


@pytest.mark.parametrize(
    ("run", "file", "normal"),
    [
        ({}, None, True),
        (RED, None, False),
        (RED | {"approved": True}, None, True),
        ({"held_back": True}, "b.json", False),
        ({"held_back": True, "baseline_file": "b.json"}, "b.json", True),
        ({"held_back": True, "baseline_file": "b.json"}, None, False),
        ({"branch": "b", "baseline_file": "b.json"}, "b.json", False),
    ],
)
def test_which_runs_say_what_is_normal(run, file, normal):
    assert policy.says_what_is_normal(facts(**run), file) == normal
