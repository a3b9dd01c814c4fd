"""Calls the code under test, and collects the steps that it takes."""

from evalflow.subjects.agents import adapt
from evalflow.subjects.base import Subject, check_output
from evalflow.tracing.trace import Trace

__all__ = ["Subject", "Trace", "adapt", "check_output"]
