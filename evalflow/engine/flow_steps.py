"""Records the task runs of a subject that is a Prefect flow as its steps.

Prefect's API does not keep a task's arguments, so they are read in this process as the task starts.
"""

from contextvars import ContextVar
from functools import cache
from typing import Any
from uuid import UUID

from prefect import Flow
from prefect.client.schemas import State, TaskRun
from prefect.context import TaskRunContext
from prefect.results import ResultRecord  # type: ignore[attr-defined]
from prefect.task_runners import ThreadPoolTaskRunner
from prefect.utilities.engine import resolve_inputs_sync

from evalflow.core.attempt import Reply
from evalflow.core.calls import cancelled
from evalflow.core.errors import describe
from evalflow.core.step import Step
from evalflow.core.values import snapshot
from evalflow.engine.patches import on_task_state
from evalflow.subjects import Subject
from evalflow.tracing.observed import UNFINISHED, ObservedStep, Observer
from evalflow.tracing.record import by_name
from evalflow.tracing.trace import Trace

_watching: ContextVar[tuple[Trace, dict[UUID, ObservedStep]] | None] = ContextVar(
    "evalflow_flow_steps", default=None
)


def observe_flow(subject: Subject) -> Subject:
    """The subject with its task runs as steps, if it is a flow that runs them in this process."""
    flow = subject.source
    if isinstance(flow, Flow) and isinstance(flow.task_runner, ThreadPoolTaskRunner):
        _listen()
        return _ObservedFlow(subject)
    return subject


class _ObservedFlow(Subject):
    def __init__(self, subject: Subject) -> None:
        self.source, self._subject = subject.source, subject

    async def respond(self, input: Any, trace: Trace) -> Reply:
        trace.observed = trace.covered = True
        token = _watching.set((trace, {}))
        try:
            return await self._subject.respond(input, trace)
        finally:
            _watching.reset(token)


@cache
def _listen() -> None:
    def note_if_watching(task_run: TaskRun, state: State[Any]) -> None:
        if watching := _watching.get():
            _note(task_run.id, state, *watching)

    on_task_state(note_if_watching)


def _note(run: UUID, state: State[Any], trace: Trace, begun: dict[UUID, ObservedStep]) -> None:
    if run not in begun:
        if state.is_running() and (context := TaskRunContext.get()):
            # Upstream tasks are done by now, but their futures still stand in for their results.
            args = by_name(context.task.fn, resolve_inputs_sync(context.parameters))
            begun[run] = trace.begin(Observer.TASK, Step(name=context.task.name, args=args))
    elif state.is_final() and state.name != "RolledBack":  # it ran, whatever was undone later
        result = state.data.result if isinstance(state.data, ResultRecord) else state.data
        if state.is_completed():
            begun[run].finish(output=snapshot(result))
        elif cancelled():
            begun[run].finish(error=UNFINISHED)
        elif isinstance(result, BaseException):
            begun[run].finish(error=describe(result))
        else:
            begun[run].finish(error=state.message or state.name)
