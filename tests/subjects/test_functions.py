import asyncio
import inspect
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, wraps

import pytest

from evalflow import record_step, traced
from evalflow.core.attempt import Reply
from evalflow.core.errors import ConfigError
from evalflow.core.step import Step
from evalflow.core.usage import Usage
from evalflow.subjects import adapt
from evalflow.tracing.observed import UNFINISHED
from tests.support.subjects import call, fail, names, tools


@traced
def refund(order, amount=10, **notes):
    if order == "unknown":
        raise KeyError(order)
    return "refunded"


@traced(name="search", kind="step")
async def find(query):
    return [refund(query)]


def test_a_function_that_shows_nothing_is_not_observed():
    assert call(str.upper) == Reply("HI")


def test_outside_a_run_tracing_changes_nothing():
    record_step("lost")
    assert refund("A") == "refunded"
    assert asyncio.run(find("A")) == ["refunded"]
    assert inspect.iscoroutinefunction(find)
    assert list(inspect.signature(refund).parameters) == ["order", "amount", "notes"]


def test_steps_come_in_start_order_with_arguments_by_name():
    async def agent(input):
        await find(input)
        refund("B", 5, why="late")
        record_step("ask", kind="llm", output="ok", seconds=2)
        record_step(Step(name="email", error="denied"))

    search, inner, second, ask, email = call(agent).steps
    assert (search.kind, search.name, search.output) == ("step", "search", ["refunded"])
    assert tools([inner, second]) == [
        ("refund", {"order": "hi"}),
        ("refund", {"order": "B", "amount": 5, "why": "late"}),
    ]
    assert search.seconds >= inner.seconds > 0
    assert ask == Step(kind="llm", name="ask", output="ok", seconds=2)
    assert email.error == "denied"


def test_methods_leave_out_self_and_cls():
    class Shop:
        @traced
        def plain(self, x): ...

        @traced
        @classmethod
        def of_class(cls, x): ...

        @traced
        @staticmethod
        def static(x): ...

    steps = call(lambda x: [Shop().plain(x), Shop.of_class(x), Shop().static(x)]).steps
    assert [step.args for step in steps] == [{"x": "hi"}] * 3


def test_later_changes_do_not_reach_a_step_and_live_objects_are_not_cloned():
    @dataclass
    class Cart:
        items: list

    lock = threading.Lock()

    @traced
    def add(cart, log, lock):
        cart.items.append("pen")
        log["seen"].append(log)
        return cart

    def agent(_):
        cart = add(Cart([]), {"seen": []}, lock)
        record_step("saved", args={"items": cart.items})
        cart.items.clear()

    added, saved = call(agent).steps
    assert added.args == {"cart": Cart([]), "log": {"seen": []}, "lock": lock}
    assert added.output == Cart(["pen"])
    assert saved.args == {"items": ["pen"]}


def test_traced_generators_keep_their_protocol():
    @traced
    def pages(n):
        sent = yield n
        yield sent
        return "end"

    @contextmanager
    @traced
    def forgiving():
        try:
            yield
        except KeyError:
            return

    @traced
    async def chunks():
        yield "a"
        yield "b"

    async def agent(_):
        reading = pages(1)
        assert [next(reading), reading.send(2), *reading] == [1, 2]
        with forgiving():
            raise KeyError
        return [chunk async for chunk in chunks()]

    reply = call(agent)
    assert [(step.output, step.error) for step in reply.steps] == [
        ([1, 2], None),
        ([None], None),
        (["a", "b"], None),
    ]


def test_a_sync_wrapper_around_async_code_is_a_step_until_that_ends():
    async def broken():
        raise ValueError("late")

    trace, _ = fail(lambda _: traced(lambda: broken(), name="wrapped")())
    assert [step.error for step in trace.steps()] == ["ValueError: late"]


def test_a_traced_subject_is_observed_but_is_not_its_own_step():
    class Bot:
        @traced
        def __call__(self, input): ...

        @traced
        async def answer(self, input): ...

    @traced
    def countdown(n):
        return n and countdown(n - 1)

    for subject in (refund, partial(refund, amount=1), Bot(), Bot().answer):
        assert call(subject).steps == []
    assert tools(call(countdown, 1).steps) == [("countdown", {"n": 0})]


