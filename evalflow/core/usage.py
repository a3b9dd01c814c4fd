"""Tokens and what they cost."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field, NonNegativeInt, model_validator

from evalflow.core.record import Record, optional

# Where the model SDKs and agent frameworks keep each count. A dot leads into a nested object.
_INPUT = (
    *("prompt_tokens", "input_tokens", "prompt_token_count", "prompt_eval_count"),
    *("inputTokens", "promptTokens", "promptTokenCount"),
)
_OUTPUT = (
    *("completion_tokens", "output_tokens", "candidates_token_count", "eval_count"),
    *("outputTokens", "completionTokens", "candidatesTokenCount"),
)
_TOTAL = ("total_tokens", "total_token_count", "totalTokenCount")
_CACHE_READ = (
    "cache_read_tokens",
    "cached_content_token_count",
    "cachedContentTokenCount",
    "cachedInputTokens",
    "prompt_tokens_details.cached_tokens",
    "input_tokens_details.cached_tokens",
    "input_token_details.cache_read",
)
_CACHE_WRITE = (
    "cache_write_tokens",
    "prompt_tokens_details.cache_write_tokens",
    "input_tokens_details.cache_write_tokens",
    "input_token_details.cache_creation",
)
_WRITTEN_FOR_AN_HOUR = (
    "cache_write_1h_tokens",
    "cache_creation.ephemeral_1h_input_tokens",
    "input_token_details.ephemeral_1h_input_tokens",
)
# Anthropic and Bedrock leave these out of their count of the input.
_READ_APART = ("cache_read_input_tokens", "cacheReadInputTokens")
_WRITTEN_APART = ("cache_creation_input_tokens", "cacheWriteInputTokens")
_PROVIDER = re.compile(r"^(?:openai|anthropic|google|azure)[\w-]*:")
_SDK_KEYS = {
    path.partition(".")[0]
    for path in (*_INPUT, *_OUTPUT, *_TOTAL, *_CACHE_READ, *_READ_APART, *_WRITTEN_APART)
} | {"usage", "usage_metadata", "requests", "details", "service_tier"}


class Usage(Record):
    """The tokens and cost of one or more model calls.

    Wherever evalflow takes a `Usage`, it also takes a model SDK's usage object, the same as a
    dict, or a whole response, which also names the model.

    Args:
        input_tokens: All of the input, cached or not.
        output_tokens: All of the output, reasoning included.
        cache_read_tokens: The part of the input that was read from the prompt cache.
        cache_write_tokens: The part of the input that was written to the prompt cache.
        cache_write_1h_tokens: The part of those writes that is kept for an hour, which costs more.
        model: The model's name, which is used to look up its price.
        cost: Dollars. `None` means that the price is unknown, not that the call was free.
        why_no_cost: Why the cost is unknown, as when one of the calls reported no usage.
    """

    model_config = ConfigDict(extra="forbid")

    input_tokens: NonNegativeInt = 0
    output_tokens: NonNegativeInt = 0
    cache_read_tokens: NonNegativeInt = optional(0)
    cache_write_tokens: NonNegativeInt = optional(0)
    cache_write_1h_tokens: NonNegativeInt = optional(0)
    model: str | None = optional()
    cost: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    why_no_cost: str | None = optional()

    @model_validator(mode="before")
    @classmethod
    def _read(cls, value: Any) -> Any:
        # Only an SDK's dict may have other keys, so that a misspelt field is still an error.
        if isinstance(value, Mapping) and _SDK_KEYS.isdisjoint(value.keys() - cls.model_fields):
            return value
        return _from_sdk(value) or value

    def priced(self) -> Self:
        """Return a copy with `cost` filled in, if it is missing and the list price is known."""
        if self.cost is not None or self.model is None or self.why_no_cost:
            return self
        import genai_prices  # slow to import, and most runs need no price

        tokens = genai_prices.Usage(**self.model_dump(exclude={"model", "cost", "why_no_cost"}))
        # Routers and frameworks put the provider first, as in "openai/gpt-5" or "openai:gpt-5".
        bare = self.model.rpartition("/")[2]
        for name in dict.fromkeys((self.model, bare, _PROVIDER.sub("", bare))):
            # The price list cannot tell the provider from these names.
            provider = "openai" if name.startswith("text-embedding-") else None
            with suppress(LookupError, ValueError):
                price = genai_prices.calc_price(tokens, name, provider_id=provider).total_price
                return self.model_copy(update={"cost": float(price)})
        return self


class ReplayCounts(Record):
    """The subject's model calls under `--replay`."""

    reused: int = 0
    sent: int = 0
    saved: Usage | None = optional()
    """The usage of those that were reused."""

    def __add__(self, other: "ReplayCounts") -> "ReplayCounts":
        reused, sent = self.reused + other.reused, self.sent + other.sent
        return ReplayCounts(reused=reused, sent=sent, saved=total([self.saved, other.saved]))

    def paid_part(self, usage: Usage | None) -> Usage | None:
        """An attempt's usage with only the cost that was paid. If in doubt, that is all of it."""
        if usage is None or self.saved is None:
            return usage
        if not self.sent and usage.input_tokens <= self.saved.input_tokens:
            return None
        if (cost := usage.priced().cost) is None:
            return usage
        return usage.model_copy(update={"cost": max(cost - (self.saved.cost or 0), 0)})


