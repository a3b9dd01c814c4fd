import asyncio
import sqlite3
import threading
import time
from contextlib import asynccontextmanager, closing, contextmanager, nullcontext
from contextvars import ContextVar
from decimal import Decimal

import pytest

from evalflow import Case, avoids, conversation, current_attempt, final_state, per_attempt, traced
from evalflow.core.errors import ConfigError, Transient
from evalflow.run import Run
from evalflow.studies.audit import run_audit
from evalflow.studies.rescore import rescoring
from evalflow.subjects import harness

ANY = {"any": lambda attempt: True}


class Shops:
    """An environment that has no `finally`, and can be used only on the thread that opened it."""

    def __init__(self):
        self.opened, self.closed = [], []

    @contextmanager
    def __call__(self, case):
        db = sqlite3.connect(":memory:")
        db.execute("create table notes (text)")
        self.opened.append(db)
        yield db
        db.close()
        self.closed.append(db)

    def __fingerprint__(self):
        return "shops"


def notes(db):
    return db.execute("select rowid, text from notes").fetchall()


@traced
def write(text, env):
    if text != "nothing":
        env.execute("insert into notes values (?)", [text])
    return "noted"


class Clerk:
    def __init__(self, env):
        self.db = env

    def send(self, text):
        return write(text, self.db)


@pytest.fixture
def shops():
    return Shops()


@pytest.fixture
def shop(evaluate, shops):
    def make(data=({"input": "a", "expected_state": [[1, "a"]]},), **arguments):
        usual = {"environment": shops, "state": notes, "scorers": {"outcome": final_state()}}
        return evaluate(data, **{"subject": write} | usual | arguments)

    return make


@pytest.mark.slow
@pytest.mark.parametrize("subject", [write, Clerk, conversation(lambda env: Clerk(env))])
def test_200_attempts_32_at_a_time_each_have_a_database_of_their_own(shop, shops, runner, subject):
    data = [Case(input=f"n{n}", expected_state=[[1, f"n{n}"]]) for n in range(100)]
    report = runner(shop(data, subject=subject, repeats=2, concurrency=32))
    assert (report.exit_code, report.warnings) == (0, [])
    assert len(set(shops.opened)) == 200 and set(shops.closed) == set(shops.opened)


def test_the_first_parameter_is_the_input_and_only_required_ones_are_filled(shop, runner):
    def subject(env, case, extra="kept"):
        case.expected_state.clear()
        return [env, case.name, extra]

    report = runner(shop(subject=subject))
    assert (report.cases[0].attempts[0].output, report.exit_code) == (["a", "a", "kept"], 1)
    assert runner(shop(subject=lambda text, env=1: env)).cases[0].attempts[0].output == 1


def test_an_async_environment_is_entered_and_left_by_one_task(shop, runner):
    tasks = []

    @asynccontextmanager
    async def environment(case):
        tasks.append(asyncio.current_task())
        with Shops()(case) as db:
            yield db
        tasks.append(asyncio.current_task())

    async def subject(text, env):
        return write(text, env)

    report = runner(shop(environment=environment, subject=subject))
    assert (report.exit_code, len(tasks), len(set(tasks))) == (0, 2, 1)


def test_a_bare_generator_will_do_and_can_reset_a_context_variable(shop, runner):
    variable = ContextVar("shop")

    def environment(case):
        token = variable.set(1)
        with Shops()(case) as db:
            yield db
        variable.reset(token)

    report = runner(shop(environment=environment))
    assert (report.exit_code, report.warnings) == (0, [])


def test_a_retry_gets_a_new_one_and_a_crash_keeps_the_state(shop, shops, runner):
    faults = [ValueError("crash"), Transient(retry_after=0)]

    def subject(text, env):
        write(text, env)
        raise faults.pop()

    attempt = runner(shop(subject=subject)).cases[0].attempts[0]
    assert (attempt.error, attempt.harness_fault) == ("ValueError: crash", None)
    assert (attempt.state, len(shops.closed)) == ([[1, "a"]], 2)


def test_after_a_timeout_it_is_closed_on_its_thread_once_the_subject_lets_go(shop, shops, runner):
    report = runner(shop(subject=lambda text, env: time.sleep(1), timeout=0.2))
    assert report.cases[0].attempts[0].error == "timed out after 0.2 s"
    assert (len(shops.closed), "could not be closed" in str(report.warnings)) == (1, False)


@pytest.mark.parametrize("interrupt", [False, True])
def test_it_is_closed_though_the_subject_never_returns(shop, runner, monkeypatch, interrupt):
    monkeypatch.setattr(harness, "_LAST_GRACE", 0.1)
    closed = threading.Event()
    closed.close = closed.set

    def subject(text, env):
        if interrupt:
            run.interrupt("it was interrupted")
        closed.wait(30)

    evaluation = shop(subject=subject, environment=lambda case: closing(closed), state=str)
    run = Run(runner.plan(evaluation, timeout=30 if interrupt else 0.2))
    runner.execute(run)
    assert closed.is_set()


def test_one_that_opens_too_late_is_closed(shop, shops, runner):
    @contextmanager
    def slow(case):
        time.sleep(0.5)
        with shops(case) as db:
            yield db

    attempt = runner(shop(environment=slow, timeout=0.2)).cases[0].attempts[0]
    assert attempt.error == "the environment failed: opening it timed out after 0.2 s"
    assert len(shops.closed) == 1


def test_a_failure_to_close_is_a_warning(shop, shops, runner):
    @contextmanager
    def stubborn(case):
        with shops(case) as db:
            yield db
        raise OSError("still mounted")

    report = runner(shop(environment=stubborn))
    warning = "The environment of 'a' could not be closed: OSError: still mounted"
    assert (report.exit_code, report.warnings) == (0, [warning])


