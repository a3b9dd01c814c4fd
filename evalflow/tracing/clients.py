"""Watches the openai, anthropic and mcp clients: each request, its usage and its tool calls.

Both model SDKs send everything through `request` on the two classes of their `_base_client` module.
"""

import sys
import threading
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, wraps
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from evalflow.core.errors import describe
from evalflow.core.step import Step
from evalflow.core.usage import Usage
from evalflow.core.values import from_json, snapshot, to_jsonable
from evalflow.tracing.messages import FAILED, is_error_result, read_calls
from evalflow.tracing.observed import UNFINISHED, ModelCall, Observer, tool_names
from evalflow.tracing.spans import call_part
from evalflow.tracing.trace import Trace, current_trace, note_stray, note_watched_tools

_CHAT = ("/completions", "/responses", "/messages")
_FREE = ("/count_tokens", "/input_tokens", "/moderations")
_LAST_EVENTS = ("[DONE]", "message_stop", "response.completed", "response.incomplete")
_SOURCE = "a model's reply"


_watched: set[ModuleType] = set()
_lock = threading.Lock()


@cache
def watch_clients() -> None:
    """Watch each client from now on, whenever it is imported."""
    sys.meta_path.insert(0, _ClientFinder)
    for name in _CLIENTS.keys() & sys.modules.keys():
        _watch_client(import_module(name))


def _watch_client(module: ModuleType) -> None:
    """A client that has changed goes unwatched, so what it does is not observed."""
    with _lock, suppress(AttributeError):
        if module not in _watched:
            _watched.add(module)
            _CLIENTS[module.__name__](module)


class _ClientFinder:
    """Watches a client that is imported later. Importing it ahead would take a second."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _CLIENTS else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_watch(module: ModuleType) -> None:
                execute(module)
                _watch_client(module)

            vars(spec.loader)["exec_module"] = execute_and_watch
        return spec


def _watch_mcp(module: ModuleType) -> None:
    call, listing = module.ClientSession.call_tool, module.ClientSession.list_tools

    @wraps(call)
    async def call_tool(session: Any, name: str, arguments: Any = None, *a: Any, **k: Any) -> Any:
        if (trace := current_trace.get()) is None:
            note_stray(name)
            return await call(session, name, arguments, *a, **k)
        seen = trace.begin(Observer.CLIENT, Step(name=name, args=snapshot(arguments or {})))
        try:
            result = await call(session, name, arguments, *a, **k)
        except BaseException as error:
            seen.finish(error=describe(error) if isinstance(error, Exception) else UNFINISHED)
            raise
        with trace.catching_errors(f"the result of {name}"):
            seen.finish(**_mcp_outcome(to_jsonable(result)))
        return result

    @wraps(listing)
    async def list_tools(session: Any, *args: Any, **more: Any) -> Any:
        listed = await listing(session, *args, **more)
        note_watched_tools(session, [tool.name for tool in listed.tools])
        return listed

    module.ClientSession.call_tool, module.ClientSession.list_tools = call_tool, list_tools


def _mcp_outcome(result: dict[str, Any]) -> dict[str, Any]:
    if "content" not in result:
        return {"error": "did not run: the server asked for more input, or deferred it"}
    texts = [block.get("text") for block in result["content"]]
    output = "\n".join(texts) if None not in texts else result["content"]
    if is_error_result(result):
        return {"error": "\n".join(filter(None, texts)) or FAILED}
    return {"output": output or result.get("structured_content") or result.get("structuredContent")}


def _watch_models(base_client: ModuleType) -> None:
    send, send_async = base_client.SyncAPIClient.request, base_client.AsyncAPIClient.request

    @wraps(send)
    def request(client: Any, cast_to: Any, options: Any, **more: Any) -> Any:
        with _watching(options) as answered:
            return answered(send(client, cast_to, options, **more))

    @wraps(send_async)
    async def request_async(client: Any, cast_to: Any, options: Any, **more: Any) -> Any:
        with _watching(options) as answered:
            return answered(await send_async(client, cast_to, options, **more))

    base_client.SyncAPIClient.request, base_client.AsyncAPIClient.request = request, request_async


_CLIENTS = {
    "openai._base_client": _watch_models,
    "anthropic._base_client": _watch_models,
    "mcp.client.session": _watch_mcp,
}


@contextmanager
def _watching(options: Any) -> Iterator[Callable[[Any], Any]]:
    """Record an attempt's request to a model. Yields the function to pass its result through."""
    path, body = str(options.url).partition("?")[0], options.json_data
    names_a_model = isinstance(body, dict) and ("model" in body or path.endswith("/responses"))
    is_paid = names_a_model and not path.endswith(_FREE)
    if not (is_paid and (trace := current_trace.get())):
        if is_paid:
            note_stray("a model call", steps=False, cost=True)
        yield lambda result: result
        return
    request = _Request(trace, body, is_chat=path.endswith(_CHAT))
    try:
        yield request.answered
    except BaseException as error:
        request.seen.finish(error=describe(error) if isinstance(error, Exception) else UNFINISHED)
        raise


