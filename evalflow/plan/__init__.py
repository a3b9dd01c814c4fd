"""From what a user wrote to a checked plan. Whatever can be known to be wrong is found here."""

from evalflow.plan.definition import LAST_GREEN, Definition
from evalflow.plan.options import Options
from evalflow.plan.plan import Job, Plan, PlannedCase, PlannedScorer
from evalflow.plan.planning import make_plan

__all__ = [
    "LAST_GREEN",
    "Definition",
    "Job",
    "Options",
    "Plan",
    "PlannedCase",
    "PlannedScorer",
    "make_plan",
]
