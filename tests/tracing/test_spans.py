import asyncio
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry import trace as otel
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import TraceIdRatioBased
from pydantic_ai import Agent, ApprovalRequired, DeferredToolRequests, ModelRetry, RunContext
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.instrumented import InstrumentationSettings
from pydantic_ai.usage import RequestUsage

from evalflow import calls, traced, watch_spans
from evalflow.core.attempt import Attempt, Reply
from evalflow.core.case import Case
from evalflow.core.errors import ConfigError
from evalflow.core.step import Step
from evalflow.tracing import watchers as patches
from evalflow.tracing.observed import UNFINISHED
from tests.support.subjects import attempt, call, call_many, fail, names, tools

tracer = otel.get_tracer("a library")


def tool_span(name, tracer=tracer, **attributes):
    attributes |= {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
    return tracer.start_as_current_span(f"execute_tool {name}", attributes=attributes)


def model_span(operation, tokens, tracer=tracer):
    attributes = {"gen_ai.operation.name": operation, "gen_ai.usage.input_tokens": tokens}
    attributes["gen_ai.response.finish_reasons"] = ["end_turn"]
    return tracer.start_as_current_span(operation, attributes=attributes)


def refund_agent(*, instrument=True, decorate=lambda tool: tool):
    """Looks the first word up, then refunds each word."""

    async def model(messages, _info):
        orders = messages[0].parts[0].content.split()
        plan = [ToolCallPart("lookup", {"order": orders[0]})]
        plan += [ToolCallPart("refund", {"order": order, "amount": 5}) for order in orders]
        part = [*plan, TextPart("Refunded.")][len(messages) // 2]
        return ModelResponse([part], usage=RequestUsage(input_tokens=10, output_tokens=2))

    def lookup(ctx: RunContext, order: str):
        return {"order": order, "paid": 5}

    async def refund(order: str, amount: float):
        if order == "unknown":
            raise ModelRetry("no such order")
        if order == "large":
            raise ApprovalRequired
        return "done"

    agent = Agent(
        FunctionModel(model),
        tools=[decorate(lookup), decorate(refund)],
        output_type=[str, DeferredToolRequests],
    )
    agent.instrument = instrument

    async def subject(input):
        return (await agent.run(input)).output

    return subject


def expected(order):
    return [("lookup", {"order": order}), ("refund", {"order": order, "amount": 5})]


def test_a_pydantic_ai_agent_shows_its_steps_and_usage():
    reply = call(refund_agent(), "A")
    assert [step.kind for step in reply.steps] == ["llm", "tool", "llm", "tool", "llm"]
    assert tools(reply.steps) == expected("A")
    assert (reply.steps[1].output, reply.steps[3].output) == ({"order": "A", "paid": 5}, "done")
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (30, 6)


@pytest.mark.parametrize("decorate", [lambda tool: tool, traced])
@pytest.mark.parametrize(("input", "passes"), [("A", True), ("A A", False), ("B", False)])
def test_calls_passes_and_fails_on_them(decorate, input, passes):
    reply = call(refund_agent(decorate=decorate), input)
    case = Case(input=input, expected_steps=[Step(name=n, args=a) for n, a in expected("A")])
    assert calls()(Attempt(case=case, output=reply.output, steps=reply.steps)).passed is passes


@pytest.mark.parametrize(("order", "why"), [("unknown", "no such order"), ("large", "did not run")])
def test_a_tool_that_failed_or_awaits_approval_is_not_a_success(order, why):
    assert why in call(refund_agent(), order).steps[3].error


def test_an_agent_without_instrumentation_is_not_observed():
    assert call(refund_agent(instrument=False), "A") == Reply("Refunded.")


def test_a_provider_that_is_not_global_is_read_once_it_is_watched():
    provider = TracerProvider(shutdown_on_exit=False)
    settings = InstrumentationSettings(
        tracer_provider=provider, use_aggregated_usage_attribute_names=False
    )
    subject = refund_agent(instrument=settings)
    assert call(subject, "A").steps is None
    watch_spans(provider)
    watch_spans(provider)
    reply = call(subject, "A")
    assert (tools(reply.steps), reply.usage.input_tokens) == (expected("A"), 30)
    with pytest.raises(ConfigError, match="SDK TracerProvider"):
        watch_spans(tracer)


@pytest.mark.slow
def test_200_pydantic_ai_runs_32_at_a_time_each_have_their_own_steps():
    for n, reply in enumerate(call_many(refund_agent(), map(str, range(200)))):
        assert (tools(reply.steps), reply.usage.input_tokens) == (expected(str(n)), 30)


def test_200_sync_calls_32_at_a_time_each_have_their_own_spans():
    def subject(n):
        for name in (f"lookup {n}", f"refund {n}"):
            with tool_span(name):
                time.sleep(0.001)

    for n, reply in enumerate(call_many(subject, range(200))):
        assert names(reply.steps) == [f"lookup {n}", f"refund {n}"]


def test_a_provider_is_lent_only_inside_an_attempt_and_never_to_prefect():
    """This fails if the private parts of `ProxyTracer` change."""

    def recording(library):
        with otel.get_tracer(library).start_as_current_span("work") as span:
            return span.is_recording()

    assert call(recording, "a library") == Reply(True)
    assert not call(recording, "prefect").output
    assert not recording("a library")
    assert isinstance(otel.get_tracer_provider(), otel.ProxyTracerProvider)


def test_nested_spans_count_a_model_call_and_its_tokens_once():
    def subject(_):
        with model_span("invoke_agent", 7):
            with model_span("chat", 3), model_span("chat", 3, otel.get_tracer("a client")):
                pass
            with model_span("chat", 4):
                pass
        with model_span("invoke_agent", 100):  # a remote one, with no spans below it
            pass

    reply = call(subject)
    assert (len(reply.steps), reply.usage.input_tokens) == (2, 107)
    assert call(lambda x: Reply(subject(x), usage={"input_tokens": 9})).usage.input_tokens == 9


def test_a_span_and_a_traced_call_at_different_times_are_two_calls():
    def subject(_):
        with tool_span("refund"):
            pass
        traced(lambda: None, name="refund")()

    assert names(call(subject).steps) == ["refund", "refund"]


def test_a_span_that_is_made_after_its_call_counts_once():
    def subject(_):
        started = time.time_ns()
        traced(lambda: None, name="refund")()
        tracer.start_span(
            "late", attributes={"gen_ai.tool.name": "refund"}, start_time=started
        ).end()

    assert names(call(subject).steps) == ["refund"]


def test_attributes_may_come_late_and_a_span_may_never_end():
    async def subject(_):
        with tracer.start_as_current_span("execute_tool late") as span, tool_span("inner"):
            span.set_attribute("gen_ai.operation.name", "execute_tool")
        with tool_span("stuck"):
            await asyncio.sleep(1e6)

    trace, _ = fail(subject, timeout=0.2)
    steps = [(step.name, step.error) for step in trace.steps()]
    assert steps == [("late", None), ("inner", None), ("stuck", UNFINISHED)]


def seen_by(subject):
    trace, reply = asyncio.run(attempt(subject))
    return reply.steps, trace.why_no_steps


def one_span(attributes, tracer=tracer):
    return lambda _: tracer.start_span("span", attributes=attributes).end()


CHAT = {"gen_ai.operation.name": "chat"}
STOPPED = {"gen_ai.response.finish_reasons": ["stop"]}
OPENINFERENCE = {"openinference.span.kind": "LLM"}


def choosing(tool_choice):
    request = {"tools": [{"type": "function"}], "tool_choice": tool_choice}
    return OPENINFERENCE | STOPPED | {"llm.invocation_parameters": json.dumps(request)}


@pytest.mark.parametrize(
    ("attributes", "why"),
    [
        (CHAT, "they do not show that no tool ran"),
        (CHAT | STOPPED | {"gen_ai.request.model": "gpt-5"}, "they do not show"),
        (choosing("auto") | {"gen_ai.request.model": "gemini-3"}, "they do not show"),
        (choosing("required"), "asked for a tool"),
        (choosing({"type": "function", "function": {"name": "refund"}}), "asked for 'refund'"),
        (
            CHAT | {"anthropic.beta": ["mcp-client-2025-11-20"], "llm.finish_reason": "end_turn"},
            "MCP connector",
        ),
        (CHAT | {"gen_ai.response.finish_reasons": ["tool_calls"]}, "asked for a tool"),
        (CHAT | {"gen_ai.output.messages": '[{"parts": [{"type": "new"}]}]'}, "could not be read"),
        (
            OPENINFERENCE
            | {"llm.output_messages.0.message.tool_calls.0.tool_call.function.name": "refund"},
            "asked for 'refund'",
        ),
        (
            {"llm.request.type": "chat", "gen_ai.completion.0.tool_calls.0.name": "refund"},
            "asked for 'refund'",
        ),
    ],
)
def test_model_spans_alone_do_not_show_that_no_tool_ran(attributes, why):
    steps, said = seen_by(one_span(attributes))
    assert steps is None
    assert why in said


@pytest.mark.parametrize("operation", ["invoke_agent", "embeddings"])
def test_other_spans_do_not_either(operation):
    assert call(one_span({"gen_ai.operation.name": operation})).steps is None


@pytest.mark.parametrize(
    "attributes",
    [
        choosing("auto"),
        CHAT | STOPPED | {"gen_ai.request.model": "claude-haiku-4-5"},
        OPENINFERENCE | {"llm.output_messages.0.message.content": "Hi"},
    ],
)
def test_unless_they_show_that_none_was_asked_for(attributes):
    assert [step.kind for step in call(one_span(attributes)).steps] == ["llm"]


@pytest.mark.parametrize(
    ("asked", "marked", "seen"),
    [("getOrder", "get_order", True), ("refund", "log_refund", False), (None, "refund", True)],
)
def test_a_marked_function_answers_a_request_of_its_name_or_of_none(asked, marked, seen):
    named = {"gen_ai.completion.0.tool_calls.0.name": asked} if asked else {}

    def subject(input):
        one_span(CHAT | named | {"llm.finish_reason": "tool_calls"})(input)
        traced(lambda: None, name=marked)()

    assert (seen_by(subject)[0] is not None) == seen


def test_or_a_request_whose_arguments_it_is_given():
    call = "llm.output_messages.0.message.tool_calls.0.tool_call.function"
    asks = one_span(OPENINFERENCE | {f"{call}.name": "refund", f"{call}.arguments": '{"n": "7"}'})
    pay = traced(lambda n: None, name="pay")
    assert seen_by(lambda input: [asks(input), pay(7)])[0] is not None
    assert seen_by(lambda input: [asks(input), pay(8)])[0] is None


ORDER = '{"order": "A"}'
TRACELOOP = {"traceloop.span.kind": "tool", "traceloop.entity.name": "refund"}
FAILED = '{"content": "locked", "tool_call_id": "1", "status": "error"}'
TOOL = {"openinference.span.kind": "TOOL", "tool.name": "refund", "input.value": ORDER}


@pytest.mark.parametrize(
    ("attributes", "outcome"),
    [
        (TOOL | {"output.value": "done"}, {"output": "done"}),
        (TOOL | {"output.value": f'{{"type": "tool", "data": {FAILED}}}'}, {"error": "locked"}),
        (TRACELOOP | {"traceloop.entity.input": f'{{"args": [], "kwargs": {ORDER}}}'}, {}),
        (
            TRACELOOP
            | {
                "traceloop.entity.input": f'{{"input_str": "", "inputs": {ORDER}}}',
                "traceloop.entity.output": f'{{"output": {FAILED}, "kwargs": {{}}}}',
            },
            {"error": "locked"},
        ),
    ],
)
def test_openinference_and_openllmetry_tool_spans(attributes, outcome):
    [step] = call(one_span(attributes)).steps
    assert step == Step(name="refund", args={"order": "A"}, seconds=step.seconds, **outcome)


def test_two_libraries_that_record_one_call_differently_count_it_once():
    other = otel.get_tracer("another library")

    def subject(_):
        without_cache = other.start_span("chat", attributes=CHAT | {"llm.token_count.prompt": 60})
        with model_span("chat", 100):
            without_cache.end()
        with other.start_as_current_span("refund", attributes=TOOL | {"input.value": "A"}):
            traced(lambda order: None, name="refund")("A")

    reply = call(subject)
    assert (tools(reply.steps), reply.usage.input_tokens) == ([("refund", {"order": "A"})], 100)


def test_cache_writes_are_read_and_priced():
    plain = CHAT | {"gen_ai.request.model": "claude-haiku-4-5", "gen_ai.usage.input_tokens": 100}
    plain["gen_ai.usage.output_tokens"] = 5
    written = call(one_span(plain | {"gen_ai.usage.cache_write.input_tokens": 80})).usage
    assert written.cache_write_tokens == 80
    assert written.cost > call(one_span(plain)).usage.cost


def test_a_provider_that_samples_cannot_be_relied_on():
    provider = TracerProvider(TraceIdRatioBased(1 - 1e-9), shutdown_on_exit=False)
    watch_spans(provider)
    steps, why = seen_by(one_span(TOOL, provider.get_tracer("a library")))
    assert steps is None
    assert "ALWAYS_ON" in why


def test_a_span_in_a_bare_thread_is_missed_and_says_so():
    @traced
    def subject(input):
        with ThreadPoolExecutor() as pool:
            pool.submit(one_span(TOOL), input).result()

    steps, why = seen_by(subject)
    assert steps is None
    assert why.startswith("refund ran in a thread")


class Renamed(otel.ProxyTracer):
    _tracer = otel.ProxyTracer._tracer

    def __init__(self, name):
        self._library = name


class Bypassed(otel.ProxyTracer):
    _tracer = otel.ProxyTracer._tracer

    def start_span(self, *_):
        return otel.INVALID_SPAN


@pytest.mark.parametrize("changed", [Renamed, Bypassed, otel.NoOpTracer])
def test_if_the_private_parts_change_steps_are_an_error(monkeypatch, changed):
    monkeypatch.setattr(otel, "ProxyTracer", changed)
    monkeypatch.setattr(patches, "_patch_proxies", patches._patch_proxies.__wrapped__)
    steps, why = seen_by(traced(one_span(TOOL)))
    assert steps is None
    assert "set_tracer_provider" in why


SETS_A_PROVIDER_LATER = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from tests.support.subjects import call, names

tracer = trace.get_tracer("a library")

def subject(name):
    tracer.start_span(name, attributes={"gen_ai.tool.name": name}).end()

assert names(call(subject, "before").steps) == ["before"]
provider, exported = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(export.SimpleSpanProcessor(exported))
trace.set_tracer_provider(provider)
assert trace.get_tracer_provider() is provider
assert names(call(subject, "after").steps) == ["after"]
subject("outside")
assert names(exported.get_finished_spans()) == ["after", "outside"]
"""


def test_the_user_can_still_set_a_provider_and_gets_its_spans(request):
    command = [sys.executable, "-c", SETS_A_PROVIDER_LATER]
    done = subprocess.run(command, capture_output=True, text=True, cwd=request.config.rootpath)
    assert (done.returncode, done.stderr) == (0, "")
