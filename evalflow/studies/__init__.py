"""Studies: questions about an evaluation that take runs to answer. Each is one file or folder.

A study makes plans with `make_plan`, and may change their `Source`. It carries them out with
`engine.execute`, or as the subflows of a `Study`, and draws its result from their reports.
Nothing below this package knows which study a run belongs to.
"""

from collections.abc import Callable

from evalflow.reports import EvalFailure, Report
from evalflow.run import Plan
from evalflow.run.state import ProgressListener, Run

Execute = Callable[[Run], Report]
"""Carries out a run: `engine.execute`, or the same without Prefect."""


def run_to_the_end(plan: Plan, execute: Execute, progress: ProgressListener | None) -> Report:
    """The report of a run that did all its jobs. Raises if it was interrupted or stopped."""
    run = Run(plan, progress)
    report = execute(run)
    if run.interruption.signal is not None:
        raise run.interruption.signal
    if report.stopped:
        raise EvalFailure(report)
    return report
