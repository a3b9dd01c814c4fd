"""`isolate=True`: each try runs in a worker process, which can be killed.

Each worker is a loky pool of one, because a process that dies breaks the whole of its pool. While
it works it appends its steps and notes to a file, so that they outlive it.
"""

import asyncio
import faulthandler
import multiprocessing
import os
import pickle
import re
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, BinaryIO

import cloudpickle  # type: ignore[import-untyped]
from loky import BrokenProcessPool, ProcessPoolExecutor, cpu_count  # type: ignore[import-untyped]

from evalflow.core.calls import DaemonExecutor, OneThread, current_call, in_thread
from evalflow.core.case import Case
from evalflow.core.errors import ConfigError, describe
from evalflow.core.signatures import is_instance
from evalflow.core.source import EVALFLOW
from evalflow.core.step import Step
from evalflow.core.values import to_jsonable
from evalflow.subjects.base import Subject
from evalflow.subjects.context import (
    AttemptContext,
    Failure,
    HarnessError,
    Notes,
    OutOfTime,
    TryResult,
)
from evalflow.subjects.harness import Environment, Harness
from evalflow.subjects.replay import Replay
from evalflow.tracing.observed import ObservedStep
from evalflow.tracing.trace import Trace

Load = Callable[[], tuple[Subject, Environment | None]]

_STARTUP = 120.0  # seconds, since the subject may import a large library or load a model
_CORES = cpu_count()
_LOOK_EVERY = 0.1
_TO_CLOSE = 2.0  # seconds for a worker to close its environment, or to exit, before it is killed
_ORPHAN_MARGIN = 30.0


def sendable(subject: Subject, environment: Environment | None, reload: Load | None) -> Load:
    """What gives a worker both. `reload` imports them again, in case they cannot be pickled."""
    if is_instance(subject.source, "prefect", "Flow"):
        raise ConfigError("isolate=True cannot see a Prefect flow's tasks. Pass its .fn.")
    try:
        pickled = cloudpickle.dumps((subject, environment))
    except Exception as error:
        if reload is None:
            raise ConfigError(
                f"isolate=True cannot send the subject to a worker process: {describe(error)}. "
                "Keep the evaluation in a module's variable, so that workers can import it, "
                "or make clients and connections inside the subject."
            ) from None
        return reload
    return partial(pickle.loads, pickled)


class Workers(Harness):
    """Plays each try in an idle worker process, or in a new one, which begins by calling `load`."""

    def __init__(self, environment: Environment | None, load: Load) -> None:
        super().__init__(environment)
        self._load = load
        self._idle: list[_Worker] = []
        self._starting = 0
        self._freed = asyncio.Event()
        """A worker has become idle, or has finished starting."""
        self._ending: set[asyncio.Task[list[str]]] = set()

    async def play(self, subject: Subject, context: AttemptContext) -> TryResult:
        # More starts than cores would only starve the workers that are already running.
        while not self._idle and self._starting >= _CORES:
            self._freed.clear()
            await self._freed.wait()
        worker = self._idle.pop() if self._idle else _Worker()
        try:
            failure = None if worker.reusable else await self._start(worker)
            result = context.result(failure) if failure else await worker.play(context)
        except asyncio.CancelledError:
            self._ending.add(asyncio.create_task(worker.kill(context)))
            raise
        if worker.reusable:
            self._idle.append(worker)
            self._freed.set()
            return result
        ending = asyncio.create_task(worker.kill(context))
        self._ending.add(ending)
        warnings = await asyncio.shield(ending)
        self._ending.discard(ending)
        return result.with_fields(warnings=[*result.attempt.warnings, *warnings])

    async def why_not_loading(self) -> str | None:
        """Start a worker before any try needs one, and say what went wrong, if anything did."""
        worker = _Worker()
        self._idle.append(worker)  # so that `finish` ends it, whatever happens
        failure = await self._start(worker)
        worker.reusable = failure is None
        return failure.why if failure else None

    async def finish(self, *, in_haste: bool = False) -> list[str]:
        idle, ending, self._idle, self._ending = self._idle, self._ending, [], set()
        warnings = await asyncio.gather(*ending, *(worker.retire() for worker in idle))
        return [warning for each in warnings for warning in each]

    async def _start(self, worker: "_Worker") -> Failure | None:
        self._starting += 1
        try:
            await worker.start(self._load)
        except Exception as error:
            why = _death(error) if isinstance(error, BrokenProcessPool) else describe(error)
            fault = HarnessError("worker process", f"it could not load the subject: {why}")
            return replace(Failure.of(fault), lasting=True)
        finally:
            self._starting -= 1
            self._freed.set()
        return None


