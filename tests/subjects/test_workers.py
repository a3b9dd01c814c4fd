import ctypes
import json
import os
import re
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from dataclasses import dataclass

import psutil
import pytest

from evalflow import Case, Reply, conversation, final_state, traced
from evalflow.core.errors import ConfigError, Transient
from tests.support.model_servers import OpenAIServer, says
from tests.support.shell import eventually

ANY = {"any": lambda attempt: True}


@traced
def lookup(db, text):
    return os.getpid()


def hostile(text):
    lookup(None, text)
    if text == "regex":
        lookup(None, subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"]).pid)
        re.match(r"(a+)+$", "a" * 60 + "b")
    if text == "segfault":
        ctypes.string_at(0)
    if text == "exit":
        os._exit(0)
    return threading.Lock() if text == "lock" else Reply(text, usage={"input_tokens": 3})


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
def test_each_hostile_case_is_one_named_error_and_no_process_is_left(evaluate, runner):
    data = [{"input": text} for text in ("regex", "segfault", "exit", "lock", "a", "b", "c")]
    evaluation = evaluate(data, subject=hostile, scorers=ANY, isolate=True, concurrency=2)
    report = runner(evaluation, timeout=1)
    attempts = {case.name: case.attempts[0] for case in report.cases}
    assert {name: each.error for name, each in attempts.items() if each.error} == {
        "regex": "timed out after 1 s",
        "segfault": "its worker process was killed by SIGSEGV",
        "exit": "its worker process exited with code 0",
        "lock": "TypeError: the result cannot leave its worker process: "
        "cannot pickle '_thread.lock' object",
    }
    assert (report.exit_code, attempts["c"].usage.input_tokens) == (1, 3)
    assert "in hostile" in attempts["segfault"].traceback
    workers = {each.steps[0].output for each in attempts.values()}
    assert len(workers) < len(attempts) and os.getpid() not in workers
    eventually(lambda: not alive(attempts["regex"].steps[1].args["text"]), 5)
    assert not any(map(alive, workers))


@dataclass
class Answer:
    text: str


@pytest.mark.slow
def test_turns_survive_and_the_environment_is_closed_if_its_worker_lives(
    evaluate, runner, tmp_path
):
    @contextmanager
    def shop(case):
        with closing(sqlite3.connect(":memory:")) as db:
            db.execute("create table notes (text)")
            yield db
        (tmp_path / case.name).touch()

    def clerk(env):
        def send(text):
            if text == "flaky" and not (tmp_path / "flaky").exists():
                raise Transient(retry_after=0)
            env.execute("insert into notes values (?)", [text])
            lookup(env, text)
            return Answer(hostile(text).output)

        return send

    lasts = ("fine", "flaky", "regex", "exit")
    evaluation = evaluate(
        [Case(name=last, input=["a", last], expected_state=[["a"], [last]]) for last in lasts],
        environment=shop,
        state=lambda db: db.execute("select * from notes").fetchall(),
        subject=conversation(clerk),
        scorers={"outcome": final_state(), "own class": lambda a: type(a.output) is Answer},
        isolate=True,
    )
    report = runner(evaluation, timeout=1, concurrency=1)
    assert [case.passed for case in report.cases] == [True, True, False, False]
    for case in report.cases:
        first, last = case.attempts[0].turns[1::2]
        assert (first.content, last.steps[0].args["text"]) == ({"text": "a"}, case.name)
        assert (tmp_path / case.name).exists() == (case.name != "exit")
    unclosed = [each for each in report.warnings if "closed" in each]
    assert unclosed == ["The environment of 'exit' could not be closed: its worker died."]


def test_a_simulated_user_works_there_and_its_cost_outlives_a_crash(evaluate, runner):
    with OpenAIServer(says("a"), says("exit")) as server:
        subject = conversation(lambda: hostile, server.user(price=(1, 0)))
        report = runner(evaluate(subject=subject, scorers=ANY, isolate=True))
    attempt = report.cases[0].attempts[0]
    assert (len(attempt.turns), attempt.user_usage.cost, attempt.harness_fault) == (4, 0.002, None)


def test_a_subject_that_can_be_neither_pickled_nor_imported_is_refused(evaluate, runner):
    lock = threading.Lock()
    with pytest.raises(ConfigError, match="cannot send the subject to a worker process"):
        runner(evaluate(subject=lambda text: lock.locked(), scorers=ANY, isolate=True))


class Unloadable:
    def __call__(self, text):
        return text

    def __reduce__(self):
        return int, ("no subject",)


def test_a_subject_that_no_worker_can_load_stops_the_run_with_no_verdict(evaluate, runner):
    data = [{"input": n} for n in range(9)]
    report = runner(evaluate(data, subject=Unloadable(), scorers=ANY, isolate=True, concurrency=1))
    assert (report.exit_code, len(report.not_run)) == (3, 8)
    assert "could not load the subject: ValueError" in report.stopped


SCRIPT = """
    import os, re, sqlite3
    from contextlib import contextmanager
    from pathlib import Path
    from evalflow import Evaluation

    client = sqlite3.connect(":memory:")  # it cannot be pickled

    @contextmanager
    def shop(case):
        yield client
        Path(f"closed {case.name}").touch()

    def subject(text, env):
        Path(f"pid {text}").write_text(str(os.getpid()))
        return bool(re.match(r"(a+)+$", "a" * int(text) + "b"))

    evaluation = Evaluation(
        Path.cwd().name, [{"input": "1"}, {"input": "60"}], subject=subject, environment=shop,
        scorers={"any": lambda a: True}, isolate=True, concurrency=1, timeout=100,
    )
    if __name__ == "__main__":
        evaluation.main()
"""


def test_sigterm_ends_a_runaway_and_closes_its_environment(shell):
    shell.write("e.py", SCRIPT)
    process, pid = shell.start("python", "e.py", "--json"), shell.folder / "pid 60"
    worker = int(eventually(lambda: pid.exists() and pid.read_text()))
    process.send_signal(signal.SIGTERM)
    done = shell.finish(process)
    assert (done.returncode, done.stderr, json.loads(done.stdout)["not_run"]) == (3, "", ["60"])
    assert (shell.folder / "closed 60").exists() and not alive(worker)


def test_it_is_refused_on_windows_before_the_run(evaluate, runner, monkeypatch):
    monkeypatch.delattr(os, "setsid")
    with pytest.raises(ConfigError, match="which Windows lacks"):
        runner.plan(evaluate(subject=str, isolate=True))
