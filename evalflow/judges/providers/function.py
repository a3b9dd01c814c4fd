"""A judge made of the user's own function."""

import math
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

from evalflow.core.calls import call_user
from evalflow.core.errors import ConfigError, describe, is_transient
from evalflow.core.usage import Usage
from evalflow.core.values import Duration, as_text, preview
from evalflow.judges.base import Answer, Answers, Judge, JudgeError, Question, State, Thresholds


class FunctionJudge(Judge):
    """A judge made of your own function.

    Args:
        fn: Called as `fn(state, questions)`. It may be sync, async or a Prefect flow. It returns a
            dict with the keys of `questions`. Each value is the probability of a passing answer, a
            bool, `{option: probability}`, or a pair of one of those and a reason.
        cost: Dollars for each call.
        thresholds: The probabilities at which an answer passes or fails.
        timeout: The time limit of one call. By default, the evaluation's.
        concurrency: How many calls may be in flight at once.
        escalate: The judge to ask when this one is unsure.
        version: Any text, which you change whenever the judge changes. Without it, answers are
            not cached, since evalflow cannot see all that `fn` depends on.

    Example:
        ```python
        FunctionJudge(lambda state, questions: {"polite": "thank" in state["output"].lower()})
        ```
    """

    name = "function"
    reads_files = True
    takes_model = False

    def __init__(
        self,
        fn: Callable[[State, dict[str, Question]], Any],
        *,
        cost: float = 0.0,
        thresholds: Thresholds | None = None,
        timeout: Duration | None = None,
        concurrency: int = 4,
        escalate: Judge | None = None,
        version: str | int | None = None,
    ) -> None:
        if not callable(fn):
            raise ConfigError(f"FunctionJudge needs fn(state, questions), not {preview(fn)}.")
        if not isinstance(cost, int | float) or not 0 <= cost < math.inf:
            raise ConfigError(f"cost must be the dollars for one call, not {cost!r}.")
        super().__init__(
            model=getattr(fn, "__name__", type(fn).__name__),
            thresholds=thresholds,
            timeout=timeout,
            concurrency=concurrency,
            escalate=escalate,
            version=version,
        )
        self._fn = fn
        self._usage = Usage(cost=cost)

    @property
    def users_code(self) -> object:
        return [type(self), self._fn] if super().users_code else self._fn

    def estimate(self, state: State, questions: Mapping[str, Question]) -> Usage:
        return self._usage

    async def answer(self, state: State, questions: Mapping[str, Question]) -> Answers:
        try:
            # Copies, so that a function that edits them changes nothing for the next judge.
            returned = await call_user(self._fn, deepcopy(state), dict(questions))
        except Exception as error:
            if is_transient(error):
                raise
            raise JudgeError(f"the judge function raised {describe(error)}") from error
        try:
            return Answers(_read(returned, questions), self._usage)
        except JudgeError as error:
            raise JudgeError(str(error), raw=as_text(returned), usage=self._usage) from None


def _read(returned: object, questions: Mapping[str, Question]) -> dict[str, Answer]:
    if not isinstance(returned, Mapping):
        raise JudgeError(
            f"the judge function returned {preview(returned)}; return a dict with the keys of "
            f"`questions`: {preview(list(questions))}"
        )
    if missing := [key for key in questions if key not in returned]:
        raise JudgeError(f"the judge function gave no answer for {preview(missing)}")
    answers = {}
    for key, question in questions.items():
        match returned[key]:
            case (given, str(reason)):
                answers[key] = question.answer(given, reason)
            case given:
                answers[key] = question.answer(given)
    return answers
