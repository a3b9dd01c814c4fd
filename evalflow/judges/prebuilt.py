"""The four prebuilt judges, as scorers: faithfulness, relevancy, correctness and trajectory."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

from evalflow.core.attempt import Attempt
from evalflow.core.case import Case
from evalflow.core.score import Claim, Score
from evalflow.core.text import Searchable, normalized, without_reasoning
from evalflow.core.values import as_text, count, preview, shorten, to_jsonable
from evalflow.judges.base import Question, check_share
from evalflow.judges.claims import claims_in, statements_in
from evalflow.judges.prebuilt_rubrics import (
    CORRECTNESS,
    FAITHFULNESS,
    RELEVANCY,
    TRAJECTORY,
    Rubric,
)
from evalflow.judges.scorer import Decision, Judged, deciding
from evalflow.scorers import Check
from evalflow.scorers.steps import calls

MOST_CLAIMS = 200

_CLAIMS_NAMED = 10
_LONGEST_CLAIM = 200
_GAP = re.compile(r"\[?(?:…|\.\.\.)\]?")
_EMPTY = "the output is empty"


@dataclass(frozen=True, kw_only=True)
class Graded(Judged):
    """The base of the prebuilt judges: a scorer whose answers have values in a rubric."""

    at_least: float = 1.0
    """The least value that passes."""

    rubric: ClassVar[Rubric]

    def __post_init__(self) -> None:
        super().__post_init__()
        check_share("at_least", self.at_least)

    @property
    def question(self) -> Question:
        return self.rubric.question(self.at_least)

    def value(self, verdict: Decision) -> float:
        return self.rubric.credit(verdict.option)


@dataclass(frozen=True, kw_only=True)
class Faithfulness(Graded):
    """The share of the output's claims that the context supports."""

    skip_without_context: bool = False

    subflow = "faithfulness"
    sees = ("input", "output", "context")
    rubric = FAITHFULNESS

    @property
    def needs(self) -> tuple[str, ...]:
        return () if self.skip_without_context else ("context",)

    def questions(self, attempt: Attempt) -> list[Question] | Score:
        if not any(text.strip() for text in attempt.context or ()):
            if self.skip_without_context:
                return _without_context(attempt)
            return Score.error(
                "there is no context to check the output against; give the case a `context`, or "
                "return Reply(output, context=[...]) from the subject"
            )
        if _is_empty(attempt.output):
            return Score(passed=False, explanation=_EMPTY)
        claims = claims_in(attempt.output)
        if not claims:
            return Score.skip("the output makes no claim")
        if len(claims) > MOST_CLAIMS:
            return Score.error(
                f"the output makes {len(claims):,} claims, and at most {MOST_CLAIMS} are judged "
                "at once; evaluate it in parts"
            )
        question = self.question
        return [replace(question, claim=claim) for claim in claims]

    def sum_up(self, verdicts: Sequence[Decision]) -> Score:
        ranked = sorted(verdicts, key=lambda verdict: verdict.rank)
        decides = deciding(verdicts, self.at_least)
        missed = [verdict for verdict in reversed(ranked) if verdict.status != "pass"]
        supported = len(ranked) - len(missed)
        lines = [f"{supported} of {count(len(ranked), 'claim')} supported"]
        lines += map(_about_claim, missed[:_CLAIMS_NAMED] or [decides])
        if len(missed) > _CLAIMS_NAMED:
            lines.append(f"and {len(missed) - _CLAIMS_NAMED} more")
        return Score(
            status=decides.status,
            value=supported / len(ranked),
            explanation="; ".join(lines),
            claims=_claim_records(verdicts),
            **decides.details() | {"escalated": any(one.escalated for one in verdicts)},
        )


@dataclass(frozen=True, kw_only=True)
class Relevancy(Graded):
    """How fully the output addresses the input: irrelevant (0), partial (0.5) or full (1)."""

    subflow = "relevancy"
    sees = ("input", "output")
    rubric = RELEVANCY

    def questions(self, attempt: Attempt) -> list[Question] | Score:
        if _is_blank(attempt.output):
            return Score(passed=False, explanation=_EMPTY)
        if normalized(as_text(attempt.output)) == normalized(as_text(attempt.input)):
            return Score(passed=False, explanation="the output only repeats the input")
        return [self.question]


@dataclass(frozen=True, kw_only=True)
class Correctness(Graded):
    """Agreement with `expected_output`: incorrect (0), partial (0.5), correct (1)."""

    subflow = "correctness"
    needs = ("expected_output",)
    sees = ("input", "output", "expected_output")
    rubric = CORRECTNESS

    def questions(self, attempt: Attempt) -> list[Question] | Score:
        expected = attempt.expected_output
        if all(map(_is_blank, expected if isinstance(expected, list | tuple) else [expected])):
            return Score.error(
                "the case has no expected_output to judge against; give it one, or put this "
                "scorer in its `skip`"
            )
        if _is_blank(attempt.output):
            return Score(passed=False, explanation=_EMPTY)
        return [self.question]


