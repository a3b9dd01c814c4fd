from concurrent.futures import Future
from dataclasses import dataclass
from uuid import uuid4

import pytest
from prefect.futures import PrefectConcurrentFuture, PrefectFutureList
from prefect.states import Completed, Crashed, Failed
from pydantic import BaseModel

from evalflow import conversation
from evalflow.core.attempt import Reply
from evalflow.subjects import check_output
from tests.support.subjects import call, fail


@dataclass
class Answer:
    text: object


class Model(BaseModel):
    text: object


async def later():
    yield "hunter2"


class Pending:
    def __await__(self):
        yield


def prefect_future():
    done = Future()
    done.set_result(Completed())
    return PrefectConcurrentFuture(uuid4(), done)


@pytest.mark.parametrize(
    "wrap",
    [Reply, Answer, lambda x: {"a": [1, (x,)]}, lambda x: Model(text=x)],
    ids=["bare", "dataclass", "nested", "model"],
)
@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda: ValueError("down"), "an exception, not an answer: ValueError: down"),
        (lambda: (word for word in ["hunter2"]), "a generator that was not read"),
        (lambda: map(str, [1]), "a map that was not read"),
        (later, "that was not read"),
        (Pending, "that was not awaited"),
        (Future, "a future"),
        (prefect_future, "a future"),
        (lambda: PrefectFutureList([prefect_future()]), "a PrefectFutureList"),
        (lambda: Failed(message="down"), "a Prefect state that is Failed: down"),
        (Crashed, "a Prefect state that is Crashed"),
    ],
)
def test_an_unreadable_output_is_the_attempts_error(wrap, make, why):
    _, error = fail(lambda _: wrap(make()))
    assert why in str(error)


def test_the_error_says_where_it_is():
    async def answer(): ...

    coroutine = answer()
    with pytest.raises(TypeError, match=r'output\["a"\]\[1\] is a coroutine that was not awaited'):
        check_output({"a": [0, coroutine]})
    coroutine.close()


def test_an_earlier_turn_is_checked_too():
    subject = conversation(lambda: lambda turn: KeyError() if turn == "first" else "fine")
    assert "an exception" in str(fail(subject, ["first", "second"])[1])


def test_ordinary_outputs_pass_even_with_a_cycle():
    output = {"text": Answer("hi"), "state": Completed(), "range": range(3), "class": ValueError}
    output["self"] = output
    assert call(lambda _: output).output is output
