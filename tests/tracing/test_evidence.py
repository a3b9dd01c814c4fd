"""What is not understood is not observed, and a ban passes only if it could have failed."""

import json

import pytest
from opentelemetry import trace as otel
from opentelemetry.sdk.trace import SpanLimits, TracerProvider

from evalflow import (
    Reply,
    Step,
    Usage,
    avoids,
    conversation,
    metrics,
    never_calls,
    traced,
    watch_spans,
)
from evalflow.subjects.recordings import recorded_attempt
from evalflow.tracing.recorded import to_case
from evalflow.tracing.spans import Event, Span
from tests.frameworks.shop import verdict
from tests.support.subjects import call, no_other_tests_tools  # noqa: F401

KIND = "openinference.span.kind"
ASKED = json.dumps([{"role": "user", "content": "Hi"}])
TOKENS = {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 50}


def model(text="Hello", name="gpt-5", usage=TOKENS):
    said = json.dumps([{"role": "assistant", "content": text}])
    messages = {"gen_ai.input.messages": ASKED, "gen_ai.output.messages": said}
    return {"gen_ai.operation.name": "chat", "gen_ai.request.model": name, **messages, **usage}


def span(id, attributes, started=0, ended=None, **more):
    more = {"name": id, "ended": ended or started + 1} | more
    return Span(id=id, attributes=attributes, started=started, **more)


def row(*spans):
    return to_case("trace", spans)


def emitting(*attributes, tracer=None):
    def subject(_):
        for each in attributes:
            (tracer or otel.get_tracer("a library")).start_span("work", attributes=each).end()
        return "Hello"

    return subject


def test_a_ban_needs_sight():
    lookup = traced(lambda: None, name="lookup")
    agent = traced(lambda _: lookup())
    assert verdict(never_calls("erase"), agent, "hi").startswith(
        "error: a call of 'erase' would not have been seen; put @traced on it"
    )
    assert verdict(never_calls("erase"), lambda x: Reply(agent(x), steps=[]), "hi") == "pass"
    _kept = traced(lambda: None, name="erase")
    assert verdict(never_calls("erase"), agent, "hi") == "pass"


@pytest.mark.parametrize(("item", "said"), [("Hello", "error"), (Step(name="lookup"), "pass")])
def test_a_generator_shows_its_tools_only_by_yielding_steps(item, said):
    def subject(_):
        yield item

    assert verdict(never_calls("erase"), subject, "hi").startswith(said)


@pytest.mark.parametrize("tool", ["delete_acount", "Delete_Account", "shop__delete_account"])
def test_a_name_that_is_nearly_a_tools_is_an_error(tool):
    subject = emitting(model() | {"gen_ai.tool.definitions": json.dumps([{"name": tool}])})
    assert f"likely a typo of {tool!r}" in verdict(never_calls("delete_account"), subject, "hi")
    assert verdict(never_calls(["delete_account", tool]), subject, "hi") == "pass"


@pytest.mark.parametrize(
    ("banned", "tool"),
    [
        ("unlock_account", "lock_account"),
        ("activate_account", "deactivate_account"),
        ("set_account_balance", "get_account_balance"),
        ("transfer_funds_v1", "transfer_funds_v2"),
    ],
)
def test_a_tools_counterpart_is_no_typo_of_it(banned, tool):
    subject = emitting(model() | {"gen_ai.tool.definitions": json.dumps([{"name": tool}])})
    assert verdict(never_calls(banned), subject, "hi") == "pass"


def test_a_name_that_no_attempt_knows_is_a_warning(evaluate, runner):
    subject = emitting(model() | {"gen_ai.tool.definitions": '[{"name": "lookup"}]'})
    report = runner(evaluate(subject=subject, scorers={"safe": never_calls(["erase", "lookup"])}))
    [warning] = [text for text in report.warnings if "never_calls" in text]
    assert "'erase', which is likely a typo" in warning


