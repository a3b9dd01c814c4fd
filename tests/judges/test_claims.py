import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalflow.core.file import File
from evalflow.judges.claims import claims_in

WRAPPED = "The limit for a hotel in any of the big cities is"


@pytest.mark.parametrize(
    ("output", "claims"),
    [
        ("It is red. it costs $3.50! Buy it", ["It is red.", "it costs $3.50!", "Buy it"]),
        ("- red\n* round\n• sweet\n1. cheap\n2) ripe", ["red", "round", "sweet", "cheap", "ripe"]),
        ("京都は古い。東京は大きい！", ["京都は古い。", "東京は大きい！"]),
        ("Dr. J. Smith, e.g. in the U.S. Army, is No. 1.", None),
        ("The answer is no. It closed.", ["The answer is no.", "It closed."]),
        ('"It is red. It is big."', ['"It is red.', 'It is big."']),
        ('He asked "why?" and left.', None),
        ("is it so ? it is red ! it is big", ["it is red !", "it is big"]),
        ("**It is red.** It is _big_.", ["It is red.", "It is big."]),
        ("Call `a.B. __init__` now.", ["Call a.B. __init__ now."]),
        ("<ul><li>Red</li><li>Big</li></ul>", ["Red", "Big"]),
        ("<think>It is blue.</think>It is red.", ["It is red."]),
        (f"{WRAPPED}\n$250 a night.", [f"{WRAPPED} $250 a night."]),
        ("it was made in 1893 . i think so .", ["it was made in 1893 .", "i think so ."]),
        ("Based on the passages:\nIt is red.", ["It is red."]),
        (
            "## Refunds\n**Steps**\nYou will need:\n- a receipt",
            ["Refunds: You will need:", "Refunds: You will need: a receipt"],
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
        "I couldn't find that in the documents.",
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
        "Of course not.",
        "Feel free to bring your dog.",
        "Let me know if you want the 90% discount.",
        "[Note]: Free",
        "``` Refunds take 90 days",
    ],
)
def test_a_claim_in_disguise_is_kept(claim):
    assert claims_in(f"{claim}\nIt is so.")[0] == claim.removeprefix("## ").strip("*` ")


@pytest.mark.parametrize(
    "courtesy",
    [
        "Certainly!",
        "Of course, happy to help.",
        "That's a great question!",
        "Feel free to ask.",
        "Please don’t hesitate to reach out if you need anything else!",
        "**I hope this answers your question** 😊",
        "Is there anything else I can help you with?",
    ],
)
def test_a_courtesy_beside_a_claim_is_left_out(courtesy):
    assert claims_in(f"{courtesy}\nIt is red. {courtesy}") == ["It is red."]


def test_assent_with_nothing_else_is_an_answer():
    assert claims_in("Absolutely! Feel free to ask.") == ["Absolutely!"]


@pytest.mark.parametrize(
    "output",
    [
        "Basic plan:\n- Includes phone support\n\nPro plan:\n- Includes phone support",
        "Basic plan:\n- Includes phone support\nPro plan: [1]\n- Includes phone support",
        "Basic plan:\nIncludes phone support\nPro plan:\nIncludes phone support",
        "Basic plan:\n• Includes phone support\nPro plan:\n• Includes phone support",
        "## Basic plan\nIncludes phone support\n## Pro plan\nIncludes phone support",
        "**Basic plan**\n\nIncludes phone support\n\n**Pro plan**\n\nIncludes phone support",
        "- Basic plan:\n  - Includes phone support\n- Pro plan:\n  - Includes phone support",
        "1. **Basic plan:**\n- Includes phone support\n2. **Pro plan:**\n- Includes phone support",
        {"Basic plan": ["Includes phone support"], "Pro plan": ["Includes phone support"]},
    ],
)
def test_a_claim_carries_its_heading(output):
    assert claims_in(output) == [f"{of} plan: Includes phone support" for of in ("Basic", "Pro")]


@pytest.mark.parametrize(
    ("output", "last"),
    [
        ("Pro plan:\n- Phone\n\nBills are monthly.", "Bills are monthly."),
        ("Pro plan:\n\nPhone.\n\nBills are monthly.", "Bills are monthly."),
        ("1. Mix:\n   - flour\n2. Bake", "Bake"),
        ("# Plans\n## Basic\nEmail\n## Pro\nPhone", "Plans: Pro: Phone"),
        ("- Basic\n  - Email\n- Pro\n  - Phone", "Pro: Phone"),
        ("Basic: Costs $5. Has email.\nPro: Costs $9. Has email.", "Pro: Has email."),
        ("Hotel A\nHas a pool.\n\nHotel B\nHas a pool.", "Hotel B: Has a pool."),
        ("**Is it cheap?**\nYes.\n**Is it near?**\nYes.", "Is it near?: Yes."),
        ("A costs $5. It has email. B costs $9. It has email.", "B costs $9: It has email."),
    ],
)
def test_how_far_a_heading_reaches(output, last):
    assert claims_in(output)[-1] == last


@pytest.mark.parametrize(
    "output",
    [
        "| plan | phone |\n|---|---|\n| Basic | yes |\n| **Pro** | yes [1] |",
        [{"plan": "Basic", "phone": "yes"}, {"plan": "Pro", "phone": "yes"}],
        '[{"plan": "Basic", "phone": "yes"}, {"plan": "Pro", "phone": "yes"}]',
        '```json\n[{"plan": "Basic", "phone": "yes"}, {"plan": "Pro", "phone": "yes"}]\n```',
    ],
)
def test_a_value_carries_its_record(output):
    assert claims_in(output) == ["plan: Basic", "Basic: phone: yes", "plan: Pro", "Pro: phone: yes"]


def test_a_record_is_named_by_as_many_fields_as_tell_it_apart():
    rows = [{"price": 5, "name": "Basic", "region": region} for region in ("EU", "US")]
    assert {"Basic, EU: price: 5", "Basic, US: price: 5"} <= {*claims_in(rows)}


def test_a_cell_beyond_the_header_is_not_lost():
    assert "oak" in claims_in("| a | b |\n|---|---|\n| 1 | 2 | oak |")[-1]


def test_a_file_is_one_claim(tmp_path):
    (path := tmp_path / "a.pdf").write_bytes(b"%PDF-1.4")
    assert len(claims_in(File(path))) == 1


@pytest.mark.parametrize(
    "output",
    [
        "1. Pack. 2. Go.",
        "**1. Pack.**\n\n**2. Go.**",
        "**1.** Pack.\n**2.** Go.",
        "1. Pack.\n1. Go.",
        "1.Pack.\n2.Go.",
        "i. Pack.\nii. Go.",
        "7. Pack.\n\n8. Go.",
        "Steps: 1) Pack. 2) Go.",
        "Step 1: Pack.\nStep 2: Go.",
    ],
)
def test_list_numbers_are_not_claims(output):
    assert [claim.rsplit(": ")[-1] for claim in claims_in(output)] == ["Pack.", "Go."]


@pytest.mark.parametrize(
    ("output", "first"),
    [
        ("42. It is a small hotel.", "42."),
        ("**17.** It is a small hotel.", "17."),
        ("1968. It was cold.\n1. Pack.\n2. Go.", "1968."),
        ("Adults: 1. Children: 2. Good.", "Adults: 1."),
        ("1. Turn the dial to 2. Wait.", "Turn the dial to 2."),
    ],
)
def test_a_number_that_counts_no_list_is_a_claim(output, first):
    assert claims_in(output)[0] == first


@given(st.lists(st.sampled_from(["oak", "1887", ". ", "\n", "\n- ", ", ", "。", "Hi", "! "])))
def test_no_word_of_substance_is_lost(pieces):
    output = " ".join(pieces)
    kept = " ".join(claims_in(output))
    assert all(word in kept for word in ("oak", "1887") if word in output)


@pytest.mark.parametrize(
    "piece", [" ", ".", "> ", "a.", "Dr. ", "hi ", "*", "？", "the answer ", "[", "`"]
)
def test_long_repetitive_outputs_finish(piece):
    assert claims_in(piece * 10_000 + " oak")[-1].endswith("oak")


@pytest.mark.parametrize(
    "citation", ["【a.md】", "<a.md>", "{doc1}", "[[a]]", "[a.ipynb]", "— a.md"]
)
def test_other_forms_of_citation_are_not_claims(citation):
    assert claims_in(f"Hi Sam! It is $250. {citation}") == ["It is $250."]


def test_a_word_in_brackets_stays_with_its_sentence():
    assert claims_in("It is $250. [travel]") == ["It is $250. [travel]"]


def test_each_of_several_labels_covers_the_paragraphs_up_to_the_next():
    output = "Basic plan:\n\nCosts $5.\n\nHas support.\n\nPro plan:\n\nCosts $9.\n\nHas support."
    assert claims_in(output)[1::2] == ["Basic plan: Has support.", "Pro plan: Has support."]


def test_a_number_in_parentheses_is_dropped_only_from_a_list():
    assert claims_in("(1) Pack. (2) Go.") == ["Pack.", "Go."]
    assert claims_in("(42) It is small.") == ["(42) It is small."]
