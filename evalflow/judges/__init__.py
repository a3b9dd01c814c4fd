"""Scorers that a model answers, and the models that answer them."""

from evalflow.judges.agreement import balanced_accuracy, kappa
from evalflow.judges.asking import appropriate, ask
from evalflow.judges.calibrating import Labelled, calibration, check_max_error
from evalflow.judges.calibration_report import Calibration
from evalflow.judges.claude import ClaudeJudge
from evalflow.judges.errors import JudgeDown, JudgeError
from evalflow.judges.function import FunctionJudge
from evalflow.judges.graded import Correctness, Faithfulness, Relevancy, Trajectory
from evalflow.judges.grading import Send, grade
from evalflow.judges.jev import JevJudge
from evalflow.judges.judge import Judge
from evalflow.judges.judged import Judged
from evalflow.judges.local import LocalJudge
from evalflow.judges.openai_compatible import OpenAICompatibleJudge
from evalflow.judges.overlap import OverlapJudge
from evalflow.judges.questions import Answer, Answers, Question, State
from evalflow.judges.thresholds import Thresholds

__all__ = [
    "Answer",
    "Answers",
    "Calibration",
    "ClaudeJudge",
    "Correctness",
    "Faithfulness",
    "FunctionJudge",
    "JevJudge",
    "Judge",
    "JudgeDown",
    "JudgeError",
    "Judged",
    "Labelled",
    "LocalJudge",
    "OpenAICompatibleJudge",
    "OverlapJudge",
    "Question",
    "Relevancy",
    "Send",
    "State",
    "Thresholds",
    "Trajectory",
    "appropriate",
    "ask",
    "balanced_accuracy",
    "calibration",
    "check_max_error",
    "grade",
    "kappa",
]
