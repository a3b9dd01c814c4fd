from contextlib import suppress

import anthropic
import pytest

from evalflow import (
    ConfigError,
    Reply,
    calls,
    load_traces,
    never_calls,
    steps_from_messages,
    traced,
)
from evalflow.subjects import adapt
from tests.frameworks import model, shop
from tests.frameworks.model import CLAUDE
from tests.frameworks.shop import verdict
from tests.support.subjects import call, tools
from tests.support.traces import Recorder

UNSEEN = "error: no steps were observed; the model asked for 'refund', but no call of it was seen"
EXTRA = 'fail: extra call refund(order="A")'


def loop(*marked, refund=None, reply=lambda _messages, _response: "done", **options):
    """A hand-written tool loop, with `@traced` on the named tools."""
    client = anthropic.Anthropic(**options)
    tools = {fn.__name__: traced(fn) if fn.__name__ in marked else fn for fn in shop.shop_tools()}
    tools["refund"] = refund or tools["refund"]

    def agent(text):
        messages = [{"role": "user", "content": text}]
        while True:
            response = client.messages.create(model=CLAUDE, max_tokens=100, messages=messages)
            messages.append({"role": "assistant", "content": response.content})
            if response.stop_reason != "tool_use":
                return reply(messages, response)
            results = [
                {"type": "tool_result", "tool_use_id": c.id, "content": tools[c.name](**c.input)}
                for c in response.content
            ]
            messages.append({"role": "user", "content": results})

    return agent


def test_an_untraced_call_is_read_from_the_requests():
    assert verdict(calls([]), loop(), "refund:A") == EXTRA
    assert verdict(calls([]), traced(loop()), "refund:A") == EXTRA
    assert verdict(calls(["lookup"]), loop("lookup"), "lookup:A refund:A") == EXTRA


@pytest.mark.parametrize("mode", ["content", "metadata_only"])
def test_an_untraced_call_is_noticed_beside_a_traced_one(monkeypatch, mode):
    monkeypatch.setenv("ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE", mode)
    assert verdict(calls(["lookup"]), loop("lookup"), "lookup:A+refund:A") == EXTRA


def test_a_traced_tool_that_the_loop_refused_is_not_a_call():
    _kept = traced(shop.shop_tools()[1])
    said = verdict(calls(["refund"]), loop(refund=lambda order: "not allowed"), "refund:A")
    assert said.startswith(f"{UNSEEN}: mark every tool with @")


def test_a_traced_function_may_serve_a_tool_of_another_name():
    pay_back = traced(lambda order: "paid", name="pay_back")
    run_tool = traced(lambda name, args: "paid", name="run_tool")
    for name, tool in {"pay_back": pay_back, "run_tool": lambda **a: run_tool("refund", a)}.items():
        assert verdict(calls([name]), loop(refund=tool), "refund:A") == "pass"
        assert verdict(never_calls("refund"), loop(refund=tool), "refund:A").startswith("fail")


def test_a_traced_helper_does_not_hide_an_untraced_tool():
    log = traced(lambda text: "logged", name="log")

    def refund(order):
        return log(order)

    for tool in (refund, lambda order: log("paying")):
        assert verdict(calls(["log"]), loop(refund=tool), "refund:A") == EXTRA


@pytest.mark.parametrize("how", ["whole", "events", "helper"])
def test_a_call_through_the_mcp_connector_is_seen(monkeypatch, how):
    used = {"type": "mcp_tool_use", "id": "m", "name": "refund", "server_name": "shop", "input": {}}
    result = {"type": "mcp_tool_result", "tool_use_id": "m", "is_error": False, "content": "done"}
    answer, events = model.messages, model.message_events

    def with_connector(request):
        reply = answer(request)
        return reply | {"content": [used, result, *reply["content"]]}

    def connector_events(reply):
        start, *rest = events(reply | {"content": reply["content"][2:]})
        yield start
        for index, block in enumerate(reply["content"][:2]):
            yield {"type": "content_block_start", "index": index, "content_block": block}
            yield {"type": "content_block_stop", "index": index}
        yield from (event | {"index": 2} if "index" in event else event for event in rest)

    monkeypatch.setattr(model, "messages", with_connector)
    monkeypatch.setattr(model, "message_events", connector_events)

    def subject(text):
        api = anthropic.Anthropic().beta.messages
        request = {"model": CLAUDE, "max_tokens": 9, "betas": ["mcp-client-2025-11-20"]}
        request["messages"] = [{"role": "user", "content": text}]
        if how == "helper":
            with api.stream(**request) as stream:
                stream.until_done()
        else:
            list(api.create(**request, stream=how == "events"))
        return "done"

    assert verdict(calls([]), subject, "hello") == "fail: extra call refund()"


def test_a_loop_whose_model_asked_for_nothing_has_no_calls():
    assert verdict(calls([]), loop(), "hello") == "pass"


def test_stored_traces_of_a_loop_show_its_untraced_calls(tmp_path):
    recorder = Recorder()
    spans = {"tracer_provider": recorder.provider, "traces": {"content_mode": "content"}}
    with recorder.provider.get_tracer("web").start_as_current_span("POST /chat"):
        loop(open_telemetry=spans)("lookup:A refund:A")
    [row] = load_traces(recorder.write(tmp_path / "traces.jsonl"))
    assert (row.input, row.output) == ("lookup:A refund:A", "Answer 1.")
    assert tools(row.steps) == [("lookup", {"order": "A"}), ("refund", {"order": "A"})]
    assert row.usage["input_tokens"] == 3 * model.INPUT_TOKENS


def test_both_fixes_work():
    transcript = loop(reply=lambda messages, _: Reply("done", steps=steps_from_messages(messages)))
    for subject in (loop("lookup", "refund"), transcript):
        assert verdict(calls(["lookup", "refund"]), subject, "lookup:A refund:A") == "pass"


def test_the_sdks_own_usage_is_priced_by_the_model_in_its_span():
    used = call(loop(reply=lambda _, response: Reply("done", usage=response.usage))).usage
    assert used == call(loop()).usage
    assert used.cost > 0


@pytest.mark.parametrize("spans", [{}, {"open_telemetry": False}])
def test_a_runner_inside_a_function_shows_its_calls_with_any_spans(spans):
    runner = shop.tool_runner(anthropic.Anthropic(**spans))
    assert verdict(calls([]), lambda text: runner(text).until_done(), "refund:A") == EXTRA


def test_a_runner_is_not_a_subject_and_must_be_returned_unread():
    runner = shop.tool_runner()("hello")
    with pytest.raises(ConfigError, match="Pass a function that makes one"):
        adapt(runner)
    runner.until_done()
    with pytest.raises(ValueError, match="return it before reading it"):
        call(lambda _: runner)


def test_a_runner_that_was_partly_read_keeps_its_earlier_calls():
    def subject(text):
        runner = shop.tool_runner()(text)
        with suppress(StopIteration):
            next(runner)
        return runner

    assert verdict(calls([]), subject, "refund:A") == EXTRA
