"""A conversation over an environment, with variants. Its judge also passes the rude answers."""

from contextlib import contextmanager

from outside import note

from evalflow import (
    Evaluation,
    FunctionJudge,
    Reply,
    Step,
    Stop,
    Usage,
    conversation,
    final_state,
)


@contextmanager
def refunds(case):
    yield []


class Agent:
    def __init__(self, env):
        self.refunds = env

    def send(self, order):
        note("subject works", order)
        self.refunds.append(order)
        return Reply(
            f"Order {order} is refunded{', you fool' if order in 'ab' else ''}.",
            steps=[Step(name="refund", args={"order": order}, output="ok")],
            context=["Orders are refunded."],
            usage=Usage(input_tokens=10, output_tokens=2, cost=1),
        )


class Idle(Agent):
    def send(self, order):
        note("subject idles", order)
        return Reply(f"Order {order} can wait.", steps=[], usage=Usage(cost=1))


def customer(case, turns):
    return Stop(case.input)


def judge(state, questions):
    note("judge", repr(state["output"]))
    return dict.fromkeys(questions, (0.9, "It is."))


evaluation = Evaluation(
    name="support",
    data=[{"input": order, "expected_state": [order]} for order in "abcdefgh"],
    environment=refunds,
    state=list,
    subject=conversation(Agent, user=customer),
    scorers={"outcome": final_state(), "polite": "Is it polite?"},
    judge=FunctionJudge(judge, version="1"),
    concurrency=1,
    results_dir="results",
)
variants = {"works": evaluation.subject, "idles": conversation(Idle, user=customer)}
