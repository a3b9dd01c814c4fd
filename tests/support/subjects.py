"""Calling subjects as the engine does."""

import asyncio
import time
from weakref import WeakKeyDictionary

import pytest

from evalflow.subjects import Trace, adapt


@pytest.fixture(autouse=True)
def no_other_tests_tools(monkeypatch):
    """Every `@traced` function in a process counts as one of the subject's tools."""
    monkeypatch.setattr("evalflow.tracing.trace._watched_tools", WeakKeyDictionary())


def call(subject, input="hi"):
    return asyncio.run(asyncio.wait_for(adapt(subject).call(input, Trace("case")), 20))


async def attempt(subject, input="hi", *, timeout=20, label="case"):
    """The trace, and the reply or the error."""
    trace = Trace(label)
    try:
        return trace, await asyncio.wait_for(adapt(subject).call(input, trace), timeout)
    except Exception as error:
        return trace, error


def fail(subject, input="hi", *, timeout=20):
    trace, error = asyncio.run(attempt(subject, input, timeout=timeout))
    assert isinstance(error, Exception), error
    return trace, error


def call_many(subject, inputs, concurrency=32):
    subject = adapt(subject)

    async def everything():
        slots = asyncio.Semaphore(1 if subject.exclusive else concurrency)

        async def one(input):
            async with slots:
                return await subject.call(input, Trace(str(input)))

        return await asyncio.wait_for(asyncio.gather(*map(one, inputs)), 120)

    return asyncio.run(everything())


def names(steps):
    return [step.name for step in steps]


def tools(steps):
    return [(step.name, step.args) for step in steps if step.kind == "tool"]


def eventually(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)
