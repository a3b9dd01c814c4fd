"""Scorers that a model answers, and the models that answer them."""

from evalflow.judges.asking import appropriate, ask
from evalflow.judges.errors import JudgeDown, JudgeError
from evalflow.judges.function import FunctionJudge
from evalflow.judges.graded import Correctness, Faithfulness, Relevancy, Trajectory
from evalflow.judges.grading import Send, grade
from evalflow.judges.judge import Judge
from evalflow.judges.judged import Judged
from evalflow.judges.questions import Answer, Answers, Question, State
from evalflow.judges.thresholds import Thresholds

__all__ = [
    "Answer",
    "Answers",
    "Correctness",
    "Faithfulness",
    "FunctionJudge",
    "Judge",
    "JudgeDown",
    "JudgeError",
    "Judged",
    "Question",
    "Relevancy",
    "Send",
    "State",
    "Thresholds",
    "Trajectory",
    "appropriate",
    "ask",
    "grade",
]
