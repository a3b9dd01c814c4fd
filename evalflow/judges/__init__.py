"""Scorers that a model answers, and the models that answer them.

A `Judged` scorer turns an attempt into `Question`s. `grade` groups those into requests, a `Judge`
from `providers` answers each with probabilities, and thresholds turn the answers into a score.
"""

from evalflow.judges.ask import appropriate, ask
from evalflow.judges.base import (
    Answer,
    Answers,
    Judge,
    JudgeDown,
    JudgeError,
    Question,
    State,
    Thresholds,
)
from evalflow.judges.grading import grade
from evalflow.judges.prebuilt import Correctness, Faithfulness, Relevancy, Trajectory
from evalflow.judges.scorer import Judged

__all__ = [
    "Answer",
    "Answers",
    "Correctness",
    "Faithfulness",
    "Judge",
    "JudgeDown",
    "JudgeError",
    "Judged",
    "Question",
    "Relevancy",
    "State",
    "Thresholds",
    "Trajectory",
    "appropriate",
    "ask",
    "grade",
]
