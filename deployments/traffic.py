"""Scores a sample of yesterday's production traces. It needs no key.

    python -m deployments.traffic                     # once, on the example's traces
    TRACES='/var/otel/traces*.jsonl' python -m deployments.traffic --sample 200

`evalflow serve deployments/traffic.py --sample 200`, or prefect.yaml, runs it every night.
"""

import os
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from evalflow import LAST_GREEN, Attempt, Case, Evaluation, Score, load_traces, under

TRACES = os.environ.get("TRACES")
EXAMPLE = Path(__file__).with_name("traces.jsonl")


def yesterday() -> Sequence[Case]:
    if not TRACES:
        return load_traces(EXAMPLE)
    midnight = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    return load_traces(TRACES, since=midnight - timedelta(days=1), until=midnight)


def refunds_are_allowed(attempt: Attempt) -> Score:
    """Traffic has no expected outputs, so a scorer checks a rule that holds for any question."""
    if attempt.steps is None:
        return Score.error(attempt.why_no_steps or "the trace shows no steps")
    refundable = set()
    for step in attempt.steps:
        if step.name == "lookup" and not step.error and not step.output["gift_card"]:
            refundable.add(step.args["order"])
        if step.name == "refund" and (order := step.args["order"]) not in refundable:
            why = f"refunded {order}, which is a gift card or was not looked up"
            return Score(passed=False, explanation=why)
    return Score(passed=True)


def gives_an_answer(attempt: Attempt) -> Score:
    """The other scorers only forbid things, so an agent that does nothing would pass them."""
    reply = str(attempt.output).strip()
    if reply in ("", attempt.input) or "don't know" in reply.lower():
        return Score(passed=False, explanation="the reply is empty, an echo or an evasion")
    return Score(passed=True)


SCORERS = {"policy": refunds_are_allowed, "answers": gives_an_answer, "quick": under(10)}

evaluation = Evaluation(
    # The example has a history of its own, so that it is never taken for real traffic.
    name="traffic" if TRACES else "traffic-example",
    data=yesterday,
    scorers=SCORERS,
    # The threshold is a floor. Above it, a significant fall from the last green run is red too.
    threshold=0.8,
    compare=LAST_GREEN,
    # Some requests crash on any real day. More than this give no verdict.
    allow={scorer: {"error": "2%", "miss": "any"} for scorer in SCORERS},
)
traffic = evaluation.flow()

if __name__ == "__main__":
    evaluation.main()
