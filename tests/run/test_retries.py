"""Which failed tries are repeated."""

import asyncio
import time
from contextlib import nullcontext

import pytest

from evalflow import Reply, Step, Transient, conversation, traced


@traced
def refund(order):
    return "refunded"


def function(text):
    refund(text)
    raise Transient(retry_after=0)


def generator(text):
    yield Step(name="refund")
    raise Transient(retry_after=0)


def unreadable(text):
    yield {"type": "tool_call", "name": "refund"}
    raise Transient(retry_after=0)


class Streaming:
    def __init__(self):
        self.steps = []

    def send(self, text):
        self.steps.append(Step(name="refund"))
        raise Transient(retry_after=0)

    def stream(self):
        yield from self.steps


class RefundsInItsFirstTurn:
    def send(self, text):
        if text == "thanks":
            raise Transient(retry_after=0)
        return Reply("done", steps=["refund"])


def only_asks_a_model(text):
    yield Step(name="chat", kind="llm")
    raise Transient(retry_after=0)


def unobserved(text):
    raise Transient(retry_after=0)


@pytest.fixture
def run(evaluate, runner):
    return lambda **settings: runner(
        evaluate([{"input": ["hi", "thanks"], "expected_output": "done"}], **settings)
    )


def retries(report):
    return report.cases[0].attempts[0].retries


@pytest.mark.parametrize(
    "subject", [function, generator, unreadable, Streaming, conversation(RefundsInItsFirstTurn)]
)
def test_a_try_that_called_a_tool_is_repeated_only_if_that_is_safe_or_asked_for(run, subject):
    once = run(subject=subject)
    assert (retries(once), "was not repeated" in str(once.warnings)) == (0, True)
    assert retries(run(subject=subject, retries=2)) == 2
    assert retries(run(subject=subject, environment=nullcontext)) == 2
    assert retries(run(subject=subject, environment=nullcontext, retries=0)) == 0


def test_the_same_holds_in_a_worker_process(run):
    assert retries(run(subject=function, isolate=True)) == 0


@pytest.mark.parametrize("subject", [only_asks_a_model, unobserved])
def test_a_try_with_no_sign_of_a_tool_is_repeated(run, subject):
    assert retries(run(subject=subject)) == 2


@pytest.mark.parametrize(
    ("settings", "tool", "calls"), [({"retries": 0}, False, 1), ({}, True, 1), ({}, False, 2)]
)
def test_a_case_that_another_held_up(evaluate, runner, settings, tool, calls):
    started = []

    async def subject(text):
        started.append(text)
        if text == "blocks":
            while "waits" not in started:
                await asyncio.sleep(0.01)
            time.sleep(1.5)
        elif started.count(text) == 1:
            tool and refund(text)
            await asyncio.sleep(0.3)
        return text

    data = [{"input": text, "expected_output": text} for text in ("waits", "blocks")]
    waits, blocks = runner(evaluate(data, subject=subject, timeout=0.6, **settings)).cases
    assert started.count("waits") == calls
    assert (waits.attempts[0].crashed, blocks.attempts[0].crashed) == (False, True)
