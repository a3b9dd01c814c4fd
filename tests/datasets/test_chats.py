import csv
import io
import json

import pyarrow as pa
import pytest

from evalflow import must_not_mention
from evalflow.core.errors import ConfigError
from evalflow.core.step import Step
from evalflow.datasets import to_cases


def chat(*texts):
    roles = ("user", "assistant")
    return [{"role": roles[at % 2], "content": text} for at, text in enumerate(texts)]


CHAT = [{"role": "system", "content": "Be brief"}, *chat("Refund?", "Sure?", "yes", "Refunded")]


def test_the_last_reply_is_expected_and_never_reaches_the_subject(evaluate, runner):
    given = []
    report = runner(evaluate([{"messages": CHAT}], subject=lambda m: given.append(m) or "Refunded"))
    assert (given, report.passed) == ([CHAT[:-1]], True)


def test_every_format_gives_the_same_case(load):
    table = io.StringIO()
    csv.writer(table).writerows([["Messages"], [json.dumps(CHAT)]])
    found = [
        *load("jsonl", json.dumps({"messages": CHAT})),
        *load("csv", table.getvalue()),
        *to_cases(pa.Table.from_pylist([{"messages": CHAT}])),
    ]
    assert len({case.name for case in found}) == 1
    for case in found:
        assert (case.input, case.expected_output, case.messages) == (CHAT[:-1], "Refunded", CHAT)


def test_chats_that_end_alike_have_their_own_names():
    chats = [chat("Hi", "Hello"), chat("A?", "Sure?", "yes", "A"), chat("B?", "Sure?", "yes", "B")]
    short, one, other = (case.name for case in to_cases([{"messages": each} for each in chats]))
    assert (short, one[:5], one == other) == ("Hi", "yes (", False)


def test_what_the_row_itself_says_comes_first():
    open_ended = chat("Refund?", "Sure?", "yes")
    own, with_input, recorded = to_cases(
        [
            {"id": 7, "messages": open_ended, "expected_output": "Done"},
            {"input": "a brief", "messages": CHAT},
            {"messages": CHAT, "output": "Refunded"},
        ]
    )
    assert (own.name, own.input, own.expected_output) == ("7", open_ended, "Done")
    assert with_input.input == "a brief"
    assert not with_input.has("expected_output")
    assert not recorded.has("expected_output")


def test_a_reply_of_blocks_or_of_tool_calls():
    blocks = [{"type": "thinking", "thinking": "Hm"}, {"type": "text", "text": "Hello"}]
    call = {"id": "1", "type": "function", "function": {"name": "refund", "arguments": "{}"}}
    calling = [*chat("Refund"), {"role": "Assistant", "content": None, "tool_calls": [call]}]
    said, called = to_cases([{"messages": chat("Hi", blocks)}, {"messages": calling}])
    assert said.expected_output == "Hello"
    assert called.expected_steps == [Step(name="refund", args="{}")]
    assert not called.has("expected_output")


def test_with_no_subject_the_reply_is_scored_and_cannot_match_itself(evaluate, runner):
    rows = [{"messages": CHAT, "must_not_mention": "refunded"}]
    assert runner(evaluate(rows, scorers={"bans": must_not_mention()})).exit_code == 1
    with pytest.raises(ConfigError, match="expected_output"):
        runner(evaluate(rows))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"messages": "Hi"}, "must be a list like"),
        (
            {"messages": [*chat("Hi"), {"role": "bot", "content": "Hello"}]},
            "message 2 needs a role",
        ),
        ({"messages": chat("Hi", "Hello")[1:]}, "no user message"),
        (
            {"conversations": [{"from": "human", "value": "Hi"}]},
            'columns={"messages": "conversations"}',
        ),
    ],
)
def test_a_bad_chat(row, message):
    with pytest.raises(ConfigError, match=message):
        to_cases([row])
