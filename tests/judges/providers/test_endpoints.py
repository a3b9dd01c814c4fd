"""The ways in which hosts differ, through the judges that use them."""

import asyncio
import json

import anthropic
import pytest

from evalflow import ClaudeJudge
from evalflow.core.errors import ConfigError, Transient, retry_after
from evalflow.core.usage import Usage
from evalflow.judges import JudgeDown, JudgeError, Question
from evalflow.judges.providers import named_judge
from evalflow.judges.providers.endpoint import Rejected, cost_of
from tests.support.judging import public_type
from tests.support.model_servers import (
    KEY,
    AnthropicServer,
    Body,
    Fault,
    Good,
    OpenAIServer,
    verdicts,
)

CLIENTS = {
    "anthropic": lambda url: anthropic.AsyncAnthropic(base_url=url, api_key=KEY),
    "bedrock": lambda url: anthropic.AsyncAnthropicBedrock(
        base_url=url, api_key=KEY, aws_region="us-east-1"
    ),
    "vertex": lambda url: anthropic.AsyncAnthropicVertex(
        base_url=url, access_token=KEY, region="global", project_id="p"
    ),
    "foundry": lambda url: anthropic.AsyncAnthropicFoundry(
        base_url=f"{url}/anthropic", api_key=KEY
    ),
}


def outcome(judge, output="hello"):
    """The answers to one question, or the error."""

    async def once():
        try:
            return await judge.answer({"output": output}, {"it": Question(text="Ready?")})
        except Exception as error:
            return error
        finally:
            await judge.aclose()

    return asyncio.run(once())


@pytest.mark.parametrize("platform", CLIENTS)
def test_a_users_client_makes_one_try_and_serves_many_runs(platform):
    with AnthropicServer(Fault(529), Fault(403, f"no access for {KEY}"), Good()) as server:
        client = CLIENTS[platform](server.url)
        judge = ClaudeJudge(client=client, effort="max")
        judge.prepare()
        busy, forbidden, answered = outcome(judge), outcome(judge), outcome(judge)
    assert (type(busy), public_type(forbidden), len(server.requests)) == (Transient, JudgeDown, 3)
    assert "the client's credentials" in str(forbidden)
    assert KEY not in str(forbidden)
    assert answered.answers["it"].probabilities["yes"] == 0.95
    assert server.requests[2].body["output_config"]["effort"] == "max"
    assert not client.is_closed()


def test_a_client_that_cannot_sign_in_stops_the_run():
    def token():
        raise RuntimeError("run az login")

    with AnthropicServer() as server:
        client = anthropic.AsyncAnthropicFoundry(base_url=server.url, azure_ad_token_provider=token)
        error = outcome(ClaudeJudge(client=client))
    assert isinstance(error, JudgeDown)
    assert "az login" in str(error)


@pytest.mark.parametrize("platform", ["bedrock", "vertex", "foundry"])
def test_a_batch_is_refused_where_there_are_none(platform):
    with AnthropicServer() as server, pytest.raises(ConfigError, match="no Message Batches"):
        ClaudeJudge(client=CLIENTS[platform](server.url), batch=True).check()


@pytest.mark.parametrize(
    "options",
    [
        {"client": anthropic.Anthropic},
        {"client": "bedrock"},
        {"client": object(), "api_key": KEY},
        {"effort": "lots"},
        {"batch": "no"},
    ],
)
def test_bad_settings_of_claude_are_refused(options):
    with pytest.raises(ConfigError):
        ClaudeJudge(**options)


def test_a_reasoning_model_is_asked_without_the_parameters_that_it_refuses():
    with OpenAIServer(reasoning=True) as server:
        judge = server.judge(max_tokens=900)
        assert outcome(judge).answers == outcome(judge).answers
        assert (len(server.refused), server.requests[1].body["max_completion_tokens"]) == (2, 900)
        assert isinstance(outcome(server.judge(extra_body={"temperature": 0.2})), JudgeDown)


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (Body('{"error": {"code": 502, "message": "Provider returned error"}}'), Transient),
        (Body('{"error": "upstream closed"}'), Transient),
        (Body('{"choices": [{"finish_reason": "error", "error": {"code": 429}}]}'), Transient),
        (Body('{"error": {"code": 401, "message": "No auth"}}'), JudgeDown),
        (Fault(403, "This model requires moderation. Your input was flagged."), JudgeError),
        (Fault(400, "The prompt was filtered.", "content_filter"), JudgeError),
        (Fault(403, "Budget limit exceeded"), JudgeDown),
        (Fault(402, "Insufficient credits"), JudgeDown),
        (Fault(402, "In-flight budget exhausted", retry_after=3), Transient),
    ],
)
def test_a_gateways_errors(reply, kind):
    with OpenAIServer(reply) as server:
        error = outcome(server.judge())
    assert public_type(error) is kind
    assert retry_after(error) == getattr(reply, "retry_after", None)
    assert not isinstance(error, Rejected), "it would count as a wrong setting"


