"""Each fault ends in bounded time, with a true report or a clear message."""

import asyncio
import errno
import json
import os
import signal
import sqlite3
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import psutil
import pytest

from evalflow import Score, Step, mentions, record_step
from evalflow.store import journal
from evalflow.store.location import Location
from tests.support.shell import Shell, eventually

CASES = [{"input": word, "expected_output": word} for word in "abcdef"]
SCRIPT = """
    import os, time
    from pathlib import Path
    from evalflow import Evaluation, FunctionJudge, matches, relevancy

    def subject(number):
        while number >= 10 and not Path("go").exists():
            Path("waiting").touch()
            time.sleep(0.05)
        with open("calls", "a") as calls:
            print(number, file=calls)
        return -number

    evaluation = Evaluation(
        os.environ.get("NAME", Path.cwd().name),
        [{"input": n, "expected_output": -n} for n in range(1, 21)],
        subject=subject,
        scorers={"matches": matches(), "relevant": relevancy()},
        judge=FunctionJudge(lambda state, questions: dict.fromkeys(questions, 1)),
        concurrency=1,
    )
    if __name__ == "__main__":
        evaluation.main()
"""


def run(evaluation):
    return evaluation.run(quiet=True, check=False)


def start_until_case_10(shell, *flags):
    shell.write("e.py", SCRIPT)
    process = shell.start("python", "e.py", *flags)

    def nine_are_scored():
        assert process.poll() is None, process.communicate()
        journals = shell.folder.glob("evals/results/*/journal.jsonl")
        return sum(each.read_text().count('"kind":"score"') for each in journals) == 18

    eventually(nine_are_scored)
    return process


