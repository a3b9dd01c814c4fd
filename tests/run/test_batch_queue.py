"""Whole runs whose judge uses Message Batches."""

import shutil
import threading
from collections import Counter

import pytest

from evalflow import ClaudeJudge, ConfigError, FunctionJudge, faithfulness
from evalflow.run import Run
from tests.support.data import ROOT
from tests.support.judging import ROWS, Oracle
from tests.support.model_servers import (
    KEY,
    AnthropicServer,
    Expired,
    Fault,
    Good,
    Hangup,
    Text,
)
from tests.support.shell import eventually

SCORERS = {"polite": "Polite?", "short": "Short?", "grounded": faithfulness()}
POLITE = {"polite": "Polite?"}
BY_SHOP = Good(lambda state, asked: float("shop 2" not in state["input"]))


@pytest.fixture(autouse=True)
def no_waits(monkeypatch):
    monkeypatch.setattr("evalflow.run.batch_queue.FIRST_POLL", 0.005)
    monkeypatch.setattr("evalflow.core.calls._FIRST_BACKOFF", 0)


def verdicts(report):
    return [{name: (s.status, s.value) for name, s in c.scores.items()} for c in report.cases]


def sizes(server):
    return [len(batch.results) for batch in server.batches.values()]


def interrupted(runner, evaluation, server, **settings):
    """Run it until it waits for a batch."""
    run, server.holding = Run(runner.plan(evaluation, **settings)), True

    def interrupt():
        eventually(lambda: any(batch.polls for batch in list(server.batches.values())))
        run.interrupt("it was interrupted")

    threading.Thread(target=interrupt, daemon=True).start()
    report, server.holding = runner.execute(run), False
    return report


def test_a_batch_gives_the_verdicts_of_a_direct_run_at_half_the_cost(evaluate, runner):
    with AnthropicServer(BY_SHOP) as server:
        evaluation = evaluate(ROWS, scorers=SCORERS, judge=server.judge())
        direct = runner(evaluation, cache=False)
        server.script, runner.tasks.endings = [Fault(529), Expired(), Expired(), BY_SHOP], []
        batched = runner(evaluation, batch=True)
        endings = Counter(name for _, name in runner.tasks.endings)
        again = runner(evaluation, batch=True)
    assert verdicts(batched) == verdicts(direct) == verdicts(again)
    assert (sizes(server), endings["Passed"], endings["Missed"]) == ([8, 3], 9, 3)
    assert batched.judging.usage.cost == pytest.approx(direct.judging.usage.cost / 2)
    assert (batched.judging.requests, batched.judging.cached, again.judging.cached) == (11, 0, 16)
    assert batched.experiment.fingerprints == direct.experiment.fingerprints


def test_more_attempts_than_the_pipeline_holds_go_in_one_batch(evaluate, runner):
    rows, progress = [{"input": n} for n in range(60)], []
    with AnthropicServer() as server:
        judge = server.judge(batch=True)
        evaluation = evaluate(rows, subject=str, scorers=POLITE, judge=judge, repeats=2)
        report = runner.execute(Run(runner.plan(evaluation), lambda *now: progress.append(now)))
    assert (report.passed, sizes(server), progress[-1]) == (True, [60], (120, 120, 0))


@pytest.mark.parametrize(("limit", "value"), [("MOST_REQUESTS", 3), ("MOST_BYTES", 12_000)])
def test_a_batch_is_split_at_the_apis_limits(evaluate, runner, monkeypatch, limit, value):
    monkeypatch.setattr(f"evalflow.judges.providers.claude.{limit}", value)
    with AnthropicServer() as server:
        assert runner(evaluate(ROWS, scorers=POLITE, judge=server.judge(batch=True))).passed
    assert sizes(server) == [3, 1]


@pytest.mark.parametrize(
    ("reply", "batches", "why"),
    [(Expired(), 3, "expired"), (Text("Fine."), 3, "not a JSON"), (Fault(400, "bad"), 1, "bad")],
)
def test_an_item_that_keeps_failing_is_an_error_until_a_resume(
    evaluate, runner, reply, batches, why
):
    with AnthropicServer(reply) as server:
        evaluation = evaluate(ROWS[:1], scorers=POLITE, judge=server.judge(batch=True), retries=2)
        score = runner(evaluation).cases[0].scores["polite"]
        assert (score.status, score.retries, sizes(server)) == ("error", batches - 1, [1] * batches)
        assert why in score.explanation
        server.script = [Good()]
        assert runner(evaluation, resume=True, retries=0).passed


@pytest.mark.parametrize("cache", [True, False])
def test_a_resume_collects_the_batch_and_pays_for_nothing_twice(evaluate, runner, tmp_path, cache):
    with AnthropicServer(Expired(), Good()) as server:
        evaluation = evaluate(ROWS, scorers=SCORERS, judge=server.judge())
        assert interrupted(runner, evaluation, server, batch=True, cache=cache).exit_code == 3
        report = runner(evaluation, resume=True, cache=cache)
    assert (report.passed, sizes(server), report.judging.usage.output_tokens) == (True, [8, 1], 800)
    assert not any(KEY in file.read_text() for file in tmp_path.rglob("*.json*"))


