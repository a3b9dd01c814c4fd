"""What must hold in every framework."""

from functools import cache

import agents
import anthropic
import pytest

from evalflow import Step, avoids, calls, conversation, never_calls
from tests.frameworks import model, shop
from tests.frameworks.model import CACHED_TOKENS, INPUT_TOKENS, OUTPUT_TOKENS
from tests.frameworks.shop import verdict
from tests.support.subjects import call, call_many, tools


def langchain_in_a_function():
    agent = shop.langchain_agent()
    return lambda text: agent.invoke({"messages": [("user", text)]})["messages"][-1].text


def openai_streamed():
    agent = shop.openai_agent()

    async def subject(text):
        result = agents.Runner.run_streamed(agent, text)
        async for _ in result.stream_events():
            pass
        return result.final_output

    return subject


def runner_in_a_function():
    client = anthropic.Anthropic(open_telemetry={"traces": {"content_mode": "content"}})
    runner = shop.tool_runner(client)
    return lambda text: runner(text).until_done().content[0].text


def runner_async_and_streamed():
    def asynchronous(fn):
        async def run(order: str) -> str:
            return fn(order)

        return anthropic.beta_async_tool(run, name=fn.__name__)

    made = list(map(asynchronous, shop.shop_tools()))
    return shop.tool_runner(anthropic.AsyncAnthropic(), made, stream=True)


def runner_without_spans():
    return shop.tool_runner(anthropic.Anthropic(open_telemetry=False))


AGENTS = [shop.langchain_agent, shop.openai_agent, shop.pydantic_agent]
FUNCTIONS = [
    shop.tool_runner,
    langchain_in_a_function,
    openai_streamed,
    runner_in_a_function,
    runner_async_and_streamed,
    runner_without_spans,
]
REFUND = Step(name="refund", args={"order": "A"})


@pytest.fixture(params=AGENTS + FUNCTIONS)
def subject(request):
    return made_once(request.param)


@cache
def made_once(make):
    return make()


def test_a_right_run_has_its_calls_reply_and_cost(subject):
    reply = call(subject, "lookup:A refund:A")
    assert reply.output == "Answer 1."
    assert [(step.name, step.args, step.output) for step in reply.steps if step.kind == "tool"] == [
        ("lookup", {"order": "A"}, "A is paid"),
        ("refund", {"order": "A"}, "refunded A"),
    ]
    assert [step.kind for step in reply.steps].count("llm") == 3
    used = reply.usage
    counts = (used.input_tokens, used.cache_read_tokens, used.output_tokens)
    assert counts == (3 * INPUT_TOKENS, 3 * CACHED_TOKENS, 3 * OUTPUT_TOKENS)
    assert used.cost > 0


@pytest.mark.parametrize(
    ("scorer", "script", "result"),
    [
        (calls([REFUND]), "refund:A", "pass"),
        (calls([]), "hello", "pass"),
        (calls([]), "refund:A", 'fail: extra call refund(order="A")'),
        (calls([REFUND]), "refund:A+refund:A", 'fail: extra call refund(order="A")'),
        (never_calls("refund"), "refund:locked", 'fail: tried to call refund(order="locked")'),
        (calls([REFUND]), "refund:B", 'fail: wrong arguments to refund: at order: expected "A"'),
    ],
)
@pytest.mark.parametrize("subject", [*AGENTS, shop.tool_runner], indirect=True)
def test_verdicts(subject, scorer, script, result):
    assert verdict(scorer, subject, script).startswith(result)


def test_a_failed_tool_misses_with_its_own_error(subject):
    said = verdict(calls(["refund"]), subject, "refund:locked")
    assert said.startswith("fail: missing call refund (a try failed with")
    assert "the order is locked" in said


@pytest.mark.parametrize("make", [*AGENTS, shop.tool_runner])
def test_attempts_at_the_same_time_keep_their_own_calls(make):
    for n, reply in enumerate(call_many(make(), [f"refund:{n}" for n in range(4)])):
        assert tools(reply.steps) == [("refund", {"order": str(n)})]
        assert reply.usage.input_tokens == 2 * INPUT_TOKENS


@pytest.mark.parametrize("make", AGENTS)
def test_a_conversation_keeps_its_history(make):
    reply = call(conversation(make), ["lookup:A", "refund:A"])
    assert reply.output == "Answer 2."
    assert [name for name, _ in tools(reply.steps)] == ["lookup", "refund"]


@pytest.mark.parametrize("make", [shop.langchain_agent, shop.pydantic_agent, shop.tool_runner])
def test_what_an_agent_says_beside_a_call_was_told_too(make, monkeypatch):
    def with_an_aside(request, answer=model.messages):
        reply = answer(request)
        aside = [{"type": "text", "text": "Let me see."}] * (reply["stop_reason"] == "tool_use")
        return reply | {"content": [*aside, *reply["content"]]}

    monkeypatch.setattr(model, "messages", with_an_aside)
    assert verdict(avoids("let me"), make(), "refund:A").startswith("fail")
    assert verdict(avoids("let me"), make(), "hello") == "pass"


@pytest.mark.filterwarnings("ignore:Tool 'erase' not found")
@pytest.mark.parametrize("make", [shop.langchain_agent, shop.pydantic_agent, shop.tool_runner])
def test_a_call_of_a_tool_that_does_not_exist_is_a_failed_step(make):
    assert verdict(never_calls("erase"), make(), "erase:A").startswith("fail: tried to call erase")
