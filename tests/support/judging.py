"""Grading without the engine: no retries, no limits and no cache."""

import asyncio

from evalflow import FunctionJudge, JudgeDown, JudgeError, Transient
from evalflow.core.attempt import Attempt
from evalflow.core.case import Case
from evalflow.judges import grade


def attempt(output="It is 30 days.", *, input="How long do refunds take?", steps=None, **fields):
    case = Case(input=input, **fields)
    return Attempt(case=case, output=output, context=case.context, steps=steps)


def graded(scorers, judge, tried=None, sent=None):
    """Scores by name. Each request's judge, state and questions are added to `sent`."""

    async def send(link, state, questions):
        if sent is not None:
            sent.append((link, state, dict(questions)))
        try:
            return await link.answer(state, questions)
        finally:
            await link.aclose()

    return asyncio.run(grade(scorers, tried or attempt(), judge, send))


def scored(scorer, judge, tried=None, sent=None):
    return graded({"it": scorer}, judge, tried, sent)["it"]


def public_type(error):
    """Which of evalflow's public errors it is."""
    return next(kind for kind in (Transient, JudgeDown, JudgeError) if isinstance(error, kind))


def saying(answer, **options):
    """A judge that gives every question this answer, or `answer(question)`."""

    def fn(state, questions):
        return {key: answer(one) if callable(answer) else answer for key, one in questions.items()}

    return FunctionJudge(fn, **options)


ROWS = [
    {
        "input": f"When does shop {n} open?",
        "output": f"Shop {n} opens at nine. It closes at five.",
        "expected_output": "At nine.",
        "context": [f"Shop {n} opens at nine and closes at five."],
        "steps": ["look_up"],
        "labels": {"polite": n % 2 == 0},
    }
    for n in range(4)
]


class Oracle:
    """A judge function with one answer to everything, which notes what it is asked."""

    def __init__(self, answer=1.0):
        self.answer, self.requests = answer, []

    def __call__(self, state, questions):
        self.requests.append(sorted(questions))
        return dict.fromkeys(questions, self.answer)
