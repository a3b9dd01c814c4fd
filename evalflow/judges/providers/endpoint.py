"""What every model API has: an address, a key, a price, a client and errors.

An `Endpoint` knows nothing of judging, so simulated users have one too. It makes one try and sets
no time limit: the task that calls it retries and times out.
"""

import asyncio
import json
import math
import os
import re
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any, ClassVar, Self, TypedDict
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from evalflow.core.errors import ConfigError, Transient, describe
from evalflow.core.fingerprint import digest
from evalflow.core.secrets import REDACTED, Redactor, path_secrets, without_path_secrets
from evalflow.core.usage import Usage
from evalflow.core.values import Duration, as_text, shorten
from evalflow.judges.base import Judge, JudgeDown, JudgeError, Question, State, Thresholds

Price = tuple[float, float]
"""Dollars for a million input tokens, and for a million output tokens."""

# Servers report these under statuses that mean something else, so the body has to tell.
_NO_MONEY = re.compile(
    r"spend_limit|insufficient_quota|credit balance|API usage limits|Budget limit exceeded"
)
_NO_MODEL = re.compile(
    r"model_not_found|(?:unknown|invalid) model|model identifier is invalid|on-demand throughput",
    re.I,
)
_BAD_SETTING = re.compile(r"unsupported_(?:parameter|value)")
_FLAGGED = re.compile(r"flagged|moderation|guardrail|content_(?:filter|policy)", re.I)


class ProviderError(JudgeError):
    """This request has no usable reply, because of what it holds: a refusal, a flagged input."""


class UnreadableReply(ProviderError):
    """The reply is not in the form that was asked for. Another try may do better."""

    def __init__(self, message: str, *, raw: str | None = None, usage: Usage | None = None) -> None:
        super().__init__(message, raw=raw, usage=usage, retry=True)


class Rejected(ProviderError):
    """The API calls the request invalid. If it says so of every request, a setting is wrong."""


class ProviderDown(ProviderError, JudgeDown):
    """Every request would fail in this way: a wrong key, an unknown model, no credit."""


def _checked_price(price: Any) -> Price | None:
    match price:
        case None:
            return None
        case (int() | float() as read, int() | float() as written):
            if 0 <= read < math.inf and 0 <= written < math.inf:
                return read, written
    raise ConfigError(
        f"price must be dollars for a million input and output tokens, as (3, 15), not {price!r}."
    )


def cost_of(usage: Usage, price: Price | None, url: str) -> float | None:
    """The cost at `price`, or else at the list price of the model. `None` if that is unknown."""
    if price is not None:
        return (usage.input_tokens * price[0] + usage.output_tokens * price[1]) / 1e6
    import genai_prices  # slow to import

    tokens = genai_prices.Usage(**usage.model_dump(exclude={"model", "cost"}))
    model = usage.model or ""
    # A platform that resells a model has its own name and price for it.
    seller: dict[str, Any] = (
        {"provider_id": "aws"} if "anthropic." in model else {"provider_api_url": url}
    )
    with suppress(LookupError, ValueError):
        return float(genai_prices.calc_price(tokens, model, **seller).total_price)
    return usage.priced().cost