class _Worker:
    """One worker process, as the run sees it."""

    def __init__(self) -> None:
        # Dask's workers are daemons, which Python does not let start a process.
        multiprocessing.current_process().daemon = False
        self._pool = ProcessPoolExecutor(1)
        self._news = NamedTemporaryFile(prefix="evalflow-", buffering=0)  # noqa: SIM115
        self._crash = NamedTemporaryFile(prefix="evalflow-", buffering=0)  # noqa: SIM115
        self._unread = b""
        self._steps: dict[int, ObservedStep] = {}
        self._pid: int | None = None
        self._playing: asyncio.Future[bytes] | None = None
        self.reusable = False

    async def start(self, load: Load) -> None:
        async with asyncio.timeout(_STARTUP):
            self._pid = await self._submit(_detach, self._news.name, self._crash.name)
            await self._submit(_prepare, load)

    async def play(self, context: AttemptContext) -> TryResult:
        self.reusable, self._playing = False, None
        try:
            self._begin(context)
            result: TryResult = pickle.loads(await self._result(context))
        except OutOfTime as error:
            failure = _blame(context.notes, str(error), timed_out=True)
        except Exception as error:
            self._catch_up(context)
            why = _death(error) if isinstance(error, BrokenProcessPool) else describe(error)
            crash = os.pread(self._crash.fileno(), 10_000, 0).decode(errors="replace")
            frames = takewhile(lambda line: EVALFLOW not in line, crash.splitlines(keepends=True))
            failure = _blame(context.notes, why, frames="".join(frames) or None)
        else:
            stuck = result.failure is not None and result.failure.timed_out
            self.reusable = not stuck
            return result
        return context.result(failure).with_fields(seconds=_seconds(context))

    async def kill(self, context: AttemptContext) -> list[str]:
        """Let it close its environment first, if it can. Returns what to warn of."""
        self._catch_up(context)
        known = len(context.notes.warnings)
        if context.notes.environment_open and self._playing and not self._playing.done():
            self._signal(os.kill, signal.SIGTERM)
            await asyncio.wait([self._playing], timeout=_TO_CLOSE)
            self._catch_up(context)
        await self._end()
        warnings = context.notes.warnings[known:]
        if context.notes.environment_open:
            name = context.case.name
            warnings.append(f"The environment of {name!r} could not be closed: its worker died.")
        return warnings

    async def retire(self) -> list[str]:
        """Let it exit by itself, so that its exit handlers run."""
        exiting = asyncio.wrap_future(in_thread(self._pool.shutdown))
        await asyncio.wait([exiting], timeout=_TO_CLOSE)
        await self._end()
        return []

    def _begin(self, context: AttemptContext) -> None:
        self._news.seek(0)
        self._news.truncate()
        self._unread, self._steps = b"", {}
        case = cloudpickle.dumps(context.case)
        self._playing = self._submit(
            _play,
            case,
            context.trace.label,
            context.timeout,
            context.retries,
            context.number,
            context.replay,
        )

    async def _result(self, context: AttemptContext) -> bytes:
        """Wait for the result. The run enforces the timeout, since a worker can freeze whole."""
        assert self._playing is not None
        first_news = time.monotonic() + _STARTUP
        while not (await asyncio.wait([self._playing], timeout=_LOOK_EVERY))[0]:
            self._catch_up(context)
            # The worker keeps the harness's time itself, and has more to say of what went wrong.
            margin = 0 if context.notes.waiting_for is None else _TO_CLOSE
            if time.monotonic() > (context.notes.deadline or first_news) + margin:
                raise OutOfTime(context.timeout)
        return self._playing.result()

    def _catch_up(self, context: AttemptContext) -> None:
        self._unread += self._news.read()
        for message in self._messages():
            with suppress(Exception):  # an object that cannot be rebuilt costs only its message
                match pickle.loads(message):
                    case Notes() as notes, observed, usage:
                        context.notes, context.trace.observed = notes, observed
                        context.trace.stated_usage = usage
                    case ObservedStep() as seen, key, turn:
                        kept = self._steps.setdefault(key, seen)
                        vars(kept).update(vars(seen))
                        context.trace.add(kept, turn)

    def _messages(self) -> Iterator[bytes]:
        """Read the worker's messages. Each follows its length, and the last may be unfinished."""
        start, data = 0, self._unread
        while (end := start + 8 + int.from_bytes(data[start : start + 8])) <= len(data):
            yield data[start + 8 : end]
            start = end
        self._unread = data[start:]

    def _submit(self, fn: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:
        future = asyncio.wrap_future(self._pool.submit(fn, *args))
        future.add_done_callback(lambda done: done.cancelled() or done.exception())
        return future

    def _signal(self, send: Callable[[int, int], None], number: int) -> None:
        if self._pid is not None:
            with suppress(ProcessLookupError, PermissionError):
                send(self._pid, number)

    async def _end(self) -> None:
        self._signal(os.killpg, signal.SIGKILL)
        await asyncio.wrap_future(in_thread(partial(self._pool.shutdown, kill_workers=True)))
        for file in (self._news, self._crash):
            with suppress(FileNotFoundError):  # the worker has removed it
                file.close()


def _blame(notes: Notes, why: str, **more: Any) -> Failure:
    """The failure of whichever part the worker was waiting for."""
    part = notes.waiting_for if notes.deadline else "worker process"
    return Failure(why if part is None else str(HarnessError(part, why)), harness=part, **more)


def _seconds(context: AttemptContext) -> float | None:
    notes = context.notes
    if notes.waiting_for or notes.deadline is None or context.timeout is None:
        return None
    return context.timeout - (notes.deadline - time.monotonic())


def _death(error: Exception) -> str:
    """loky has the exit code only in its message, as in `{SIGSEGV(-11)}` or `{EXIT(0)}`."""
    found = re.search(r"\{(\w+)\((-?\d+)\)", str(error))
    if found and found[1].startswith("SIG"):
        return f"its worker process was killed by {found[1]}"
    return "its worker process exited" + (f" with code {found[2]}" if found else "")


# The rest runs in the worker.

_news: BinaryIO
_loaded: tuple[Subject, Environment | None]
_loop: asyncio.AbstractEventLoop


def _detach(news: str, crash: str) -> int:
    """Its own process group keeps Ctrl-C away, and lets the run kill the subject's children."""
    global _news
    os.setsid()
    _news = Path(news).open("ab", buffering=0)  # noqa: SIM115
    faulthandler.enable(Path(crash).open("ab"), all_threads=False)  # noqa: SIM115
    for name in (news, crash):  # they hold secrets, and must not outlast a run that is killed
        Path(name).unlink()
    threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()
    return os.getpid()


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os.killpg(0, signal.SIGKILL)


def _prepare(load: Load) -> None:
    global _loaded, _loop
    _loaded = load()
    if simulator := _loaded[0].simulator:
        simulator.prepare()
    _loop = asyncio.new_event_loop()
    _loop.set_default_executor(DaemonExecutor())
    threading.Thread(target=_loop.run_forever, name="evalflow-worker", daemon=True).start()


def _play(
    case: bytes, label: str, timeout: float | None, retries: int, number: int, replay: Replay | None
) -> bytes:
    """Sync code runs on this thread, the main one, where a signal can interrupt it."""
    own: Case = pickle.loads(case)
    trace, thread = _Relay(label), OneThread(start=False)
    context = AttemptContext(
        own, trace, timeout, retries, thread, number, replay, listener=trace.send_notes
    )
    signal.signal(signal.SIGTERM, _give_up)
    playing = asyncio.run_coroutine_threadsafe(_play_and_close(context, thread), _loop)
    thread.serve()
    try:
        return _pack(playing.result())
    finally:
        faulthandler.cancel_dump_traceback_later()
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):  # the subject may have closed it
                stream.flush()


