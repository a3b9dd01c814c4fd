import pytest

from evalflow import Case, Step, Turn, avoids, calls, final_state, recall
from evalflow.datasets import to_cases
from evalflow.run.cases import case_fingerprint
from evalflow.subjects.recordings import recorded_attempt, recorded_error

REFUND = Step(name="refund", args={"order": "A"}, output="paid")
TURNS = [
    Turn("user", "Refund A."),
    Turn("agent", "One moment.\n\nDone.", [REFUND]),
    Turn("user", "Thanks."),
    Turn("agent", "Bye."),
]
ANTHROPIC = [
    {"role": "user", "content": "Refund A."},
    {
        "role": "assistant",
        "content": [
            {"type": "thinking", "thinking": "Hm."},
            {"type": "text", "text": "One moment."},
            {"type": "tool_use", "id": "1", "name": "refund", "input": REFUND.args},
        ],
    },
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "paid"}]},
    {"role": "assistant", "content": "Done."},
    {"role": "user", "content": "Thanks."},
    {"role": "assistant", "content": "Bye."},
]
RESPONSES = [
    {"role": "system", "content": "Be kind."},
    {"role": "user", "content": [{"type": "input_text", "text": "Refund A."}]},
    {"role": "assistant", "content": [{"type": "output_text", "text": "One moment."}]},
    {"type": "function_call", "call_id": "1", "name": "refund", "arguments": '{"order": "A"}'},
    {"type": "function_call_output", "call_id": "1", "output": "paid"},
    *ANTHROPIC[3:],
]
CALL = {"tool_name": "refund", "tool_call_id": "1"}
PYDANTIC_AI = [
    {
        "kind": "request",
        "parts": [
            {"part_kind": "system-prompt", "content": "Be kind."},
            {"part_kind": "user-prompt", "content": "Refund A."},
        ],
    },
    {
        "kind": "response",
        "parts": [
            {"part_kind": "text", "content": "One moment."},
            {"part_kind": "tool-call", "args": REFUND.args, **CALL},
        ],
    },
    {"kind": "request", "parts": [{"part_kind": "tool-return", "content": "paid", **CALL}]},
    {"type": "ai", "content": "Done."},
    ["human", "Thanks."],
    ["ai", "Bye."],
]


@pytest.mark.parametrize(
    "columns",
    [
        {"messages": ANTHROPIC},
        {"messages": RESPONSES},
        {"messages": PYDANTIC_AI},
        {"turns": TURNS},
        {"turns": [turn.model_dump(exclude=None if turn.steps else {"steps"}) for turn in TURNS]},
        {" Turns": f"[{','.join(turn.model_dump_json() for turn in TURNS)}]"},
    ],
)
def test_a_conversation_is_read_in_any_form(columns):
    attempt = recorded_attempt(*to_cases([{"input": "brief", **columns}]))
    assert (attempt.turns, attempt.steps, attempt.output) == (TURNS, [REFUND], "Bye.")


@pytest.mark.parametrize("columns", [{"messages": ANTHROPIC[:1]}, {"turns": ANTHROPIC[4:]}])
def test_a_prompt_or_bare_turns_do_not_show_that_no_tool_ran(columns):
    attempt = recorded_attempt(Case(input="brief", output="Bye.", **columns))
    assert (calls([])(attempt).status, attempt.turns[-1].content) == ("error", "Bye.")


@pytest.mark.parametrize("column", ["messages", "turns"])
def test_an_unreadable_conversation_is_an_error_for_the_scorers_that_need_it(column):
    attempt = recorded_attempt(Case(input="a", output="b", **{column: [{"role": "narrator"}]}))
    assert [check(attempt).status for check in (avoids("c"), calls([]))] == ["error", "error"]
    assert attempt.output == "b"


def test_columns_that_mean_something_else_are_left_alone_and_change_no_fingerprint():
    columns = {"messages": 12, "turns": ["hi"], "state": "Ohio", "seconds": "n/a", "usage": "high"}
    row = Case(input="a", output="b", **columns)
    attempt = recorded_attempt(row)
    assert (attempt.turns, attempt.why_no_turns, attempt.seconds, attempt.usage) == (None,) * 4
    as_released = Case(input="a", output="b", metadata=columns)
    assert case_fingerprint(row, recorded=False) == case_fingerprint(as_released, recorded=False)


def test_a_call_with_no_result_decides_no_verdict():
    claim = {"role": "assistant", "content": "Refunded."}
    attempt = recorded_attempt(Case(input="a", messages=[*ANTHROPIC[:2], claim]))
    checks = calls(["refund"]), calls([]), calls(["escalate"]), calls([], ignore="refund")
    assert [check(attempt).status for check in checks] == ["error", "error", "fail", "pass"]


def test_a_resume_scores_the_whole_row_though_its_stored_form_is_redacted(
    evaluate, runner, monkeypatch
):
    monkeypatch.setenv("SHOP_TOKEN", "tok-0123456789")
    ref, step = "tok-0123456789.md", Step(name="read", args="tok-0123456789")
    given = {"steps": [step], "retrieved_refs": [ref], "context": [ref], "state": [ref]}
    expected = {"expected_steps": [step], "relevant_refs": [ref], "expected_state": [ref]}
    data = [Case(input="a", output="b", usage={"cost": 9}, **given, **expected)]
    assert runner(evaluate(data, scorers={"any": lambda attempt: True}, budget=1)).warnings == []
    scorers = {"calls": calls(), "recall": recall(), "outcome": final_state()}
    scorers["context"] = lambda attempt: attempt.context == [ref]
    report = runner(evaluate(data, scorers=scorers), resume=True)
    assert (report.exit_code, report.reused) == (0, 1)


@pytest.mark.parametrize(
    ("output", "error", "failed"),
    [([], "down", True), ({"a": ""}, "down", True), ("", "False", False)],
)
def test_an_error_beside_an_empty_output_of_any_type(output, error, failed):
    assert bool(recorded_error(Case(input="a", output=output, error=error))) is failed