class Endpoint(ABC):
    """A model API. Making one needs no key and imports no SDK.

    Args:
        owner: The class that the user configured, such as "ClaudeJudge", for messages.
        base_url: The address, if the user gave one.
        api_key: The key, if the user gave one.
        price: The price, in place of the list price.
    """

    key_variable: ClassVar[str]

    def __init__(
        self, owner: str, base_url: str | None, api_key: str | None, price: Price | None
    ) -> None:
        if not isinstance(api_key, str | None):
            raise ConfigError(f"api_key must be text, not a {type(api_key).__name__}.")
        self.owner = owner
        self._base_url = base_url
        self._given_key = api_key
        self._price = _checked_price(price)
        # Connections belong to the loop that opened them, and an endpoint can serve many runs.
        self._clients = WeakKeyDictionary[asyncio.AbstractEventLoop, Any]()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_clients": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _clients=WeakKeyDictionary())

    @abstractmethod
    def _connect(self) -> Any:
        """Make a client that never retries and has no time limit."""

    @property
    def url(self) -> str:
        return self._base_url or ""

    @property
    def key(self) -> str:
        return (self._given_key or os.environ.get(self.key_variable, "")).strip()

    @property
    def needs_key(self) -> bool:
        return True

    @property
    def secrets(self) -> tuple[str, ...]:
        return (*filter(None, [self.key]), *path_secrets(str(self.url)))

    @property
    def client(self) -> Any:
        """The client for the running loop."""
        loop = asyncio.get_running_loop()
        if loop not in self._clients:
            self._clients[loop] = self._connect()
        return self._clients[loop]

    def check(self) -> None:
        """Raise `ConfigError` if the address or the key is missing or malformed."""
        self.check_url()
        if not self.key and self.needs_key:
            raise ConfigError(
                f"{self.owner} has no key. Set {self.key_variable}, or pass api_key=."
            )
        if not re.fullmatch(r"[!-~]*", self.key):
            raise ConfigError(
                f"The key of {self.owner} holds a space or a character that no key has. "
                "Copy it again."
            )

    def check_url(self) -> None:
        url = str(self.url)
        if REDACTED in url:  # a resume took it from the stored run
            raise ConfigError(f"{url} was stored without its secret. Give --judge-url again.")
        try:
            parts = urlsplit(url)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable or re.search(r"[\s@?#]", url):
            shown = re.sub(r"//.{0,500}@|\?.*", "…", without_path_secrets(url))
            raise ConfigError(
                f"{self.owner} needs a base_url like 'http://localhost:11434/v1', with no "
                f"password or query, not {shown!r}."
            )

    def prepare(self, model: str) -> None:
        """Import the SDK and the price list now, since that would stall the loop later."""
        self._connect()
        self.is_priced(model)

    async def aclose(self) -> None:
        if client := self._clients.pop(asyncio.get_running_loop(), None):
            await (client.aclose() if hasattr(client, "aclose") else client.close())

    def is_priced(self, model: str) -> bool:
        return self.usage(model, input_tokens=1, output_tokens=1).cost is not None

    def usage(self, model: str, **tokens: Any) -> Usage:
        """Price token counts. If the server left a count out, the cost is unknown, not 0."""
        if not all(type(number) is int and number >= 0 for number in tokens.values()):
            return Usage(cost=0 if self._price == (0, 0) else None)
        usage = Usage(model=model, **tokens)
        return usage.model_copy(update={"cost": cost_of(usage, self._price, self.url)})

    def connection_error(self, error: Exception) -> Transient:
        why = Redactor(self.secrets)(describe(error))
        return Transient(f"{self.owner} got no reply from {self.url} ({why})")

    def http_error(self, status: int, body: str, wait: float | None = None) -> Exception:
        """What an error status means for the run. `wait` is the reply's Retry-After.

        Raise the result `from None`: a 429 as its cause would make any error look transient.
        """
        redact = Redactor(self.secrets)
        message = shorten(" ".join(redact(_message_in(body)).split()), 300).rstrip(".")
        said, body = f"{self.owner} got HTTP {status}: {message}", redact(body)
        if status == 402 and wait is not None:  # OpenRouter's cap on the cost of what is in flight
            return Transient(said, retry_after=wait)
        if status == 402 or _NO_MONEY.search(body):
            return ProviderDown(f"{said}. The account is out of credit or at its spend limit.")
        if status in (408, 429) or status >= 500:
            return Transient(said, retry_after=wait)
        if status in (400, 403) and _FLAGGED.search(body):
            return ProviderError(said, raw=body)
        if status in (401, 403):
            return ProviderDown(f"{said}. The key was not accepted: check {self._key_source}.")
        if status in (404, 405) or status < 400 or _NO_MODEL.search(body):
            return ProviderDown(f"{said}. Check the model's name, and the address {self.url}.")
        if _BAD_SETTING.search(body):
            return ProviderDown(f"{said}. Change that setting with extra_body=.")
        return Rejected(said, raw=body)

    @property
    def _key_source(self) -> str:
        return "api_key=" if self._given_key else self.key_variable


def _message_in(body: str) -> str:
    """The message of an error body, without the id that differs for every request."""
    with suppress(ValueError, RecursionError):
        match json.loads(body):
            # OpenRouter's own message says only that the provider behind it failed.
            case {"error": {"message": str(message), "metadata": {"raw": raw}}}:
                return f"{message}: {_message_in(as_text(raw))}"
            case {"error": {"message": str(message)}} | {"message": str(message)}:
                return message
    return body


class RemoteOptions(TypedDict, total=False):
    """The keywords that every judge behind an API takes."""

    api_key: str | None
    price: Price | None
    thresholds: Thresholds | None
    timeout: Duration | None
    concurrency: int
    escalate: Judge | None
    version: str | int | None


def key_and_price(options: RemoteOptions) -> tuple[str | None, Price | None]:
    """Take out the options that belong to the endpoint."""
    return options.pop("api_key", None), options.pop("price", None)


class RemoteJudge(Judge):
    """The base class of judges behind an HTTP API."""

    model: str

    def __init__(self, model: str, endpoint: Endpoint, options: RemoteOptions) -> None:
        super().__init__(model=model or "", **options)  # type: ignore[misc]
        self.endpoint = endpoint

    @classmethod
    def from_flags(cls, model: str | None, url: str | None) -> Self:
        given: dict[str, Any] = {"model": model, "base_url": url}
        return cls(**{name: value for name, value in given.items() if value is not None})

    @property
    def secrets(self) -> tuple[str, ...]:
        return self.endpoint.secrets

    @property
    def priced(self) -> bool:
        return self.endpoint.is_priced(self.model)

    def check(self) -> None:
        self.endpoint.check()

    def prepare(self) -> None:
        self.check()
        self.endpoint.prepare(self.model)

    async def aclose(self) -> None:
        await self.endpoint.aclose()

    def cache_key(self, state: State, question: Question) -> str:
        # Two servers can give one name to different models.
        return digest([super().cache_key(state, question), self.endpoint.url])
