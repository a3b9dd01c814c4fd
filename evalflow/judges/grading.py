"""From an attempt to its judged scores."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace

from evalflow.judges.errors import JudgeError
from evalflow.judges.judge import Judge
from evalflow.judges.judged import Judged, Verdict, decide
from evalflow.judges.questions import Answers, Question, State
from evalflow.model.attempt import Attempt
from evalflow.model.score import Score
from evalflow.model.values import as_text, shorten, to_jsonable

Send = Callable[[Judge, State, Mapping[str, Question]], Awaitable[Answers]]
"""Gets a judge's answers, with whatever retries, limits and cache the caller has."""

LONGEST_STATE = 500_000
"""Characters of JSON. A longer state is an error: a judge never sees only a part."""

_LONGEST_RAW = 20_000


async def grade(
    scorers: Mapping[str, Judged], attempt: Attempt, judge: Judge | None, send: Send
) -> dict[str, Score]:
    """Score an attempt with scorers that share `judge`, in as few requests as can be."""
    scores: dict[str, Score] = {}
    requests: dict[tuple[str, ...], dict[str, Question]] = defaultdict(dict)
    for name, scorer in scorers.items():
        asked = scorer.questions(attempt)
        if isinstance(asked, Score):
            scores[name] = asked
            continue
        for number, question in enumerate(asked, 1):
            key = name if question.claim is None else f"{name}#{number}"
            requests[scorer.sees][key] = replace(question, scorer=name)
    for sees, questions in requests.items():
        state = _state(attempt, sees)
        if judge is None:
            scores |= _errors(questions, Score.error("there is no judge to ask; set judge="))
        elif (size := len(as_text(state))) > LONGEST_STATE:
            why = f"the attempt is {size:,} characters, and a judge reads at most {LONGEST_STATE:,}"
            scores |= _errors(questions, Score.error(why))
        else:
            scores |= await _ask(judge.chain(), scorers, state, questions, send)
    return {name: scores[name] for name in scorers}


async def _ask(
    chain: Sequence[Judge],
    scorers: Mapping[str, Judged],
    state: State,
    questions: Mapping[str, Question],
    send: Send,
) -> dict[str, Score]:
    scores: dict[str, Score] = {}
    verdicts: dict[str, dict[str, Verdict]] = defaultdict(dict)
    for judge in chain:
        escalated = judge is not chain[0]
        try:
            answers = (await send(judge, state, questions)).answers
        except JudgeError as error:
            raw = error.raw and shorten(error.raw, _LONGEST_RAW)
            who = {"judge": judge.name, "model": judge.model, "escalated": escalated}
            return scores | _errors(questions, Score.error(str(error), raw=raw, **who))
        for key, question in questions.items():
            bars = (
                None if escalated and judge is chain[-1] else scorers[question.scorer].bars(judge)
            )
            status = decide(question, answers[key].probabilities, bars)
            verdicts[question.scorer][key] = Verdict(
                question, answers[key], status, judge, escalated
            )
        scores = {name: scorers[name].sum_up([*own.values()]) for name, own in verdicts.items()}
        # An unsure claim is not worth asking again once other claims have settled the score.
        questions = {
            key: question
            for key, question in questions.items()
            if verdicts[question.scorer][key].status == scores[question.scorer].status == "unsure"
        }
        if not questions:
            break
    return scores


def _state(attempt: Attempt, sees: Sequence[str]) -> State:
    state = {"input": attempt.input, "output": attempt.output}
    if attempt.case.has("expected_output"):
        state["expected_output"] = attempt.expected_output
    if attempt.context is not None:
        state["context"] = attempt.context
    if attempt.steps is not None:
        # Times differ on every run, and would keep the cache from ever being used.
        state["steps"] = [
            {name: value for name, value in step if name != "seconds" and value is not None}
            for step in attempt.steps
        ]
    return {name: to_jsonable(state[name]) for name in sees if name in state}


def _errors(questions: Mapping[str, Question], error: Score) -> dict[str, Score]:
    return {question.scorer: error for question in questions.values()}
