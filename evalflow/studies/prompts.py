"""Asks a judge's chat model for JSON: to write cases or paraphrases, or to group failures."""

import asyncio
import json
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from evalflow.core.calls import backoff
from evalflow.core.errors import ConfigError, Transient
from evalflow.core.secrets import Redactor
from evalflow.judges import JudgeDown, JudgeError
from evalflow.judges.providers.chat import ChatJudge, ChatRequest, Message, object_schema
from evalflow.judges.providers.endpoint import ProviderError, Rejected

TEXT = {"type": "string"}
_SECONDS, _TRIES = 180, 3

JsonReply = dict[str, Any] | ProviderError
"""The object that the model wrote, or why it wrote none for this request, such as a refusal."""


def json_request(
    judge: ChatJudge, instructions: str, data: object, reply_tokens: int, **fields: object
) -> ChatRequest:
    """The data goes as JSON, apart from the instructions. `fields` are the reply's schemas."""
    return ChatRequest(
        model=judge.model,
        system=instructions,
        messages=[Message("user", [json.dumps(data, ensure_ascii=False)])],
        schema=object_schema(**fields),
        reply_tokens=reply_tokens,
    )


def ask_each(
    judge: ChatJudge, requests: Mapping[str, ChatRequest], keep: Callable[[str, JsonReply], None]
) -> None:
    """Send requests outside any run, and pass each reply to `keep` with its request's key.

    Raises `ConfigError` if the model does not answer. After Ctrl-C, no more are sent.
    """
    judge.prepare()
    waiting = deque(requests)

    async def work() -> None:
        while waiting:
            key = waiting.popleft()
            keep(key, await _ask(judge, requests[key]))

    async def work_through() -> None:
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(judge.concurrency):
                    group.create_task(work())
        finally:
            await judge.aclose()

    with ThreadPoolExecutor(1) as thread:  # this thread may be running an event loop
        try:
            thread.submit(asyncio.run, work_through()).result()
        except* (JudgeError, Transient, TimeoutError) as errors:
            why = Redactor(judge.secrets)(str(errors.exceptions[0])) or "it took too long"
            raise ConfigError(f"The model {judge.model} did not answer: {why}") from None
        finally:
            waiting.clear()


async def _ask(judge: ChatJudge, request: ChatRequest, tries: int = 1) -> JsonReply:
    try:
        async with asyncio.timeout(judge.timeout or _SECONDS):
            return (await judge.endpoint.complete(request)).json()
    except (JudgeDown, Rejected):
        raise
    except ProviderError as error:
        return error
    except Transient as error:
        if tries == _TRIES:
            raise
        await asyncio.sleep(min(backoff(tries, error), _SECONDS))
        return await _ask(judge, request, tries + 1)
