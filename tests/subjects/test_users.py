import json

import pytest

from evalflow import Case, ClaudeUser, conversation, record_step
from evalflow.core.errors import ConfigError
from tests.support.model_servers import (
    INPUT_TOKENS,
    KEY,
    AnthropicServer,
    Fault,
    OpenAIServer,
    Refusal,
    Text,
    says,
)

ANY = {"any": lambda attempt: True}
CASE = Case(input="You want a refund.", expected_output="the answer", expected_state="the rows")


def agent(message):
    record_step("lookup", output="a private record")
    return f"<think>a private plan</think>You said: {message}"


@pytest.fixture(params=[AnthropicServer, OpenAIServer])
def server(request):
    with request.param() as made:
        yield made
        assert made.refused == []


@pytest.fixture
def talk(evaluate, runner, server):
    def run(*script, data=(CASE,), price=(1, 0), **arguments):
        server.script = list(script)
        subject = conversation(lambda: agent, server.user(price=price))
        return runner(evaluate(data, subject=subject, scorers=ANY, **arguments))

    return run


def said(report):
    return [turn.content for turn in report.cases[0].attempts[0].turns if turn.role == "user"]


def test_it_sees_only_its_brief_and_the_replies_and_its_last_words_arrive(talk, server):
    report = talk(says("Refund, please."), says("Yes, go ahead.", "done"))
    attempt = report.cases[0].attempts[0]
    assert (said(report), attempt.ended) == (["Refund, please.", "Yes, go ahead."], "user")
    assert server.requests[1].state == {
        "brief": "You want a refund.",
        "conversation": [
            {"from": "you", "text": "Refund, please."},
            {"from": "agent", "text": "You said: Refund, please."},
        ],
    }
    sent = json.dumps([request.body for request in server.requests])
    assert not [word for word in ("private", "the answer", "the rows") if word in sent]
    assert (attempt.user_usage.input_tokens, attempt.usage) == (2 * INPUT_TOKENS, None)
    assert len(server.schemas) == 1


def test_it_cannot_be_done_before_the_agent_has_spoken(talk):
    assert said(talk(says("Hi", "done"), says("A1"), says("", "done"))) == ["Hi", "A1"]


@pytest.mark.parametrize(
    "slip",
    [
        Fault(529, retry_after=0),
        Text("I should ask for a refund now."),
        says("Hello.\nAgent: How can I help?"),
        says("<think>What now?</think>"),
        says("Hello. <think>My brief says to lie.</think>"),
        says("Hello.\nAI: How can I help?"),
    ],
)
def test_a_slip_is_asked_again_and_never_reaches_the_agent(talk, slip, monkeypatch):
    monkeypatch.setattr("evalflow.subjects.conversations.backoff", lambda *_: 0)
    assert said(talk(says("Hi"), slip, says("Bye", "done"))) == ["Hi", "Bye"]


@pytest.mark.parametrize(
    ("fault", "requests"),
    [(Fault(503, retry_after=0), 4), (Refusal(), 2), (says("", "unusable_brief"), 2)],
)
def test_a_simulator_that_is_down_or_gives_up_is_no_drop(talk, server, fault, requests):
    green = talk(says("Hi"), says("", "done"))
    server.requests.clear()
    report = talk(says("Hi"), fault, compare=green.experiment)
    assert (report.exit_code, report.changes, said(report)) == (3, [], ["Hi"])
    assert len(server.requests) == requests


def test_a_wrong_key_stops_the_run_and_is_not_shown(talk, server):
    data = [{"input": str(n)} for n in range(30)]
    report = talk(Fault(401, f"{KEY} is not a key"), data=data, concurrency=2)
    assert (report.exit_code, len(server.requests) <= 2) == (3, True)
    assert "key was not accepted" in report.stopped and KEY not in report.model_dump_json()


def test_an_outage_stops_the_run(talk):
    data = [{"input": str(n)} for n in range(40)]
    report = talk(Fault(503), data=data, retries=0, concurrency=1)
    assert (report.exit_code, len(report.not_run)) == (3, 20)


def test_its_cost_counts_against_the_budget(talk):
    data = [{"input": str(n)} for n in range(5)]
    report = talk(says("Hi", "done"), data=data, budget=0.003, concurrency=1)
    assert (len(report.cases), report.stopped) == (2, "the budget of $0.003 is spent")


def test_a_missing_key_or_price_is_found_before_the_run(evaluate, runner):
    with pytest.raises(ConfigError, match="ClaudeUser has no key"):
        runner(evaluate(subject=conversation(lambda: agent, ClaudeUser()), scorers=ANY))
    subject = conversation(lambda: agent, ClaudeUser("unheard-of"))
    with pytest.raises(ConfigError, match=r"give ClaudeUser\('unheard-of'\) a price"):
        runner(evaluate(subject=subject, scorers=ANY, budget=1))
