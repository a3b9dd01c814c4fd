"""Evaluates a support agent by what its conversations leave in a database. It needs no key.

    python -m flows.support                  # passes
    SUPPORT_BUG=1 python -m flows.support    # the same replies, and it fails on the database
    evalflow audit flows.support             # no stand-in passes

With ANTHROPIC_API_KEY set, `--claude` swaps in Claude as the agent and as the customer. That has
not been tried against the hosted model.
"""

import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from evalflow import Case, ClaudeUser, Evaluation, calls, conversation, final_state
from flows.claude_agent import ClaudeAgent
from flows.shop import DatabaseShop
from flows.support_agent import SupportAgent, customer


def open_shop(case: Case) -> closing[DatabaseShop]:
    return closing(DatabaseShop(case.metadata["orders"]))


evaluation = Evaluation(
    name="support",
    data=Path(__file__).with_name("support.jsonl"),
    environment=open_shop,
    state=DatabaseShop.ledger,
    subject=conversation(lambda env: SupportAgent(env), user=customer),
    scorers={
        "outcome": final_state(),
        # Where the right outcome is no refund, an agent that does nothing leaves the right state.
        "looked it up": calls(["lookup_order"], extra=True),
    },
)
support = evaluation.flow()

with_claude = replace(
    evaluation,
    name="support-claude",
    subject=conversation(lambda env: ClaudeAgent(env, ask_first=True), user=ClaudeUser()),
    timeout="5m",
    budget=5,
)

if __name__ == "__main__":
    flags = [word for word in sys.argv[1:] if word != "--claude"]
    (with_claude if "--claude" in sys.argv else evaluation).main(flags)
