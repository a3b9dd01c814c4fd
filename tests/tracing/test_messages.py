import copy
import json

import pytest
from anthropic.types import TextBlock, ToolUseBlock
from hypothesis import given
from hypothesis import strategies as st

from evalflow import steps_from_messages
from evalflow.core.step import Step
from evalflow.tracing.messages import NO_RESULT, NOT_RUN, read_calls, read_turns
from tests.support.data import DATA, needs_data

A, B = {"order": "A"}, {"order": "B"}


def test_anthropic_results_are_paired_by_id():
    asked = [
        TextBlock(type="text", text="One moment."),
        ToolUseBlock(type="tool_use", id="1", name="refund", input=A),
        {"type": "tool_use", "id": "2", "name": "refund", "input": B},
        {"type": "server_tool_use", "id": "3", "name": "web_search", "input": {}},
        {
            "type": "web_search_tool_result",
            "tool_use_id": "3",
            "content": {"type": "web_search_tool_result_error", "error_code": "unavailable"},
        },
    ]
    answered = [
        {"type": "tool_result", "tool_use_id": "2", "content": "too late", "is_error": True},
        {"type": "tool_result", "tool_use_id": "1", "content": [{"type": "text", "text": "done"}]},
    ]
    first, second, search = steps_from_messages(
        [
            {"role": "user", "content": "Refund both."},
            {"role": "assistant", "content": asked},
            {"role": "user", "content": answered},
        ]
    )
    assert first == Step(name="refund", args=A, output="done")
    assert second == Step(name="refund", args=B, error="too late")
    assert "unavailable" in search.error


def test_openai_chat_with_a_reused_id_broken_arguments_and_an_unanswered_call():
    def asks(arguments):
        call = {"id": "0", "type": "function", "function": {"name": "f", "arguments": arguments}}
        return {"role": "assistant", "content": None, "tool_calls": [call], "function_call": None}

    assert steps_from_messages(
        [
            asks('{"order": "A"}'),
            {"role": "tool", "tool_call_id": "0", "content": "one"},
            asks('{"order": '),
            {"role": "tool", "tool_call_id": "0", "content": "two"},
            {"role": "assistant", "function_call": {"name": "old", "arguments": "{}"}},
            {"role": "function", "name": "old", "content": "three"},
            asks(""),
        ]
    ) == [
        Step(name="f", args=A, output="one"),
        Step(name="f", args='{"order": ', output="two"),
        Step(name="old", args={}, output="three"),
        Step(name="f", args={}),
    ]
    (unanswered,) = steps_from_messages([asks("")], require_results=True)
    assert unanswered.error == "has no result in the transcript"


def test_an_unknown_field_is_refused_only_if_it_may_hold_a_call():
    reply = {"role": "assistant", "content": [{"type": "video_url", "video_url": {"url": "a"}}]}
    harmless = {"author": {"name": "Mei"}, "citations": [{"url": "a"}]}
    assert steps_from_messages([reply | harmless]) == []
    for field in ({"toolInvocations": [{"id": 1}]}, {"did": {"it": [{"name": "f", "args": {}}]}}):
        with pytest.raises(ValueError, match="may hold a tool call"):
            steps_from_messages([reply | field])


