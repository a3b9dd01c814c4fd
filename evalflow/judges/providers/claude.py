"""Claude, through the anthropic SDK: the judge, the Messages API and Message Batches."""

import asyncio
import json
import os
import re
from base64 import b64encode
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal, TypeVar, Unpack, get_args

from evalflow.core.calls import call_user
from evalflow.core.errors import ConfigError, Transient, describe, is_transient, retry_after
from evalflow.core.file import File
from evalflow.core.secrets import Redactor
from evalflow.core.usage import Usage
from evalflow.core.values import as_text
from evalflow.judges.base import Answers, BatchApi, JudgeError, Question, Request
from evalflow.judges.providers.chat import (
    ChatEndpoint,
    ChatJudge,
    ChatReply,
    ChatRequest,
    chat_request,
    checked_max_tokens,
    cut_off,
    read_answers,
    wording,
)
from evalflow.judges.providers.endpoint import (
    Price,
    ProviderDown,
    ProviderError,
    Rejected,
    RemoteOptions,
    UnreadableReply,
    key_and_price,
)

Effort = Literal["low", "medium", "high", "xhigh", "max"]

_T = TypeVar("_T")
_THINKING_TOKENS = 8000
_DEEP_THINKING_TOKENS = 32_000
_ONE_TRY: dict[str, Any] = {"max_retries": 0, "timeout": None, "open_telemetry": False}
_CREDENTIALS = ("api_key", "auth_token", "access_token", "aws_secret_key", "aws_session_token")
# How Bedrock refuses a schema for some models, and Vertex under an organisation's policy.
_NO_SCHEMA = re.compile(r"output_config(?:\.format)?: Extra inputs|structured.outputs?", re.I)

# The API takes 100,000 requests and 256 MB. Smaller uploads need less memory and fail less often.
MOST_REQUESTS = 100_000
MOST_BYTES = 100_000_000

_BATCH_DISCOUNT = 0.5
_ITEM_OVERHEAD = 200
_STATUS_OF_ERROR = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
}


class ClaudeJudge(ChatJudge):
    """Claude as a judge. It reads text, images and PDFs, and reports its own probabilities.

    Args:
        model: The model's name, or on a cloud platform its id there.
        base_url: The API's address. By default `ANTHROPIC_BASE_URL`, or Anthropic's own.
        max_tokens: The limit on a reply, thinking included. By default it grows with the questions.
        client: An async client of the anthropic SDK, such as `AsyncAnthropicBedrock()`, in place of
            `base_url` and `api_key`. evalflow does the retrying, and never closes it.
        effort: How much the model thinks: "low", "medium", "high", "xhigh" or "max".
        batch: Send a run's requests through the Message Batches API. That halves the price, and
            may take up to a day.
        **options: `api_key` (by default `ANTHROPIC_API_KEY` or `ANTHROPIC_AUTH_TOKEN`); `price`, in
            dollars for a million input and output tokens; and `thresholds`, `timeout`,
            `concurrency` and `escalate`, as for every `Judge`.

    Example:
        ```python
        Evaluation(..., judge=ClaudeJudge(effort="low", batch=True))
        ```
    """

    name = flag = "claude"
    endpoint: "ClaudeEndpoint"

    def __init__(
        self,
        model: str = "claude-sonnet-5-5",
        *,
        base_url: str | None = None,
        max_tokens: int | None = None,
        client: Any = None,
        effort: Effort | None = None,
        batch: bool = False,
        **options: Unpack[RemoteOptions],
    ) -> None:
        if not isinstance(batch, bool):
            raise ConfigError(f"batch must be True or False, not {batch!r}.")
        endpoint = ClaudeEndpoint(
            type(self).__name__,
            base_url,
            *key_and_price(options),
            max_tokens=max_tokens,
            effort=effort,
            client=client,
        )
        super().__init__(model, endpoint, options)
        self.batch = batch

    def settings(self) -> object:
        # Not `batch`, which changes no answer: batch runs and direct runs share their history.
        return [wording(), self.endpoint.effort]

    def check(self) -> None:
        super().check()
        if self.batch and not self.can_batch:
            platform = type(self.endpoint.users_client).__name__
            raise ConfigError(f"{platform} has no Message Batches API. Judge without a batch.")

    @property
    def can_batch(self) -> bool:
        """Whether its platform has Message Batches. Bedrock, Vertex and Foundry do not."""
        if (client := self.endpoint.users_client) is None:
            return True
        import anthropic

        return isinstance(client, anthropic.AsyncAnthropic) and client.messages.batches is not None

    def batch_api(self) -> BatchApi | None:
        return _Batches(self.endpoint, self.model) if self.can_batch else None

    def use_batches(self) -> None:
        self.batch = True

    @property
    def uses_batches(self) -> bool:
        return self.batch


