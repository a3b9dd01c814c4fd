"""Every use of the private parts of Prefect's client. Those of its server are in server/patches.py.

Each target is checked on import, so a Prefect that has changed is refused before a run begins.
"""

import asyncio
import inspect
import logging
import pkgutil
import queue
import ssl
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, NoReturn
from uuid import UUID

import prefect
from prefect import Flow, Task, task_engine
from prefect.client.schemas import State, TaskRun
from prefect.context import TaskRunContext
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker

from evalflow.core.errors import ConfigError
from evalflow.engine.loop import abort


def _find(path: str, *parameters: str) -> Any:
    """The object at `module:name`. A function has to take these parameters."""
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        _refuse(path)
    if parameters and not inspect.signature(found).parameters.keys() >= set(parameters):
        _refuse(path)
    return found


def _require(owner: object, *attributes: str) -> None:
    for name in attributes:
        if not hasattr(owner, name):
            _refuse(f"{type(owner).__name__}.{name}")


def _refuse(target: str) -> NoReturn:
    raise ConfigError(
        f"evalflow does not work with Prefect {prefect.__version__}, which has changed {target}. "
        "Upgrade evalflow, or install an earlier Prefect."
    ) from None


# Task states. Prefect has no public hook that applies to every task.

_STATE_CHANGE = "emit_task_run_state_change_event"
_BRIEF = 1.0


def on_task_state(listener: Callable[[TaskRun, State[Any]], None]) -> None:
    """Call `listener` at each change of a task run's state, in the task's own context."""
    emit = getattr(task_engine, _STATE_CHANGE)

    def notify(*, task_run: TaskRun, validated_state: State[Any], **rest: Any) -> Any:
        listener(task_run, validated_state)
        return emit(task_run=task_run, validated_state=validated_state, **rest)

    setattr(task_engine, _STATE_CHANGE, notify)


def storable(text: str) -> str:
    """The text with a visible sign for each NUL character, which PostgreSQL refuses.

    The server writes task runs in batches, so one NUL would also lose those of other runs.
    """
    return text.replace("\0", "␀")


def _make_storable(task_run: TaskRun, state: State[Any]) -> None:
    """Applies to a subject's own tasks too, since the server writes them in one batch with ours."""
    if "\0" in task_run.name:
        task_run.name = storable(task_run.name)
    if state.message and "\0" in state.message:
        state.message = storable(state.message)


class OwnTask(Task[[], Any]):
    """One of evalflow's own tasks, as opposed to a subject's."""


def send_fewer_states() -> None:
    """Skip the Pending event of an `OwnTask`, and its Running event if it ends within a second.

    Each event carries the whole task run, so the last one records its times and its tries too.
    """
    emit = getattr(task_engine, _STATE_CHANGE)
    delayed: dict[UUID, asyncio.TimerHandle] = {}

    def emit_if_needed(*, task_run: TaskRun, validated_state: State[Any], **rest: Any) -> Any:
        send = partial(emit, task_run=task_run, validated_state=validated_state, **rest)
        if running := delayed.pop(task_run.id, None):
            running.cancel()
        context = TaskRunContext.get()
        if not (context and context.task_run is task_run and isinstance(context.task, OwnTask)):
            return send()
        if validated_state.name == "Running":
            delayed[task_run.id] = asyncio.get_running_loop().call_later(_BRIEF, send)
        return None if validated_state.name in ("Pending", "Running") else send()

    setattr(task_engine, _STATE_CHANGE, emit_if_needed)


_find(f"prefect.task_engine:{_STATE_CHANGE}", "task_run", "validated_state")
send_fewer_states()
on_task_state(_make_storable)


def load_certificates_once() -> None:
    """A run opens six clients, and each would load every certificate, even for plain HTTP."""
    shared = SimpleNamespace(**vars(ssl))
    shared.create_default_context = cache(ssl.create_default_context)
    for module in "prefect.client.orchestration", "prefect._internal.version_checking":
        _find(f"{module}:ssl")
        _find(module).ssl = shared


load_certificates_once()


# Transactions, flows and loggers.

_transaction = _find("prefect.transactions:BaseTransaction.__var__")


@contextmanager
def outside_transactions() -> Iterator[None]:
    """Within another task, such as a shard, one failed task run would roll back all the others."""
    token = _transaction.set(None)
    try:
        yield
    finally:
        _transaction.reset(token)


def is_from_source(flow: Flow[..., Any]) -> bool:
    """Whether `Flow.from_source` made it, so that Prefect already knows its entrypoint."""
    _require(flow, "_storage")
    return flow._storage is not None


def internal_log_handlers() -> list[logging.Handler]:
    """The console handlers of Prefect's internal logger, which bypasses the root logger."""
    return logging.getLogger("prefect._internal").handlers


# The background senders of events and logs, which have no public controls. With the server gone,
# each queued event would hold up the process's exit for several seconds.

_services = _find("prefect._internal.concurrency.services:_active_services")
_require(APILogWorker(), "_queue", "_task", "_loop", "_done_event", "_drain", "_on_item_dropped")


def flush_senders(seconds: float) -> None:
    """Send what can be sent in this time, drop the rest, and close the connections.

    The next event opens new ones, to whichever server is set by then.
    """
    senders = _senders()
    tasks = [sender._task for sender in senders]  # stopping forgets them
    wait([sender._drain() for sender in senders], timeout=seconds)
    drop_unsent()
    stuck = [
        asyncio.run_coroutine_threadsafe(_end(sender, task), sender._loop)
        for sender, task in zip(senders, tasks, strict=True)
        if task is not None and not sender._done_event.is_set()
    ]
    wait(stuck, timeout=0.3)


def drop_unsent() -> None:
    """Discard the events and logs that are waiting to be sent."""
    for sender in _senders():
        with suppress(queue.Empty):
            while (item := sender._queue.get_nowait()) is not None:
                sender._on_item_dropped(item)
                sender._queue.task_done()
            sender._queue.put_nowait(None)  # the signal to stop has to stay
            sender._queue.task_done()


async def _end(sender: Any, task: "asyncio.Task[None]") -> None:
    sender._done_event.set()
    await abort(task)


def _senders() -> list[Any]:
    return [
        service
        for service in list(_services)
        if isinstance(service, EventsWorker | APILogWorker)
        and service._done_event is not None
        and not service._done_event.is_set()
    ]
