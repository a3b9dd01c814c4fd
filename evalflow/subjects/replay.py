"""`--replay`: answers the subject's requests to a model from recordings, and records the others.

It stands between an httpx client and its transport, so an SDK retries, parses and reports a
recorded reply as it would a live one.
"""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from itertools import count
from typing import Any, Protocol

from evalflow.core.errors import ConfigError
from evalflow.core.fingerprint import digest
from evalflow.core.secrets import Redactor
from evalflow.core.usage import ReplayCounts
from evalflow.subjects.model_api import CONTENT_TYPES, ModelReply, ModelRequest, is_endpoint
from evalflow.tracing.trace import current_trace, is_stray

NEVER_REPLAYED = "evalflow_never_replayed"
"""An httpx extension that marks a request to the subject itself, whatever it looks like."""

_UNKNOWN = "a request to a model has no recording. Run with --replay to send and record it"
_EXTRA = "an extra attempt has to call the model, which --replay only forbids"
_STRAY = (
    "a model was called from a thread that has no link to its attempt: start the thread with "
    "contextvars.copy_context().run, or use asyncio.to_thread"
)


class Recordings(Protocol):
    def get(self, key: str) -> ModelReply | None: ...
    def put(self, key: str, reply: ModelReply) -> None: ...


@dataclass(frozen=True, kw_only=True, repr=False)
class Replay:
    """How one attempt is replayed. It can be sent to a worker process."""

    store: Recordings
    attempt: tuple[str, str, int] | None
    """The evaluation, the case and the attempt's number. `None` for an extra attempt."""
    only: bool
    secrets: tuple[str, ...]


class Recorder:
    """The model requests of one try. `note` sets fields of its `Notes`. Any thread may use it."""

    def __init__(self, replay: Replay, note: Callable[..., None]) -> None:
        self.replay, self._note = replay, note
        self._counts = ReplayCounts()
        self._taken: set[str] = set()
        self._lock = threading.Lock()

    def take_key(self, request: ModelRequest) -> str | None:
        """The key of this request's next occurrence. `None` if it must not be replayed."""
        if self.replay.attempt is None or request.acts:
            return None
        with self._lock:
            keys = (digest([*self.replay.attempt, request.digest, at]) for at in count(1))
            self._taken.add(key := next(each for each in keys if each not in self._taken))
        return key

    def keep(self, key: str, request: ModelRequest, reply: ModelReply | None) -> None:
        if reply is None or not reply.is_whole:
            self._taken.discard(key)  # so that the client's retry is the same occurrence
            return
        # A redacted reply would not be the model's, so one that holds a secret is not kept.
        redact = Redactor([*self.replay.secrets, *request.credentials])
        if all(redact(text) == text for text in reply.texts):
            self.replay.store.put(key, reply)

    def count(self, call: ReplayCounts) -> None:
        with self._lock:
            self._counts += call
            self._note(replay=self._counts)

    def refuse(self, why: str) -> None:
        """End the try in an error, even if the subject goes on without the reply."""
        self._note(refused=why)


_current: ContextVar[Recorder | None] = ContextVar("evalflow_recorder", default=None)
_listening: set[Recorder] = set()


@contextmanager
def replaying(replay: Replay | None, note: Callable[..., None]) -> Iterator[None]:
    """Replay the model calls of the subject's code that starts in this context."""
    recorder = Recorder(replay, note) if replay else None
    token = _current.set(recorder)
    try:
        if recorder:
            patch_clients()
            note(replay=ReplayCounts())
            _listening.add(recorder)
        yield
    finally:
        _listening.difference_update([recorder])
        _current.reset(token)


