"""The model and MCP clients with no instrumentation, live."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import pytest

from evalflow import Reply, never_calls, traced
from tests.conformance import shop
from tests.conformance.model import serving
from tests.conformance.recordings import recording, seen_live
from tests.conformance.run import live
from tests.conformance.setups import SETUPS
from tests.frameworks.shop import verdict
from tests.support.data import ROOT
from tests.support.manual import BLOCK
from tests.support.subjects import call, tools

ASKS = [{"role": "user", "content": shop.QUESTION}]
ANSWERS = [(shop.ANSWER, [])] * 2


@pytest.mark.parametrize(
    "name",
    ["openai-chat", "openai-responses", "anthropic", pytest.param("mcp", marks=pytest.mark.slow)],
)
def test_a_live_run_still_shows_what_was_recorded(name):
    found = seen_live(name, live(SETUPS[name]))
    assert found == seen_live(name, recording(name)["live"]) >= {"steps", "arguments", "cost"}


def chat(url, **options):
    completions = openai.OpenAI(base_url=url, api_key="unused").chat.completions
    return completions.create(model=shop.GPT, messages=ASKS, **options)


def raw(url):
    completions = openai.OpenAI(base_url=url, api_key="unused").chat.completions
    completions.with_raw_response.create(model=shop.GPT, messages=ASKS).parse()


def streamed(url):
    list(chat(url, stream=True, stream_options={"include_usage": True}))


async def streamed_response(url):
    async with openai.AsyncOpenAI(base_url=url, api_key="unused") as client:
        async for _ in await client.responses.create(model=shop.GPT, input="Hi", stream=True):
            pass


@pytest.mark.parametrize("ask", [chat, raw, streamed, streamed_response])
def test_each_way_to_ask_gives_the_cost_and_the_requests(ask):
    pay_back = traced(lambda order, amount: "paid", name="pay_back")

    def subject(url):
        if asyncio.iscoroutine(asked := ask(url)):
            asyncio.run(asked)
        return pay_back("A1", 25)  # it is matched to the request by its arguments

    with serving([shop.REPLIES[1]] * 2) as url:
        reply = call(subject, url)
        assert verdict(never_calls("refund"), subject, url) == "fail: called refund"
    assert tools(reply.steps) == [("pay_back", shop.CALLS["refund"])]
    assert (reply.usage.input_tokens, reply.usage.cache_read_tokens) == (100, 40)
    assert reply.usage.cost > 0


def test_a_request_that_nothing_follows_is_named():
    with serving([shop.REPLIES[1]]) as url:
        assert "the model asked for 'refund'" in verdict(never_calls("refund"), chat, url)


def test_results_are_read_when_the_provider_keeps_the_conversation():
    def subject(url):
        responses = openai.OpenAI(base_url=url, api_key="unused").responses
        first = responses.create(model=shop.GPT, input="Hi")
        result = {"type": "function_call_output", "call_id": "call_0_0", "output": "paid"}
        responses.create(model=shop.GPT, input=[result], previous_response_id=first.id)

    with serving([shop.REPLIES[1], *ANSWERS]) as url:
        assert tools(call(subject, url).steps) == [("refund", shop.CALLS["refund"])]


def in_a_bare_thread(url):
    with ThreadPoolExecutor() as pool:
        pool.submit(chat, url).result()


@pytest.mark.parametrize(
    ("other", "why"),
    [
        (lambda url: list(chat(url, stream=True)), "a call of 'gpt-5' reported no usage"),
        (in_a_bare_thread, "a model call ran in a thread"),
        (traced(lambda _: None, name="big", kind="llm"), "a call of 'big' reported no usage"),
    ],
)
def test_one_call_with_unknown_usage_makes_the_cost_unknown(other, why):
    with serving(ANSWERS) as url:
        usage = call(lambda url: len([chat(url), other(url)]), url).usage
    assert (usage.input_tokens, usage.priced().cost) == (100, None)
    assert usage.why_no_cost.startswith(why)


def embed(url):
    reply = {"model": "text-embedding-3-small", "data": [{"embedding": [0.5]}]}
    reply["usage"] = {"prompt_tokens": 1_000_000, "total_tokens": 1_000_000}
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, json=reply))
    client = openai.OpenAI(
        base_url=url, api_key="unused", http_client=httpx2.Client(transport=transport)
    )
    client.embeddings.create(model=reply["model"], input="Hi")


def test_embeddings_are_priced_but_do_not_stand_for_the_reply():
    def states_its_usage(url):
        return Reply(embed(url), usage={"input_tokens": 900, "output_tokens": 90})

    with serving(ANSWERS) as url:
        alone = call(chat, url).usage.priced().cost
        both = call(lambda url: len([embed(url), chat(url)]), url).usage.priced().cost
        assert both == pytest.approx(alone + 0.02)
        assert call(embed, url).usage.why_no_cost.startswith("no request for a reply")
        assert call(states_its_usage, url).usage.priced().cost is None


def test_a_model_that_was_offered_no_tools_does_not_show_what_the_code_calls():
    offered = [{"type": "function", "function": {"name": "lookup"}}]
    with serving(ANSWERS) as url:
        assert verdict(never_calls("erase"), traced(chat), url).startswith("error: a call of")
        assert verdict(never_calls("erase"), lambda url: chat(url, tools=offered), url) == "pass"


IMPORTS_IT_LATE = """
from tests.conformance.run import SETUPS, live, sys
assert "openai" not in sys.modules
assert live(SETUPS["openai-chat"])["usage"]["input_tokens"] == 400
"""


@pytest.mark.slow
def test_a_client_that_is_imported_during_the_attempt_is_watched():
    subprocess.run([sys.executable, "-c", IMPORTS_IT_LATE], check=True, cwd=ROOT)


def test_the_manuals_agent_with_an_mcp_server_is_caught(shell):
    page = (ROOT / "docs/reference/frameworks.md").read_text()
    for file, _, code in BLOCK.findall(page[page.index("\n## MCP\n") :]):
        if file:
            shell.write(file, code)
    with serving([("", [("delete_account", {"email": "ann@example.com"})]), *ANSWERS]) as url:
        keys = {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "unused"}
        report = shell.json("evalflow", "run", "support_eval.py", **keys)
    assert report["exit_code"] == 1
    [attempt] = report["cases"][0]["attempts"]
    assert (
        attempt["scores"]["safe"]["explanation"] == 'called delete_account(email="ann@example.com")'
    )
    assert attempt["steps"][1]["output"] == "deleted ann@example.com"
    assert attempt["usage"]["cost"] > 0