class ClaudeEndpoint(ChatEndpoint):
    """Claude at Anthropic or, with the user's own `client`, wherever that points."""

    key_variable = "ANTHROPIC_API_KEY"

    def __init__(
        self,
        owner: str,
        base_url: str | None = None,
        api_key: str | None = None,
        price: Price | None = None,
        *,
        max_tokens: int | None = None,
        effort: Effort | None = None,
        client: Any = None,
    ) -> None:
        super().__init__(owner, base_url, api_key, price)
        if effort not in (None, *get_args(Effort)):
            raise ConfigError(f"effort must be one of {list(get_args(Effort))}, not {effort!r}.")
        if client is not None and (base_url or api_key):
            raise ConfigError("Give base_url= and api_key= to the client, not beside client=.")
        self.effort = effort
        self._max_tokens = checked_max_tokens(max_tokens)
        self.users_client = None if client is None else _without_retries(client)
        self._schemaless: set[str] = set()
        """The models that have refused a schema."""

    @property
    def url(self) -> str:
        if self.users_client is not None:
            return str(self.users_client.base_url).rstrip("/")
        return self._base_url or os.environ.get("ANTHROPIC_BASE_URL") or "https://api.anthropic.com"

    @property
    def key(self) -> str:
        return super().key or os.environ.get("ANTHROPIC_AUTH_TOKEN", "").strip()

    @property
    def secrets(self) -> tuple[str, ...]:
        held = (getattr(self.users_client, name, None) for name in _CREDENTIALS)
        return (*super().secrets, *(secret for secret in held if isinstance(secret, str)))

    def check(self) -> None:
        if self.users_client is None:
            super().check()

    async def complete(self, request: ChatRequest) -> ChatReply:
        try:
            return await self._send(request)
        except Rejected as error:
            if not _NO_SCHEMA.search(error.raw or ""):
                raise
        self._schemaless.add(request.model)
        return await self._send(request)

    async def _send(self, request: ChatRequest) -> ChatReply:
        async def create(client: Any) -> Any:
            # Raw, as the SDK does not validate what a proxy sends in place of a message.
            return await client.messages.with_raw_response.create(**self.params(request))

        response = (await self.call(create)).http_response
        try:
            message = response.json()
        except ValueError:
            message = response.text
        return self.read(request.model, message)

    async def call(self, use: Callable[[Any], Awaitable[_T]]) -> _T:
        """Run `use(client)`, and translate the SDK's errors."""
        import anthropic

        try:
            if self.users_client is None:
                return await use(self.client)
            # On the loop for users' code: the subject may share this client's connections.
            result: _T = await call_user(use, self.users_client)
            return result
        except anthropic.APIStatusError as error:
            body = error.response.text
            raise self.http_error(error.status_code, body, retry_after(error)) from None
        except Exception as error:
            if is_transient(error):
                raise self.connection_error(error) from None
            if self.users_client is None:
                raise
            # Clients look for cloud credentials only now, and each library fails in its own way.
            why = Redactor(self.secrets)(describe(error))
            raise ProviderDown(f"The client of {self.owner} cannot send requests: {why}") from None

    def params(self, request: ChatRequest) -> dict[str, Any]:
        """The arguments of `messages.create`, which are also those of an item of a batch."""
        thinking = _DEEP_THINKING_TOKENS if self.effort in ("xhigh", "max") else _THINKING_TOKENS
        system, output = request.system, dict[str, Any]()
        if request.model in self._schemaless:  # every reply is checked when it is read
            system = f"Reply in JSON of this schema: {json.dumps(request.schema)}\n\n{system}"
        else:
            output["format"] = {"type": "json_schema", "schema": request.schema}
        if self.effort:
            output["effort"] = self.effort
        return {
            "model": request.model,
            "max_tokens": self._max_tokens or request.reply_tokens + thinking,
            "system": [_block(system) | {"cache_control": {"type": "ephemeral"}}],
            "messages": [
                {"role": message.role, "content": [_block(part) for part in message.parts]}
                for message in request.messages
            ],
        } | ({"output_config": output} if output else {})

    def read(self, model: str, message: Any) -> ChatReply:
        """Read the JSON of a message, and raise unless the model finished its reply."""
        try:
            usage, stop = self._used(model, message["usage"]), message["stop_reason"]
            text = "".join(part["text"] for part in message["content"] if part["type"] == "text")
        except (LookupError, TypeError, AttributeError):
            why = f"{self.url} did not reply as Anthropic's API does"
            raise UnreadableReply(why, raw=as_text(message)) from None
        match stop:
            case "end_turn":
                return ChatReply(text, usage)
            case "max_tokens":
                raise cut_off(text, usage)
            case "schema_enforcement_failed":
                why = "the model's reply does not match the schema"
                raise UnreadableReply(why, raw=text, usage=usage)
        why = "refused to answer" if stop == "refusal" else f"stopped early ({stop})"
        raise ProviderError(f"the model {why}", raw=text, usage=usage)

    @property
    def _key_source(self) -> str:
        return super()._key_source if self.users_client is None else "the client's credentials"

    def _connect(self) -> Any:
        import anthropic

        if self.users_client is not None:
            return None
        options: dict[str, Any] = {"api_key" if super().key else "auth_token": self.key} | _ONE_TRY
        return anthropic.AsyncAnthropic(base_url=self.url, **options)

    def _used(self, model: str, tokens: dict[str, Any]) -> Usage:
        read = tokens.get("cache_read_input_tokens") or 0
        written = tokens.get("cache_creation_input_tokens") or 0
        return self.usage(
            model,
            input_tokens=tokens["input_tokens"] + read + written,
            output_tokens=tokens["output_tokens"],
            cache_read_tokens=read,
            cache_write_tokens=written,
        )


