"""Evaluates a small retriever over a staff handbook. It needs no key and no download.

    python -m flows.rag

The golden set also runs with no evaluation file, on the scorers that its fields call for:

    evalflow run --subject flows/rag.py --golden flows/rag.golden.json --judge none
"""

from pathlib import Path

from evalflow import (
    Evaluation,
    OverlapJudge,
    by_category,
    citation_count,
    expect_refusal,
    faithfulness,
    marker_citations,
    must_mention,
    must_not_mention,
    recall,
)
from flows.retriever import answer as subject

evaluation = Evaluation(
    name="rag",
    subject=subject,
    data=Path(__file__).with_name("rag.golden.json"),
    scorers={
        "must_mention": must_mention(),
        "must_not_mention": must_not_mention(),
        "expect_refusal": expect_refusal(),
        "recall": recall(k=2),
        "citations": citation_count(min=1, skip_when=lambda attempt: attempt.case.expect_refusal),
        "faithfulness": faithfulness(),
    },
    judge=OverlapJudge(),
    citations=marker_citations(r"\[(\w+\.md)\]"),
    # Where the handbook has no answer, all that counts is saying so.
    pass_rule=by_category({"unanswerable": ["expect_refusal"]}),
    threshold=0.9,
)
rag = evaluation.flow()

if __name__ == "__main__":
    evaluation.main()