def all_replays(parts: Iterable[ReplayCounts | None]) -> ReplayCounts | None:
    """Add them up. `None` if replay was off for all."""
    counted = list(filter(None, parts))
    return sum(counted, ReplayCounts()) if counted else None


def is_replayed(counts: ReplayCounts | None) -> bool:
    return counts is not None and counts.reused > 0


def _from_sdk(value: Any) -> dict[str, Any] | None:
    """The fields of a `Usage`, from an SDK's usage object or from a response that has one."""
    counts = _first(value, ("usage", "usage_metadata"), value)
    given, made = _first(counts, _INPUT), _first(counts, _OUTPUT, 0)
    read, written = _first(counts, _READ_APART, 0), _first(counts, _WRITTEN_APART, 0)
    everything = _first(counts, _TOTAL, 0)
    if not all(isinstance(n, int) for n in (given, made, read, written, everything)):
        return None
    # A gateway that says `prompt_tokens` has already added the cached input to it.
    if _first(counts, ("prompt_tokens",)) is None:
        given += read + written
    for_an_hour = _first(counts, _WRITTEN_FOR_AN_HOUR, 0)
    # LangChain gives no total of the writes when it has them by duration.
    briefly = _first(counts, ("input_token_details.ephemeral_5m_input_tokens",), 0)
    return {
        "input_tokens": given,
        "output_tokens": max(made, everything - given),  # Gemini has thinking only in the total
        "cache_read_tokens": read or _first(counts, _CACHE_READ, 0),
        "cache_write_tokens": written or _first(counts, _CACHE_WRITE, 0) or briefly + for_an_hour,
        "cache_write_1h_tokens": for_an_hour,
        "model": _first(
            value, ("model", "model_name", "model_version", "response_metadata.model_name")
        ),
        "cost": _first(value, ("cost", "usage.cost")),
    }


def _first(value: Any, paths: Iterable[str], default: Any = None) -> Any:
    for path in paths:
        found = value
        for key in path.split("."):
            found = found.get(key) if isinstance(found, Mapping) else getattr(found, key, None)
        if found is not None:
            return found
    return default


def unknown_cost(why: str) -> Usage:
    """Stands for a model call whose usage is not known, so that no total leaves it out."""
    return Usage(why_no_cost=why)


def total(usages: Iterable[Usage | None]) -> Usage | None:
    """Add usages up. The cost is unknown if any part's is, and no parts give `None`."""
    parts = [usage.priced() for usage in usages if usage is not None]
    if not parts:
        return None
    costs = [part.cost for part in parts if part.cost is not None]
    models = {part.model for part in parts if part.model or not part.why_no_cost}
    return Usage(
        input_tokens=sum(part.input_tokens for part in parts),
        output_tokens=sum(part.output_tokens for part in parts),
        cache_read_tokens=sum(part.cache_read_tokens for part in parts),
        cache_write_tokens=sum(part.cache_write_tokens for part in parts),
        cache_write_1h_tokens=sum(part.cache_write_1h_tokens for part in parts),
        why_no_cost=next((part.why_no_cost for part in parts if part.why_no_cost), None),
        model=models.pop() if len(models) == 1 else None,
        cost=sum(costs) if len(costs) == len(parts) else None,
    )
