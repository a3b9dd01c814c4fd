"""A call that two observers see counts once, and a call that none could see is not left out."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal
from threading import Event

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalflow import traced
from evalflow.core.attempt import Reply
from evalflow.core.calls import call_user
from evalflow.core.step import Step
from tests.support.subjects import attempt, call, names, tools


@traced
def refund(order, client=None):
    if order == "unknown":
        raise KeyError(order)
    return "done"


def told(order, **fields):
    return Step(name="refund", args={"order": order}, **fields)


def seen(orders, steps):
    def agent(_):
        for order in orders:
            with suppress(KeyError):
                refund(order, client="injected")
        return Reply("ok", steps=steps)

    return call(agent).steps


def test_one_call_has_the_models_arguments_and_the_functions_result():
    (step,) = seen([Decimal("10.50")], [told(10.5)])
    assert (step.args, step.output) == ({"order": 10.5}, "done")
    assert step.seconds > 0


def test_a_double_call_stays_two_whoever_saw_it():
    assert len(seen("AA", [told("A"), told("A")])) == 2
    assert len(seen("AA", ["refund"])) == 2
    assert len(seen("A", [told("A"), told("A")])) == 2
    assert len(seen("A", [told("B")])) == 2


def test_a_denial_never_hides_a_call_that_went_through():
    denied = told("A", error="denied")
    assert [step.error for step in seen("A", [denied, told("A")])] == ["denied", None]
    assert [step.error for step in seen("A", [denied])] == [None, "denied"]


def test_a_failure_that_the_transcript_does_not_show_is_kept():
    assert [step.error for step in seen(["unknown"], [told("unknown")])] == ["KeyError: 'unknown'"]


def test_steps_that_only_the_reply_has_keep_their_place():
    steps = seen("AB", ["plan", "check", told("A"), "think", told("B"), "answer"])
    assert names(steps) == ["plan", "check", "refund", "think", "refund", "answer"]


def test_a_stream_may_tell_of_a_call_before_or_after_it():
    def agent(_):
        yield told("A")
        refund("A")
        refund("B")
        yield Step(name="think")
        yield told("B")

    assert tools(call(agent).steps) == [
        ("refund", {"order": "A"}),
        ("think", None),
        ("refund", {"order": "B"}),
    ]


@given(st.text("ABC", max_size=8), st.text("ABC", max_size=8))
def test_each_call_counts_as_often_as_the_observer_that_saw_it_most(traced_orders, told_orders):
    steps = seen(traced_orders, [told(order) for order in told_orders])
    for order in "ABC":
        merged = [step.args["order"] for step in steps].count(order)
        assert merged == max(traced_orders.count(order), told_orders.count(order))


def refund_in_a_bare_thread(order):
    with ThreadPoolExecutor() as pool:
        return pool.submit(refund, order).result()


def test_a_call_in_a_bare_thread_leaves_the_steps_unknown_unless_the_reply_lists_them():
    trace, reply = asyncio.run(attempt(traced(refund_in_a_bare_thread)))
    assert reply.steps is None
    assert trace.why_no_steps.startswith("refund ran in a thread that has no link to its attempt")
    listed = call(lambda order: Reply(refund_in_a_bare_thread(order), steps=["refund"]))
    assert names(listed.steps) == ["refund"]


def test_a_scorer_that_calls_a_tool_during_an_attempt_does_not():
    async def both():
        scored = Event()
        running = asyncio.create_task(attempt(traced(lambda _: scored.wait(20))))
        await asyncio.sleep(0.02)
        await call_user(refund, "A")
        scored.set()
        return await running

    assert asyncio.run(both())[1].steps == []


@pytest.mark.parametrize(
    ("event", "known"),
    [
        ({"type": "tool_call", "id": "1"}, False),
        ({"tool": "refund"}, False),
        ({"name": "refund", "args": {}}, False),
        (type("ToolCallEvent", (), {})(), False),
        ({"progress": 0.5, "tool_calls": []}, True),
        ("calling a tool", True),
    ],
)
def test_a_stream_of_a_frameworks_own_tool_events_is_not_a_stream_of_no_steps(event, known):
    def generator(_):
        yield event
        yield "done"

    class Agent:
        def send(self, _):
            return "done"

        def stream(self):
            yield event

    assert call(generator).steps == call(Agent).steps == ([] if known else None)