class _Exchange:
    """One request that may be to a model. It stands in for the client's transport."""

    def __init__(self, httpx: Any, transport: Any, recorder: Recorder | None) -> None:
        self._httpx, self._transport, self._recorder = httpx, transport, recorder
        self._keep: Callable[[ModelReply | None], None] | None = None
        """Set while the reply to a request that was sent is still to be recorded."""

    def handle_request(self, request: Any) -> Any:
        if is_endpoint(request):
            request.read()
            if answer := self._answer(request):
                return answer
        with self._sending():
            return self._watched(self._transport.handle_request(request))

    async def handle_async_request(self, request: Any) -> Any:
        if is_endpoint(request):
            await request.aread()
            if answer := await asyncio.to_thread(self._answer, request):
                return answer
        with self._sending():
            return self._watched(await self._transport.handle_async_request(request))

    def _answer(self, raw: Any) -> Any:
        """The response to give in the model's place, or `None` if the request is to be sent."""
        recorder, request = self._recorder, ModelRequest.of(raw)
        if request is None or NEVER_REPLAYED in raw.extensions:
            return None
        if recorder is None:
            return self._refusal(_STRAY, *_sending_nothing())
        key = recorder.take_key(request)
        if key and (reply := recorder.replay.store.get(key)):
            recorder.count(ReplayCounts(reused=1, saved=reply.usage))
            headers = {"content-type": CONTENT_TYPES[reply.form]}
            stream = self._httpx.ByteStream(reply.body.encode())
            return self._httpx.Response(200, headers=headers, stream=stream)
        if recorder.replay.only:
            return self._refusal(_UNKNOWN if recorder.replay.attempt else _EXTRA, recorder)
        recorder.count(ReplayCounts(sent=1))
        if key:
            self._keep = lambda reply: recorder.keep(key, request, reply)
        return None

    def _refusal(self, why: str, *recorders: Recorder) -> Any:
        """A status that no client retries. An SDK would take an exception for a lost connection."""
        for recorder in recorders:
            recorder.refuse(why)
        return self._httpx.Response(400, json={"error": {"message": why}})

    @contextmanager
    def _sending(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._end(None)
            raise

    def _watched(self, response: Any) -> Any:
        """The response, whose body is copied as the caller reads it."""
        if response.status_code != 200:
            self._end(None)
        if self._keep is None:
            return response
        if response.is_stream_consumed:
            self._end(self._reply(response.headers.get("content-type", ""), {}, response.content))
            return response
        chunks: list[bytes] = []
        stream, headers, httpx = response.stream, response.headers, self._httpx

        def end() -> None:
            if self._keep is not None:
                self._end(self._reply(headers.get("content-type", ""), headers, b"".join(chunks)))

        class Copying(httpx.SyncByteStream, httpx.AsyncByteStream):  # type: ignore[misc, name-defined]
            def __iter__(self) -> Iterator[bytes]:
                for chunk in stream:
                    chunks.append(chunk)
                    yield chunk

            async def __aiter__(self) -> AsyncIterator[bytes]:
                async for chunk in stream:
                    chunks.append(chunk)
                    yield chunk

            def close(self) -> None:
                stream.close()
                end()

            async def aclose(self) -> None:
                await stream.aclose()
                await asyncio.to_thread(end)

        response.stream = Copying()
        return response

    def _reply(self, content_type: str, headers: Any, raw: bytes) -> ModelReply | None:
        """httpx undoes the compression that the headers name."""
        with suppress(ValueError, self._httpx.DecodingError):
            content = self._httpx.Response(200, headers=headers, content=raw).content
            return ModelReply.of(content_type, content)
        return None

    def _end(self, reply: ModelReply | None) -> None:
        keep, self._keep = self._keep, None
        if keep is not None:
            keep(reply)


def _sending_nothing() -> list[Recorder]:
    return [recorder for recorder in _listening.copy() if recorder.replay.only]


@cache
def patch_clients() -> None:
    """Patch httpx, and httpx2, which the SDKs use. Raises `ConfigError` if either has changed."""
    for httpx in map(import_module, filter(find_spec, ["httpx", "httpx2"])):
        for client in (httpx.Client, httpx.AsyncClient):
            if not hasattr(client, "_transport_for_url"):
                raise ConfigError(f"Replay cannot work with {httpx.__name__} {httpx.__version__}.")
            client._transport_for_url = _intercepting(httpx, client._transport_for_url)


def _intercepting(httpx: Any, choose: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def transport_for_url(client: Any, url: Any) -> Any:
        transport = choose(client, url)
        if isinstance(transport, httpx.ASGITransport | httpx.WSGITransport):
            return transport  # an application in this process, which is under test
        # Judges, simulated users and environments run outside the subject's trace.
        recorder = _current.get() if current_trace.get() else None
        if recorder or (_sending_nothing() and is_stray()):
            return _Exchange(httpx, transport, recorder)
        return transport

    return transport_for_url
