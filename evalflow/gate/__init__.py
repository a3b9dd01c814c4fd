"""From scores to a verdict. Everything here is a pure function of its arguments."""

from evalflow.gate.attempts import CaseAttempts
from evalflow.gate.baseline import Reference
from evalflow.gate.limits import Allow, ByCategory, Limits, PassRule, by_category
from evalflow.gate.policy import WINDOW
from evalflow.gate.trend import trend
from evalflow.gate.verdict import Gate

__all__ = [
    "WINDOW",
    "Allow",
    "ByCategory",
    "CaseAttempts",
    "Gate",
    "Limits",
    "PassRule",
    "Reference",
    "by_category",
    "trend",
]
