import pytest

from evalflow import FunctionJudge, OpenAICompatibleUser, conversation, faithfulness
from evalflow.run.estimate import estimate
from tests.support.judging import ROWS, Oracle
from tests.support.model_servers import AnthropicServer, OpenAIServer

SCORERS = {"polite": "Polite?", "short": "Short?", "grounded": faithfulness()}


def test_recorded_rows_are_estimated_from_the_requests_that_they_make(evaluate, runner):
    rows = [*ROWS, ROWS[0] | {"input": "Empty?", "output": "", "skip": ["polite", "short"]}]
    with AnthropicServer() as server:
        evaluation = evaluate(rows, scorers=SCORERS, judge=server.judge(price=(1e6, 0)))
        found = estimate(runner.plan(evaluation))
        assert not server.requests
        runner(evaluation)
        assert estimate(runner.plan(evaluation, resume=True)).judge_cost == 0
    characters = sum(len(str(request.body)) for request in server.requests)
    assert found.judge_requests == len(server.requests) == 8
    assert characters / 5 < found.judge_cost < characters / 3  # a dollar for each token
    assert found.judge_cost_batch == pytest.approx(found.judge_cost / 2)
    assert "with --batch" in found.cost_in_words()


def test_outputs_that_do_not_exist_yet_are_assumed(evaluate, runner):
    judge = FunctionJudge(Oracle(), cost=0.25)
    found = estimate(runner.plan(evaluate(subject=str, scorers=SCORERS, judge=judge, repeats=3)))
    assert (found.subject_calls, found.judge_cost, found.judge_cost_batch) == (3, 1.5, None)
    assert "$1.50, for outputs of five sentences" in found.cost_in_words()


def test_an_unknown_price_is_not_estimated_as_free(evaluate, runner):
    with OpenAIServer() as server:
        found = estimate(runner.plan(evaluate(ROWS, scorers=SCORERS, judge=server.judge())))
    assert found.judge_cost is None
    assert "unknown" in found.cost_in_words()


def test_what_is_not_estimated_is_named(evaluate, runner):
    user = OpenAICompatibleUser("http://127.0.0.1:1/v1", "small")  # it is never called
    found = estimate(runner.plan(evaluate(subject=conversation(lambda: str, user=user))))
    assert "the subject and of the simulated user" in found.omissions_in_words()
    assert estimate(runner.plan(evaluate(ROWS))).not_estimated == []