def test_steps_and_time_outlast_a_crash():
    def agent(_):
        time.sleep(0.01)
        refund("A")
        refund("unknown")

    trace, error = fail(agent)
    assert isinstance(error, KeyError)
    assert [step.error for step in trace.steps()] == [None, "KeyError: 'unknown'"]
    assert trace.seconds == trace.seconds >= 0.01


def test_a_step_cut_off_by_a_timeout_is_not_a_success():
    release = threading.Event()

    @traced
    async def sleep():
        await asyncio.sleep(1e6)

    for hang in (traced(lambda: release.wait()), sleep):
        trace, _ = fail(lambda _, hang=hang: refund("A") and hang(), timeout=0.15)
        assert [step.error for step in trace.steps()] == [None, UNFINISHED]
        assert trace.seconds > 0
    release.set()


def test_a_reply_is_normalised():
    given = Reply(
        7,
        steps=("lookup", {"name": "refund", "args": {"order": "A"}}),
        context=("policy",),
        retrieved_refs=["doc"],
        usage={"input_tokens": 3},
    )
    assert call(lambda _: given) == Reply(
        7,
        steps=[Step(name="lookup"), Step(name="refund", args={"order": "A"})],
        context=["policy"],
        retrieved_refs=["doc"],
        usage=Usage(input_tokens=3),
    )
    assert call(lambda _: Reply(7, steps=[])).steps == []


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"context": "one text"}, 'Reply.context must be a list of texts, but context is "one'),
        ({"retrieved_refs": ["a", 7]}, "retrieved_refs[1] is 7"),
        ({"steps": "refund"}, "Reply.steps must be a list"),
        ({"steps": [{"name": "a", "arg": {}}]}, 'steps[0] is {"name"'),
        ({"usage": {"tokens": 3}}, "usage['tokens'] is 3"),
    ],
)
def test_a_bad_reply_says_what_is_wrong(fields, said):
    assert said in str(fail(lambda _: Reply("ok", **fields))[1])


def test_a_generators_output_is_its_last_other_value():
    def plain(_):
        yield "draft"
        yield Reply("final", context=["policy"])
        yield Step(name="refund", error="denied")

    async def asynchronous(input):
        for item in plain(input):
            yield item

    def returning(_):
        yield "draft"
        return "final"

    for subject in (plain, asynchronous):
        reply = call(subject)
        assert (reply.output, reply.context, names(reply.steps)) == (
            "final",
            ["policy"],
            ["refund"],
        )
    assert call(returning) == Reply("final", steps=[])


def test_an_endless_generator_is_closed_at_the_timeout():
    closed = threading.Event()

    def endless(_):
        try:
            while True:
                time.sleep(0.01)
                yield Step(name="again")
        finally:
            closed.set()

    trace, _ = fail(endless, timeout=0.2)
    assert closed.wait(10)
    assert set(names(trace.steps())) == {"again"}


class NeedsAKey:
    def __init__(self, key): ...
    def send(self, input): ...


class Mute:
    def send(self): ...


@pytest.mark.parametrize(
    ("subject", "said"),
    [
        (7, "not an object of type int"),
        ("http://localhost/chat", "use http_subject"),
        (lambda: None, "per_attempt"),
        (lambda a, b: None, "supplies the others"),
        (traced(lambda a, b: None), "supplies the others"),
        ((step for step in ()), "Pass the function itself"),
        (NeedsAKey, r"per_attempt\(lambda"),
        (Mute(), "Mute.send must take one argument"),
    ],
)
def test_what_cannot_be_a_subject_is_refused(subject, said):
    with pytest.raises(ConfigError, match=said):
        adapt(subject)


def test_a_decorator_may_supply_arguments():
    def answer(client, input):
        return client + input

    assert call(wraps(answer)(lambda input: answer("oh ", input))).output == "oh hi"


def test_traced_refuses_a_name_in_the_wrong_place_and_an_unknown_kind():
    with pytest.raises(ConfigError, match="name="):
        traced("refund")
    with pytest.raises(ConfigError, match="Did you mean 'tool'"):
        traced(kind="tools")
