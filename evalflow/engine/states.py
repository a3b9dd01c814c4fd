"""The names of task runs' final states, by which the UI tells a pass from a miss from an error."""

from typing import Literal, get_args

from evalflow.model.score import Status

StateName = Literal[
    "Answered", "Passed", "Missed", "Unsure", "Skipped", "Errored", "TimedOut", "GateFailed"
]

FINAL_NAMES = get_args(StateName)

BY_STATUS: dict[Status, StateName] = {
    "pass": "Passed",
    "fail": "Missed",
    "unsure": "Unsure",
    "error": "Errored",
    "skip": "Skipped",
}
