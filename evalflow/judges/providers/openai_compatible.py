"""OpenAI's chat completions API, as OpenAI, Azure, OpenRouter, vLLM and others serve it."""

import json
import os
import re
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self, Unpack
from urllib.parse import urlsplit

from evalflow.core.errors import ConfigError, retry_after
from evalflow.core.file import File
from evalflow.core.usage import Usage, total
from evalflow.core.values import preview, to_jsonable
from evalflow.judges.providers.chat import (
    ChatEndpoint,
    ChatJudge,
    ChatReply,
    ChatRequest,
    Message,
    checked_max_tokens,
    cut_off,
    wording,
)
from evalflow.judges.providers.endpoint import (
    Price,
    ProviderError,
    RemoteOptions,
    UnreadableReply,
    key_and_price,
)

OPENAI_URL = "https://api.openai.com/v1"

# Local servers refuse a limit beyond their context window, so only these models get much room.
_THINKS = re.compile(r"(?:^|/)(?:gpt-[5-9]|o\d|gemini|claude)")
_THINKING_TOKENS, _DEEP_THINKING_TOKENS = 2000, 8000
_UNSUPPORTED = re.compile(r"Unsupported (?:parameter|value): '(temperature|max_tokens)'")
# From version 3 on, Gemini can loop at any temperature below its default.
_OWN_TEMPERATURE = re.compile(r"gemini-(?![12]\b)")
# Finish reasons. Gemini adds its own, as in "content_filter: PROHIBITED_CONTENT", or gives only it.
_REFUSED = re.compile(r"filter|refus|safety|prohibited|recitation|blocklist|spii|guardrail", re.I)
_CUT_OFF = re.compile(r"length|max_tokens", re.I)


class OpenAICompatibleJudge(ChatJudge):
    """A judge on OpenAI, Azure, OpenRouter, Ollama, vLLM, llama.cpp or any server with their API.

    Args:
        base_url: The API's address, up to but without `/chat/completions`.
        model: The model's name on that server.
        max_tokens: The limit on a reply, thinking included. By default it grows with the questions.
        extra_body: Fields to add to each request, or to replace. A value of `None` removes one.
        **options: `api_key` (for OpenAI itself, by default `OPENAI_API_KEY`); `price`, in dollars
            for a million input and output tokens; and `thresholds`, `timeout`, `concurrency` and
            `escalate`, as for every `Judge`.

    Example:
        ```python
        OpenAICompatibleJudge("http://localhost:11434/v1", "qwen3", price=(0, 0))
        ```
    """

    name = "openai-compatible"
    flag = "openai"
    endpoint: "OpenAIEndpoint"

    def __init__(
        self,
        base_url: str,
        model: str,
        *,
        max_tokens: int | None = None,
        extra_body: Mapping[str, Any] | None = None,
        **options: Unpack[RemoteOptions],
    ) -> None:
        endpoint = OpenAIEndpoint(
            type(self).__name__,
            base_url,
            *key_and_price(options),
            max_tokens=max_tokens,
            extra_body=extra_body,
        )
        super().__init__(model, endpoint, options)

    @classmethod
    def from_flags(cls, model: str | None, url: str | None) -> Self:
        if model is None:
            raise ConfigError("--judge openai needs the model's name: add --judge-model.")
        key = os.environ.get("EVAL_JUDGE_API_KEY")
        return cls(OPENAI_URL if url is None else url, model, api_key=key)

    def settings(self) -> object:
        return [wording(), self.endpoint.extra_body]


