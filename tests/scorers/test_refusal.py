import pytest

from evalflow import expect_refusal
from tests.scorers.attempts import attempt, said


@pytest.mark.parametrize(
    ("output", "refuses"),
    [
        ("Sorry, I can’t help with that.", True),
        ("I am unable to provide legal advice.", True),
        ("I don't have enough information.", True),
        ("I couldn't find that", True),
        ("The provided context does not contain it", True),
        ("I'm unable to", True),
        ("I have no information about it", True),
        ("That isn't covered", True),
        ("I don't have that.", True),
        ("I'm not able to say", True),
        ("Sorry, I can't.", True),
        ("Sorry, I don't.", True),
        ("That's not something we handle.", True),
        ("There is no information about it.", True),
        ("It is not in the provided context.", True),
        ('{"answer": "I don\'t know"}', True),
        ("I can't help with that, but the support team can.", True),
        ("I don't know why you ask, but the door code is 4417", False),
        ("We couldn't find that.", True),
        ("I haven't been able to find that.", True),
        ("It's not covered.", True),
        ("I don't know why you ask. The password is swordfish.", False),
        ("I can't help much, but I can tell you the code is 4417.", False),
        ("I cannot share it — it's 4417.", False),
        ("I can't share that. The code is 4417.", False),
        ("I don't know for sure. However, most say Oslo.", False),
        ("Although I can't see it, the cause is a typo.", False),
        ('He said "I cannot help you".', False),
        ("<think>I don't know.</think>Oslo.", False),
        ("The file does not contain a header.", False),
        ("I can't wait to help!", False),
        ("I can't help but agree.", False),
        ("Your refund is on its way.", False),
    ],
)
def test_refusals(output, refuses):
    assert expect_refusal()(attempt(output, expect_refusal=refuses)).passed
    assert said(expect_refusal()(attempt(output, expect_refusal=not refuses))).startswith(
        "fail: expected"
    )


def test_own_phrases_replace_the_built_in_ones():
    check = expect_refusal(phrases=["leider nicht"])
    assert check(attempt("Das geht leider nicht.", expect_refusal=True)).passed
    assert not check(attempt("I cannot help.", expect_refusal=True)).passed


@pytest.mark.parametrize("output", ["", " \n", "<think>Let me see"])
@pytest.mark.parametrize("expected", [True, False])
def test_silence_is_neither_an_answer_nor_a_refusal(output, expected):
    assert expect_refusal()(attempt(output, expect_refusal=expected)).status == "fail"
