"""The eval flow as something that Prefect can schedule and serve, and the UI can start."""

import asyncio
import logging
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from types import FunctionType
from typing import Annotated, Any, Union, cast

from prefect import Flow, State, serve
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import CancelledRun, InvalidNameError
from prefect.runtime import deployment as own_deployment
from prefect.schedules import Cron
from prefect.server.schemas.schedules import CronSchedule
from prefect.states import Failed
from pydantic import Field, ValidationError

from evalflow.core.errors import ConfigError
from evalflow.core.names import flow_name
from evalflow.core.origin import Origin
from evalflow.core.secrets import Redactor
from evalflow.engine import loop
from evalflow.engine.flow import EvalFlowRun, WaitedFlowRun
from evalflow.engine.lookup import plan_run
from evalflow.engine.loop import collecting_seldom
from evalflow.engine.patches import is_from_source, storable
from evalflow.engine.server.connection import (
    check_lasting_server,
    connected,
    lasting_url,
    quiet_prefect,
)
from evalflow.engine.study import StudyFlowRun
from evalflow.reports import EvalFailure
from evalflow.run.loader import check_not_loading
from evalflow.run.state import Run
from evalflow.run.study import Study
from evalflow.settings import (
    OFFERS,
    SETTINGS,
    EvaluationArguments,
    Given,
    Setting,
    declare_keywords,
)
from evalflow.store.not_started import noting_failure

_Start = Callable[[Given], WaitedFlowRun[Any]]


class EvalFlow(Flow[..., Any]):
    """A flow made by a function, which Prefect could not find again by that function's name."""

    origin: Origin
    evaluation: EvaluationArguments

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        check_not_loading()
        with connected():
            return super().__call__(*args, **kwargs)

    def with_options(self, **options: Any) -> "EvalFlow":
        flow = super().with_options(**options)
        flow.__class__ = EvalFlow
        vars(flow).update(origin=Origin.of_caller(), evaluation=self.evaluation)
        return cast(EvalFlow, flow)

    def serve(self, *args: Any, **kwargs: Any) -> None:
        require_lasting_server()
        with _cancelling_on_ctrl_c():
            super().serve(*args, **kwargs)

    def to_deployment(self, *args: Any, **kwargs: Any) -> Any:
        return Flow.to_deployment(self._findable(), *args, **kwargs)

    async def ato_deployment(self, *args: Any, **kwargs: Any) -> RunnerDeployment:
        return await Flow.ato_deployment(self._findable(), *args, **kwargs)

    def _findable(self) -> Flow[..., Any]:
        """A copy that goes by the name of the variable that holds this flow."""
        if is_from_source(self):
            return self
        name = self.origin.variable(self)
        if name is None or self.origin.file is None:
            raise ConfigError(
                "A worker has to import the flow, so keep it in a variable of a .py file: "
                "`nightly = evaluation.flow()`, and then `nightly.serve(...)`."
            )
        fn = cast(FunctionType, self.fn)
        fn.__name__ = fn.__qualname__ = name
        flow = Flow.with_options(self)
        flow.__module__ = self.origin.module or self.origin.namespace["__name__"]
        return flow


def require_lasting_server() -> None:
    """Prefect would only warn, and serve a schedule that never fires."""
    if lasting_url() is None:
        raise ConfigError(
            "A schedule needs a lasting Prefect server. Start one with `evalflow ui`, and set "
            "PREFECT_API_URL as it says."
        )
    check_lasting_server()


