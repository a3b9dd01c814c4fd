"""A few small real requests that show whether a judge works, for `evalflow doctor`."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from evalflow.core.attempt import Attempt
from evalflow.core.case import Case
from evalflow.core.errors import describe
from evalflow.core.record import Record
from evalflow.core.score import Score
from evalflow.core.usage import Usage, total
from evalflow.core.values import count
from evalflow.judges.ask import ask
from evalflow.judges.base import Answers, Judge, JudgeDown, JudgeError, Question, State
from evalflow.judges.grading import grade
from evalflow.judges.prebuilt import Correctness, Faithfulness
from evalflow.judges.scorer import Judged

_ITEMS = "lamp desk chair shelf mirror kettle rug clock vase stool".split()  # noqa: SIM905
_COLOURS = ("red", "blue", "green", "white")
_FALSE_EVERY = 10


class ProbeResult(Record):
    """The result of one probe."""

    name: str
    works: bool
    detail: str
    seconds: float
    usage: Usage | None


@dataclass(frozen=True)
class _Probe:
    name: str
    scorers: Mapping[str, Judged]
    attempt: Attempt
    assess: Callable[[Mapping[str, Score]], tuple[bool, str]]
    """Says whether the scores are the known right ones, and describes them."""


async def probe_judge(judge: Judge, timeout: float) -> list[ProbeResult]:
    """Send the probes that the judge can answer, with no retry, cache, batch or escalation.

    `timeout` stands in for an evaluation's.
    """
    judge, results = judge.alone(), []
    try:
        for probe in _probes(judge):
            result, is_down = await _run(probe, judge, timeout)
            results.append(result)
            if is_down:
                break
    finally:
        await judge.aclose()
    return results


async def _run(probe: _Probe, judge: Judge, timeout: float) -> tuple[ProbeResult, bool]:
    usages: list[Usage | None] = []
    is_down = False

    async def send(link: Judge, state: State, questions: Mapping[str, Question]) -> Answers:
        nonlocal is_down
        seconds = judge.seconds_for(len(questions), timeout)
        try:
            async with asyncio.timeout(seconds):
                answers = await link.answer(state, questions)
        except JudgeError as error:
            usages.append(error.usage)
            is_down = isinstance(error, JudgeDown)
            raise
        except TimeoutError:
            usages.append(link.estimate(state, questions))
            raise JudgeError(f"no reply in {seconds:g} s") from None
        except Exception as error:
            raise JudgeError(describe(error)) from None
        usages.append(answers.usage)
        return answers

    started = time.monotonic()
    scores = await grade(probe.scorers, probe.attempt, judge, send)
    errors = [score.explanation for score in scores.values() if score.status == "error"]
    works, detail = (False, errors[0]) if errors else probe.assess(scores)
    seconds = round(time.monotonic() - started, 2)
    result = ProbeResult(
        name=probe.name, works=works, detail=detail, seconds=seconds, usage=total(usages)
    )
    return result, is_down


def _probes(judge: Judge) -> Iterator[_Probe]:
    case = Case(input="What is the capital of France?", expected_output="Paris")
    answer = Attempt(case=case, output="The capital of France is Paris.")
    if "yes_no" in judge.kinds:
        # One of each, so that a judge that always says yes is found out.
        scorers = {"pass": ask("Does the output name Paris?"), "fail": ask("Is it about cooking?")}
        yield _Probe("a question", scorers, answer, _as_named)
    elif "correctness" in judge.kinds:
        yield _Probe("a question", {"pass": Correctness()}, answer, _as_named)
    if "faithfulness" in judge.kinds:
        yield _many_claims()


def _as_named(scores: Mapping[str, Score]) -> tuple[bool, str]:
    for right, score in scores.items():
        if score.status != right:
            return False, f"gave {score.status} where {right} is plainly right: {score.explanation}"
    return True, "answered rightly"


def _many_claims() -> _Probe:
    goods = [f"{colour} {item}" for item in _ITEMS for colour in _COLOURS]
    facts = [f"The {good} costs {20 + 3 * n} dollars." for n, good in enumerate(goods)]
    false = {
        n: f"The {goods[n]} costs {900 + n} dollars." for n in range(3, len(goods), _FALSE_EVERY)
    }
    output = " ".join(false.get(n, fact) for n, fact in enumerate(facts))
    case = Case(input="What do your goods cost?")

    def assess(scores: Mapping[str, Score]) -> tuple[bool, str]:
        claims = scores["claims"].claims or ()
        wrong = [n for n, one in enumerate(claims) if (one.verdict == "supported") == (n in false)]
        missed = len(false.keys() & wrong)
        detail = f"{len(claims) - len(wrong)} of {len(claims)} verdicts are right"
        if missed:
            detail += f"; it passed {count(missed, 'false claim')} of {len(false)}"
        return len(claims) == len(facts) and not missed and len(wrong) <= len(false), detail

    attempt = Attempt(case=case, output=output, context=facts)
    return _Probe(f"a {len(facts)}-claim answer", {"claims": Faithfulness()}, attempt, assess)