class _Request:
    def __init__(self, trace: Trace, body: dict[str, Any], *, is_chat: bool) -> None:
        self._trace, self._call = trace, ModelCall(None if is_chat else [], is_step=is_chat)
        self._events: list[Any] | None = None
        """Those so far, if the reply is streamed."""
        self._body, self._ended = bytearray(), False
        step = Step(kind="llm", name=str(body.get("model") or "model"))
        self.seen = trace.begin(Observer.CLIENT, step, model=self._call)
        with trace.catching_errors("a request to a model"):
            tools = [*(body.get("tools") or ()), *(body.get("functions") or ())]
            has_hosted_tools = body.get("mcp_servers") or isinstance(body.get("prompt"), dict)
            self._call.offered = None if has_hosted_tools else tool_names(tools)
            if is_chat and isinstance(prompt := body.get("messages") or body.get("input"), list):
                trace.read_results(prompt)

    def answered(self, result: Any) -> Any:
        """The result is a parsed reply, a stream, or a raw response that may not have been read."""
        response = getattr(result, "http_response", None) or getattr(result, "response", None)
        with self._trace.catching_errors(_SOURCE):
            if response is None:
                self._end(to_jsonable(result))
                return result
            if "event-stream" in response.headers.get("Content-Type", ""):
                self._events = []
            if response.is_stream_consumed:
                self._read(response.content)
                self._end()
            else:
                self._listen(response)
        return result

    def _listen(self, response: Any) -> None:
        """See the body as the caller reads it."""
        chunks, chunks_async = response.iter_bytes, response.aiter_bytes

        def iter_bytes(*args: Any, **more: Any) -> Iterator[bytes]:
            try:
                yield from map(self._read, chunks(*args, **more))
            finally:
                self._end()

        async def aiter_bytes(*args: Any, **more: Any) -> AsyncIterator[bytes]:
            try:
                async for chunk in chunks_async(*args, **more):
                    yield self._read(chunk)
            finally:
                self._end()

        response.iter_bytes, response.aiter_bytes = iter_bytes, aiter_bytes

    def _read(self, chunk: bytes) -> bytes:
        self._body += chunk
        if self._events is not None:
            *lines, self._body = self._body.split(b"\n")
            for data in (line[5:].strip() for line in lines if line.startswith(b"data:")):
                self._events.append(event := from_json(data.decode(errors="replace")))
                # The caller may stop reading here.
                if (event.get("type") if isinstance(event, dict) else event) in _LAST_EVENTS:
                    self._end()
        return chunk

    def _end(self, reply: Any = None) -> None:
        if self._ended:
            return
        self._ended, call = True, self._call
        try:
            if self._events is not None:
                reply = _assembled(self._events)
            reply = reply or from_json(self._body.decode(errors="replace"))
            call.usage = _usage(reply)
            if call.is_step and (messages := _messages(reply)) is not None:
                call.asked = read_calls(messages)
                self._trace.requests += call.asked
        except Exception as error:
            call.unclear = f"{_SOURCE} could not be read ({describe(error)})"
        self.seen.finish()


def _usage(reply: Any) -> Usage | None:
    with suppress(ValueError, LookupError, TypeError):
        return Usage.model_validate({"usage": reply["usage"], "model": reply.get("model")})
    return None


def _messages(reply: Any) -> list[Any] | None:
    match reply:
        case {"status": "queued" | "in_progress", "output": []}:
            return None
        case {"choices": list(choices)}:
            return [choice["message"] for choice in choices if choice.get("message")]
        case {"output": list(items)}:
            return items
        case {"content": list(blocks)}:
            return [{"role": "assistant", "content": blocks}]
    return None


def _assembled(events: list[Any]) -> dict[str, Any]:
    """The calls and usage of a streamed reply, in the form of a whole one."""
    reply: dict[str, Any] = {}
    calls: defaultdict[object, dict[str, Any]] = defaultdict(lambda: call_part(None, "", ""))
    started: dict[str, Any] = {}
    for event in events:
        match event:
            case {"response": dict(response)}:  # Responses
                reply = {**response, "output": response.get("output") or reply.get("output", [])}
            case {"type": "response.output_item.done", "item": item}:
                reply.setdefault("output", []).append(item)
            case {"type": "message_start", "message": message}:  # Anthropic
                reply, started = {**message, "usage": None}, message.get("usage") or {}
            case {"type": "content_block_start", "index": index, "content_block": block}:
                calls[index] = {**block, "arguments": ""} if block.get("input") == {} else block
            case {"type": "content_block_delta", "index": index, "delta": {"partial_json": text}}:
                calls[index]["arguments"] = calls[index].get("arguments", "") + text
            case {"type": "message_delta", "usage": dict(usage)}:
                reply["usage"] = started | {key: n for key, n in usage.items() if n is not None}
            case {"choices": list(choices)}:  # chat
                reply |= {key: event[key] for key in ("model", "usage") if event.get(key)}
                for key, id, piece in _call_pieces(choices):
                    calls[key]["id"] = id or calls[key]["id"]
                    calls[key]["name"] = piece.get("name") or calls[key]["name"]
                    calls[key]["arguments"] += piece.get("arguments") or piece.get("input") or ""
    if "output" not in reply and (reply or calls):
        reply["content"] = list(calls.values())
    return reply


def _call_pieces(choices: list[Any]) -> Iterator[tuple[object, str | None, dict[str, Any]]]:
    """For each piece of a streamed call: which call it is of, its id, and its fields."""
    for choice in choices:
        delta = choice.get("delta") or {}
        if piece := delta.get("function_call"):
            yield choice.get("index"), None, piece
        for call in delta.get("tool_calls") or ():
            which = choice.get("index"), call.get("index", call.get("id"))
            yield which, call.get("id"), call.get("function") or call.get("custom") or {}