class OpenAIEndpoint(ChatEndpoint):
    key_variable = "OPENAI_API_KEY"

    def __init__(
        self,
        owner: str,
        base_url: str,
        api_key: str | None = None,
        price: Price | None = None,
        *,
        max_tokens: int | None = None,
        extra_body: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(owner, base_url, api_key, price)
        self.check_url()
        if not isinstance(extra_body, Mapping | None):
            raise ConfigError(f"extra_body must be a dict, not {preview(extra_body)}.")
        self.extra_body: dict[str, Any] = to_jsonable(extra_body or {})
        self._max_tokens = checked_max_tokens(max_tokens)
        self._unsupported: dict[str, set[str]] = {}
        """The parameters that each model has refused."""

    @property
    def needs_key(self) -> bool:
        return self._is_openai

    @property
    def key(self) -> str:
        # OPENAI_API_KEY is never sent to another server.
        return super().key if self._given_key or self._is_openai else ""

    async def complete(self, request: ChatRequest) -> ChatReply:
        """Also checks that the model read the whole prompt. Ollama cuts it without a word."""
        reply = await self._send(request)
        read, usage = reply.usage.input_tokens, reply.usage
        if self._is_openai or not read:
            return reply
        is_whole = read >= request.words()
        if is_whole and _fills_a_window(read):
            # That may be chance. If it is, a longer prompt gets a higher count.
            again = await self._send(replace(request, system=f"Read with care.\n{request.system}"))
            is_whole, usage = again.usage.input_tokens > read, total([usage, again.usage]) or usage
        if not is_whole:
            raise ProviderError(
                f"{self.url} cut the prompt to {read:,} tokens. Give the model a larger context "
                "window; for Ollama, set OLLAMA_CONTEXT_LENGTH on the server",
                usage=usage,
            )
        return replace(reply, usage=usage)

    async def _send(self, request: ChatRequest) -> ChatReply:
        import httpx

        while True:
            body = self._body(request)
            try:
                response = await self.client.post("chat/completions", json=body)
                response.raise_for_status()
            except httpx.HTTPStatusError as error:
                text = error.response.text
                refused = _UNSUPPORTED.search(text)
                # An Azure deployment's name does not say whether its model is a reasoning one.
                if refused and refused[1] in body and refused[1] not in self.extra_body:
                    self._unsupported.setdefault(request.model, set()).add(refused[1])
                    continue
                status = error.response.status_code
                raise self.http_error(status, text, retry_after(error)) from None
            except httpx.RequestError as error:
                raise self.connection_error(error) from None
            return self._read(request.model, response.text)

    @property
    def _is_openai(self) -> bool:
        return urlsplit(self.url).hostname == urlsplit(OPENAI_URL).hostname

    @property
    def _key_source(self) -> str:
        if self._is_openai:
            return super()._key_source
        return "api_key=, or EVAL_JUDGE_API_KEY with --judge openai"

    def _connect(self) -> Any:
        import httpx

        headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        return httpx.AsyncClient(base_url=self.url, headers=headers, timeout=None)

    def _body(self, request: ChatRequest) -> dict[str, Any]:
        body: dict[str, Any] = {
            "model": request.model,
            "messages": [
                {"role": "system", "content": request.system},
                *({"role": each.role, "content": _content(each)} for each in request.messages),
            ],
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "reply", "strict": True, "schema": request.schema},
            },
        }
        unsupported = self._unsupported.get(request.model, set())
        keeps_its_own = self._is_openai or _OWN_TEMPERATURE.search(request.model)
        if not keeps_its_own and "temperature" not in unsupported:
            body["temperature"] = 0
        if self._is_openai or "max_tokens" in unsupported:
            body["max_completion_tokens"] = self._max_tokens
        else:
            thinking = _DEEP_THINKING_TOKENS if _THINKS.search(request.model) else _THINKING_TOKENS
            body["max_tokens"] = self._max_tokens or request.reply_tokens + thinking
        return {key: value for key, value in (body | self.extra_body).items() if value is not None}

    def _read(self, model: str, body: str) -> ChatReply:
        try:
            completion = json.loads(body)
            usage = self._used(model, completion.get("usage") or {})
            choice = (completion.get("choices") or [{}])[0]
            stop = str(choice.get("finish_reason") or "")
            if (error := completion.get("error") or choice.get("error")) or stop == "error":
                raise self._error_in_reply(error, usage if completion.get("usage") else None)
            message = (choice.get("message") or {}) if stop else choice["message"]
            text, refusal = message.get("content") or "", message.get("refusal")
            if not isinstance(text, str):
                text = "".join(part["text"] for part in text if part["type"] == "text")
        except (ValueError, LookupError, TypeError, AttributeError):
            why = f"{self.url} did not reply with a chat completion"
            raise UnreadableReply(why, raw=body) from None
        if refusal or _REFUSED.search(stop):
            said = str(refusal or text or stop)
            raise ProviderError("the model refused to answer", raw=said, usage=usage)
        if _CUT_OFF.search(stop):
            raise cut_off(text, usage)
        return ChatReply(text, usage)

    def _error_in_reply(self, error: Any, usage: Usage | None) -> Exception:
        """OpenRouter sends a 200 before the model finishes, so a later error is in the body."""
        code = error.get("code") if isinstance(error, dict) else None
        status = code if type(code) is int and code >= 400 else 502
        body = json.dumps({"error": error or {"message": "the model failed while it was replying"}})
        fault = self.http_error(status, body)
        if isinstance(fault, ProviderError):
            fault.usage = usage
            return fault
        return fault if usage is None else UnreadableReply(str(fault), usage=usage)

    def _used(self, model: str, tokens: dict[str, Any]) -> Usage:
        read, written = tokens.get("prompt_tokens"), tokens.get("completion_tokens")
        if type(read) is type(whole := tokens.get("total_tokens")) is int:
            written = max(written or 0, whole - read)  # Gemini counts thinking only in the total
        cached = (tokens.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
        return self.usage(model, input_tokens=read, output_tokens=written, cache_read_tokens=cached)


def _fills_a_window(tokens: int) -> bool:
    """A prompt is cut to within a few tokens of the context window, or of half of it."""
    return abs(tokens - 1024 * round(tokens / 1024)) <= 4


def _content(message: Message) -> str | list[dict[str, Any]]:
    texts = [part for part in message.parts if isinstance(part, str)]
    if len(texts) == len(message.parts):  # some servers take no list
        return "\n\n".join(texts)
    return [_part(part) for part in message.parts]


def _part(part: str | File) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    url = f"data:{part.media_type};base64,{b64encode(part.content).decode()}"
    if part.media_type == "application/pdf":
        return {"type": "file", "file": {"filename": "document.pdf", "file_data": url}}
    return {"type": "image_url", "image_url": {"url": url}}
