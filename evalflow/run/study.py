"""A study that has a flow of its own, whose body starts runs and tasks as it sees the need."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, datetime
from typing import Any, ClassVar, Generic, Protocol, Self, TextIO, TypeVar

from evalflow.core.errors import describe
from evalflow.core.names import new_run_id
from evalflow.core.record import Record
from evalflow.core.secrets import Redactor
from evalflow.reports import Report
from evalflow.reports.document import Document, Form
from evalflow.reports.markdown import markdown
from evalflow.reports.terminal import as_plain_text, print_document
from evalflow.run.context import FlowRunInfo
from evalflow.run.session import Session
from evalflow.run.state import Control, Progress, ProgressListener, Run
from evalflow.run.work import Ending, TaskRunner, Work

RunWork = Callable[[Session, TaskRunner], Awaitable[None]]
"""Takes an open run through its cases and its gate, as `Session.work` does."""


class StudyResult(Record):
    """A result that is laid out once, for the terminal and for Markdown."""

    @abstractmethod
    def _document(self, form: Form) -> Document: ...

    def show(self, file: TextIO | None = None) -> None:
        """Print the summary.

        Args:
            file: Where to; stdout by default.
        """
        print_document(self._document("terminal"), file)

    def text(self) -> str:
        """What the terminal shows, without colour."""
        return as_plain_text(self._document("terminal"))

    def markdown(self) -> str:
        """A summary that fits in a pull request comment."""
        return markdown(self._document("markdown"))

    def to_json(self) -> str:
        """What `--json` prints."""
        return self.model_dump_json(indent=2)


class Conclusion(Protocol):
    """What the flow of a study needs of its result."""

    @property
    def conclusion(self) -> str:
        """The message of the flow's final state."""

    @property
    def exit_code(self) -> int:
        """The flow ends as `Completed` for 0, `GateFailed` for 1, and else `NoVerdict`."""

    @property
    def stopped(self) -> str | None:
        """Why it did not finish. If it was interrupted, the flow ends as `Cancelled`."""

    @property
    def warnings(self) -> list[str]: ...

    def markdown(self) -> str:
        """The flow's artifact."""

    def model_copy(self, *, update: Mapping[str, Any]) -> Self: ...


Result = TypeVar("Result", bound=Conclusion)


class Study(Control, ABC, Generic[Result]):
    """A subclass writes `body`, and `engine.execute_study` runs that as a flow.

    Ctrl-C and the Cancel button interrupt the study and each of its runs. The body is not
    cancelled: it sees `stopped`, starts nothing more, and returns what it has.
    """

    kind: ClassVar[str]
    """Such as "comparison". It ends the names of the flow and of its artifact."""
    description: ClassVar[str]
    """Of the artifact."""

    def __init__(
        self, name: str, redact: Redactor, listener: ProgressListener | None = None
    ) -> None:
        super().__init__(name, redact, Progress(total=1))
        self._listener = listener
        self.started = datetime.now(UTC)
        self.id = new_run_id(name, self.started)
        self.flow_run = FlowRunInfo("")
        self.members: list[Run] = []
        """The runs that it has started."""

    @abstractmethod
    async def body(self, flow: "StudyFlow") -> Result:
        """Runs on the engine's loop, so it must do whatever blocks in a thread."""

    @property
    def begun(self) -> bool:
        return bool(self.flow_run.id)

    def overall_progress(self) -> Progress:
        """For the flow's progress bar."""
        return self.progress

    def show_progress(self, *_: int) -> None:
        """A listener for each of its runs, which gives the study's own the `overall_progress`."""
        if self._listener is not None:
            progress = self.overall_progress()
            self._listener(progress.done, progress.total, progress.missed)

    def add(self, run: Run) -> None:
        """From now on, interrupting the study interrupts this run."""
        self.members.append(run)
        if self.interrupted:
            run.interrupt(str(self.stopped), self.interruption.signal)

    def interrupt(self, message: str, signal: BaseException | None = None) -> None:
        super().interrupt(message, signal)
        for run in self.members.copy():
            run.interrupt(message, signal)


class StudyFlow(ABC):
    """What the body of a study can start, in turn or side by side. The engine supplies it."""

    def __init__(self, study: Study[Any], tasks: TaskRunner) -> None:
        self._study, self.tasks = study, tasks

    async def run(self, run: Run, work: RunWork | None = None, label: str | None = None) -> Report:
        """Carry out a run as a subflow, named `label` or else by the run's id.

        Without `work`, it is the whole eval flow, with its own progress bar, history and Dask.
        With `work`, the study's flow watches the server for it, which is quicker for many runs.
        """
        return await (await self.start(run, work, label))

    @abstractmethod
    async def start(
        self, run: Run, work: RunWork | None = None, label: str | None = None
    ) -> Awaitable[Report]:
        """`run` in two steps. It returns once the run is open, and raises if it cannot open."""

    @abstractmethod
    async def settle(self) -> None:
        """Wait until the task runs are recorded. If some are not, the study gets a warning."""

    async def task(self, name: str, label: str, call: Callable[[], Awaitable[None]]) -> None:
        """Await `call()` in a task run, and raise what it raises."""
        work = _Call(self._study, name, label, call)
        await self.tasks.make_room()
        await self.tasks.run(work)
        if work.fault:
            raise work.fault


class _Call(Work):
    def __init__(
        self, study: Control, name: str, label: str, call: Callable[[], Awaitable[None]]
    ) -> None:
        super().__init__(study, study.encoder.text(label), timeout=None, retries=0)
        self.task, self._call = name, call

    async def perform(self) -> Ending:
        try:
            await self._call()
        except Exception as error:
            self.fault = error
            return Ending("Errored", describe(error))
        return Ending("Done")