def test_thinking_that_is_only_in_the_total_is_paid_for():
    def reply(request):
        usage = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1600}
        choice = {"message": {"content": verdicts(request, Good())}}
        return Body(json.dumps({"choices": [choice], "usage": usage}))

    with OpenAIServer(reply) as server:
        assert outcome(server.judge()).usage.output_tokens == 600


@pytest.mark.parametrize(
    ("model", "url", "priced"),
    [
        ("openai/gpt-5", "http://localhost/v1", True),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "http://localhost", True),
        ("claude-haiku-4-5@20251001", "http://localhost", True),
        ("meta-llama/llama-3.3-70b-instruct", "https://openrouter.ai/api/v1", True),
        ("meta-llama/llama-3.3-70b-instruct", "http://localhost/v1", False),
    ],
)
def test_a_model_is_priced_under_the_name_that_its_host_gives_it(model, url, priced):
    assert bool(cost_of(Usage(model=model, input_tokens=1000), None, url)) == priced


def test_the_openai_judge_of_the_command_line_has_a_key_of_its_own(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai-only")
    with OpenAIServer() as server:
        outcome(named_judge("openai", "m", f"{server.url}/v1"))
        monkeypatch.setenv("EVAL_JUDGE_API_KEY", KEY)
        outcome(named_judge("openai", "m", f"{server.url}/v1"))
    keys = [request.headers.get("authorization") for request in server.requests]
    assert keys == [None, f"Bearer {KEY}"]
    with pytest.raises(ConfigError, match="--judge-model"):
        named_judge("openai")


@pytest.mark.parametrize(
    ("window", "output"),
    [(4096, "word " * 3000), (2050, "語" * 9000), (3000, "word " * 3000)],
    ids=["a little too long", "no spaces", "an odd window"],
)
def test_a_prompt_that_the_server_cut_is_an_error_and_is_paid_for(window, output):
    with OpenAIServer(window=window) as server:
        error = outcome(server.judge(), output)
    assert f"cut the prompt to {window:,} tokens" in str(error)
    assert (error.retry, error.usage.input_tokens) == (False, window * len(server.requests))


def test_a_whole_prompt_that_is_as_long_as_a_window_is_answered():
    with OpenAIServer(window=8192) as server:
        short = outcome(server.judge(), "").usage.input_tokens
        answered = outcome(server.judge(), "x" * 4 * (4096 - short))
    assert answered.answers["it"].probabilities["yes"] == 0.95
    assert (len(server.requests), answered.usage.output_tokens) == (3, 200)


@pytest.mark.parametrize(
    ("reason", "why"),
    [
        ("content_filter: PROHIBITED_CONTENT", "refused"),
        ("RECITATION", "refused"),
        ("length", "cut off"),
    ],
)
def test_a_finish_reason_with_no_message_is_read_with_its_usage(reason, why):
    usage = {"prompt_tokens": 900, "total_tokens": 900}
    body = json.dumps({"choices": [{"finish_reason": reason}], "usage": usage})
    with OpenAIServer(Body(body)) as server:
        error = outcome(server.judge())
    assert why in str(error)
    assert (error.retry, error.usage.input_tokens) == (False, 900)


@pytest.mark.parametrize(
    ("model", "temperature"),
    [("google/gemini-3-pro", None), ("gemini-flash-latest", None), ("gemini-2.5-pro", 0)],
)
def test_a_new_gemini_keeps_its_own_temperature(model, temperature):
    with OpenAIServer() as server:
        outcome(server.judge(model=model))
    assert server.requests[0].body.get("temperature") == temperature


def test_a_model_that_takes_no_schema_gets_it_in_the_prompt():
    def bedrock(request):
        refusal = Fault(400, "output_config.format: Extra inputs are not permitted")
        return refusal if "output_config" in request.body else Good()

    with AnthropicServer(bedrock) as server:
        model = "global.anthropic.claude-sonnet-5-5"
        judge = ClaudeJudge(model, client=CLIENTS["bedrock"](server.url))
        answers = [outcome(judge).answers["it"].probabilities["yes"] for _ in range(2)]
    assert (answers, len(server.requests)) == ([0.95, 0.95], 3)
    assert '"additionalProperties": false' in server.instructions(server.requests[-1].body)


def test_a_bedrock_id_without_its_prefix_stops_the_run():
    said = "Invocation of model ID x with on-demand throughput isn't supported"
    with AnthropicServer(Fault(400, said)) as server:
        error = outcome(ClaudeJudge(client=CLIENTS["bedrock"](server.url)))
    assert isinstance(error, JudgeDown)
    assert "Check the model's name" in str(error)
