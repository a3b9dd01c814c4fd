"""Whole runs in this process, on the shared server."""

import asyncio
import json
import math
import sys
import threading
import time
from datetime import date
from enum import Enum
from itertools import count, pairwise
from pathlib import Path
from uuid import uuid4

import pytest

from evalflow import (
    LAST_GREEN,
    EvalFailure,
    Reply,
    Score,
    Transient,
    approve,
    calls,
    cancelled,
    citation_count,
    marker_citations,
    matches,
    traced,
)
from evalflow.engine import monitor
from tests.support.data import DATA, needs_data
from tests.support.shell import eventually


def cases(*inputs):
    return [{"input": each, "expected_output": each} for each in inputs]


def statuses(report, scorer="matches"):
    return [case.scores[scorer].status for case in report.cases]


def run(evaluation):
    return evaluation.run(quiet=True, check=False)


def test_a_run_as_prefect_sees_it(evaluate, api):
    def subject(word):
        return {"good": "good", "bad": "worse"}[word]

    scorers = {"matches": matches(), "idle": lambda a: Score.skip("not today")}
    name = "Refund_Bot (v2) <a/b> 100%"
    with pytest.raises(EvalFailure, match="matches: 2 missed") as failure:
        evaluate(cases("good", "bad", "{odd}"), name=name, subject=subject, scorers=scorers).run()
    report = failure.value.report
    flow_run = api.flow_run(report.flow_run_id)
    assert (flow_run["state_type"], flow_run["state_name"]) == ("FAILED", "GateFailed")
    assert flow_run["name"] == report.run_id
    assert {task["name"]: task["state_name"] for task in api.tasks(report.flow_run_id)} == {
        "good": "Answered",
        "good · matches": "Passed",
        "good · idle": "Skipped",
        "bad": "Answered",
        "bad · matches": "Missed",
        "bad · idle": "Skipped",
        "{odd}": "Errored",
        "gate": "GateFailed",
    }
    logs = api.logs(report.flow_run_id)
    assert any(line.startswith("bad · matches:") and "worse" in line for line in logs)
    assert not any("good" in line for line in logs)
    artifacts = api.artifacts(report.flow_run_id)
    assert artifacts["progress"]["data"] == 100
    assert artifacts["markdown"]["key"] == "refund-bot-v2-a-b-100-report"
    assert artifacts["result"]["data"]["cases"]["good"] == {"matches": {"pass": True, "value": 1}}
    assert json.loads(Path(report.folder, "report.json").read_text())["exit_code"] == 1
    assert "in subject" in report.cases[2].attempts[0].traceback


def test_a_slow_task_is_seen_running_and_a_quick_one_has_its_times(evaluate, api):
    name = uuid4().hex

    def subject(word):
        running = {"name": {"any_": [name]}, "state": {"type": {"any_": ["RUNNING"]}}}
        return eventually(lambda: api.post("task_runs/count", task_runs=running), 20) and word

    report = evaluate(cases(name), subject=subject).run(quiet=True)
    tasks = api.tasks(report.flow_run_id)
    assert [task["state_type"] for task in tasks] == ["COMPLETED"] * 3
    assert all(task["run_count"] == 1 and task["start_time"] < task["end_time"] for task in tasks)


def test_every_task_run_is_recorded_under_backpressure(evaluate, api, monkeypatch):
    monkeypatch.setattr(monitor, "MOST_OUTSTANDING", 60)
    report = run(evaluate(cases(*range(100)), subject=lambda n: n))
    assert api.states(report.flow_run_id) == {"Answered": 100, "Passed": 101}
    assert api.flow_run(report.flow_run_id)["state_name"] == "Completed"
    assert not report.warnings


def test_a_scorers_fault_stays_its_own(evaluate):
    def touchy(attempt):
        return [lambda: 1 / 0, lambda: math.nan, sys.exit, lambda: time.sleep(1e6), lambda: True][
            attempt.input
        ]()

    scorers = {"touchy": touchy, "matches": matches()}
    report = run(evaluate(cases(*range(5)), subject=lambda n: n, scorers=scorers, timeout=2))
    assert statuses(report, "touchy") == ["error"] * 4 + ["pass"]
    assert statuses(report) == ["pass"] * 5
    assert "timed out after 2 s" in report.cases[3].scores["touchy"].explanation
    assert report.exit_code == 3
    json.loads(report.to_json(), parse_constant=pytest.fail)


