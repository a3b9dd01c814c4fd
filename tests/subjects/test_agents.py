import asyncio
import queue
import sqlite3
import threading
import time

import pytest

from evalflow import conversation, per_attempt, record_step, traced
from evalflow.core.attempt import Reply
from evalflow.core.errors import ConfigError
from evalflow.core.step import Step
from evalflow.subjects import Trace, adapt
from tests.support.subjects import attempt, call, call_many, eventually, fail, names, tools


def steps_for(input):
    return [Step(name=name, args={"case": input}) for name in ("lookup", "refund")]


class Broadcast:
    """Its stream never ends, and misses what happens before it is read."""

    def __init__(self):
        self.listeners = []

    async def send(self, input):
        for step in steps_for(input):
            for listener in self.listeners:
                listener.put_nowait(step)
            await asyncio.sleep(0)
        return input

    async def stream(self):
        self.listeners.append(events := asyncio.Queue())
        try:
            while True:
                yield await events.get()
        finally:
            self.listeners.remove(events)


class Blocking:
    """Its stream never ends, and cannot be interrupted."""

    def __init__(self):
        self.events = queue.Queue()

    def send(self, input):
        for step in steps_for(input):
            self.events.put(step)
            time.sleep(0.001)
        return input

    def stream(self):
        return iter(self.events.get, None)

    def close(self):
        self.events.put(None)


class Ending(Blocking):
    def send(self, input):
        super().send(input)
        self.close()
        return input


class Lagging:
    def __init__(self):
        self.events = asyncio.Queue()

    async def send(self, input):
        for event in (*steps_for(input), "a token", None):
            self.events.put_nowait(event)
        return input

    async def stream(self):
        while event := await self.events.get():
            await asyncio.sleep(0.01)
            yield event


class GrowingLog:
    def __init__(self):
        self.log = []

    def send(self, input):
        self.log += steps_for(input)
        return input

    def stream(self):
        yield from self.log


class RestartingLog:
    log = ()

    async def send(self, input):
        self.log = steps_for(input)
        return input

    async def stream(self):
        for step in self.log:
            await asyncio.sleep(0)
            yield step


class WorksInStream:
    input = None

    async def send(self, input):
        self.input = input

    async def stream(self):
        input, self.input = self.input, None
        if input is not None:
            for step in steps_for(input):
                yield step
            yield input


AGENTS = [Broadcast, Blocking, Ending, Lagging, GrowingLog, RestartingLog, WorksInStream]


def assert_own_steps(subject, inputs):
    for input, reply in zip(inputs, call_many(subject, inputs), strict=True):
        assert (reply.output, tools(reply.steps)) == (input, tools(steps_for(input)))


@traced
def lookup(case):
    time.sleep(0.001)


def function(input):
    lookup(input)
    record_step("refund", args={"case": input})
    return input


async def coroutine(input):
    await asyncio.to_thread(lookup, input)
    record_step("refund", args={"case": input})
    return input


def generator(input):
    lookup(input)
    yield from (*steps_for(input), input)


async def async_generator(input):
    for item in (*steps_for(input), input):
        await asyncio.sleep(0.001)
        yield item


class NoStream:
    send = staticmethod(function)

    def stream(self, prompt):
        raise AssertionError("this is another way to send")


@pytest.mark.slow
@pytest.mark.parametrize(
    "subject", [function, coroutine, generator, async_generator, NoStream(), *AGENTS]
)
def test_200_attempts_32_at_a_time_each_have_their_own_steps(subject):
    assert not adapt(subject).exclusive
    assert_own_steps(subject, range(200))


@pytest.mark.parametrize("kind", AGENTS)
def test_a_shared_agent_runs_alone_and_keeps_cases_repeats_and_runs_apart(kind):
    agent = kind()
    assert adapt(agent).exclusive
    assert_own_steps(agent, "AA")
    assert_own_steps(agent, "B")


def test_an_endless_async_stream_is_closed():
    agent = Broadcast()
    call(agent)
    eventually(lambda: not agent.listeners)


