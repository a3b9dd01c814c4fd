"""A run as text for a terminal, Markdown, HTML and JUnit XML."""

from evalflow.reports.failure import EvalFailure
from evalflow.reports.report import Report, print_summary

__all__ = ["EvalFailure", "Report", "print_summary"]
