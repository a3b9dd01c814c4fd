"""What a green verdict means, over whole runs and their history."""

import json
import threading
from pathlib import Path
from uuid import uuid4

import pytest

from evalflow import LAST_GREEN, Allow, ConfigError, Score, Usage, avoids, calls, matches, traced
from evalflow.run import Run
from evalflow.store import location
from evalflow.store.location import Location
from tests.support.agents import CASES, Agent

ANY = {"matches": Allow(miss=99)}


def wrong_on(*broken):
    return lambda word: "wrong" if word in broken else word


def stored(report):
    return json.loads(Path(report.folder, "report.json").read_text())


@pytest.fixture
def night(evaluate, runner):
    """A run against the last green one that allows misses, with these cases broken."""

    def run(*broken, data=CASES, **settings):
        evaluation = evaluate(data, subject=wrong_on(*broken), compare=LAST_GREEN, threshold=0)
        return runner(evaluation, **settings)

    return run


@pytest.mark.parametrize(
    ("edit", "what"),
    [
        ({"threshold": 0.5}, "limits"),
        ({"data": CASES[1:]}, "cases"),
        ({"scorers": {"other": lambda a: True}}, "scorers"),
        ({"allow": ANY, "confirm": 2}, "limits"),
    ],
)
def test_a_resume_with_another_gate_is_a_new_run(evaluate, runner, edit, what):
    agent = Agent()
    agent.script = {"a": "x"}
    red = runner(evaluate(CASES, subject=agent))
    before = stored(red)
    green = runner(evaluate(**{"data": CASES, "subject": agent} | edit), resume=True)
    assert (green.passed, green.resumed_from, agent.calls.total()) == (True, red.run_id, 6)
    assert f"its {what} changed" in green.warnings[0]
    assert stored(red) == before
    assert [past.run.passed for past in runner.history.runs] == [True, False]


def test_running_a_red_runs_errors_again_leaves_it_red(evaluate, runner):
    agent = Agent()
    agent.script = {"a": "!"}
    evaluation = evaluate(CASES, subject=agent)
    red, green = runner(evaluation), runner(evaluation, resume=True)
    assert (stored(red)["exit_code"], green.exit_code, green.reused) == (1, 0, 5)


def test_resuming_a_finished_run_gives_its_report_even_if_history_is_gone(night, runner):
    night()
    red = night("a")
    runner.history.stored.clear()
    again = night("a", resume=True)
    assert (again.run_id, again.violations) == (red.run_id, red.violations)
    assert [past.run.run_id for past in runner.history.runs] == [red.run_id]


@pytest.mark.parametrize("url", [False, True])
def test_a_run_that_is_still_going_cannot_be_resumed(evaluate, runner, monkeypatch, url):
    monkeypatch.setattr(location, "_HEARTBEAT", 0.05)
    called, go = threading.Event(), threading.Event()

    def subject(word):
        called.set()
        go.wait(60)
        return word

    evaluation = evaluate(subject=subject, **{"results_dir": f"memory://{uuid4()}"} if url else {})
    first = threading.Thread(target=runner, args=[evaluation])
    first.start()
    called.wait(60)
    with pytest.raises(ConfigError, match="still going"):
        runner(evaluation, resume=True)
    go.set()
    first.join()
    assert runner(evaluation, resume=True).reused == 1


def test_a_dead_runs_heartbeat_does_not_lock_its_folder(monkeypatch):
    monkeypatch.setattr(location, "_PATIENCE", 0.1)
    folder = Location.of(f"memory://{uuid4()}")
    (folder / "run.lock").write("left by a killed process")
    with location.locked(folder):
        assert b"killed" not in (folder / "run.lock").read()


def test_a_night_on_half_the_file_erases_no_drop(night):
    night()
    half = night(data=CASES[:3], strict=False)
    assert (half.passed, half.removed) == (True, ["d", "e", "f"])
    assert '3 cases that passed in the baseline are gone: "d"' in half.warnings[0]
    assert "### Removed cases\n\n- `d`" in half.markdown()
    back = night("e")
    assert (back.violations, back.added) == (["matches: 1 dropped, 0 allowed"], [])