@pytest.mark.parametrize("kind", [Lagging, GrowingLog])
def test_steps_before_a_crash_are_kept(kind):
    class Crashing(kind):
        async def send(self, input):
            if asyncio.iscoroutine(sent := super().send(input)):
                await sent
            raise ValueError("crash")

    trace, error = fail(Crashing)
    assert (str(error), names(trace.steps())) == ("crash", ["lookup", "refund"])


def test_an_abandoned_send_does_not_leak_into_the_next_case():
    release = threading.Event()

    class Slow(Blocking):
        def send(self, input):
            if input == "slow":
                self.events.put(Step(name="early"))
                release.wait()
            return super().send(input)

    async def main():
        agent = Slow()
        trace, _ = await attempt(agent, "slow", timeout=0.3)
        asyncio.get_running_loop().call_later(0.1, release.set)
        _, reply = await attempt(agent, "next")
        return trace.steps(), reply.steps

    abandoned, following = asyncio.run(main())
    assert names(abandoned) == ["early"]
    assert following == steps_for("next")


def test_a_stream_that_breaks_fails_the_attempt():
    class Broken(Lagging):
        async def stream(self):
            yield await self.events.get()
            raise ConnectionError("lost")

    trace, error = fail(Broken)
    assert (str(error), names(trace.steps())) == ("lost", ["lookup"])


def test_a_log_that_cannot_be_told_from_an_earlier_cases_is_an_error():
    class Rebuilding(GrowingLog):
        def stream(self):
            return [step.model_copy() for step in self.log]

    agent = Rebuilding()
    call(agent)
    assert "yield each step once" in str(fail(agent)[1])


class Diary:
    """SQLite refuses to be used from a second thread."""

    def __init__(self, closed=None):
        self.db = sqlite3.connect(":memory:")
        self.db.execute("create table turns (text)")
        self.closed = closed or threading.Event()

    def send(self, turn):
        self.db.execute("insert into turns values (?)", [turn])
        said = "".join(text for (text,) in self.db.execute("select text from turns"))
        return Reply(
            said, steps=[turn], context=[turn], retrieved_refs=[turn], usage={"input_tokens": 1}
        )

    def close(self):
        self.db.close()
        self.closed.set()


class AsyncDiary(Diary):
    async def send(self, turn):
        return super().send(turn)

    async def aclose(self):
        self.close()


@pytest.mark.parametrize("kind", [Diary, AsyncDiary])
def test_a_conversation_plays_its_turns_to_one_agent_of_its_own(kind):
    replies = call_many(conversation(kind), [["a", "b"], "c"] * 20)
    assert [reply.output for reply in replies] == ["ab", "c"] * 20
    first = replies[0]
    assert (names(first.steps), first.usage.input_tokens) == (["a", "b"], 2)
    assert (first.context, first.retrieved_refs) == (["a", "b"], ["b", "a"])


@pytest.mark.parametrize("kind", AGENTS)
def test_a_conversation_has_each_turns_steps_once(kind):
    reply = call(conversation(per_attempt(kind)), ["A", "A"])
    assert reply.steps == steps_for("A") * 2


def test_a_list_is_one_input_unless_turns_are_asked_for():
    assert call(GrowingLog, ["a", "b"]).output == ["a", "b"]
    assert "at least one turn" in str(fail(conversation(GrowingLog), [])[1])


def test_an_agent_is_closed_also_after_a_timeout():
    class Slow(Diary):
        def send(self, turn):
            time.sleep(0.3)

    async def main(kind, timeout):
        closed = threading.Event()
        await attempt(per_attempt(lambda: kind(closed)), timeout=timeout)
        return await asyncio.to_thread(closed.wait, 10)

    assert asyncio.run(main(Diary, 20))
    assert asyncio.run(main(Slow, 0.15))


def test_a_factory_may_be_async_and_make_a_function_and_is_not_timed():
    async def make():
        await asyncio.sleep(0.01)
        seconds = trace.seconds
        return lambda input: (input, seconds)

    trace = Trace()
    assert asyncio.run(per_attempt(make).call("hi", trace)).output == ("hi", 0)


def test_a_wrong_factory_says_so():
    with pytest.raises(ConfigError, match=r"conversation\(lambda"):
        conversation(GrowingLog())
    assert "must return an object with send" in str(fail(per_attempt(lambda: None))[1])
