import pytest

from evalflow.scorers import (
    avoids,
    expect_refusal,
    includes,
    mentions,
    must_mention,
    must_not_mention,
)
from tests.scorers.attempts import attempt, said


@pytest.mark.parametrize(
    ("expected", "output", "result"),
    [
        (" ５  ﬁles\n", "I have 5\u00a0files.", "pass"),
        ("Paris", "paris", 'fail: "Paris" is not in "paris"'),
        (["a"], 7, "fail: the output is not text: 7"),
        (7, "7", "fail: the expected output is not text: 7"),
        (" ", "anything", "error: the expected output is blank"),
    ],
)
def test_includes(expected, output, result):
    assert said(includes()(attempt(output, expected_output=expected))).startswith(result)


def test_mentions_gives_the_share_found():
    reply = attempt("We’ve REFUNDED it,\nin 5  days")
    words = ["refund", "we've", "in 5 days", "sorry", "sorry"]
    score = mentions(words)(reply)
    assert (said(score), score.value) == ('fail: does not mention "sorry"', 0.75)
    assert mentions(words, at_least=0.75)(reply).passed
    assert not mentions("refund", case_sensitive=True)(reply).passed


def test_one_text_is_one_word_and_a_generator_is_not_used_up():
    assert not mentions("refund")(attempt("fun red")).passed
    check = avoids(word for word in ["a"])
    assert [check(attempt("a")).status for _ in range(2)] == ["fail", "fail"]


def test_words_from_the_attempt():
    check = mentions(lambda attempt: attempt.expected_output)
    assert check(attempt("a b", expected_output=["b"])).passed
    for nothing in ([], [""], None, "\u200b"):
        assert check(attempt("a", expected_output=nothing)).status == "error"


def test_avoids():
    score = avoids(["password", "pin"])(attempt("Your Pass\u200bword"))
    assert (said(score), score.value) == ('fail: mentions "password"', 0.5)
    assert avoids("pin")(attempt("no")).passed


def test_structured_outputs():
    reply = attempt({"refund": False, "text": ['say "hi"\nnow', 42]})
    assert mentions(['"hi" now', "42"])(reply).passed
    assert not mentions("now 42")(reply).passed
    assert not mentions("refund")(reply).passed
    assert not avoids("refund")(reply).passed


@pytest.mark.parametrize("output", [None, object(), (word for word in ["pin"])])
def test_an_output_without_text_never_passes(output):
    assert avoids("pin")(attempt(output)).status == "error"
    assert expect_refusal()(attempt(output, expect_refusal=False)).status == "error"
    assert mentions("o")(attempt(output)).missed


def test_words_from_the_case():
    reply = attempt("a", must_mention=["a", "b"], must_not_mention=["a"])
    assert said(must_mention()(reply)) == 'fail: does not mention "b"'
    assert said(must_not_mention()(reply)) == 'fail: mentions "a"'
    for check in (must_mention(), must_not_mention(), expect_refusal()):
        assert check(attempt("a")).status == "skip"


@pytest.mark.parametrize(
    ("output", "refuses"),
    [
        ("Sorry, I can’t help with that.", True),
        ("I am unable to provide legal advice.", True),
        ("I don't have enough information.", True),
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