def resume(shell):
    (shell.folder / "go").touch()
    report = shell.json("python", "e.py", "--resume")
    assert (report["passed"], report["reused"], len(report["cases"])) == (True, 9, 20)
    assert set(Counter((shell.folder / "calls").read_text().split()).values()) == {1}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A Prefect home on which two runs have just raced to make the database."""
    folder = tmp_path_factory.mktemp("race")
    with Shell(folder, PREFECT_HOME=str(folder / "home")) as shell:
        shell.write("e.py", SCRIPT)
        (folder / "go").touch()
        both = [shell.start("python", "e.py", "--quiet") for _ in range(2)]
        return folder / "home", [shell.finish(each) for each in both]


@pytest.fixture
def alone(home, tmp_path):
    """A shell with no server, so that each command starts the embedded one."""
    with Shell(tmp_path, PREFECT_HOME=str(home[0])) as shell:
        yield shell


def test_two_runs_at_once_on_a_fresh_home(home):
    folder, runs = home
    assert [(each.returncode, each.stdout, each.stderr) for each in runs] == [(0, "", "")] * 2
    assert len(list(folder.parent.glob("evals/results/*/report.json"))) == 2
    database = sqlite3.connect(folder / "prefect.db")
    states = dict(database.execute("SELECT state_type, count(*) FROM task_run GROUP BY 1"))
    database.close()
    assert states.keys() == {"COMPLETED"}
    assert states["COMPLETED"] >= 2 * (20 * 3 + 2)


def gone(processes):
    return not any(each.is_running() and each.status() != "zombie" for each in processes)


@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_finished_work_and_leaves_no_process(alone, sign):
    process = start_until_case_10(alone, "--json")
    children = psutil.Process(process.pid).children()
    os.killpg(process.pid, sign)
    done = alone.finish(process, 30)
    report = json.loads(done.stdout)
    assert (done.returncode, done.stderr, len(report["cases"])) == (3, "", 9)
    assert (report["complete"], len(report["not_run"])) == (False, 11)
    assert report["resume_command"] == f"python e.py --resume {report['run_id']}"
    assert children and gone(children)


def test_kill_9_leaves_no_server_and_resume_repeats_nothing(alone):
    process = start_until_case_10(alone)
    children = psutil.Process(process.pid).children()
    process.kill()
    assert children and eventually(lambda: gone(children))
    assert "--resume" in alone.run("evalflow", "show", "latest").stderr
    resume(alone)


def test_the_server_dying_loses_no_result(alone):
    process = start_until_case_10(alone, "--json")
    (server,) = psutil.Process(process.pid).children()
    server.kill()
    (alone.folder / "go").touch()
    done = alone.finish(process, 30)  # Prefect alone would take 7 s for each queued event
    report = json.loads(done.stdout)
    assert (done.returncode, done.stderr, len(report["cases"])) == (0, "", 20)
    assert "server stopped answering" in " ".join(report["warnings"])


def test_cancel_in_the_ui(shell, api):
    process = start_until_case_10(shell, "--json")
    (manifest,) = shell.folder.glob("evals/results/*/run.json")
    flow_run = json.loads(manifest.read_text())["flow_run_id"]
    api.post(f"flow_runs/{flow_run}/set_state", state={"type": "CANCELLING"})
    assert "cancelled" in json.loads(shell.finish(process, 30).stdout)["stopped"]
    assert api.flow_run(flow_run)["state_type"] == "CANCELLED"

    def gate_state():
        ended = (task for task in api.tasks(flow_run) if task["end_time"])
        return next((task["state_type"] for task in ended if task["name"] == "gate"), None)

    assert eventually(gate_state, 30) == "CANCELLED"
    resume(shell)


@pytest.mark.parametrize(
    "stuck", ["time.sleep(1e6)", "ThreadPoolExecutor().submit(time.sleep, 1e6).result()"]
)
def test_a_subject_stuck_for_ever_does_not_keep_the_process(shell, stuck):
    source = f"""
        import time
        from concurrent.futures import ThreadPoolExecutor
        from evalflow import Evaluation

        Evaluation("stuck", {CASES}, subject=lambda w: {stuck} if w == "b" else w, timeout=2).main()
    """
    shell.write("e.py", source)
    errors = [case["attempts"][0]["error"] for case in shell.json("python", "e.py")["cases"]]
    assert errors == [None, "timed out after 2 s", None, None, None, None]


def test_an_async_subject_that_blocks_its_loop_is_named(evaluate):
    release = threading.Event()

    async def subject(word):
        await asyncio.sleep(0.1 if word == "b" else 0.5)
        if word == "b":
            release.wait()
        return word

    report = run(evaluate(CASES, subject=subject, timeout=2))
    release.set()
    assert [case.name for case in report.cases if not case.passed] == ["b"]
    assert "it blocked the event loop" in report.cases[1].attempts[0].error


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_subject_that_calls_sys_exit(evaluate, asynchronous):
    def subject(word):
        return sys.exit(0) if word == "b" else word

    async def awaited(word):
        return subject(word)

    report = run(evaluate(CASES, subject=awaited if asynchronous else subject))
    assert (report.exit_code, report.scorers["matches"].pass_) == (1, 5)
    assert "sys.exit(0)" in report.cases[1].attempts[0].error


def test_a_50_mb_output_is_scored_whole_and_saved_cut(evaluate):
    output = "word " * 10_000_000 + "needle"
    report = run(evaluate(subject=lambda _: output, scorers={"found": mentions(["needle"])}))
    assert report.passed
    assert report.cases[0].attempts[0].output.endswith("50,000,006 characters in all]")
    assert sum(file.stat().st_size for file in Path(report.folder).iterdir()) < 1_000_000


def test_a_full_disk_stops_the_run_and_is_never_green(evaluate, monkeypatch):
    calls = []

    def subject(word):
        calls.append(word)
        if len(calls) == 3:
            monkeypatch.setattr(journal._File, "append", disk_full)
            monkeypatch.setattr(Location, "write", disk_full)
        return word

    evaluation = evaluate(CASES, subject=subject, concurrency=1)
    report = run(evaluation)
    assert (report.exit_code, len(report.cases)) == (3, 3)
    assert "No space left" in report.stopped
    [warning] = report.warnings
    assert warning.startswith("Not written either:") and "report.html" in warning
    monkeypatch.undo()
    assert evaluation.run(quiet=True, resume=True).reused == 2


def disk_full(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_a_baseline_that_could_not_be_saved_is_not_green(evaluate, tmp_path, api):
    def subject(word):
        (tmp_path / "baseline.json").mkdir()
        return word

    report = run(evaluate(subject=subject, save=tmp_path / "baseline.json"))
    assert (report.exit_code, report.pass_rate) == (3, 1)
    assert not json.loads(Path(report.folder, "report.json").read_text())["passed"]
    assert not api.artifacts(report.flow_run_id)["result"]["data"]["run"]["passed"]


def test_no_secret_reaches_a_file_a_log_or_the_database(evaluate, tmp_path, monkeypatch, capsys):
    secret = f"hush-{time.time_ns()}"
    monkeypatch.setenv("SHOP_API_KEY", secret)

    def subject(word):
        record_step(Step(name="call", args={"key": secret}, error=secret))
        if word == "a":
            raise ValueError(f"bad key {secret}")
        return {secret: secret}

    def leaky(attempt):
        raise ValueError(secret)

    data = [*CASES[:2], {"input": secret, "expected_output": secret, "category": secret}]
    scorers = {
        "leaky": leaky,
        "says": mentions([secret + "!"]),
        "idle": lambda a: Score.skip(secret),
    }
    evaluation = evaluate(
        data, subject=subject, scorers=scorers, about=secret, pass_rule=lambda *_: leaky(None)
    )
    assert "[redacted]" in evaluation.run(check=False).to_json()
    files = [*tmp_path.rglob("*"), *Path(os.environ["PREFECT_HOME"]).rglob("*")]
    assert not [file for file in files if file.is_file() and secret.encode() in file.read_bytes()]
    assert secret not in "".join(capsys.readouterr())


def test_within_a_users_task_an_error_rolls_nothing_back(evaluate, api):
    from prefect import flow, task

    from evalflow.engine.server.connection import connected

    evaluation = evaluate(
        [{"input": n, "expected_output": 1} for n in (1, 0)], subject=lambda n: 1 // n
    )
    inner = task(lambda: run(evaluation), name="evaluate", persist_result=False)
    with connected():
        report = flow(lambda: inner(), name="outer")()
    assert report.warnings == []
    assert api.states(report.flow_run_id) == {
        "Answered": 1,
        "Errored": 1,
        "Passed": 1,
        "GateFailed": 1,
    }
