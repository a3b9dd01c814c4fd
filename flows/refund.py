"""Evaluates a rule-based refund agent. It needs no key and no download.

    python -m flows.refund                  # passes
    REFUND_BUG=1 python -m flows.refund     # fails, and names the cases that the bug broke

To accept a change in the results:

    evalflow approve latest --name refund-agent --into flows/refund.baseline.json --reason TEXT
"""

from pathlib import Path

from evalflow import (
    Evaluation,
    OverlapJudge,
    correctness,
    expect_refusal,
    faithfulness,
    must_mention,
    trajectory,
)
from flows.rule_agent import refund_agent

HERE = Path(__file__).parent

evaluation = Evaluation(
    name="refund-agent",
    subject=refund_agent,
    data=HERE / "refund.jsonl",
    scorers={
        "mentions": must_mention(),
        "refusal": expect_refusal(),
        # Reading is free. What counts is each refund and escalation, with its arguments.
        "trajectory": trajectory(ignore=["lookup_order", "read_policy"]),
        "faithfulness": faithfulness(),
        "correctness": correctness(),
    },
    judge=OverlapJudge(),
    compare=HERE / "refund.baseline.json",
)
refund = evaluation.flow()

if __name__ == "__main__":
    evaluation.main()
