"""An evaluation that a budget of a few dollars stops part-way."""

import time

from outside import fault, note

from evalflow import Evaluation, FunctionJudge, Reply, Step, Usage, calls, faithfulness, includes


def subject(order):
    if fault("crash", order):
        raise RuntimeError("The shop is closed.")
    if fault("slow", order):
        time.sleep(0.5)
    note("subject", order)
    return Reply(
        f"Order {order} is {'lost' if fault('wrong', order) else 'refunded'}.",
        steps=[Step(name="refund", args={"order": order}, output="ok")],
        context=[f"Order {order} is refunded."],
        usage=Usage(cost=1),
    )


def judge(state, questions):
    return dict.fromkeys(questions, 0.9)


evaluation = Evaluation(
    name="stopped by a release",
    subject=subject,
    data=[
        {"input": order, "expected_output": "refunded", "expected_steps": ["refund"], "tags": ["t"]}
        for order in ("a", "é", "c", "d", "e", "f")
    ],
    scorers={
        "says": includes(),
        "tools": calls(),
        "kind": "Kind?",
        "grounded": faithfulness(),
        "short": lambda attempt: len(attempt.output) < 50,
    },
    judge=FunctionJudge(judge, cost=0.01),
    allow={"says": {"miss": 1, "drop": 0}},
    concurrency=1,
    throttle=0.05,
    results_dir="results",
)