def test_repeats_are_real_calls_on_their_own_input(evaluate):
    numbers = count()

    def subject(order):
        order["items"].append("x")
        return [next(numbers), len(order["items"])]

    data = [{"input": {"items": []}}]
    scorers = {"untouched": lambda a: a.input == {"items": []}}
    report = evaluate(data, subject=subject, scorers=scorers, repeats=4).run(quiet=True)
    assert sorted(each.output for each in report.cases[0].attempts) == [[n, 1] for n in range(4)]


def test_the_real_object_is_scored_and_a_safe_form_saved(evaluate):
    Colour = Enum("Colour", {"RED": "red"})
    output = {"colour": Colour.RED, "day": date(2026, 1, 2), "sizes": {1}}
    report = run(evaluate(subject=lambda _: output, scorers={"same": lambda a: a.output == output}))
    assert report.passed
    assert report.cases[0].attempts[0].output == {
        "colour": "red",
        "day": "2026-01-02",
        "sizes": [1],
    }


def test_only_transient_faults_are_retried_and_waiting_is_not_latency(evaluate, api):
    calls_made = {"busy": [], "down": [], "wrong": [], "slow": [], "own timeout": []}

    def subject(kind):
        calls_made[kind].append(time.monotonic())
        if kind == "busy" and len(calls_made[kind]) > 1:
            return kind
        while kind == "slow" and not cancelled():
            time.sleep(0.05)
        raise {
            "busy": Transient("429", retry_after=2.5),
            "down": ConnectionError(),
            "own timeout": TimeoutError("mine"),
        }.get(kind, ValueError())

    report = run(evaluate(cases(*calls_made), subject=subject, timeout=2, concurrency=5))
    attempts = [case.attempts[0] for case in report.cases]
    assert [len(times) for times in calls_made.values()] == [2, 3, 1, 1, 1]
    assert [each.retries for each in attempts] == [1, 2, 0, 0, 0]
    assert attempts[0].seconds < 2 < calls_made["busy"][1] - calls_made["busy"][0]
    assert [each.error for each in attempts[3:]] == ["timed out after 2 s", "TimeoutError: mine"]
    tasks = {task["name"]: task for task in api.tasks(report.flow_run_id)}
    assert (tasks["down"]["run_count"], tasks["slow"]["state_name"]) == (3, "TimedOut")


def test_steps_before_a_crash_or_timeout_are_saved(evaluate):
    @traced
    def look_up(order):
        return order

    def subject(kind):
        look_up(kind)
        return time.sleep(1e6) if kind == "hang" else 1 / 0

    report = run(evaluate(cases("hang", "crash"), subject=subject, timeout=1))
    assert [case.attempts[0].steps[0].output for case in report.cases] == ["hang", "crash"]
    assert (report.exit_code, report.violations[0]) == (3, "every attempt errored")


def test_concurrency_is_reached_and_not_passed(evaluate):
    together, inside, most = threading.Barrier(3), set(), []

    def subject(n):
        inside.add(n)
        together.wait(20)
        most.append(len(inside))
        time.sleep(0.05)
        inside.remove(n)
        return n

    evaluate(cases(*range(9)), subject=subject, concurrency=3).run(quiet=True)
    assert max(most) == 3


def test_throttle_spaces_out_starts_and_retries(evaluate):
    starts = []

    async def subject(n):
        starts.append(time.monotonic())
        if len(starts) == 1:
            raise Transient(retry_after=0)
        return n

    evaluate(cases(1, 2, 3), subject=subject, throttle=0.4).run(quiet=True)
    assert len(starts) == 4
    assert min(b - a for a, b in pairwise(starts)) > 0.2


