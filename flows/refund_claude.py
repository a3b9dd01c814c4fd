"""Evaluates a refund agent built on Claude, with Claude as the judge.

    export ANTHROPIC_API_KEY=...
    evalflow doctor
    python -m flows.refund_claude --limit 3
    python -m flows.refund_claude --batch    # judging costs half as much, and takes longer

The tools and cases are those of refund.py. The limits are a starting point: they have not been
tried against the hosted model.
"""

from pathlib import Path

from evalflow import (
    LAST_GREEN,
    Allow,
    ClaudeJudge,
    Evaluation,
    correctness,
    faithfulness,
    load_cases,
    relevancy,
    trajectory,
)
from flows.claude_agent import claude_agent

# relevancy() fails a refusal, which is the right reply to an off-topic request.
cases = [
    case.model_copy(update={"skip": ["relevancy"]}) if case.expect_refusal else case
    for case in load_cases(Path(__file__).with_name("refund.jsonl"))
]

evaluation = Evaluation(
    name="refund-claude",
    subject=claude_agent,
    data=cases,
    scorers={
        "ready": "Is this reply polite, clear and ready to send to the customer?",
        # Every case has expected_steps, so this one compares calls. Without them it asks the judge.
        "trajectory": trajectory(ignore=["lookup_order", "read_policy"]),
        "faithfulness": faithfulness(),
        "relevancy": relevancy(at_least=0.5),
        "correctness": correctness(),
    },
    judge=ClaudeJudge(),
    # Allow an occasional badly worded reply. Every other scorer must always pass.
    allow={"ready": Allow(miss=2, drop=1)},
    compare=LAST_GREEN,
    timeout="2m",
    budget=5,
)
refund_claude = evaluation.flow()

if __name__ == "__main__":
    evaluation.main()
