"""Judges inside whole runs: the cache, retries, costs, and when a run stops."""

import gc
from collections import Counter

import pytest

from evalflow import (
    LAST_GREEN,
    ClaudeJudge,
    ConfigError,
    FunctionJudge,
    OverlapJudge,
    Transient,
    correctness,
)
from evalflow.core.file import File
from evalflow.judges import Answer, Answers, Judge
from tests.support.files import png
from tests.support.judging import ROWS, Oracle
from tests.support.model_servers import AnthropicServer, Fault, Good, OpenAIServer, Stopped, Text

POLITE = {"q": "Polite?"}
FORTY = [{"input": n, "output": "Hello"} for n in range(40)]


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr("evalflow.core.calls._FIRST_BACKOFF", 0)


def test_an_unchanged_output_is_not_paid_for_twice(evaluate, runner):
    oracle = Oracle()

    def requests(question, **options):
        evaluation = evaluate(ROWS, scorers={"q": question}, judge=FunctionJudge(oracle, version=1))
        return runner(evaluation, **options).judging.requests

    assert [requests("Polite?"), requests("Polite?"), requests("Kind?")] == [4, 0, 4]
    assert requests("Kind?", cache=False) == 4


def test_a_judges_error_is_no_verdict_is_not_cached_and_is_asked_again(evaluate, runner):
    seen = Counter()

    def judge(state, questions):
        seen[state["input"]] += 1
        if "shop 0" in state["input"] and seen[state["input"]] <= 2:
            raise Transient("busy", retry_after=0)
        return dict.fromkeys(questions, 1)

    evaluation = evaluate(ROWS, scorers=POLITE, judge=FunctionJudge(judge, version=1), retries=1)
    report = runner(evaluation)
    score = report.cases[0].scores["q"]
    assert (report.exit_code, score.status, score.retries) == (3, "error", 1)
    assert runner(evaluation, resume=True).passed
    assert sorted(seen.values()) == [1, 1, 1, 3]


def test_a_judge_that_is_down_for_good_stops_the_run(evaluate, runner):
    def judge(state, questions):
        raise ConnectionError("refused")

    rows = [{"input": n, "output": n} for n in range(100)]
    report = runner(evaluate(rows, scorers={"q": "Polite?"}, judge=FunctionJudge(judge), retries=0))
    assert "20 requests in a row" in report.stopped
    assert len(report.not_run) > 50


def test_the_budget_counts_judges_and_leaves_the_rest_unasked(evaluate, runner):
    judge = FunctionJudge(Oracle(), cost=1, concurrency=1)
    evaluation = evaluate(ROWS, scorers={"q": "Polite?"}, judge=judge, budget=2)
    report = runner(evaluation)
    assert (report.exit_code, report.judging.usage.cost, len(report.not_run)) == (3, 2, 2)
    assert report.scorers["q"].error == 0


def test_escalation(evaluate, runner):
    judge = FunctionJudge(Oracle(0.5), escalate=FunctionJudge(Oracle(0.6)))
    report = runner(evaluate(ROWS[:1], scorers={"q": "Polite?"}, judge=judge))
    assert (report.passed, report.cases[0].scores["q"].escalated) == (True, True)


def test_repeats_with_one_output_make_one_request(evaluate, runner):
    with AnthropicServer(Good(after=0.1)) as server:
        evaluation = evaluate(subject=str.upper, scorers=POLITE, judge=server.judge(), repeats=4)
        report = runner(evaluation)
    assert (report.passed, len(server.requests), report.judging.cached) == (True, 1, 3)


def test_an_unreadable_reply_is_asked_again_within_retries(evaluate, runner):
    def run(retries):
        with AnthropicServer(Text("Fine."), Stopped("schema_enforcement_failed"), Good()) as server:
            evaluation = evaluate(ROWS[:1], scorers=POLITE, judge=server.judge(), retries=retries)
            report = runner(evaluation, cache=False)
        score = report.cases[0].scores["q"]
        return score.status, score.retries, report.judging.usage.output_tokens

    assert [run(1), run(2)] == [("error", 1, 200), ("pass", 2, 300)]


@pytest.mark.parametrize(
    ("script", "requests", "stops"),
    [
        ([Fault(400, "The compiled grammar is too large")], 5, True),
        ([Good(), Fault(400, "Something changed")], 21, True),
        (
            [lambda request: Fault(400, f"too long: {request.state['input']}")] * 6 + [Good()],
            40,
            False,
        ),
        ([Fault(403, "Your input was flagged")] * 25 + [Good()], 40, False),
    ],
    ids=["from the start", "after an answer", "for a reason of each input's", "moderated"],
)
def test_a_run_stops_when_every_request_is_rejected(evaluate, runner, script, requests, stops):
    with AnthropicServer(*script) as server:
        report = runner(evaluate(FORTY, scorers=POLITE, judge=server.judge(concurrency=1)))
    assert (len(server.requests), bool(report.stopped)) == (requests, stops)
    assert not report.passed


def test_a_request_that_times_out_is_not_free(evaluate, runner):
    with OpenAIServer(Good(after=30)) as server:
        judge = server.judge(timeout=0.05, price=(1000, 1000), concurrency=1)
        report = runner(evaluate(ROWS, scorers=POLITE, judge=judge, budget=0.5))
    assert (report.judging.requests, report.judging.usage.cost > 0.5) == (1, True)
    assert "budget" in report.stopped
    assert "its cost is an estimate" in report.warnings[0]


