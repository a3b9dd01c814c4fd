from itertools import pairwise

import pytest

from evalflow import Passage
from evalflow.datasets.documents import in_even_order
from evalflow.studies.generate import checks
from evalflow.studies.generate.blanks import fill_in_the_blanks
from evalflow.studies.generate.checks import Draft, Duplicates, Index

TEXT = "Staff\xa0get **25 days** of paid\nleave a year, which isn’t carried over. "
TEXT += "年假共有二十五天，由经理批准。"
PASSAGE = Passage("leave.md", TEXT)
QUOTE, ASKED = "Staff get 25 days of paid leave a year.", "How much holiday do employees have?"


@pytest.mark.parametrize(
    ("question", "answer", "quote", "fault"),
    [
        (ASKED, "25 days", QUOTE, None),
        (ASKED, "Twenty-five days a year.", '"staff get **25 days** of paid leave"', None),
        ("What happens to unused leave?", "It isn't carried over", "isn't carried over", None),
        ("谁可以同意休假？", "经理", "由经理批准。", None),
        ("How much holiday does the document controller have?", "25 days", QUOTE, None),
        (ASKED, "30 days", "Staff get 30 days of paid leave a year.", "invented_quote"),
        (ASKED, "5 days", "5 days of paid leave", "invented_quote"),
        (ASKED, "25 days", "", "invented_quote"),
        (ASKED, "25 days", "...", "invented_quote"),
        (ASKED, "30 days of paid leave", QUOTE, "unsupported_answer"),
        (ASKED, "PWNED", QUOTE, "unsupported_answer"),
        (ASKED, "25 days", "Staff", "unsupported_answer"),
        ("Do employees have holidays?", "Yes", QUOTE, "unsupported_answer"),
        ("Is the leave 20 or 25 days?", "25 days", QUOTE, "gives_away_answer"),
        ("经理批准什么，是谁？", "经理", "由经理批准", "gives_away_answer"),
        ("According to the text, how long is leave?", "25 days", QUOTE, "needs_passage"),
        ("Which leave is in this passage?", "25 days", QUOTE, "needs_passage"),
        ("How much leave do they get?", "25 days", QUOTE, "needs_passage"),
        ("What is it?", "25 days", QUOTE, "needs_passage"),
        ("文中谁可以同意休假？", "经理", "由经理批准", "needs_passage"),
        ("", "", "", "nothing_to_ask"),
    ],
)
def test_what_is_thrown_away(question, answer, quote, fault):
    assert Draft(PASSAGE, question, answer, quote).fault() == fault


@pytest.mark.parametrize(
    ("question", "answer", "quote", "duplicate"),
    [
        ("The basic plan costs how much each month?", "nine", "another", True),
        ("How much does the basic plan really cost each month?", "$5", "another", True),
        ("What is the price of the cheapest tier?", "$5", "Basic is $5.", True),
        ("How much does the premium plan cost each month?", "$20", "another", False),
        ("What is the fee for a lost card?", "$5", "another", False),
    ],
)
def test_near_duplicates(question, answer, quote, duplicate):
    kept = Duplicates()
    kept.add(Draft(PASSAGE, "How much does the basic plan cost each month?", "$5", "Basic is $5."))
    assert kept.has(Draft(PASSAGE, question, answer, quote)) is duplicate


@pytest.mark.parametrize("size", [1, 7, 64, 100])
def test_any_first_few_passages_are_spread_evenly(size):
    passages = [Passage(f"{n:03}", f"{TEXT} {n}") for n in range(size)]
    order = in_even_order([*passages, Passage("copy", passages[0].text), Passage("z", "# Title")])
    assert sorted(order) == passages
    for few in range(1, size):
        places = sorted(int(each.document) for each in order[:few])
        assert max(b - a for a, b in pairwise([*places, size])) <= 2 * size / few + 1


def test_a_rare_word_finds_its_passage():
    others = [Passage("a", f"Paid leave rule {n}.") for n in range(9)]
    rare = Passage("b", "Sabbaticals last a year.")
    assert Index([*others, rare]).best("Is a sabbatical paid leave?", 1) == [rare]


def test_a_word_that_is_everywhere_still_counts_for_the_last_passage(monkeypatch):
    monkeypatch.setattr(checks, "_COMMON", 3)
    texts = ["Sabbaticals last a year.", *["Leave is paid."] * 9, "A sabbatical is paid."]
    passages = [Passage(str(at), text) for at, text in enumerate(texts)]
    best = Index(passages).best("Is a sabbatical paid?", len(passages))
    assert [each.document for each in best] == ["10", "0", "1", "2", "3"]


def test_questions_of_one_template_are_not_each_compared_with_all(monkeypatch):
    compared = []
    monkeypatch.setattr(checks, "_alike", lambda *answers: compared.append(answers))
    drafts = [Draft(PASSAGE, f"What does boxed item {n} cost in shops?", "$5") for n in range(400)]
    kept = Duplicates()
    assert all(map(kept.add, drafts))
    assert kept.has(drafts[0])
    assert 0 < len(compared) <= 50 * len(drafts)


def test_blanks_hide_a_number_or_a_word_in_any_script():
    drafts = fill_in_the_blanks([PASSAGE._replace(text=f"# Leave for all new staff\n{TEXT}")], 9)
    assert [(draft.question[:14], draft.answer) for draft in drafts] == [
        ("Staff get ____", "25"),
        ("____共有二十五天，由经理", "年假"),
    ]