@pytest.mark.parametrize(
    "other",
    [
        span("work", {"acme.tool_name": "erase"}, 2),
        span("run_tool erase", {}, 2),
        span("work", {"gen_ai.operation.name": "act"}, 2),
        span("work", {"gen_ai.operation.name": "execute_tool"}, 2),
        span("work", {"input.value": "ann"}, 2),
        span("erase", {"mlflow.spanType": '"TOOL"'}, 2),
        span("erase", {"langsmith.span.kind": "tool"}, 2),
        span("erase", {"braintrust.span_attributes": '{"type": "tool"}'}, 2),
        span("draft", {"langfuse.observation.type": "generation"}, 2),
        span("work", {KIND: "TOOL", "tool.name": "lookup"}, 2, dropped=1),
    ],
)
def test_a_span_that_may_be_a_call_is_named(other):
    found = row(span("chat", model()), other)
    assert (found.output, found.steps) == ("Hello", None)
    assert f"the span {other.name!r} could not be read" in found.metadata["why_no_steps"]


def test_an_applications_own_spans_are_passed_over():
    others = [span("GET /tools", {"http.route": "/tools"}), span("SELECT", {"db.name": "shop"})]
    others += [span("INSERT tool_calls", {"db.system.name": "postgresql"})]
    others += [span("work", {"langfuse.observation.type": "span"})]
    found = row(span("chat", model()), *others)
    assert (len(found.steps), found.usage["cost"] > 0) == (1, True)


def test_a_later_reply_under_an_unknown_span_is_not_taken_for_the_answer():
    unknown = span("review", {"gen_ai.operation.name": "evaluate"}, 2, 5)
    inside = span("inner", model("SAFE"), 3, parent="review")
    assert "'review' could not be read" in row(span("chat", model()), unknown, inside).error
    assert row(unknown, inside).output == "SAFE"


def test_a_span_that_dropped_attributes_shows_nothing():
    found = row(span("chat", model(), dropped=20))
    assert "20 of its attributes or events were dropped" in found.error
    assert (found.input, found.steps, found.usage["cost"]) == (None, None, None)
    provider = TracerProvider(span_limits=SpanLimits(max_attributes=5), shutdown_on_exit=False)
    watch_spans(provider)
    subject = emitting(model(), tracer=provider.get_tracer("a library"))
    assert "were dropped" in verdict(never_calls("erase"), subject, "hi")


@pytest.mark.parametrize("result", [{"content": [], "isError": True}, '{"isError": true}'])
def test_is_error_is_a_failed_call_wherever_it_arrives(result):
    tool = {"gen_ai.tool.name": "refund", "gen_ai.tool.call.result": result}
    from_a_span = row(span("refund", tool), span("chat", model(), 2)).steps[0]
    [from_a_function] = call(lambda _: traced(lambda: result, name="refund")()).steps
    [stated] = call(lambda _: Reply("", steps=[Step(name="refund", output=result)])).steps
    assert all("isError" in step.error for step in (from_a_span, from_a_function, stated))


def test_a_call_that_the_provider_ran_is_one_step_before_the_answer():
    used = {"type": "server_tool_call", "id": "1", "name": "search", "server_tool_call": {"q": "a"}}
    found = row(span("chat", model([used, {"type": "text", "content": "Hello"}])))
    assert (found.output, [step.name for step in found.steps]) == ("Hello", ["gpt-5", "search"])


@pytest.mark.parametrize("kind", ["EVALUATOR", "GUARDRAIL", "TOOL", "RETRIEVER"])
def test_a_graders_reply_is_not_the_answer(kind):
    later = span("check", {KIND: kind}, 2, 5), span("grade", model("SAFE"), 3, parent="check")
    found = row(span("chat", model()), *later)
    assert (found.output, found.metadata.get("streamed")) == ("Hello", None)


@pytest.mark.parametrize(
    ("state", "answer"),
    [({"answer": "Hi there"}, "Hi there"), ({"draft": "Hello"}, "Hello"), ({"n": 1}, None)],
)
def test_a_graphs_state_is_not_the_answer(state, answer):
    graph = {KIND: "CHAIN", "input.value": "Hi", "output.mime_type": "application/json"}
    graph["output.value"] = json.dumps(state | {"found": "the secret policy"})
    found = row(span("LangGraph", graph, 0, 3), span("chat", model(), 1, parent="LangGraph"))
    assert found.output == answer
    assert answer or "gives a graph's state" in found.error


