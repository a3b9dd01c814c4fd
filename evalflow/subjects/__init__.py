"""Calling users' code, and collecting the steps that it takes."""

from evalflow.subjects.adapting import adapt
from evalflow.subjects.agents import conversation, per_attempt
from evalflow.subjects.call import Stall, cancelled
from evalflow.subjects.calling import call_user
from evalflow.subjects.http import http_subject
from evalflow.subjects.loops import user_loop
from evalflow.subjects.messages import steps_from_messages
from evalflow.subjects.spans import watch_spans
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
    "conversation",
    "http_subject",
    "per_attempt",
    "record_step",
    "steps_from_messages",
    "traced",
    "user_loop",
    "watch_spans",
]