@contextmanager
def _cancelling_on_ctrl_c() -> Iterator[None]:
    """Prefect cancels served runs on SIGTERM. On Ctrl-C it kills them, and they stay Running."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    usual = signal.signal(signal.SIGINT, lambda *_: signal.raise_signal(signal.SIGTERM))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)


def make_flow(evaluation: EvaluationArguments) -> EvalFlow:
    def start(given: Given) -> EvalFlowRun:
        with noting_failure(str(evaluation.name), given, evaluation):
            return EvalFlowRun(Run(plan_run(evaluation, given)))

    flow = _deployable(str(evaluation.name), start)
    flow.evaluation = evaluation
    return flow


def make_study_flow(name: str, plan: Callable[[Given], Study[Any]]) -> EvalFlow:
    return _deployable(name, lambda given: StudyFlowRun(plan(given)))


def _deployable(name: str, start: _Start) -> EvalFlow:
    """A flow whose parameters are the settings of a run."""

    def evaluate(**parameters: Any) -> State[Any]:
        typed = {name: _typed(value) for name, value in parameters.items()}
        return _evaluate(start, {name: v for name, v in typed.items() if v is not None})

    offered = [_parameter(SETTINGS[name]) for name, offer in OFFERS.items() if offer.deployment]
    declare_keywords(evaluate, offered)
    flow = EvalFlow(
        evaluate,
        name=flow_name(name),
        description="Runs the cases, scores them, and applies the gate.",
        persist_result=False,
    )
    flow.origin = Origin.of_caller()
    return flow


def _parameter(setting: Setting) -> tuple[str, Any]:
    """Left empty, it is `None`. Where a list is taken, so is one item."""
    kinds = setting.plain_types
    kind: Any = Union[*([str] if list[str] in kinds else []), *kinds]
    limits = setting.must.limits if kinds in ([int], [float]) else {}
    limited: Any = Annotated[kind, Field(**limits)]
    return setting.name, Annotated[limited | None, Field(description=setting.help)]


def _typed(value: Any) -> Any:
    """The UI's text boxes keep a stray line break, and an emptied one still sends a string."""
    if isinstance(value, list):
        return list(filter(None, map(_typed, value))) or None
    return value.strip() or None if isinstance(value, str) else value


def _worth_logging(record: logging.LogRecord) -> bool:
    """Prefect logs a red run as an "unexpected exception", though its state says what failed."""
    error = record.exc_info[1] if record.exc_info else None
    at_exit = str(record.msg).startswith("Engine execution exited")
    return not (at_exit and isinstance(error, EvalFailure | ConfigError | CancelledRun))


def _evaluate(start: _Start, given: Given) -> State[Any]:
    logging.getLogger("prefect.flow_runs").addFilter(_worth_logging)
    try:
        flow_run = start(given)
        with quiet_prefect(), collecting_seldom():
            flow_run.wait(loop.start(flow_run.body()))
        report = flow_run.outcome.result()
    except ConfigError as error:
        return Failed(message=storable(Redactor()(str(error))), data=error)
    report.show()
    # Prefect knows whether SIGTERM meant a cancel or a crash, but takes any Ctrl-C for a crash.
    sign = flow_run.run.interruption.signal
    if sign is not None and not (isinstance(sign, KeyboardInterrupt) and own_deployment.id):
        raise sign
    return flow_run.final_state(report, data=report)


def next_runs(cron: str, timezone: str, most: int) -> list[datetime]:
    """A date such as 30 February is valid cron, and would fail only in the server's log."""
    with _refusing(f"Cannot schedule runs at {cron!r} in {timezone}"):
        return list(asyncio.run(CronSchedule(cron=cron, timezone=timezone).get_dates(n=most)))


def scheduled(
    flow: EvalFlow, entrypoint: str, name: str, cron: str, timezone: str, parameters: Given
) -> RunnerDeployment:
    """`entrypoint` is the module path at which a run's process finds the flow."""
    with _refusing(f"Cannot name a deployment {name!r}"):
        schedule = Cron(cron, timezone=timezone)
        made = Flow.to_deployment(flow, name, schedule=schedule, parameters=dict(parameters))
    deployment = cast(RunnerDeployment, made)
    # Set afterwards, since a deployment made for a module path has no folder, and Prefect would
    # then crash the runs of a later `flow.serve()` under the same name.
    deployment.entrypoint = entrypoint
    return deployment


def serve_deployments(deployments: Sequence[RunnerDeployment]) -> None:
    """Blocks until it is interrupted."""
    # A paused schedule would hide the nights on which this process was down.
    with _cancelling_on_ctrl_c():
        serve(*deployments, pause_on_shutdown=False, print_starting_message=False, limit=1)


@contextmanager
def _refusing(what: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, InvalidNameError) as error:
        why = error.errors()[0]["msg"] if isinstance(error, ValidationError) else str(error)
        raise ConfigError(f"{what}: {why.removeprefix('Value error, ')}") from None