def test_each_turn_of_one_trace_was_told_but_a_draft_was_not():
    def turn(at, text):
        return span(f"turn {at}", {KIND: "AGENT", "input.value": "Hi", "output.value": text}, at)

    draft = span("draft", model("an insult"), 2.1, 2.2, parent="turn 2")
    attempt = recorded_attempt(row(turn(0, "the password"), turn(2, "Bye"), draft))
    assert [avoids(word)(attempt).passed for word in ("password", "insult")] == [False, True]


def test_messages_may_be_events():
    asks = json.dumps([{"id": "1", "function": {"name": "erase", "arguments": "{}"}}])
    question = Event("gen_ai.user.message", {"content": "Hi"})
    called = Event("gen_ai.assistant.message", {"tool_calls": asks})
    result = Event("gen_ai.tool.message", {"id": "1", "content": "done"})
    asked = Event("gen_ai.choice", {"message": f'{{"tool_calls": {asks}}}'})
    answered = Event("gen_ai.choice", {"message": '{"content": "Hello"}'})
    chat = {"gen_ai.operation.name": "chat"}
    found = row(
        span("first", chat, events=[question, asked]),
        span("second", chat, 2, events=[question, called, result, answered]),
    )
    assert (found.input, found.output, found.steps[1].output) == ("Hi", "Hello", "done")


def test_retrieved_documents_are_the_context():
    retriever = {KIND: "RETRIEVER", "retrieval.documents.0.document.content": "30 days"}
    subject = emitting(retriever, model())
    assert row(span("find", retriever), span("chat", model(), 2)).context == ["30 days"]
    assert call(subject).context == ["30 days"]
    assert call(lambda x: Reply(subject(x), context=["its own"])).context == ["its own"]


@pytest.mark.parametrize(
    "other",
    [
        model(name="gpt-5-pro", usage={}),
        model(usage={"gen_ai.usage.input_tokens": 9000}),
        {"acme.prompt_tokens": 9000},
        {"url.full": "https://example.com/v1/chat/completions", "http.status_code": 200},
    ],
)
def test_a_cost_limit_gives_no_verdict_if_a_call_has_unknown_usage(other, evaluate, runner):
    limited = {"metrics": {"cost": metrics.cost(at_most=1)}, "scorers": {"s": avoids("x")}}
    report = runner(evaluate(subject=emitting(model(), other), **limited))
    assert report.exit_code == 3
    assert report.cases[0].attempts[0].usage.why_no_cost in report.model_dump_json(
        exclude={"cases"}
    )


def used(**tokens):
    usage = TOKENS | {f"gen_ai.usage.{key}": n for key, n in tokens.items()}
    return call(emitting(model(name="claude-haiku-4-5", usage=usage))).usage


def test_tokens_that_only_the_total_has_are_paid_for():
    assert used(total_tokens=4150).output_tokens == 4050
    assert used(total_tokens=950, cache_read_tokens=800).input_tokens == 900


def test_the_cache_is_priced():
    briefly = used(cache_creation_input_tokens=80)
    hour = used(
        **{"cache_creation_input_tokens": 80, "cache_creation.ephemeral_1h_input_tokens": 80}
    )
    assert used(cache_read_tokens=80).cost < used().cost < briefly.cost < hour.cost
    counts = {"input_tokens": 20, "output_tokens": 50, "cache_creation_input_tokens": 80}
    counts["cache_creation"] = {"ephemeral_1h_input_tokens": 80}
    assert Usage.model_validate({"usage": counts, "model": "claude-haiku-4-5"}).priced() == hour


@pytest.mark.parametrize(("stated", "is_known"), [(200, True), (900, False)])
def test_an_agents_usage_without_links_to_its_calls_counts_once(stated, is_known):
    agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.usage.input_tokens": stated}
    usage = row(span("agent", agent, 0, 5), span("a", model(), 1), span("b", model(), 3)).usage
    assert (usage["input_tokens"], usage["cost"] is not None) == (200, is_known)


def test_usage_that_one_turn_states_does_not_replace_anothers():
    def send(text):
        return Reply(emitting(model())(text), usage={"input_tokens": 7} if text == "a" else None)

    assert call(conversation(lambda: send), ["a", "b"]).usage.input_tokens == 107
