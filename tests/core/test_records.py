import json
import math
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from email.utils import format_datetime
from enum import Enum

import httpx
import pytest

from evalflow import ConfigError, Score, Transient, Usage
from evalflow.core.errors import is_transient, retry_after
from evalflow.core.names import RUN_ID, new_run_id
from evalflow.core.score import to_score
from evalflow.core.secrets import Redactor, secrets_in
from evalflow.core.usage import total
from evalflow.core.values import to_jsonable, to_seconds


@pytest.mark.parametrize("junk", ["0.9 maybe", "1", None, math.nan, math.inf, 7, -0.1, {"a": 1}])
def test_junk_is_an_error(junk):
    assert to_score(junk).status == "error"


@pytest.mark.parametrize(
    ("returned", "status", "value"),
    [
        (True, "pass", 1),
        (1, "pass", 1),
        (0.99, "fail", 0.99),
        (False, "fail", 0),
        (Score(passed=True, value=0.8), "pass", 0.8),
        (Score(value=0.5), "fail", 0.5),
        (Score.skip("why"), "skip", None),
    ],
)
def test_what_a_scorer_may_return(returned, status, value):
    score = to_score(returned)
    assert (score.status, score.value, bool(score)) == (status, value, status == "pass")
    assert score.explanation or score.passed


@pytest.mark.parametrize(
    "fields", [{}, {"passed": "no"}, {"value": math.nan}, {"value": 2}, {"passed": True, "why": ""}]
)
def test_a_malformed_score_cannot_be_made(fields):
    with pytest.raises(ValueError):
        Score(**fields)


def test_any_value_becomes_strict_json():
    class Colour(Enum):
        RED = "red"

    class Hostile:
        def __repr__(self):
            raise RuntimeError

    @dataclass
    class Client:
        host: str
        key: str = field(repr=False)

    loop = []
    loop.append(loop)
    stream = iter([1])
    value = [Colour.RED, date(2026, 1, 2), {2, 1}, math.nan, b"\xff", "\ud800", {(1, 2): 3}, loop]
    saved = to_jsonable([*value, Hostile(), Client("h", "k"), 10**5000, stream])
    assert saved[:8] == ["red", "2026-01-02", [1, 2], "nan", "\\xff", "\ufffd", {"[1,2]": 3}, ["…"]]
    assert saved[8:10] == ["<Hostile>", {"host": "h"}]
    assert json.dumps(saved, allow_nan=False, ensure_ascii=False).encode()
    assert list(stream) == [1]


def status_error(status, **headers):
    response = httpx.Response(status, headers=headers, request=httpx.Request("GET", "http://x"))
    return httpx.HTTPStatusError("", request=response.request, response=response)


def test_only_transient_faults_are_retried():
    wrapped = RuntimeError()
    wrapped.__cause__ = ConnectionResetError()
    again = [Transient(), wrapped, httpx.ConnectError(""), *map(status_error, (408, 429, 503, 529))]
    assert all(map(is_transient, again))
    assert not any(
        map(is_transient, [ValueError(), TimeoutError(), *map(status_error, (400, 401))])
    )


def test_retry_after_is_read_and_capped():
    def wait(header):
        return retry_after(status_error(429, **{"retry-after": header}))

    soon = format_datetime(datetime.now(UTC) + timedelta(seconds=30))
    assert [wait("2"), wait("86400"), wait("-1"), wait("nan"), wait("x")] == [2, 60, 0, None, None]
    assert 20 < wait(soon) <= 30


def test_an_unknown_price_is_not_zero():
    known = Usage(input_tokens=1_000_000, model="claude-sonnet-4-5")
    assert total([known, Usage(cost=1)]).cost > 1
    assert total([known, Usage(input_tokens=1, model="made-up")]).cost is None
    assert total([None]) is None


def test_secrets_are_taken_out():
    environment = {"MY_API_KEY": "s3cret/value", "KEYBOARD": "qwertyuiop", "X_TOKEN": "abc"}
    redact = Redactor(secrets_in(environment))
    text = (
        "s3cret/value s3cret%2Fvalue pg://me:pw@db Bearer abcdef123456xyz sk-ant-api03-abcdefghij"
    )
    assert redact(text).count("[redacted]") == 5
    assert redact("qwertyuiop abc Bearer instruments") == "qwertyuiop abc Bearer instruments"


def test_durations():
    written = [90, "90s", "1.5 min", timedelta(seconds=90), "90000ms"]
    assert {to_seconds(each, "timeout") for each in written} == {90}
    for bad in (0, -1, True, "soon", math.inf, None):
        with pytest.raises(ConfigError, match="timeout"):
            to_seconds(bad, "timeout")


@pytest.mark.parametrize("name", ["Refund_Bot (v2)", "京都", "../..", "x" * 200])
def test_any_name_gives_a_run_id(name):
    assert RUN_ID.fullmatch(new_run_id(name, datetime.now(UTC)))


@pytest.mark.parametrize("cut", ["key k9x8c7v6b…", "…6b5n4m3l2 end", "...x8c7v6b5n..."])
def test_a_secret_that_a_message_cut_through_is_taken_out_too(cut):
    redacted = Redactor(["k9x8c7v6b5n4m3l2"])(f"{cut} and so on…")
    assert ("[redacted]" in redacted, "6b" in redacted, "so on…" in redacted) == (True, False, True)