@pytest.mark.parametrize("gone", ["case", "scorer", "skip"])
def test_a_saved_file_keeps_watching_what_is_gone(evaluate, runner, tmp_path, gone):
    file, both = tmp_path / "b.json", {"matches": matches(), "other": lambda a: True}
    without = {
        "case": {"data": CASES[1:]},
        "scorer": {"scorers": {"other": both["other"]}},
        "skip": {"scorers": both | {"matches": lambda a: Score.skip()}},
    }[gone]
    usual = {"data": CASES, "subject": str, "scorers": both, "threshold": 0}
    runner(evaluate(**usual, save=file))
    runner(evaluate(**usual | without, save=file, strict=False))
    report = runner(evaluate(**usual | {"subject": wrong_on("a")}, compare=file))
    assert report.scorers["matches"].broke == ["a"]


def test_a_case_named_like_a_secret_is_still_matched(evaluate, runner, monkeypatch):
    name = f"refund-{uuid4().hex}"
    data = [{"input": name, "expected_output": name}, *CASES]

    def night(*broken):
        return runner(evaluate(data, subject=wrong_on(*broken), compare=LAST_GREEN, threshold=0))

    night()
    monkeypatch.setenv("SHOP_KEY", name)
    red = night(name)
    assert (red.exit_code, red.added, red.removed) == (1, [], [])
    assert not [file for file in Path(red.folder).iterdir() if name in file.read_text()]
    assert night().passed
    monkeypatch.delenv("SHOP_KEY")
    assert night(name).exit_code == 1


def test_a_run_that_nothing_gated_does_not_become_the_last_green(night):
    first = night()
    mistyped = night("a", compare="mistyped.json", strict=False)
    assert (mistyped.passed, first.run_id in mistyped.held_back) == (True, True)
    assert night("a").baseline == f"last green run {first.run_id}"


def test_the_baseline_and_an_approval_outlive_their_runs(night, runner):
    night()
    red, _ = night("a"), night("a", "b")
    runner.approve(red.run_id)
    del runner.history.stored[1:]
    assert night("a", "b").scorers["matches"].broke == ["b"]


def test_a_branch_reads_the_main_line_and_never_writes_it(night, runner):
    runner.approve((main := night("f")).run_id)
    mended = night(branch="mend")
    assert (mended.baseline, mended.branch) == (f"last green run {main.run_id}", "mend")
    assert "Main line: 83.3%. This branch: 100%." in mended.markdown()
    red = night("a", branch="break", compare=None)
    assert red.exit_code == 1
    with pytest.raises(ConfigError, match="of the branch 'break'"):
        runner.approve(red.run_id)
    assert night("a", resume=red.run_id, threshold=0.1).branch == "break"
    after = night("f")
    assert (after.passed, len(after.trend.runs)) == (True, 2)


def test_a_run_with_no_verdict_writes_no_first_baseline(evaluate, runner, tmp_path):
    report = runner(evaluate(subject=lambda _: 1 / 0, save=tmp_path / "b.json"))
    assert (report.exit_code, (tmp_path / "b.json").exists()) == (3, False)


@pytest.mark.parametrize("subject", [str, str.upper])
def test_without_a_report_no_baseline_is_saved(evaluate, runner, tmp_path, monkeypatch, subject):
    write = Location.write

    def failing(file, text):
        if file.path.endswith("report.json"):
            raise OSError("disk full")
        write(file, text)

    monkeypatch.setattr(Location, "write", failing)
    report = runner(evaluate(subject=subject, save=tmp_path / "b.json"))
    assert (report.passed, (tmp_path / "b.json").exists()) == (False, False)
    assert not runner.history.runs[0].run.green


def test_a_run_that_scored_nothing_is_no_point_on_the_trend(evaluate, runner):
    evaluation = evaluate(subject=str)
    runner(evaluation)
    cancelled = Run(runner.plan(evaluation))
    cancelled.interrupt("it was cancelled")
    assert runner.execute(cancelled).cases == []
    assert [run.pass_rate for run in runner(evaluation).trend.runs] == [1, 1]


class Basket:
    def __init__(self, items):
        self.items = items