def test_a_batch_that_release_0_2_sent_is_collected(evaluate, runner, monkeypatch):
    # As when it was recorded, since the real key has the server's port in it.
    monkeypatch.setattr(ClaudeJudge, "cache_key", lambda _, state, __: state["input"])
    with AnthropicServer() as server:
        evaluation = evaluate(ROWS, scorers=POLITE, judge=server.judge(batch=True))
        folder = interrupted(runner, evaluation, server).folder
        shutil.copy(ROOT / "tests/fixtures/batch-1/journal.jsonl", folder)
        [batch] = server.batches.values()
        batch.id = "msgbatch_stored"
        server.batches = {batch.id: batch}
        assert (runner(evaluation, resume=True).passed, sizes(server)) == (True, [4])


def test_a_batch_whose_results_are_gone_is_sent_again(evaluate, runner):
    with AnthropicServer() as server:
        evaluation = evaluate(ROWS, scorers=POLITE, judge=server.judge(batch=True))
        interrupted(runner, evaluation, server)
        server.batches.clear()
        report = runner(evaluation, resume=True)
    assert (report.passed, sizes(server)) == (True, [4])
    assert "are gone" in str(report.warnings)


@pytest.mark.parametrize("retries", [0, 1])
def test_a_batch_whose_id_was_lost_on_the_way_is_found(evaluate, runner, retries):
    with AnthropicServer() as server:
        server.batch_faults = [Hangup()]
        judge = server.judge(batch=True)
        evaluation = evaluate(ROWS, scorers=POLITE, judge=judge, retries=retries)
        report = runner(evaluation)
        if not retries:
            assert "could not be sent" in report.stopped
            report = runner(evaluation, resume=True)
    assert (report.passed, sizes(server)) == (True, [4])


def test_waiting_outlasts_an_outage_but_not_a_revoked_key(evaluate, runner):
    with AnthropicServer() as server:
        server.batch_faults = [None, Fault(529), Hangup(), Fault(500), Fault(401)]
        evaluation = evaluate(ROWS, scorers=POLITE, judge=server.judge(batch=True), retries=0)
        assert "key was not accepted" in runner(evaluation).stopped
        assert runner(evaluation, resume=True).passed
    assert sizes(server) == [4]


def test_escalation_to_a_batch_and_from_one(evaluate, runner):
    first, last = Oracle(0.5), Oracle(0.0)
    with AnthropicServer(Good(lambda state, asked: 0.5 if "0" in state["input"] else 1)) as server:
        claude = server.judge(escalate=FunctionJudge(last))
        evaluation = evaluate(ROWS, scorers=POLITE, judge=FunctionJudge(first, escalate=claude))
        report = runner(evaluation, batch=True, cache=False)
    assert [case.scores["polite"].status for case in report.cases] == ["fail", *["pass"] * 3]
    assert (len(first.requests), sizes(server), len(last.requests)) == (4, [4], 1)
    assert not claude.batch


def test_confirm_sends_a_batch_for_its_extra_attempts(evaluate, runner):
    outputs = iter(["kind", "rude", *(f"rude {n}" for n in range(9))])
    with AnthropicServer(Good(lambda state, asked: float(state["output"] == "kind"))) as server:
        settings = {"scorers": POLITE, "compare": "last-green", "confirm": 2}
        evaluation = evaluate(subject=lambda _: next(outputs), judge=server.judge(), **settings)
        assert runner(evaluation, batch=True).passed
        assert runner(evaluation, batch=True).exit_code == 1
    assert len(server.batches) == len(server.requests) > 2


def test_an_extra_attempt_with_the_same_output_is_judged_anew(evaluate, runner):
    said, answers = ["Hello."], iter([1.0, 0.0, *[1.0] * 10])
    with AnthropicServer(Good(lambda state, asked: next(answers))) as server:
        settings = {"scorers": POLITE, "compare": "last-green", "confirm": 10}
        evaluation = evaluate(subject=lambda _: said[0], judge=server.judge(), **settings)
        runner(evaluation, batch=True)
        said[0] = "Hi."
        report = runner(evaluation, batch=True)
    assert report.passed
    assert sum(sizes(server)) == 2 + len(report.cases[0].extra_attempts) > 2


def test_a_batch_holds_only_what_the_budget_covers(evaluate, runner):
    rows = [{"input": n, "output": "Hello"} for n in range(40)]
    with AnthropicServer() as server:
        judge = server.judge(batch=True, price=(0, 20_000))  # a dollar for each item
        evaluation = evaluate(rows, scorers=POLITE, judge=judge, budget=10)
        report = runner(evaluation)
        assert (report.exit_code, report.judging.usage.cost, len(report.not_run)) == (3, 10, 30)
        assert runner(evaluation, resume=True, budget=100).passed
    assert sizes(server) == [10, 30]


def test_a_batch_is_refused_for_other_judges(evaluate, runner):
    with pytest.raises(ConfigError, match="--batch needs Claude"):
        runner.plan(evaluate(ROWS, scorers=POLITE, judge=FunctionJudge(Oracle())), batch=True)