@asynccontextmanager
async def refused(case):
    raise PermissionError("no entry")
    yield


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        ({"environment": lambda case: 1 / 0}, "opening it raised ZeroDivisionError"),
        ({"environment": refused}, "opening it raised PermissionError: no entry"),
        ({"environment": lambda case: {}}, "not a context manager"),
        ({"state": lambda db: db.execute("select * from notes")}, "Cursor that was not read"),
        ({"state": lambda db: db.execute("select * from gone")}, "no such table"),
    ],
)
def test_its_fault_is_no_drop_and_no_verdict(shop, shops, runner, arguments, why):
    report = runner(shop(**arguments, compare=runner(shop()).experiment))
    attempt = report.cases[0].attempts[0]
    assert (report.exit_code, report.changes, attempt.harness_fault) == (3, [], "environment")
    assert why in attempt.error and shops.opened == shops.closed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"environment": None}, "state= reads an environment"),
        ({"environment": None, "state": None}, "takes `env`"),
        ({"environment": None, "state": None, "subject": per_attempt(Clerk)}, "takes `env`"),
        ({"state": None}, "compares the final state"),
        ({"environment": nullcontext()}, "a function that takes the case"),
        ({"environment": Shops()(None)}, "a function that takes the case"),
        ({"state": "orders"}, "state must be a function"),
        ({"data": [{"input": "a"}]}, "needs `expected_state`"),
        ({"isolate": "yes"}, "isolate must be True or False"),
    ],
)
def test_a_mistake_is_found_before_the_run(shop, runner, arguments, message):
    with pytest.raises(ConfigError, match=message):
        runner.plan(shop(**arguments))


def test_a_wrong_row_is_named_with_the_turn_that_wrote_it(shop, runner):
    case = Case(input=["a", "wrong", "nothing", "c"], expected_state=[[1, "a"], [2, "b"], [3, "c"]])
    (result,) = runner(shop([case], subject=conversation(Clerk))).cases
    assert result.scores["outcome"].explanation == (
        'at [1][1]: expected "b", got "wrong", in the row [2,"wrong"] (written in turn 2)'
    )
    changes = [list(map(str, turn.changes)) for turn in result.attempts[0].turns[3:6]]
    assert changes == [['[1]: absent → [2,"wrong"]'], [], []]


def test_a_resume_and_a_rescore_use_the_stored_turns_and_state(shop, shops, runner):
    data = [Case(input=["a", "b"], expected_state=[[1, "a"], [2, "b"]])]
    first = runner(shop(data, subject=conversation(Clerk), scorers=ANY))
    scorers = {"outcome": final_state(), "ended": lambda attempt: attempt.ended == "script"}
    edited = shop(data, subject=conversation(Clerk), scorers=scorers)
    rescored = runner.execute(Run(rescoring(runner.plan(edited), first)))
    for report in (rescored, runner(edited, resume=True)):
        assert {score.status for score in report.cases[0].scores.values()} == {"pass"}
        assert report.cases[0].attempts[0].turns == first.cases[0].attempts[0].turns
    assert len(shops.opened) == 1


@pytest.mark.parametrize(
    ("state", "scorer"),
    [
        (notes, lambda attempt: attempt.state == [(1, "a")]),
        (lambda db: Decimal("1.5"), final_state()),
    ],
)
def test_a_state_that_storing_changed_is_never_scored_wrongly(shop, shops, runner, state, scorer):
    data = [Case(input="a", expected_state=1.5)]
    first = runner(shop(data, state=state, scorers=ANY))
    edited = shop(data, state=state, scorers={"new": scorer})
    rescored = runner.execute(Run(rescoring(runner.plan(edited), first)))
    assert rescored.cases[0].scores["new"].status == "error"
    assert (runner(edited, resume=True).exit_code, len(shops.opened)) == (0, 2)


def test_confirm_opens_one_for_each_rerun(shop, shops, runner):
    green = runner(shop())
    report = runner(shop(subject=lambda text, env: "done", confirm=2, compare=green.experiment))
    extra = report.cases[0].extra_attempts
    assert (report.exit_code, extra[0].state, len(shops.closed)) == (1, [], 2 + len(extra))


def test_an_audit_scores_the_untouched_environment(shop, shops, runner):
    data = [Case(input="a", expected_state=[[1, "a"]]), Case(input="nothing", expected_state=[])]
    found = run_audit(shop(data, subject=conversation(Clerk)), {}, runner.execute)
    assert (found.exit_code, found.stand_ins["silent"].cases) == (0, ["nothing"])
    assert len(shops.closed) == 8


def test_closing_the_environment_or_the_agent_does_not_change_the_output(evaluate, runner):
    @contextmanager
    def notebook(case):
        yield (lines := [])
        lines.clear()

    def leak(text, env):
        env.append("hunter2")
        return {"said": env}

    class Agent:
        def __init__(self):
            self.lines = []
            self.close = self.lines.clear

        def send(self, text):
            return leak(text, self.lines)

    for given in ({"subject": leak, "environment": notebook}, {"subject": Agent}):
        assert runner(evaluate(scorers={"safe": avoids("hunter2")}, **given)).exit_code == 1


def whoami(_):
    case, number = current_attempt()
    return f"{case.name} {number}"


@pytest.mark.parametrize("isolate", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_subject_can_ask_which_attempt_it_is_making(evaluate, runner, isolate):
    data = [Case(input="a", name="first")]
    report = runner(evaluate(data, subject=whoami, scorers=ANY, repeats=2, isolate=isolate))
    assert [each.output for each in report.cases[0].attempts] == ["first 1", "first 2"]
    assert current_attempt() is None