@dataclass(frozen=True, kw_only=True)
class Trajectory(Graded):
    """Compares the steps with `expected_steps` as `calls` does, or else has them judged."""

    expected: Any = None
    ordered: bool = False
    extra: bool = False
    ignore: Sequence[str] = ()
    args: Literal["exact", "subset", "ignore"] = "exact"

    subflow = "trajectory"
    sees = ("input", "steps", "output")
    rubric = TRAJECTORY

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("expected", "ignore"):  # an iterator would be spent on the first attempt
            if isinstance(given := getattr(self, name), Iterator):
                object.__setattr__(self, name, list(given))
        self._calls()  # raises ConfigError for bad options

    def _calls(self) -> Check:
        return calls(self.expected, self.ordered, self.extra, self.ignore, self.args)

    def needs_judge(self, case: Case) -> bool:
        return self.expected is None and not case.has("expected_steps")

    def questions(self, attempt: Attempt) -> list[Question] | Score:
        if self.needs_judge(attempt.case):
            if attempt.steps is None:
                return Score.error(
                    "the subject's steps were not observed; mark its tools with @traced, or "
                    "return Reply(output, steps=[...])"
                )
            return [self.question]
        score = self._calls()(attempt)
        if score.status == "fail" and self.at_least <= (score.value or 0) < 1:
            return score.model_copy(update={"status": "pass"})
        return score


def _about_claim(verdict: Decision) -> str:
    label = {"pass": "the least certain", "unsure": "unsure"}.get(verdict.status, verdict.option)
    reason = f" ({shorten(verdict.answer.reason, 300)})" if verdict.answer.reason else ""
    claim = verdict.question.claim or ""
    if len(claim) > _LONGEST_CLAIM:  # long headings must not push out the claim's own words
        claim = f"{claim[:50].rsplit(' ', 1)[0]} … {claim[50 - _LONGEST_CLAIM :].split(' ', 1)[-1]}"
    return f"{label}: {preview(claim, 2 * _LONGEST_CLAIM)}{reason}"


def _is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not without_reasoning(value).strip())


def _is_empty(value: object) -> bool:
    """Whether a text, or every text in a structure, has no letter or digit."""
    plain = to_jsonable(value)
    if isinstance(plain, dict | list):
        return all(map(_is_empty, plain.values() if isinstance(plain, dict) else plain))
    return plain is None or not any(map(str.isalnum, without_reasoning(str(plain))))


def _without_context(attempt: Attempt) -> Score:
    """Skip a subject that reports no context. Fail one that retrieved nothing, yet makes claims."""
    if attempt.context is None or attempt.case.expect_refusal or not claims_in(attempt.output):
        return Score.skip("there is no context")
    return Score(passed=False, explanation="the context is empty, so nothing supports the output")


def _claim_records(decisions: Sequence[Decision]) -> list[Claim]:
    """Return a record for each decision on one output's claims, in the same order."""
    state = decisions[0].state
    output = state.get("output")
    written = {statement.text: statement.written for statement in statements_in(output)}
    context = [Searchable(text, whole_words=True) for text in state.get("context", ())]
    claims = []
    for decision in decisions:
        text = decision.question.claim or ""
        quote = "" if decision.option == "unverifiable" else decision.answer.quote
        claims.append(
            Claim(
                text=text,
                verdict="unsure" if decision.status == "unsure" else decision.option,
                reason=decision.answer.reason,
                passage=_passage(quote, context),
                written=_as_written(written.get(text), output),
            )
        )
    return claims


def _passage(quote: str, context: Sequence[Searchable]) -> str | None:
    """The quote, if all of it is in the context. A model may invent or reword one."""
    parts = [part.strip(' \n"“”') for part in _GAP.split(quote)]
    parts = [part for part in parts if any(map(str.isalnum, part))]
    # A model often ends its quote with a full stop where the sentence goes on.
    if all(any(text.has(part.removesuffix(".")) for text in context) for part in parts):
        return " … ".join(parts) or None
    return None


def _as_written(words: str | None, output: object) -> str | None:
    """A sentence that was wrapped over lines, with its line breaks back in place."""
    if words is None or not isinstance(output, str) or words in output:
        return words
    found = re.search(r"[\s>]+".join(map(re.escape, words.split())), output)
    return found[0] if found else None
