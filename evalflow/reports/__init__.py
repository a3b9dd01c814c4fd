"""Results as text for a terminal, Markdown, HTML and JUnit XML.

`summary`, `causes`, `diff` and `history` each lay out a `Document`, which `terminal`, `markdown`
and `html` draw. JUnit XML and the view of one case have their own layout.
"""

from evalflow.reports.case import print_case
from evalflow.reports.causes import print_why
from evalflow.reports.diff import print_diff
from evalflow.reports.history import print_history
from evalflow.reports.report import EvalFailure, Report
from evalflow.reports.terminal import progress_bar

__all__ = [
    "EvalFailure",
    "Report",
    "print_case",
    "print_diff",
    "print_history",
    "print_why",
    "progress_bar",
]
