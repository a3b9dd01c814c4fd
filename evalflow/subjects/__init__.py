"""Calling users' code, and collecting the steps that it takes."""

from evalflow.subjects.adapting import adapt
from evalflow.subjects.call import Stall, cancelled
from evalflow.subjects.calling import call_user
from evalflow.subjects.loops import user_loop
from evalflow.subjects.subject import Subject
from evalflow.subjects.trace import Trace
from evalflow.subjects.tracing import record_step, traced

__all__ = [
    "Stall",
    "Subject",
    "Trace",
    "adapt",
    "call_user",
    "cancelled",
    "record_step",
    "traced",
    "user_loop",
]
