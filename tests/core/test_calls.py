import asyncio
import concurrent.futures
import contextvars
import subprocess
import sys
import threading
import time
from functools import partial

import pytest

from evalflow.core.calls import Stall, call_user, cancelled, user_loop
from tests.support.subjects import attempt, eventually, fail

colour = contextvars.ContextVar("colour")


async def where(_=None):
    return asyncio.get_running_loop()


class AsyncCallable:
    async def __call__(self, _):
        return await where()


def test_every_form_of_async_code_gets_the_same_loop_which_is_not_the_callers():
    async def loops():
        forms = (where, partial(where), AsyncCallable(), lambda _: where())
        found = {await call_user(form, 1) for form in forms}
        assert asyncio.get_running_loop() not in found
        return found

    assert len(asyncio.run(loops()) | asyncio.run(loops())) == 1


def test_code_sees_a_copy_of_the_callers_context():
    def swap():
        return colour.set("blue").old_value

    async def swap_async():
        return swap()

    async def main():
        colour.set("red")
        return await call_user(swap), await call_user(swap_async), colour.get()

    assert asyncio.run(main()) == ("red", "red", "red")


def test_threads_are_reused():
    async def main():
        before = threading.active_count()
        for _ in range(200):
            await call_user(int)
        return threading.active_count() - before

    assert asyncio.run(main()) <= 1


def test_abandoned_calls_use_up_nothing_and_can_see_that_they_were_abandoned():
    release, seen = threading.Event(), []

    def stuck():
        seen.append(cancelled())
        release.wait()
        seen.append(cancelled())

    async def main():
        calls = [asyncio.create_task(call_user(stuck)) for _ in range(100)]
        await asyncio.to_thread(eventually, lambda: len(seen) == 100)
        for task in calls:
            task.cancel()
        await asyncio.wait(calls)
        return await call_user(lambda: "free")

    assert asyncio.run(main()) == "free"
    release.set()
    eventually(lambda: seen == [False] * 100 + [True] * 100)
    assert not cancelled()


def test_async_code_is_cancelled_but_not_waited_for():
    noticed, release = threading.Event(), threading.Event()

    async def stubborn(_):
        try:
            await asyncio.sleep(1e6)
        except asyncio.CancelledError:
            noticed.set()
            await asyncio.to_thread(release.wait)

    trace, error = fail(stubborn, timeout=0.1)
    assert isinstance(error, TimeoutError)
    assert noticed.wait(10)
    assert trace.running and trace.stall is None
    release.set()


@pytest.mark.parametrize(
    ("raised", "said"),
    [
        (SystemExit(3), r"called sys.exit\(3\)"),
        (KeyboardInterrupt(), "raised KeyboardInterrupt"),
        (StopIteration(), "raised StopIteration"),
        (asyncio.CancelledError(), "raised CancelledError"),
        (concurrent.futures.CancelledError(), "raised CancelledError"),
        (BaseExceptionGroup("", [SystemExit(1)]), "SystemExit: 1"),
    ],
)
def test_what_would_end_a_loop_becomes_an_ordinary_error(raised, said):
    def plain():
        raise raised

    async def coroutine():
        plain()

    async def in_a_task():
        await asyncio.create_task(coroutine())

    loop = asyncio.run(call_user(where))
    for fn in (plain, coroutine, in_a_task):
        with pytest.raises(Exception, match=said):
            asyncio.run(call_user(fn))
    assert asyncio.run(call_user(where)) is loop


def test_an_exit_in_a_callback_does_not_end_the_loop():
    async def leave():
        asyncio.get_running_loop().call_soon(sys.exit)
        await asyncio.sleep(0.01)
        return "here"

    assert asyncio.run(call_user(leave)) == "here"


def test_an_error_keeps_its_type_and_cause():
    def broken():
        raise ValueError("no") from ConnectionError()

    with pytest.raises(ValueError, match="no") as caught:
        asyncio.run(call_user(broken))
    assert isinstance(caught.value.__cause__, ConnectionError)


def test_a_borrowed_loop_runs_the_code_survives_it_and_is_left_as_it_was():
    async def leave():
        sys.exit(2)

    async def spawn():
        await asyncio.create_task(leave())

    def engine(coroutine):
        return asyncio.to_thread(asyncio.run, coroutine)

    async def main():
        loop = asyncio.get_running_loop()
        with user_loop(loop):
            with user_loop(loop):
                assert await engine(call_user(where)) is loop
            with pytest.raises(Exception, match=r"sys.exit\(2\)"):
                await engine(call_user(spawn))
        assert loop.get_task_factory() is None
        assert await call_user(where) is not loop

    asyncio.run(main())


@pytest.mark.parametrize("in_a_task", [False, True])
def test_a_case_that_blocks_the_loop_is_named_and_later_cases_get_a_new_loop(in_a_task):
    release = threading.Event()

    async def block():
        release.wait()

    async def subject(input):
        if input == "blocker":
            await (asyncio.create_task(block()) if in_a_task else block())
        await asyncio.sleep(0.1)
        return input

    async def main():
        cases = ("started", "blocker", "queued")
        tries = await asyncio.gather(*(attempt(subject, c, timeout=0.4, label=c) for c in cases))
        return [trace.stall for trace, _ in tries], (await attempt(subject, "retry"))[1]

    old = asyncio.run(call_user(where))
    stalls, retry = asyncio.run(main())
    release.set()
    assert stalls == [Stall("blocker", own=own) for own in (False, True, False)]
    assert retry.output == "retry"
    eventually(old.is_closed)


def test_blocking_that_has_ended_is_still_blamed_and_the_loop_is_kept():
    async def blocker(_):
        time.sleep(0.25)

    async def slow(_):
        await asyncio.sleep(1e6)

    async def main():
        victim, _ = await asyncio.gather(
            attempt(slow, timeout=0.6), attempt(blocker, label="blocker")
        )
        return victim[0].stall

    loop = asyncio.run(call_user(where))
    assert asyncio.run(main()) == Stall("blocker", own=False)
    assert asyncio.run(call_user(where)) is loop


STUCK = """
import asyncio, sys, time
from evalflow.core.calls import call_user

assert not {"httpx", "opentelemetry", "prefect"} & sys.modules.keys()

async def in_thread():
    await asyncio.to_thread(time.sleep, 1e6)

async def blocking():
    time.sleep(1e6)

for fn in (lambda: time.sleep(1e6), in_thread, blocking):
    try:
        asyncio.run(asyncio.wait_for(call_user(fn), 0.1))
    except TimeoutError:
        print("timed out")
"""


def test_stuck_code_does_not_keep_the_process_alive():
    done = subprocess.run([sys.executable, "-c", STUCK], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, "timed out\n" * 3, "")
