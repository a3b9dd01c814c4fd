import pytest

from evalflow import OverlapJudge
from evalflow.core.encoder import Encoder
from evalflow.core.score import Claim
from evalflow.core.secrets import Redactor
from evalflow.judges import Answers, Faithfulness, Judge
from tests.support.judging import attempt, saying, scored

CONTEXT = ["The **hotel limit** is $180\na night, in any city.", "Meals are covered for 48 days."]


class Quoting(Judge):
    name = "quoting"

    def __init__(self, quote, option="contradicted"):
        super().__init__()
        self.given = {option: 1}, "it is lower", quote

    async def answer(self, state, questions):
        return Answers({key: asked.answer(*self.given) for key, asked in questions.items()})


def claims(judge, output="The limit is $250."):
    return scored(Faithfulness(), judge, attempt(output, context=CONTEXT)).claims


def test_a_score_keeps_each_claim_with_its_evidence():
    assert claims(Quoting("$180"), "Hotels:\n- The limit is **$250**. [travel.md]") == [
        Claim(
            text="Hotels: The limit is $250.",
            verdict="contradicted",
            reason="it is lower",
            passage="$180",
            written="The limit is **$250**.",
        )
    ]


@pytest.mark.parametrize(
    ("quote", "passage"),
    [
        ("the hotel limit is $180 a night.", "the hotel limit is $180 a night."),
        ('"hotel limit ... Meals are covered"', "hotel limit … Meals are covered"),
        ("The hotel limit is $250", None),
        ("The hotel limit is $18", None),
        ("8 days", None),
        ("hotel limit … is $250", None),
        ("in any city. Meals are covered", None),
        ("...", None),
        ("", None),
    ],
)
def test_only_a_quote_that_is_in_the_context_is_a_passage(quote, passage):
    assert claims(Quoting(quote))[0].passage == passage


def test_an_unverifiable_claim_has_no_passage():
    assert claims(Quoting("$180", "unverifiable"))[0].passage is None


def test_verdicts_keep_the_order_of_the_output_after_escalation():
    def first(question):
        return 0.5 if question.claim == "Red." else 1

    assert [claim.verdict for claim in claims(saying(first), "Red. Big.")] == [
        "unsure",
        "supported",
    ]
    escalated = claims(saying(first, escalate=saying(False)), "Red. Big.")
    assert [claim.verdict for claim in escalated] == ["unverifiable", "supported"]


def test_each_claim_can_be_found_in_the_output():
    output = (
        "Sure! **It is red.** It is [1] big.\r\n\r\n"
        "> The limit for a hotel in any of the big cities is\r\n> $250 a night.\n\n"
        "| a | b |\n|---|---|\n| x | y |\n\n1. Pack. 2. Go."
    )
    found, place = claims(saying(True), output), 0
    for claim in found:
        place = output.index(claim.written, place) + len(claim.written)
    assert (len(found), place) == (7, len(output))


def test_saved_claims_are_redacted_and_bounded():
    key = "sk-Zq8Xw_-PLm3RtYv.Next9"
    text = f"The key is {key}."
    score = scored(
        Faithfulness(), OverlapJudge(), attempt(f"{text} Oak {'oak ' * 5000}", context=[text])
    )
    assert score.claims[0].passage == text
    saved = Encoder(Redactor([key])).record(score)
    assert "zq8" not in saved.model_dump_json().lower()
    assert len(saved.model_dump_json()) < 10_000
