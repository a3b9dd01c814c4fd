"""Calls the code under test, and collects the steps that it takes."""

from evalflow.core.calls import cancelled
from evalflow.subjects.agents import adapt, per_attempt
from evalflow.subjects.base import Subject, check_output
from evalflow.subjects.context import CurrentAttempt, current_attempt
from evalflow.subjects.conversations import conversation
from evalflow.subjects.http import http_subject
from evalflow.subjects.users import ClaudeUser, OpenAICompatibleUser, Stop
from evalflow.tracing.messages import steps_from_messages
from evalflow.tracing.record import record_step, traced
from evalflow.tracing.trace import Trace
from evalflow.tracing.watchers import watch_spans

__all__ = [
    "ClaudeUser",
    "CurrentAttempt",
    "OpenAICompatibleUser",
    "Stop",
    "Subject",
    "Trace",
    "adapt",
    "cancelled",
    "check_output",
    "conversation",
    "current_attempt",
    "http_subject",
    "per_attempt",
    "record_step",
    "steps_from_messages",
    "traced",
    "watch_spans",
]
