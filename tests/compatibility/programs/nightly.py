"""An evaluation with a history. Misses are allowed, so only a drop makes it red."""

from outside import fault

from evalflow import (
    LAST_GREEN,
    Allow,
    Evaluation,
    FunctionJudge,
    Reply,
    Step,
    Usage,
    marker_citations,
    matches,
)


def subject(order):
    return Reply(
        "Lost [faq]" if fault("wrong", order) else "Refunded [faq]",
        steps=[Step(name="refund", args={"order": order}, output="ok", seconds=0.1)],
        context=["Orders are refunded."],
        retrieved_refs=["faq"],
        usage=Usage(input_tokens=10, output_tokens=2, cost=0.01),
    )


def judge(state, questions):
    return dict.fromkeys(questions, (0.9, "It is."))


expected = {"expected_output": "Refunded [faq]"}
evaluation = Evaluation(
    name="nightly of a release",
    subject=subject,
    data=[
        {"input": "a", "category": "billing", "tags": ["new"], "must": ["kind"], **expected},
        {"input": "b", "expected_steps": ["refund"], "relevant_refs": ["faq"], **expected},
        {"input": "c", **expected},
    ],
    scorers={"exact": matches(), "kind": "Kind?"},
    judge=FunctionJudge(judge, cost=0.01),
    citations=marker_citations(r"\[(\w+)\]"),
    allow={"exact": Allow(miss=2, drop=0)},
    compare=LAST_GREEN,
    about={"model": "none"},
    results_dir="results",
)