@pytest.mark.parametrize(
    "returned",
    [
        {"q": 1},
        Answers({}),
        Answers({"q": Answer(probabilities={"yes": 1})}),
        Answers({"q": Answer(probabilities={"yes": 90, "no": 10})}),
    ],
)
def test_a_subclass_that_answers_badly_gives_an_error(evaluate, runner, returned):
    class Careless(Judge):
        name = "careless"

        async def answer(self, state, questions):
            return returned

    report = runner(evaluate(ROWS[:1], scorers=POLITE, judge=Careless()))
    assert report.scorers["q"].error == 1


def users_judge(kind, read, **options):
    """A judge that passes whatever it is asked while `read()` gives "kind"."""

    class Own(Judge):
        name = "own"

        async def answer(self, state, questions):
            return Answers({key: one.answer(read() == "kind") for key, one in questions.items()})

    class Wrapper(Judge):
        name, inner = "wrapper", Own()

        async def answer(self, state, questions):
            return await self.inner.answer(state, questions)

    class Extended(ClaudeJudge):
        answer = Own.answer

    def function(**options):
        return FunctionJudge(lambda state, asked: {"q": read() == "kind"}, **options)

    return {
        "function": lambda: function(**options),
        "subclass": lambda: Own(**options),
        "wrapper": lambda: Wrapper(**options),
        "extended": lambda: Extended(api_key="unused", **options),
        "chain": lambda: FunctionJudge(
            lambda state, asked: {"q": 0.5}, version=1, escalate=function(**options)
        ),
    }[kind]()


@pytest.mark.parametrize("kind", ["function", "subclass", "wrapper", "extended", "chain"])
def test_users_code_is_cached_only_with_a_version(evaluate, runner, tmp_path, kind):
    rubric = tmp_path / "rubric.txt"

    def run(text, **options):
        rubric.write_text(text)
        judge = users_judge(kind, rubric.read_text, **options)
        report = runner(evaluate(ROWS[:1], scorers=POLITE, judge=judge))
        return report.passed, report.judging.requests > 0

    assert [run("kind"), run("harsh")] == [(True, True), (False, True)]
    assert [run("kind", version="1"), run("kind", version="1"), run("harsh", version="2")] == [
        (True, True),
        (True, False),
        (False, True),
    ]


def test_an_edit_that_shows_is_asked_again_under_the_same_version(evaluate, runner):
    class Fixed(Judge):
        name, version = "fixed", "1"

        def __init__(self, verdict):
            super().__init__()
            self.verdict, self.calls = verdict, 0

        async def answer(self, state, questions):
            self.calls += 1
            return Answers({key: one.answer(self.verdict) for key, one in questions.items()})

    kind, harsh = Fixed(True), Fixed(False)
    runs = [runner(evaluate(ROWS[:1], scorers=POLITE, judge=each)) for each in (kind, kind, harsh)]
    assert ([run.passed for run in runs], kind.calls) == ([True, True, False], 1)
    assert runner(evaluate(ROWS[:1], scorers=POLITE, judge=kind), resume=True).passed


def test_a_paid_judge_with_no_version_says_how_a_resume_can_finish(evaluate, runner):
    def run(**options):
        judge = FunctionJudge(lambda state, asked: {"q": True}, cost=1, concurrency=1, **options)
        rows = [{"input": n, "output": n} for n in range(3)]
        evaluation = evaluate(rows, scorers=POLITE, judge=judge, budget=2)
        return runner(evaluation), runner(evaluation, resume=True)

    assert all(each.stopped and "give it a version=" in each.warnings[0] for each in run())
    assert [each.exit_code for each in run(version="1")] == [3, 0]


@pytest.mark.parametrize("verdict", [True, False])
def test_each_extra_attempt_is_judged_anew(evaluate, runner, verdict):
    said, verdicts = ["Hello."], [True, False, *[verdict] * 10]

    def judge(state, questions):
        return {"q": next(answers)}

    answers = iter(verdicts)
    evaluation = evaluate(
        subject=lambda _: said[0],
        scorers=POLITE,
        judge=FunctionJudge(judge, version="1"),
        compare=LAST_GREEN,
        confirm=10,
    )
    runner(evaluation)
    said[0] = "Hi."
    report = runner(evaluation)
    assert (report.passed, report.judging.cached) == (verdict, 0)
    assert report.judging.requests == 1 + len(report.cases[0].extra_attempts) > 1


def test_a_judge_that_cannot_read_a_cases_file_is_refused_before_the_run(evaluate, runner):
    rows = [ROWS[0] | {"name": "sign", "input": File.from_bytes(png(), "sign.png")}]
    with pytest.raises(ConfigError, match=r"OverlapJudge cannot read the file 'sign\.png'"):
        runner.plan(evaluate(rows, scorers={"c": correctness()}, judge=OverlapJudge()))


@pytest.mark.parametrize("lost", [False, True])
def test_a_resume_judges_the_file_that_the_subject_made(evaluate, runner, tmp_path, lost):
    seed, calls = 1000 + lost, []

    def draw(text):
        calls.append(text)
        return {"chart": File.from_bytes(png(seed), "chart.png")}

    with AnthropicServer(Fault(400), Good()) as server:
        evaluation = evaluate(subject=draw, scorers=POLITE, judge=server.judge())
        assert "chart.png" in runner(evaluation).to_json()
        (stored,) = (tmp_path / "results" / ".files").iterdir()
        if lost:
            stored.write_bytes(png(seed)[:30])
        gc.collect()  # as in a new process, no File holds the content any more
        assert runner(evaluation, resume=True).passed
    assert len(calls) == 1 + lost
    assert server.requests[1].body["messages"] == server.requests[0].body["messages"]
    assert stored.read_bytes() == png(seed)
