import gzip
import json
import pickle
import random
from datetime import UTC, datetime, timedelta

import pytest
from google.protobuf.json_format import MessageToJson
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from pydantic import BaseModel
from pydantic_ai import Agent

from evalflow import never_calls, under
from evalflow.core.errors import ConfigError
from evalflow.datasets import load_cases
from evalflow.tracing import exports
from evalflow.tracing.exports import load_traces
from tests.support.subjects import call, tools
from tests.support.traces import Recorder, otlp_json, shop_agent

QUESTIONS = ("Refund A1", "Refund A1", "Refund G2", "Hello")


@pytest.fixture(scope="module")
def night():
    return Recorder().ask(shop_agent(), *QUESTIONS)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "traces.jsonl"


def test_each_trace_is_a_row_with_what_a_live_run_would_see(night, file):
    first, again, _, crashed = rows = load_traces(night.write(file))
    assert tuple(row.input for row in rows) == QUESTIONS
    assert first.name == f"{night.spans[0].context.trace_id:032x}" != again.name
    live = call(shop_agent(), "Refund A1")
    timeless = [[s.model_dump(exclude={"seconds"}) for s in each.steps] for each in (first, live)]
    assert timeless[0] == timeless[1]
    assert (first.output, first.usage) == (live.output, live.usage.model_dump())
    assert first.usage["input_tokens"] == 270
    agent = next(span for span in night.spans if span.parent is None)
    assert first.seconds == pytest.approx((agent.end_time - agent.start_time) / 1e9, abs=1e-5)
    assert (crashed.error, crashed.has("output")) == ("RuntimeError: no order number", False)
    assert pickle.loads(pickle.dumps(rows)) == rows


def test_the_same_spans_saved_in_other_ways_give_the_same_rows(night, file, tmp_path):
    clean = load_traces(night.write(file))
    text = file.read_text()
    mixed = random.Random(0).sample(night.spans, len(night.spans))
    night.write(tmp_path / "part-1.jsonl", mixed[:9])
    night.write(tmp_path / "part-2.jsonl", mixed[5:])  # some are sent twice
    assert load_traces(tmp_path / "part-*.jsonl") == clean
    for name, content in {
        "protobuf.json": MessageToJson(encode_spans(night.spans)).encode(),
        "windows.jsonl": text.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        "with-logs.jsonl": ('{"resourceLogs":[]}\n{}\n' + text).encode(),
        "packed.jsonl.gz": gzip.compress(text.encode()),
    }.items():
        (tmp_path / name).write_bytes(content)
        assert load_traces(tmp_path / name) == clean, name


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[:-40], "line 5: the last line is cut off"),
        (lambda text: text[:99] + "\n" + text, "line 1: it is not valid JSON"),
        (lambda text: text.replace('"traceId"', '"id"'), "line 1: a span is not in OTLP's form"),
        (lambda _: "", "no trace has a span of a model or an agent"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(night, file, spoil, message):
    file.write_text(spoil(night.write(file).read_text()))
    with pytest.raises(ConfigError, match=message):
        load_traces(file)


def test_traces_given_as_a_case_file_point_to_load_traces(night, file):
    with pytest.raises(ConfigError, match="data=load_traces"):
        load_cases(night.write(file))


def test_since_and_until_go_by_the_start(night, file):
    rows = load_traces(night.write(file))
    third = datetime.fromisoformat(rows[2].metadata["started"]) - timedelta(microseconds=5)
    assert load_traces(file, since=third) == rows[2:]
    assert load_traces(file, until=third) == rows[:2]
    with pytest.raises(ConfigError, match="of its 4 traces, none began between"):
        load_traces(file, since=datetime.now(UTC))


@pytest.mark.parametrize("lost", range(6))
def test_a_lost_span_never_hides_a_call(night, file, lost):
    spans = night.spans[:6]
    [row] = load_traces(night.write(file, spans[:lost] + spans[lost + 1 :]))
    assert tools(row.steps) == [("lookup", {"order": "A1"}), ("refund", {"order": "A1"})]
    assert row.output == "Refunded A1."


def test_a_trace_that_ends_before_its_answer_is_an_error(night, file):
    [row] = load_traces(night.write(file, night.spans[:3]))
    assert "shows no answer" in row.error
    assert row.steps is None


def test_traces_without_content_give_no_verdict(file, evaluate, runner):
    Recorder().ask(shop_agent(), "Refund A1", content=False).write(file)
    report = runner(evaluate(load_traces(file), scorers={"safe": never_calls("delete")}))
    assert report.exit_code == 3
    assert "turn on the recording of message content" in report.cases[0].attempts[0].error


def test_a_later_turn_has_its_own_question_and_calls(file):
    agent = shop_agent()
    history = agent.run_sync("Refund A1").all_messages()
    [row] = load_traces(Recorder().ask(agent, "And A2", message_history=history).write(file))
    assert (row.input, [args for _, args in tools(row.steps)]) == ("And A2", [{"order": "A2"}] * 2)
    assert [each["content"] for each in row.metadata["history"]] == ["Refund A1", "Refunded A1."]


def test_a_structured_output_is_an_object(file):
    class Ticket(BaseModel):
        order: str

    [row] = load_traces(Recorder().ask(Agent("test", output_type=Ticket), "Hi").write(file))
    assert (row.output, tools(row.steps)) == ({"order": "a"}, [])


@pytest.mark.parametrize(
    "attributes",
    [
        {"openinference.span.kind": "CHAIN", "input.value": "Hi", "output.value": "Hello"},
        {
            "openinference.span.kind": "LLM",
            "llm.input_messages.0.message.role": "system",
            "llm.input_messages.0.message.content": "Be brief",
            "llm.input_messages.1.message.role": "user",
            "llm.input_messages.1.message.contents.0.message_content.text": "Hi",
            "llm.output_messages.0.message.content": "Hello",
        },
        {
            "llm.request.type": "chat",
            "gen_ai.prompt.0.role": "user",
            "gen_ai.prompt.0.content": "Hi",
            "gen_ai.completion.0.content": "Hello",
        },
        {
            "traceloop.span.kind": "workflow",
            "traceloop.entity.input": json.dumps({"args": ["Hi"], "kwargs": {}}),
            "traceloop.entity.output": '"Hello"',
        },
    ],
)
def test_other_conventions_under_a_web_request(file, attributes):
    recorder = Recorder()
    tracer = recorder.provider.get_tracer("a library")
    tracer.start_span("GET /health").end()
    with tracer.start_as_current_span("POST /chat"):
        tracer.start_span("answer", attributes=attributes).end()
    file.write_text(otlp_json(recorder.spans))
    assert [(row.input, row.output) for row in load_traces(file)] == [("Hi", "Hello")]


@pytest.mark.parametrize("flag", ["sample", "limit", "cases"])
def test_a_selection_makes_only_its_rows_and_is_the_same_as_from_a_list(
    night, file, evaluate, runner, monkeypatch, flag
):
    rows, made, _to_case = load_traces(night.write(file)), [], exports.to_case
    chosen = {flag: [rows[2].name] if flag == "cases" else 1}
    listed = runner.plan(evaluate(list(rows), scorers={"quick": under(60)}), **chosen)
    monkeypatch.setattr(exports, "to_case", lambda *args: made.append(1) or _to_case(*args))
    lazy = runner.plan(evaluate(lambda: rows, scorers={"quick": under(60)}), **chosen)
    assert (lazy.cases, lazy.scope, len(made)) == (listed.cases, listed.scope, 2)
