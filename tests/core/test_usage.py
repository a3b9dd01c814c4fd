import pytest
from anthropic.types import Message
from anthropic.types import Usage as AnthropicUsage
from pydantic import ValidationError
from pydantic_ai.usage import RunUsage

from evalflow.core.usage import Usage

COUNTS = {"input_tokens": 100, "output_tokens": 20, "cache_read_tokens": 30}
ANTHROPIC = AnthropicUsage(input_tokens=70, output_tokens=20, cache_read_input_tokens=30)
CHAT = {
    "prompt_tokens": 100,
    "completion_tokens": 20,
    "prompt_tokens_details": {"cached_tokens": 30},
}
BOTH = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}


@pytest.mark.parametrize(
    "given",
    [
        ANTHROPIC,
        ANTHROPIC.model_dump(),
        CHAT,
        CHAT | {"cache_read_input_tokens": 30},
        CHAT | {"completion_tokens": 5, "total_tokens": 120},
        BOTH | {"input_tokens_details": {"cached_tokens": 30}},
        BOTH | {"input_token_details": {"cache_read": 30}},
        RunUsage(**COUNTS),
        {"promptTokenCount": 100, "candidatesTokenCount": 20, "cachedContentTokenCount": 30},
        {"inputTokens": 70, "outputTokens": 20, "cacheReadInputTokens": 30},
    ],
)
def test_usage_as_each_sdk_gives_it(given):
    assert Usage.model_validate(given) == Usage(**COUNTS)


@pytest.mark.parametrize(
    "given",
    [
        Message.model_construct(model="claude-haiku-4-5", usage=ANTHROPIC),
        CHAT | {"model": "gpt-5"},
        CHAT | {"model": "openai:gpt-5"},
        {"model": "openai/gpt-5", "usage": CHAT},
    ],
)
def test_usage_that_names_its_model_is_priced(given):
    assert Usage.model_validate(given).priced().cost > 0


@pytest.mark.parametrize(
    "given", [{"input_tokens": 1, "output_token": 2}, {"total_tokens": 3}, object(), 7]
)
def test_usage_that_cannot_be_read_is_never_free(given):
    with pytest.raises(ValidationError):
        Usage.model_validate(given)
