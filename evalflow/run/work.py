"""`Work`, the content of one task run, and the interface of what runs it."""

import asyncio
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Coroutine
from contextlib import AbstractAsyncContextManager
from typing import Any, Literal, NamedTuple, Protocol

from evalflow.core.calls import backoff
from evalflow.core.errors import is_transient
from evalflow.run.state import Control
from evalflow.subjects import Subject

StateName = Literal[
    "Answered",
    "Sent",
    "Done",
    "Passed",
    "Missed",
    "Unsure",
    "Skipped",
    "Errored",
    "TimedOut",
    "GateFailed",
    "Cancelled",
]


class Ending(NamedTuple):
    """How one try ended. The name becomes the task run's state name in the Prefect UI."""

    name: StateName
    reason: str = ""

    @property
    def failed(self) -> bool:
        """A miss is not a failure: the task did its job."""
        return self.name in ("Errored", "TimedOut", "GateFailed")


class Work(ABC):
    """One task run, over all of its tries. It holds the task's input and its result."""

    task: str
    """The task's name, such as "attempt"."""

    def __init__(self, run: Control, label: str, *, timeout: float | None, retries: int) -> None:
        self.run = run
        self.label = label
        self.timeout = timeout
        self.retries = retries
        self.tries = 0
        self.fault: Exception | None = None
        """What the last try raised. `None` after a timeout."""

    async def try_once(self) -> Ending:
        """The task runner cancels this when `timeout` is up."""
        self.tries += 1
        self.fault = None
        return await self.perform()

    async def should_retry(self) -> bool:
        """Called after a failed try, outside its timeout. Waits before it returns true."""
        if self.run.stopped or not self.worth_retrying():
            return False
        await self.before_retry()
        return True

    @abstractmethod
    async def perform(self) -> Ending:
        """Make one try. An exception from users' code is caught and kept in `fault`."""

    def worth_retrying(self) -> bool:
        return self.fault is not None and is_transient(self.fault)

    async def before_retry(self) -> None:
        await asyncio.sleep(backoff(self.tries, self.fault))


class Subflow(Protocol):
    """Holds the task runs of one prebuilt judge."""

    statuses: Counter[str]
    """How many of its scores had each status."""

    def start(self, work: Coroutine[Any, Any, None], group: asyncio.TaskGroup) -> None:
        """Start `work` in `group`, so that the tasks that it runs belong to this subflow."""


class TaskRunner(Protocol):
    """Runs each piece of work as a task. The engine does so on Prefect."""

    async def run(self, work: Work) -> None:
        """Try it within its timeout, and again while it has retries and `should_retry`."""

    async def make_room(self) -> None:
        """Wait until more tasks may start."""

    def subflow(self, kind: str, scorer: str) -> AbstractAsyncContextManager[Subflow]:
        """Open the subflow of a prebuilt judge."""

    def observe(self, subject: Subject) -> Subject:
        """The subject, with any steps that only this task runner can see."""
