"""`OverlapJudge`, and its base class for any judge that checks one statement at a time."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from evalflow.core.calls import call_user
from evalflow.core.fingerprint import digest
from evalflow.core.usage import Usage
from evalflow.core.values import Duration, as_text, preview
from evalflow.judges.base import Answer, Answers, Judge, Question, State, Thresholds
from evalflow.judges.claims import Statement, statements_in
from evalflow.judges.matching import Match, match_claims, match_expected

_RULES = 2
"""Raise this when the judges' rules change, so that cached answers are not used again."""
_ANSWERS_WEIGHED = 3
"""How many acceptable answers are weighed, closest in words first. More add false passes."""
_DOUBT = 0.01
"""Keeps probabilities off 0 and 1, so that calibration can set a threshold beyond any answer."""
_CERTAIN = 0.95
"""After an answer that is this likely, the others are not weighed."""


@dataclass(frozen=True)
class Support:
    """How a text bears on a claim or on an expected answer."""

    backed: float
    """The probability that the text says it."""
    opposed: float
    """If it does not, the probability that the text says otherwise."""
    reason: str


class PassageJudge(Judge):
    """Judges faithfulness and correctness by weighing one statement against one passage."""

    kinds = ("faithfulness", "correctness")
    reads_guidance = False

    @abstractmethod
    def weigh(self, matches: Sequence[Match], asked: str = "") -> list[Support]:
        """Say how far each passage backs its statement.

        Args:
            matches: Each statement, with the passage that is closest to it.
            asked: For correctness, the question that both texts answer.
        """

    def cache_key(self, state: State, question: Question) -> str:
        return digest([super().cache_key(state, question), _RULES])

    def estimate(self, state: State, questions: Mapping[str, Question]) -> Usage:
        return Usage(cost=0)

    async def answer(self, state: State, questions: Mapping[str, Question]) -> Answers:
        return Answers(await call_user(self._answer, state, questions), Usage(cost=0))

    def _answer(self, state: State, questions: Mapping[str, Question]) -> dict[str, Answer]:
        claims = [question.claim for question in questions.values() if question.claim is not None]
        findings = self._check_claims(state, claims) if claims else {}
        return {
            key: self._correctness(state, question)
            if question.claim is None
            else _faithfulness(*findings[question.claim], question)
            for key, question in questions.items()
        }

    def _check_claims(self, state: State, claims: Sequence[str]) -> dict[str, tuple[Support, str]]:
        """For each claim, how far the context supports it, and the sentences that show it."""
        # The output is split again, to tell each claim's own words from its heading.
        statements = {claim: Statement(claim, claim) for claim in claims}
        statements |= {statement.text: statement for statement in statements_in(state["output"])}
        matches = match_claims(state, statements.values())
        if matches:
            otherwise = Support(1, 0, "it states no fact")
        else:
            # A bare "Yes." does say something, which cannot be looked up, so it must not pass.
            undecided = (self.default_thresholds.yes + self.default_thresholds.no) / 2
            otherwise = Support(undecided, 0, "it states nothing that this judge can look up")
        asked = {claim: matches[claim] for claim in claims if claim in matches}
        weighed = zip(asked.items(), self.weigh([*asked.values()]), strict=True)
        findings = {claim: (support, match.quote) for (claim, match), support in weighed}
        return {claim: findings.get(claim, (otherwise, "")) for claim in claims}

    def _correctness(self, state: State, question: Question) -> Answer:
        acceptable = sorted(
            match_expected(state), key=lambda parts: -min(part.share for part in parts)
        )
        # Any one answer will do, but every statement of it is needed.
        weakest = []
        for parts in acceptable[:_ANSWERS_WEIGHED]:
            weighed = zip(self.weigh(parts, as_text(state["input"])), parts, strict=True)
            weakest.append(min(weighed, key=lambda pair: pair[0].backed))
            if weakest[-1][0].backed >= _CERTAIN:
                break
        finding, match = max(weakest, key=lambda pair: pair[0].backed)
        partial = (1 - finding.backed) * (1 - finding.opposed) * match.share
        return question.answer(
            {"correct": finding.backed, "partial": partial},
            f"expected {preview(match.wanted.text, 200)}; {finding.reason}",
        )


def _faithfulness(finding: Support, quote: str, question: Question) -> Answer:
    contradicted = (1 - finding.backed) * finding.opposed
    return question.answer(
        {"supported": finding.backed, "contradicted": contradicted}, finding.reason, quote
    )


class OverlapJudge(PassageJudge):
    """Judges faithfulness and correctness by the share of words found.

    It needs no key and no model. A number, date, id or "not" that differs outweighs the other
    words. It knows no synonyms.

    Args:
        thresholds: The probabilities at which it passes and fails. Between them it is unsure.
        timeout: The time allowed for one attempt's questions. By default, the evaluation's.
        concurrency: How many attempts it judges at once.
        escalate: A judge to ask when this one is unsure.
    """

    name = flag = "overlap"
    takes_model = False
    default_thresholds = Thresholds(yes=0.7, no=0.4)

    def __init__(
        self,
        *,
        thresholds: Thresholds | None = None,
        timeout: Duration | None = None,
        concurrency: int = 4,
        escalate: Judge | None = None,
    ) -> None:
        super().__init__(
            thresholds=thresholds, timeout=timeout, concurrency=concurrency, escalate=escalate
        )

    def weigh(self, matches: Sequence[Match], asked: str = "") -> list[Support]:
        return [
            Support(
                backed=min(max(_backed(match), _DOUBT), 1 - _DOUBT),
                opposed=float(match.clashes),
                reason=match.reason,
            )
            for match in matches
        ]


def _backed(match: Match) -> float:
    return match.share * match.figure_factor * match.negation_factor
