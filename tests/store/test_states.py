import copy
import json
import shutil
from contextlib import nullcontext
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from evalflow import Case, conversation, final_state
from evalflow.core.attempt import AttemptResult
from evalflow.core.secrets import Redactor
from evalflow.run import Run
from evalflow.store.location import Location
from evalflow.store.states import StateStore
from evalflow.studies.rescore import rescoring

SHOP = {"orders": {f"A{n}": {"note": "x" * 5_000} for n in range(250)}, "log": []}
NOTE = "Refunded. " * 1_000


def refund(order, env):
    env["orders"][order]["note"] = NOTE
    env["log"].append(order)
    return "Done."


def refunded(order):
    refund(order, db := copy.deepcopy(SHOP))
    return db


@pytest.fixture
def shop(evaluate):
    def make(scorers, subject=refund):
        def environment(case):
            make.opened += 1
            return nullcontext(copy.deepcopy(SHOP))

        data = [Case(input=order, expected_state=refunded(order)) for order in ("A1", "A249")]
        arguments = {"environment": environment, "state": lambda db: db, "concurrency": 1}
        return evaluate(data, subject=subject, scorers=scorers, **arguments)

    make.opened = 0
    return make


@pytest.mark.parametrize("subject", [refund, conversation(lambda env: lambda x: refund(x, env))])
def test_a_large_state_is_scored_again_whole(shop, runner, subject):
    first = runner(shop({"any": lambda _: True}, subject))
    stored = first.cases[1].attempts[0]
    assert [["orders", "A249", "note"], NOTE] in stored.large_state.changes
    assert len(stored.model_dump_json()) < 30_000
    edited = shop({"same": final_state(), "own": lambda a: a.state == refunded(a.input)}, subject)
    rescored = runner.execute(Run(rescoring(runner.plan(edited), first)))
    for report in (rescored, runner(edited, resume=True)):
        assert [s.status for case in report.cases for s in case.scores.values()] == ["pass"] * 4
    assert shop.opened == 2


def test_a_large_state_that_was_lost_is_never_scored(shop, runner):
    first = runner(shop({"any": lambda _: True}))
    edited = shop({"no refund": lambda attempt: "Refunded" not in str(attempt.state)})
    plan = runner.plan(edited)
    shutil.rmtree(plan.results.location.local / ".files")
    rescored = runner.execute(Run(rescoring(plan, first)))
    assert [case.scores["no refund"].status for case in rescored.cases] == ["error"] * 2
    assert runner(edited, resume=True).exit_code == 1
    assert shop.opened > 2


values = st.recursive(
    st.sampled_from([None, True, 1, 1.0, "a"]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from("abc"), inner),
)


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(values, values)
def test_any_change_comes_back_with_its_types_and_order(tmp_path, one, other):
    store = StateStore(Location.of(tmp_path), Redactor())
    for value in (one, other):
        state = {"bulk": "x" * 1_000_001, "value": value}
        stored = store.encode(AttemptResult(state=state))
        again = AttemptResult.model_validate_json(stored.model_dump_json())
        assert not again.altered
        assert json.dumps(store.load(again.large_state)) == json.dumps(state)


@pytest.mark.parametrize("where", [0, 1])
def test_a_secret_or_an_object_in_a_large_state_is_noted(tmp_path, where):
    store = StateStore(Location.of(tmp_path), Redactor(["hunter2hunter2"]))
    states = [SHOP, SHOP]
    states[where] = SHOP | {"log": ["hunter2hunter2", Decimal(1)]}
    stored = [store.encode(AttemptResult(state=state)) for state in states]
    assert (stored[where].altered, stored[where].state_objects) == (True, ["Decimal"])
    written = [file.read_text() for file in (tmp_path / ".files").iterdir()]
    assert "hunter2" not in "".join([*written, *(each.model_dump_json() for each in stored)])


def test_a_state_that_holds_itself_is_stored(evaluate, runner):
    db = {"rows": list(range(200))}
    db["first"] = db["last"] = db
    arguments = {"environment": lambda _: nullcontext(db), "state": lambda db: db}
    scorers = {"same": lambda attempt: attempt.state["last"] is attempt.state}
    assert runner(evaluate([{"input": "a"}], subject=str, scorers=scorers, **arguments)).passed
