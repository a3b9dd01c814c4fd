"""Plans one run and carries it out, with no Prefect.

`make_plan` turns an evaluation and a run's settings into a `Plan`, and finds whatever can be known
to be wrong. A `Run` is the state of a plan in progress. A `Session` takes it through its steps,
given a `TaskRunner` and a `History`, which the engine supplies from Prefect.
"""

from evalflow.run.build import make_plan
from evalflow.run.context import FlowRunInfo
from evalflow.run.plan import Job, Plan, PlannedCase, PlannedScorer
from evalflow.run.session import Session
from evalflow.run.state import Run, StopReason
from evalflow.run.work import Ending, Subflow, TaskRunner, Work

__all__ = [
    "Ending",
    "FlowRunInfo",
    "Job",
    "Plan",
    "PlannedCase",
    "PlannedScorer",
    "Run",
    "Session",
    "StopReason",
    "Subflow",
    "TaskRunner",
    "Work",
    "make_plan",
]