_playing: set[asyncio.Task[TryResult]] = set()


async def _play_and_close(context: AttemptContext, thread: OneThread) -> TryResult:
    subject, harness = _loaded[0], Harness(_loaded[1])
    task = asyncio.create_task(harness.play(subject, context))
    _playing.add(task)
    try:
        await asyncio.wait([task])
        _playing.clear()
        late = await harness.finish(in_haste=True)
        context.note(warnings=[*context.notes.warnings, *late])
    finally:
        thread.release()
    return task.result().with_fields(warnings=context.notes.warnings)


def _give_up(*_: object) -> None:
    for task in _playing.copy():
        _loop.call_soon_threadsafe(task.cancel)
    if (call := current_call.get()) is not None and call.timed:
        raise KeyboardInterrupt


def _pack(result: TryResult) -> bytes:
    attempt = result.attempt
    with suppress(Exception):
        return bytes(cloudpickle.dumps(result))
    # A tool's argument may be a connection, but scorers must get the output and state as they are.
    turns = attempt.turns and [
        turn.model_copy(update={"steps": turn.steps and list(map(_portable, turn.steps))})
        for turn in attempt.turns
    ]
    steps = attempt.steps and list(map(_portable, attempt.steps))
    try:
        return bytes(cloudpickle.dumps(result.with_fields(steps=steps, turns=turns)))
    except Exception as error:
        raise TypeError(f"the result cannot leave its worker process: {error}") from None


def _portable(step: Step) -> Step:
    try:
        cloudpickle.dumps(step)
    except Exception:
        plain = {"args": to_jsonable(step.args), "output": to_jsonable(step.output)}
        return step.model_copy(update=plain)
    return step


class _Relay(Trace):
    """A trace that also sends each step as it starts and ends."""

    def add(self, seen: ObservedStep, turn: int) -> None:
        super().add(seen, turn)

        def send() -> None:
            _send(replace(seen, step=_portable(seen.step)), id(seen), turn)

        def finish(**fields: Any) -> None:
            ObservedStep.finish(seen, **fields)
            send()

        vars(seen)["finish"] = finish
        send()

    def send_notes(self, notes: Notes) -> None:
        if not _send(notes, self.observed, self.stated_usage):  # the deadline must get through
            _send(replace(notes, turns=None), self.observed, self.stated_usage)
        if notes.deadline is not None:
            # If the run itself is killed, only a timer that needs no interpreter ends a runaway.
            left = max(notes.deadline - time.monotonic(), 0) + _ORPHAN_MARGIN
            faulthandler.dump_traceback_later(left, exit=True, file=2)


def _send(*message: object) -> bool:
    try:
        data = cloudpickle.dumps(message)
    except Exception:
        return False
    return bool(_news.write(len(data).to_bytes(8) + data))
