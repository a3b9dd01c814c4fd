"""A run as text for a terminal, Markdown, HTML and JUnit XML."""

from evalflow.reports.diff import print_diff
from evalflow.reports.failure import EvalFailure
from evalflow.reports.history import print_history
from evalflow.reports.progress import progress_bar
from evalflow.reports.report import Report
from evalflow.reports.show import print_case
from evalflow.reports.summary import print_summary

__all__ = [
    "EvalFailure",
    "Report",
    "print_case",
    "print_diff",
    "print_history",
    "print_summary",
    "progress_bar",
]