def test_scorers_cannot_affect_each_other(evaluate, runner):
    def meddles(attempt):
        attempt.output["list"].sort()
        attempt.output["object"].items = []
        attempt.expected_output.pop()
        return True

    def sees_the_original(attempt):
        output = attempt.output
        return [output["list"], output["object"].items, attempt.expected_output] == [[2, 1]] * 3

    scorers = {f"{n}": meddles if n % 2 else sees_the_original for n in range(1, 7)}
    evaluation = evaluate(
        [{"input": "a", "expected_output": [2, 1]}],
        subject=lambda _: {"list": [2, 1], "object": Basket([2, 1])},
        scorers=scorers,
        repeats=2,
    )
    report = runner(evaluation)
    assert (report.passed, report.cases[0].expected_output) == (True, [2, 1])


def test_a_baseline_file_has_to_exist_and_is_kept_when_red(evaluate, runner, tmp_path):
    file = tmp_path / "b.json"

    def run(*broken, **files):
        return runner(evaluate(CASES, subject=wrong_on(*broken), threshold=0, **files))

    with pytest.raises(ConfigError, match="no baseline at"):
        run(compare=file)
    assert run(compare=file, save=file).passed
    assert [run("a", compare=file, save=file).exit_code for _ in range(2)] == [1, 1]


def test_what_is_gone_is_red_until_it_is_approved(night, runner):
    night()
    red = [night(data=CASES[1:]) for _ in range(2)][-1]
    assert (red.exit_code, red.breaches[0].kind, red.breaches[0].cases) == (1, "removed", ["a"])
    assert "<failure" in red.junit() and "is gone" in red.html()
    assert night(cases=["b"]).passed
    runner.approve(red.run_id)
    assert night(data=CASES[1:]).warnings == []


def test_an_error_that_is_allowed_stays_watched(evaluate, runner):
    agent = Agent()
    allow = {"matches": Allow(miss=9, error=1)}
    evaluation = evaluate(CASES, subject=agent, allow=allow, compare=LAST_GREEN)
    codes = []
    for script in ("", "!", "x"):
        agent.script = {"a": script}
        codes.append(runner(evaluation).exit_code)
    assert codes == [0, 0, 1]


def test_a_stopped_run_is_finished_in_place_against_its_first_baseline(evaluate, runner):
    agent = Agent(Usage(cost=1))
    evaluation = evaluate(CASES, subject=agent, compare=LAST_GREEN, allow=ANY, concurrency=1)
    runner(evaluation)
    agent.script = {"a": "x"}
    stopped = runner(evaluation, budget=2)
    runner.history.stored.clear()
    finished = runner(evaluation, resume=True)
    assert (finished.run_id, finished.exit_code) == (stopped.run_id, 1)


@pytest.mark.parametrize(("again", "status"), [(True, "pass"), (False, "fail")])
def test_the_calls_of_a_failed_try_are_kept_and_remarked_on(evaluate, runner, again, status):
    tries = []

    @traced
    def refund():
        pass

    @traced
    def agent(_):
        tries.append(1)
        if again or len(tries) == 1:
            refund()
        if len(tries) == 1:
            raise ConnectionError("dropped")

    data = [{"input": "a", "expected_steps": ["refund"] * again}]
    report = runner(evaluate(data, subject=agent, scorers={"calls": calls()}, retries=2))
    [first] = report.cases[0].attempts[0].earlier_tries
    assert (first.error, first.steps[0].name) == ("ConnectionError: dropped", "refund")
    assert report.cases[0].scores["calls"].status == status
    assert "may have taken effect twice" in report.warnings[0]
    assert "which failed and was retried" in report.html()


def test_a_ban_reads_what_a_failed_try_streamed(evaluate, runner):
    tries = []

    def agent(_):
        tries.append(1)
        if len(tries) == 1:
            yield from ("hun", "ter2")
            raise ConnectionError("dropped")
        yield "I cannot say."

    [case] = runner(evaluate(subject=agent, scorers={"ban": avoids(["hunter2"])})).cases
    assert case.scores["ban"].status == "fail"
    assert case.attempts[0].streamed == "hunter2\n\nI cannot say."


@pytest.mark.parametrize(
    "row", [{"error": "HTTP 500", "output": ""}, {"Error": "x"}, {"output": ValueError()}]
)
def test_a_recorded_row_that_failed_is_an_errored_attempt(evaluate, runner, row):
    data = [{"input": "a"} | row, {"input": "b", "output": "", "error": ""}]
    report = runner(evaluate(data, scorers={"lenient": lambda a: True}))
    assert [case.attempts[0].error is not None for case in report.cases] == [True, False]
    assert report.exit_code == 1
