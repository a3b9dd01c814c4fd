import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalflow.judges.claims import claims_in


@pytest.mark.parametrize(
    ("output", "claims"),
    [
        ("It is red. it costs $3.50! Buy it", ["It is red.", "it costs $3.50!", "Buy it"]),
        ("- red\n* round\n• sweet\n1. cheap\n2) ripe", ["red", "round", "sweet", "cheap", "ripe"]),
        ("京都は古い。東京は大きい！", ["京都は古い。", "東京は大きい！"]),
        ("Dr. J. Smith, e.g. in the U.S. Army, is No. 1.", None),
        ("The answer is no. It closed.", ["The answer is no.", "It closed."]),
        ("It opened. [1] It closed.[2] Sad.", ["It opened. [1]", "It closed.[2]", "Sad."]),
        ("it was made in 1893 . i think so .", ["it was made in 1893 .", "i think so ."]),
        ("Based on the passages:\nIt is red.", ["It is red."]),
        (
            "## Refunds\n**Steps**\nKey points:\nYou will need:\n- a receipt",
            ["You will need:", "a receipt"],
        ),
        ("Sure! It is red. Hope this helps! Would you like more?", ["It is red."]),
        ("Red. Red.", ["Red."]),
        ("```python\nx = 1\n```", ["x = 1"]),
        (
            {"city": "Oslo", "facts": ["Cold. Old.", 7]},
            ["city: Oslo", "facts: Cold.", "facts: Old.", "facts: 7"],
        ),
    ],
)
def test_splitting(output, claims):
    assert claims_in(output) == (claims or [output])


@pytest.mark.parametrize(
    "output",
    [
        "I don’t know.",
        "Hello! How can I help you?",
        "I'm sorry, but I don't know the answer to that.",
        "Unable to answer based on given passages.",
        "Hi there, thanks for asking!",
        "---",
    ],
)
def test_these_claim_nothing(output):
    assert claims_in(output) == []


@pytest.mark.parametrize(
    "claim",
    [
        "Yes.",
        "No",
        "1968.",
        "42.",
        "-5 degrees",
        "#1 in sales",
        "I don't know, but it was built by Romans.",
        "Hello, your refund was sent.",
        "Based on the passages, it is red.",
        "Did you know that it was invented in Peru?",
        "It was invented in Peru, right?",
        "Would you like the 90% discount?",
        "Can I send the refund that was approved yesterday?",
        "Will Smith won it?",
        "**Paris**",
        "## Refunds take 30 days",
        "**Smoking cures cancer**",
        "Einstein invented three things:",
        "Thanks to Rome it has roads.",
    ],
)
def test_a_claim_in_disguise_is_kept(claim):
    expected = claim.removeprefix("## ")
    assert claims_in(f"{claim}\nIt is so.") == [expected, "It is so."]


@given(st.lists(st.sampled_from(["oak", "1887", ". ", "\n", "\n- ", ", ", "。", "Hi", "! "])))
def test_no_word_of_substance_is_lost(pieces):
    output = " ".join(pieces)
    kept = " ".join(claims_in(output))
    assert all(word in kept for word in ("oak", "1887") if word in output)


@pytest.mark.parametrize("piece", [" ", ".", "> ", "a.", "Dr. ", "hi ", "*", "？", "the answer "])
def test_long_repetitive_outputs_finish(piece):
    assert claims_in(piece * 30_000 + " oak")[-1].endswith("oak")
