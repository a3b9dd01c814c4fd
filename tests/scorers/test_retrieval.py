from evalflow.scorers import citation_count, marker_citations, recall
from tests.scorers.attempts import attempt, said


def test_markers():
    assert marker_citations(r"\[(\w+)\]|<(\w+)>")("a [2] b <x> [2]") == ["2", "x"]
    assert marker_citations(r"doc-\d")({"answer": "see doc-1"}) == ["doc-1"]
    assert marker_citations(r"doc-\d")(None) == []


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