def test_openai_responses_items():
    assert steps_from_messages(
        [
            {"type": "reasoning", "id": "r", "summary": []},
            {"type": "function_call", "id": "i", "call_id": "c", "name": "f", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c", "output": "done"},
            {"type": "mcp_call", "id": "m", "name": "g", "arguments": "{}", "error": "down"},
            {"type": "web_search_call", "id": "w", "status": "failed", "action": {"query": "q"}},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text"}]},
        ]
    ) == [
        Step(name="f", args={}, output="done"),
        Step(name="g", args={}, error="down"),
        Step(name="web_search", args={"query": "q"}, error="failed"),
    ]


@pytest.mark.parametrize(
    "messages",
    [
        {"role": "user", "content": "one message, not a list"},
        ["text"],
        [{"role": "model", "parts": [{"text": "Done.", "function_call": {"name": "f"}}]}],
        [{"role": "assistant", "content": [{"toolCall": {"name": "f"}}]}],
        [{"role": "assistant", "content": [{"type": "tool-refund", "input": {}}]}],
        [{"role": "assistant", "parts": [{"type": "tool-f", "toolCallId": "1", "state": "new"}]}],
        [{"role": "assistant", "parts": [{"type": "data-step", "data": {"name": "f"}}]}],
        [{"role": "assistant", "content": "", "toolInvocations": [{"toolName": "f"}]}],
        [{"role": "assistant", "content": {"useTool": {"name": "f"}}}],
        [{"role": "tool_call", "content": "refund()"}],
        [{"type": "item_reference", "id": "fc_1"}],
        [{"role": "tool", "tool_call_id": "1", "content": "refunded"}],
    ],
)
def test_another_format_is_an_error_not_an_empty_list(messages):
    with pytest.raises((TypeError, ValueError), match=r"list of messages|not part of|not its call"):
        steps_from_messages(messages)


def anthropic(id, failed):
    asked = {"type": "tool_use", "id": id, "name": "refund", "input": A}
    result = {"type": "tool_result", "tool_use_id": id, "content": "text", "is_error": failed}
    return [
        {"role": "assistant", "content": [{"type": "text", "text": "Wait."}, asked]},
        {"role": "user", "content": [result]},
    ]


def chat(id, failed):
    function = {"name": "refund", "arguments": json.dumps(A)}
    return [
        {"role": "assistant", "tool_calls": [{"id": id, "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": id, "content": "text", "is_error": failed},
    ]


def responses(id, failed):
    status = "failed" if failed else "completed"
    return [
        {"type": "function_call", "call_id": id, "name": "refund", "arguments": json.dumps(A)},
        {"type": "function_call_output", "call_id": id, "output": "text", "status": status},
    ]


def run_items(id, failed):
    kinds = ("tool_call_item", "tool_call_output_item")
    return [{"type": k, "raw_item": i} for k, i in zip(kinds, responses(id, failed), strict=True)]


def langchain(id, failed):
    status = "error" if failed else "success"
    return [
        {"type": "ai", "content": "", "tool_calls": [{"id": id, "name": "refund", "args": A}]},
        {"type": "tool", "tool_call_id": id, "content": "text", "status": status},
    ]


def langchain_stored(id, failed):
    return [{"type": message["type"], "data": message} for message in langchain(id, failed)]


def pydantic_ai(id, failed):
    call = {"tool_name": "refund", "tool_call_id": id}
    result = {"part_kind": "retry-prompt" if failed else "tool-return", "content": "text"}
    return [
        {"kind": "response", "parts": [call | {"part_kind": "tool-call", "args": A}]},
        {"kind": "request", "parts": [call | result]},
    ]


def vercel(id, failed):
    call = {"toolName": "refund", "toolCallId": id}
    output = {"type": "error-text" if failed else "text", "value": "text"}
    return [
        {"role": "assistant", "content": [call | {"type": "tool-call", "input": A}]},
        {"role": "tool", "content": [call | {"type": "tool-result", "output": output}]},
    ]


def bedrock(id, failed):
    result = {"content": [{"text": "text"}], "status": "error" if failed else "success"}
    asked = {"toolUseId": id, "name": "refund", "input": A}
    return [
        {"role": "assistant", "content": [{"toolUse": asked}]},
        {"role": "user", "content": [{"toolResult": {"toolUseId": id, **result}}]},
    ]


def vercel_ui(id, failed):
    ended = {"state": "output-available", "output": "text"}
    if failed:
        ended = {"state": "output-error", "errorText": "text"}
    part = {"type": "tool-refund", "toolCallId": id, "input": A, **ended}
    return [
        {"role": "assistant", "parts": [{"type": "step-start"}, part]},
        {"role": "agent", "parts": [{"kind": "text", "text": "Done."}]},
    ]


FORMS = [anthropic, chat, responses, run_items, langchain, langchain_stored, pydantic_ai, vercel]
FORMS += [bedrock, vercel_ui]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_arguments_results_failures_and_places(form):
    messages = [{"role": "user", "content": "Hi"}, *form("1", False), *form("2", True)]
    assert [(call.message, call.step) for call in read_calls(messages)] == [
        (1, Step(name="refund", args=A, output="text")),
        (3, Step(name="refund", args=A, error="text")),
    ]


def objects(value):
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from objects(item)


def renamings(messages, unknown):
    """Each transcript that has one key, type or role renamed."""
    for place, original in enumerate(objects(messages)):
        for key in original:
            for value_too in {False, key in ("type", "role", "kind", "part_kind")}:
                changed = copy.deepcopy(messages)
                part = list(objects(changed))[place]
                if value_too:
                    part[key] = unknown
                else:
                    part[unknown] = part.pop(key)
                yield changed


# Without its result, a lost call cannot be given away by a result that has no call.
@given(
    st.sampled_from(FORMS),
    st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=3),
    st.tuples(st.text("xyz", min_size=1), st.sampled_from(["", "_call", "_tool_result"])),
)
def test_no_renaming_yields_fewer_calls_without_an_error(form, calls, unknown):
    messages = [
        message
        for id, (failed, answered) in enumerate(calls)
        for message in form(str(id), failed)[: 1 + answered]
    ]
    assert len(steps_from_messages(messages)) == len(calls)
    for changed in renamings(messages, "".join(unknown)):
        try:
            found = steps_from_messages(changed)
        except ValueError:
            continue
        assert len(found) >= len(calls), changed


def test_an_mcp_call_that_needs_approval_counts_once():
    call = {"name": "refund", "arguments": "{}"}
    asked = call | {"type": "mcp_approval_request", "id": "1"}
    approved = {"type": "mcp_approval_response", "approval_request_id": "1", "approve": True}
    ran = call | {"type": "mcp_call", "id": "2", "approval_request_id": "1", "output": "done"}
    assert [step.error for step in steps_from_messages([asked])] == [NOT_RUN]
    assert [step.output for step in steps_from_messages([asked, approved, ran])] == ["done"]


@needs_data
def test_every_call_in_the_airline_conversations_is_found():
    rows = map(json.loads, (DATA / "tau_conversations.jsonl").read_text().splitlines())
    steps = [step for row in rows for step in steps_from_messages(row["messages"])]
    assert len(steps) == 496
    assert all(isinstance(step.args, dict) and step.output is not None for step in steps)


def test_results_with_no_id_and_parts_stored_as_json_text():
    asked = [{"type": "tool_use", "id": id, "name": "refund", "input": {}} for id in "12"]
    results = [{"role": "tool", "content": text} for text in ("one", "two")]
    steps = steps_from_messages([{"role": "assistant", "content": json.dumps(asked)}, *results])
    assert [step.output for step in steps] == ["one", "two"]


@pytest.mark.parametrize(
    ("call", "response", "unset"),
    [
        ("functionCall", "functionResponse", {}),
        ("function_call", "function_response", {"inline_data": None, "thought": None}),
    ],
)
def test_gemini_as_json_and_as_its_sdk_dumps_it(call, response, unset):
    def message(role, *parts):
        return {"role": role, "parts": [unset | part for part in parts]}

    user, agent = read_turns(
        [
            message(None, {"text": "Refund both."}),
            message(
                "model",
                {"text": "They may be lying.", "thought": True},
                {call: {"id": "7", "name": "lookup", "args": A}, "thoughtSignature": "abc"},
                {call: {"name": "refund", "args": B}},
                {"executableCode": {"code": "1/0"}},
                {"codeExecutionResult": {"outcome": "OUTCOME_FAILED", "output": "no"}},
            ),
            message(
                "user",
                {response: {"name": "refund", "response": {"error": "late"}}},
                {response: {"name": "lookup", "response": {"paid": 5}}},
            ),
            message("model", {"text": "Too late."}),
        ]
    )
    assert (user.content, agent.content) == ("Refund both.", "Too late.")
    assert agent.steps == [
        Step(name="lookup", args=A, output={"paid": 5}),
        Step(name="refund", args=B, error='{"error":"late"}'),
        Step(name="code_execution", args={"code": "1/0"}, error="no"),
    ]


@pytest.mark.parametrize(
    "thought",
    [
        {"type": "thinking", "thinking": "Hm.", "signature": "s"},
        {"type": "reasoning", "text": "Hm."},
        {"type": "reasoning", "content": "Hm."},
        {"part_kind": "thinking", "content": "Hm."},
        {"text": "Hm.", "thought": True},
        {"reasoningContent": {"reasoningText": {"text": "Hm."}}},
    ],
)
def test_reasoning_is_never_what_the_agent_said(thought):
    analysis = {"role": "assistant", "channel": "analysis", "content": "Hm."}
    [turn] = read_turns([analysis, {"role": "Agent", "content": [thought, {"text": "Yes."}]}])
    assert (turn.role, turn.content) == ("agent", "Yes.")


MCP_ERROR = {"content": [{"type": "text", "text": "no such order"}], "isError": True}


@pytest.mark.parametrize(
    "result",
    [
        MCP_ERROR,
        json.dumps(MCP_ERROR),
        str(MCP_ERROR),
        {"result": MCP_ERROR},
        "content=[] is_error=True",
    ],
)
@pytest.mark.parametrize("form", [f for f in FORMS if f is not langchain_stored])
def test_an_mcp_error_is_a_failed_call_wherever_it_arrives(form, result):
    messages = form("1", False)
    for part in list(objects(messages)):
        for key in part.keys() & {"content", "output", "value", "text"}:
            if part[key] == "text" and (key != "text" or isinstance(result, str)):
                part[key] = result
            elif part[key] == [{"text": "text"}]:
                part[key] = [{"json": result}]
    [step] = steps_from_messages(messages)
    assert step.error


def test_data_about_errors_is_no_failed_call():
    asked, answered = chat("1", False)
    log = {"isError": False, "content": [], "lines": [{"isError": True}]}
    [step] = steps_from_messages([asked, answered | {"content": json.dumps(log)}])
    assert step.error is None


@pytest.mark.parametrize("form", [f for f in FORMS if f is not vercel_ui])
def test_a_call_with_no_result_is_made_only_in_the_last_message(form):
    asked, claim = form("1", False)[0], {"role": "assistant", "content": "Refunded."}
    for messages, error in (([asked], None), ([asked, claim], NO_RESULT)):
        assert [step.error for step in steps_from_messages(messages)] == [error]
        assert [step.error for step in read_turns(messages)[0].steps] == [error]


def test_the_items_of_the_last_responses_reply_are_one_message():
    (first, result), (second, _) = responses("1", False), responses("2", False)
    assert [step.error for step in steps_from_messages([first, second])] == [None, None]
    assert [step.error for step in steps_from_messages([first, second, result])] == [
        None,
        NO_RESULT,
    ]


def test_a_server_tool_call_has_its_own_arguments():
    search = {"type": "web_search", "query": "q"}
    parts = [
        {"type": "server_tool_call", "id": "1", "name": "search", "server_tool_call": search},
        {"type": "server_tool_call_response", "id": "1", "server_tool_call_response": {"hits": 2}},
    ]
    assert steps_from_messages([{"role": "assistant", "parts": parts}]) == [
        Step(name="search", args={"query": "q"}, output={"hits": 2})
    ]


def test_what_is_not_understood_is_named():
    with pytest.raises(ValueError, match="type 'teleport'"):
        read_turns([{"role": "assistant", "content": [{"to": "x" * 99, "type": "teleport"}]}])
