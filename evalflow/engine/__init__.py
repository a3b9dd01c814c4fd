"""Running a plan on Prefect.

Importing Prefect takes a second, so this module and those it imports at the top do not: a mistake
in the plan is reported first, and the embedded server starts while Prefect loads.
"""

import os

from evalflow.engine.loop import collecting_seldom
from evalflow.engine.server.launcher import turn_off_telemetry, warm_up
from evalflow.reports import Report
from evalflow.run.state import Run
from evalflow.run.study import Result, Study

__all__ = ["Run", "check_server", "execute", "execute_study", "turn_off_telemetry", "warm_up"]


def execute(run: Run) -> Report:
    """Run the eval flow to its end. After Ctrl-C the report is partial, and `run` says so."""
    warm_up()
    with collecting_seldom():
        from evalflow.engine.flow import EvalFlowRun, call_flow

        return call_flow(EvalFlowRun(run))


def execute_study(study: Study[Result]) -> Result:
    """`execute` for a study: one flow, with a subflow for each run that it starts."""
    warm_up()
    with collecting_seldom():
        from evalflow.engine.flow import call_flow
        from evalflow.engine.study import StudyFlowRun

        return call_flow(StudyFlowRun(study))


def check_server() -> None:
    """Raise `ConfigError` if PREFECT_API_URL is set and no server answers there. Starts none."""
    if os.environ.get("PREFECT_API_URL"):
        from evalflow.engine.server.connection import check_lasting_server

        check_lasting_server()