def test_the_slowest_start_first_and_the_report_keeps_file_order(evaluate):
    started = []

    def subject(seconds):
        started.append(seconds)
        time.sleep(seconds)
        return seconds

    evaluation = evaluate(cases(0, 0.001, 0.002, 0.7, 0.8), subject=subject, concurrency=2)
    run(evaluation)
    started.clear()
    assert [case.input for case in run(evaluation).cases] == [0, 0.001, 0.002, 0.7, 0.8]
    assert set(started[:2]) == {0.7, 0.8}


def test_citations(evaluate):
    def find(output):
        return marker_citations(r"\[(\w+)\]")(output) if output != "boom" else 1 / 0

    scorers = {"cites": citation_count(min=1)}
    data = cases("see [a]", "none", "boom")
    report = run(evaluate(data, subject=Reply, scorers=scorers, citations=find))
    assert statuses(report, "cites") == ["pass", "fail", "error"]
    assert report.cases[0].attempts[0].cited_refs == ["a"]
    assert "ZeroDivisionError" in report.warnings[0]


def test_under_a_running_loop(evaluate):
    async def main():
        loop = asyncio.get_running_loop()

        async def on_callers_loop(word):
            return word if asyncio.get_running_loop() is loop else None

        both = [evaluate(subject=on_callers_loop).arun(quiet=True) for _ in range(2)]
        return *await asyncio.gather(*both), evaluate(subject=str).run(quiet=True)

    reports = asyncio.run(main())
    assert len({report.run_id for report in reports if report.passed}) == 3


def test_save_and_compare(evaluate, tmp_path):
    file = tmp_path / "new" / "baseline.json"

    def night(subject, **settings):
        evaluation = evaluate(cases("a", "b"), subject=subject, compare=file, save=file)
        return evaluation.run(quiet=True, check=False, threshold=0, **settings)

    first = night(str)
    assert (first.passed, first.baseline) == (True, None)
    assert "drops are not gated" in first.warnings[0]
    saved = file.read_text()
    assert "left as it was" in night(lambda _: 1 / 0).warnings[0]
    assert file.read_text() == saved
    assert night(lambda _: "a").scorers["matches"].broke == ["b"]
    assert file.read_text() == saved
    night(lambda _: "a", strict=False)  # only a lenient run saves its drops
    assert night(str).scorers["matches"].fixed == ["b"]


def test_the_flow_takes_parameters_and_fails_as_gate_failed(evaluate):
    flow = evaluate(cases("a", "b"), subject=lambda _: "a").flow()
    report = flow(limit=1, repeats=2)
    assert (report.passed, report.complete, len(report.cases[0].attempts)) == (True, False, 2)
    assert flow(return_state=True).name == "GateFailed"
    assert "No case has tags=x" in flow(filter="tags=x", return_state=True).message


@needs_data
def test_published_airline_runs(evaluate):
    lookups = """calculate get_reservation_details get_user_details list_all_airports
    search_direct_flight search_onestop_flight think transfer_to_human_agents"""
    scorers = {"solved": lambda a: a.case.labels["solved"], "calls": calls(ignore=lookups.split())}
    report = run(evaluate(DATA / "tau_airline.jsonl", scorers=scorers))
    solved = report.scorers["solved"]
    assert list(solved.pass_hat_k.values()) == pytest.approx([0.49, 0.3467, 0.29, 0.28], abs=1e-4)
    assert list(solved.pass_at_k.values()) == pytest.approx([0.49, 0.6333, 0.72, 0.76], abs=1e-4)
    assert len(solved.flaky) == 12
    scores = [attempt.scores for case in report.cases for attempt in case.attempts]
    assert sum(each["solved"].passed == each["calls"].passed for each in scores) == 97


def test_approve_works_within_a_running_loop(evaluate, prefect_server):
    async def notebook():
        settings = {"subject": str.upper, "threshold": 0, "compare": LAST_GREEN}
        first = await evaluate(**settings).arun(quiet=True, check=False)
        approve(first, reason="the starting point")
        return first, await evaluate(**settings).arun(quiet=True)

    first, second = asyncio.run(notebook())
    assert second.baseline == f"last green run {first.run_id}"
    assert second.trend.runs[0].approval.reason == "the starting point"