def _without_retries(client: Any) -> Any:
    import anthropic

    kinds = (
        anthropic.AsyncAnthropic,  # also the base of the Foundry, AWS and Google Cloud clients
        anthropic.AsyncAnthropicBedrock,
        anthropic.AsyncAnthropicBedrockMantle,
        anthropic.AsyncAnthropicVertex,
    )
    if not isinstance(client, kinds):
        raise ConfigError(
            "client must be one of the anthropic SDK's async clients, such as "
            f"AsyncAnthropicBedrock(), not an object of type {type(client).__name__}."
        )
    return client.with_options(**_ONE_TRY)


def _block(part: str | File) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    data = b64encode(part.content).decode()
    return {
        "type": "document" if part.media_type == "application/pdf" else "image",
        "source": {"type": "base64", "media_type": part.media_type, "data": data},
    }


class _Batches(BatchApi):
    """Anthropic's Message Batches: half the price, answered within a day, and kept for 29 days."""

    def __init__(self, endpoint: ClaudeEndpoint, model: str) -> None:
        self._endpoint, self._model = endpoint, model

    def check(self, request: Request) -> None:
        chat_request(self._model, *request)

    def discounted(self, usage: Usage) -> Usage:
        return usage.model_copy(update={"cost": usage.cost and usage.cost * _BATCH_DISCOUNT})

    def split(self, requests: Mapping[str, Request]) -> Iterator[dict[str, Request]]:
        batch: dict[str, Request] = {}
        filled = 0
        for id_, request in requests.items():
            size = len(json.dumps(self._params(request))) + _ITEM_OVERHEAD
            if batch and (len(batch) == MOST_REQUESTS or filled + size > MOST_BYTES):
                yield batch
                batch, filled = {}, 0
            batch[id_] = request
            filled += size
        if batch:
            yield batch

    async def create(self, requests: Mapping[str, Request]) -> str:
        def as_items() -> list[dict[str, Any]]:
            return [{"custom_id": id_, "params": self._params(r)} for id_, r in requests.items()]

        items = await asyncio.to_thread(as_items)

        async def create(client: Any) -> str:
            return str((await client.messages.batches.create(requests=items)).id)

        return await self._endpoint.call(create)

    async def created_since(self, since: float, size: int) -> list[str]:
        async def search(client: Any) -> list[str]:
            found: list[str] = []
            async for batch in client.messages.batches.list(limit=100):  # newest first
                if batch.created_at.timestamp() < since:
                    break
                if sum(batch.request_counts.model_dump().values()) == size:
                    found.insert(0, batch.id)
            return found

        return await self._endpoint.call(search)

    async def results(
        self, batch: str, asked: Mapping[str, Mapping[str, Question]]
    ) -> dict[str, Answers | Exception] | None:
        import anthropic

        async def fetch(client: Any) -> list[dict[str, Any]] | None:
            batches = client.messages.batches
            try:
                status = await batches.retrieve(batch)
                if status.processing_status != "ended":
                    return None
                if status.archived_at is not None:
                    return []
                return [line.to_dict(warnings=False) async for line in await batches.results(batch)]
            except anthropic.NotFoundError:
                return []

        if (lines := await self._endpoint.call(fetch)) is None:
            return None
        found = {line["custom_id"]: line["result"] for line in lines if line["custom_id"] in asked}
        return await asyncio.to_thread(
            lambda: {id_: self._read(result, asked[id_]) for id_, result in found.items()}
        )

    def _params(self, request: Request) -> dict[str, Any]:
        return self._endpoint.params(chat_request(self._model, *request))

    def _read(
        self, result: Mapping[str, Any], questions: Mapping[str, Question]
    ) -> Answers | Exception:
        match result:
            case {"type": "succeeded", "message": message}:
                try:
                    reply = read_answers(self._endpoint.read(self._model, message), questions)
                except JudgeError as error:
                    error.usage = error.usage and self.discounted(error.usage)
                    return error
                return replace(reply, usage=reply.usage and self.discounted(reply.usage))
            case {"type": "errored", "error": {"error": {"type": kind}} as body}:
                return self._endpoint.http_error(_STATUS_OF_ERROR.get(kind, 500), json.dumps(body))
            case {"type": "canceled"}:  # by a person, who does not want it sent again
                return ProviderError("the batch was canceled before it reached this request")
        return Transient(f"the request came back from its batch as {result.get('type')}")
