"""`Evaluation`, and the ways to run one."""

import asyncio
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Concatenate, NoReturn, ParamSpec, TypeVar

from evalflow.cli import main_for
from evalflow.core.calls import call_user, user_loop
from evalflow.engine import Run, execute, turn_off_telemetry
from evalflow.engine.lookup import plan_run
from evalflow.reports import EvalFailure, Report, progress_bar
from evalflow.run.loader import check_not_loading
from evalflow.settings import EvaluationArguments, Given, RunArguments, keywords

if TYPE_CHECKING:
    from evalflow.engine.deployment import EvalFlow


P = ParamSpec("P")
R = TypeVar("R")


@dataclass
class _RunCall(RunArguments):
    quiet: bool = False
    check: bool = True


def _typed_as(
    arguments: Callable[P, object],
) -> Callable[[Callable[..., R]], Callable[Concatenate[Any, P], R]]:
    """Tell editors and type checkers that a method takes the same arguments as a class."""
    return lambda method: method


@dataclass(eq=False, repr=False)
class Evaluation(EvaluationArguments):
    """A subject, the cases to try it on, the scorers, and the limits that it has to keep.

    Making one checks nothing and calls nothing. Mistakes raise `ConfigError` when it is run.

    Example:
        `Evaluation("support", "cases.jsonl", subject=agent, scorers={"says": includes()}).run()`
    """

    @_typed_as(_RunCall)
    def run(self, quiet: bool = False, check: bool = True, **settings: Any) -> Report:
        """Run the evaluation and print its summary.

        Args:
            quiet: Print no progress bar and no summary.
            check: Raise `EvalFailure` unless the run passes.
            **settings: For this run only, such as `resume=True`, `limit=5` or `budget=2`. See
                [Settings](settings.md). One that is `None` is left as the evaluation has it.

        Returns:
            The report, which has also been written to the run's folder.

        Raises:
            ConfigError: Something is wrong with the evaluation, and nothing was called.
            EvalFailure: With `check`, the run failed or gave no verdict.
        """
        __tracebackhide__ = True  # pytest then shows the user's line, not this one
        run = self._plan(settings)
        return _conclude(run, _execute(run, quiet), quiet, check)

    @_typed_as(_RunCall)
    async def arun(self, quiet: bool = False, check: bool = True, **settings: Any) -> Report:
        """`run` for async code. Async subjects and scorers run on the caller's event loop.

        Args:
            quiet: Print no progress bar and no summary.
            check: Raise `EvalFailure` unless the run passes.
            **settings: For this run only, such as `resume=True`, `limit=5` or `budget=2`. See
                [Settings](settings.md). One that is `None` is left as the evaluation has it.

        Returns:
            The report, which has also been written to the run's folder.

        Raises:
            ConfigError: Something is wrong with the evaluation, and nothing was called.
            EvalFailure: With `check`, the run failed or gave no verdict.
        """
        __tracebackhide__ = True
        run = self._plan(settings)
        with user_loop(asyncio.get_running_loop()):
            try:
                report = await call_user(_execute, run, quiet)
            except asyncio.CancelledError:
                run.interrupt("it was cancelled")
                raise
        return _conclude(run, report, quiet, check)

    def flow(self) -> "EvalFlow":
        """A Prefect flow that runs it. To deploy the flow, keep it in a module's variable."""
        turn_off_telemetry()
        from evalflow.engine.deployment import make_flow

        return make_flow(self)

    def tests(self, *, subject: str | None = None, environment: str | None = None) -> type:
        """Tests for pytest: one for each case and one for the gate, from a single run.

        Collecting them reads the cases and calls nothing else. Only the selected cases are run.

        Args:
            subject: The name of a fixture that returns the subject.
            environment: The name of a fixture that returns the `environment`.

        Returns:
            A test class, to keep in a variable of a test module.

        Example:
            `test_refunds = evaluation.tests()`
        """
        from evalflow.cli.pytest_tests import make_tests  # only this needs pytest

        return make_tests(self, {"subject": subject, "environment": environment}, execute)

    def main(self, argv: Sequence[str] | None = None) -> NoReturn:
        """Run it with the flags of `evalflow run`, and exit with that command's code.

        Args:
            argv: The flags. By default, those of the process.
        """
        check_not_loading()
        sys.exit(main_for(self, argv))

    def _plan(self, settings: Given) -> Run:
        __tracebackhide__ = True
        check_not_loading()
        offered = (each.name for each in fields(RunArguments))
        return Run(plan_run(self, keywords("run", settings, offered)))


def _execute(run: Run, quiet: bool) -> Report:
    with progress_bar(quiet) as run.progress.listener:
        return execute(run)


def _conclude(run: Run, report: Report, quiet: bool, check: bool) -> Report:
    __tracebackhide__ = True
    if not quiet:
        report.show()
    if run.interruption.signal is not None:
        raise run.interruption.signal
    if check and not report.passed:
        raise EvalFailure(report)
    return report
