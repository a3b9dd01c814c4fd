import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import ndcg_score

from evalflow import citation_count, marker_citations, mrr, ndcg, precision, recall
from tests.scorers.attempts import attempt, said


def test_markers():
    assert marker_citations(r"\[(\w+)\]|<(\w+)>")("a [2] b <x> [2]") == ["2", "x"]
    assert marker_citations(r"doc-\d")({"answer": "see doc-1"}) == ["doc-1"]
    assert marker_citations(r"doc-\d")(None) == []


@pytest.mark.parametrize("regex", [r"\[(\d+)\]", r"\[(\w+)\]", r"\[([^\]]+)\]"])
@pytest.mark.parametrize(
    ("output", "refs"),
    [
        ("Yes [1, 2].", ["1", "2"]),
        ("Yes [1;2][2,3].", ["1", "2", "3"]),
        ("Use `rows[0]`.", []),
        ("```\nrows[0]\n```\nSee [4].", ["4"]),
        ("<think>Maybe [1]</think>No.", []),
    ],
)
def test_lists_of_markers_and_code(regex, output, refs):
    assert marker_citations(regex)(output) == refs


def test_only_a_list_of_markers_is_split():
    loose = marker_citations(r"\[([^\]]+)\]")
    assert loose("[Smith, 2020] [a.pdf, p.4] [1-3]") == ["Smith, 2020", "a.pdf, p.4", "1-3"]
    assert loose("[faq.md, leave.md] [doc1, doc2]") == ["faq.md", "leave.md", "doc1", "doc2"]
    assert marker_citations(r"\[(\d+)\]")("[1–3, 7] [8, or so]") == ["1", "2", "3", "7"]
    assert marker_citations(r"\w+\.md")("See `faq.md`.") == ["faq.md"]


def test_an_id_that_became_a_float_is_the_same_ref():
    assert recall()(attempt(retrieved_refs=["7", "8.0"], relevant_refs=[7.0, 8])).passed
    assert recall()(attempt(retrieved_refs=["1.1"], relevant_refs=["1.10"])).missed


def test_citation_count():
    check = citation_count(min=2, skip_when=lambda attempt: attempt.case.expect_refusal)
    assert check(attempt(cited_refs=["a", "b"])).passed
    assert said(check(attempt(cited_refs=["a", "a"]))) == "fail: cites 1 source, needs 2"
    assert check(attempt(cited_refs=[], expect_refusal=True)).status == "skip"
    assert check(attempt()).status == "error"


def test_recall():
    found = attempt(retrieved_refs=["a", "x", 2], relevant_refs=["a", 2, "a"])
    assert recall()(found).passed
    score = recall(k=2)(found)
    assert (said(score), score.value) == (
        'fail: did not retrieve "2" in the top 2; got ["a","x"]',
        0.5,
    )
    assert recall(k=2, at_least=0.5)(found).passed


def test_recall_tells_nothing_retrieved_from_nothing_known():
    assert recall()(attempt(retrieved_refs=[], relevant_refs="a")).status == "fail"
    assert recall()(attempt(relevant_refs="a")).status == "error"
    assert recall()(attempt(retrieved_refs=["a"])).status == "skip"


@pytest.mark.parametrize(
    ("scorer", "value"),
    [
        (mrr(), 1 / 2),
        (mrr(k=1), 0),
        (precision(), 2 / 5),
        (precision(k=2), 1 / 2),
        (precision(k=8), 2 / 8),
    ],
)
def test_a_ranking_counts_a_repeated_ref_once(scorer, value):
    score = scorer(attempt(retrieved_refs=list("xaayb"), relevant_refs=list("abc")))
    assert (score.status, score.value) == ("fail", value)


@given(st.permutations(range(8)), st.integers(1, 7), st.integers(1, 8))
def test_ndcg_agrees_with_scikit_learn(ranking, relevant, k):
    ranked = attempt(retrieved_refs=list(map(str, ranking)), relevant_refs=list(range(relevant)))
    expected = ndcg_score([[ref < relevant for ref in ranking]], [range(8, 0, -1)], k=k)
    assert ndcg(k=k)(ranked).value == pytest.approx(expected)


@pytest.mark.parametrize("make", [mrr, ndcg, precision])
def test_a_ranking_scorer_needs_what_recall_needs(make):
    assert make()(attempt(retrieved_refs=["b", "a"], relevant_refs=["a", "b"])).passed
    assert make()(attempt(retrieved_refs=[], relevant_refs="a")).value == 0
    assert make()(attempt(relevant_refs="a")).status == "error"
    assert make()(attempt(retrieved_refs=["a"])).status == "skip"
    late = make(at_least=0.5)(attempt(retrieved_refs=["x", "a"], relevant_refs="a"))
    assert said(late) == 'pass: the relevant refs are ranked 2; got ["x","a"]'
