"""Each product's export of the same work gives the same row."""

import csv
import json
from unittest.mock import MagicMock

import httpx2
import langsmith
import pytest
from google.protobuf.json_format import MessageToDict
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tracers.langchain import LangChainTracer
from langsmith._internal._serde import dumps_json
from langsmith.wrappers import wrap_openai
from openai import OpenAI
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from pyarrow import Table, parquet

from evalflow import ConfigError, load_traces
from tests.support.subjects import tools
from tests.support.traces import Recorder, shop_agent

A1 = {"order": "A1"}


@pytest.fixture(scope="module")
def night():
    return Recorder().ask(shop_agent(), "Refund A1", "Hello")


@pytest.fixture
def load(tmp_path):
    def load(*values, indent=None):
        file = tmp_path / "export.json"
        file.write_text("".join(json.dumps(value, indent=indent) + "\n" for value in values))
        return load_traces(file)

    return load


def seen(row):
    steps = [step.model_dump(exclude={"seconds"}) for step in row.steps or ()]
    return row.name, row.input, row.output, row.error, steps, row.usage, row.metadata["service"]


def tempo_1(spans):
    text = json.dumps({"batches": MessageToDict(encode_spans(spans))["resourceSpans"]})
    text = text.replace('"scopeSpans"', '"instrumentationLibrarySpans"')
    return json.loads(text.replace('"scope"', '"instrumentationLibrary"'))


def tempo_2(spans):
    return {"trace": MessageToDict(encode_spans(spans)), "metrics": {}}


def jaeger_3(spans):
    return {"result": MessageToDict(encode_spans(spans))}


def jaeger(spans):
    def tags(attributes):
        types = {int: "int64", bool: "bool", float: "float64"}
        values = {k: json.dumps(v) if isinstance(v, tuple) else v for k, v in attributes.items()}
        return [
            {"key": key, "type": types.get(type(value), "string"), "value": value}
            for key, value in values.items()
        ]

    def ids(context):
        return {"traceID": f"{context.trace_id:x}", "spanID": f"{context.span_id:016x}"}

    def convert(span):
        added = {"otel.scope.name": span.instrumentation_scope.name}
        if not span.status.is_ok:
            added |= {"error": True, "otel.status_description": span.status.description}
        return ids(span.context) | {
            "operationName": span.name,
            "references": [{"refType": "CHILD_OF", **ids(span.parent)}] if span.parent else [],
            "startTime": span.start_time // 1000,
            "duration": (span.end_time - span.start_time) // 1000,
            "tags": tags({**span.attributes, **added}),
            "logs": [{"fields": tags({"event": e.name, **e.attributes})} for e in span.events],
            "processID": "p1",
        }

    trace = {"spans": list(map(convert, spans)), "processes": {"p1": {"serviceName": "shop"}}}
    return {"data": [trace], "total": 0, "errors": None}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("export", [tempo_1, tempo_2, jaeger, jaeger_3])
def test_tempo_and_jaeger_give_the_rows_of_otlp(night, load, tmp_path, export, indent):
    expected = list(map(seen, load_traces(night.write(tmp_path / "otlp.jsonl"))))
    halves = export(night.spans[:3]), export(night.spans[3:])
    assert list(map(seen, load(*halves, indent=indent))) == expected
    assert [row[2:4] for row in expected] == [
        ("Refunded A1.", None),
        (None, "RuntimeError: no order number"),
    ]


def sent_runs(client):
    """The runs that LangSmith's SDK sent, each with its updates."""
    runs = {}
    for call in client.method_calls:
        if call[0] in ("create_run", "update_run"):
            fields = {key: value for key, value in call.kwargs.items() if value is not None}
            id = str(fields.pop("run_id", None) or fields["id"])
            runs.setdefault(id, {}).update(json.loads(dumps_json(fields)))
    return list(runs.values())


@pytest.fixture(scope="module")
def graph_runs():
    class Model(GenericFakeChatModel):
        def bind_tools(self, *_, **__):
            return self

    def lookup(order: str) -> str:
        """Find an order."""
        return "paid"

    usage = {"input_tokens": 10, "output_tokens": 2, "total_tokens": 12}
    usage["input_token_details"] = {"cache_read": 4}
    answer = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "It is paid."}]
    replies = [
        AIMessage("", tool_calls=[{"id": "1", "name": "lookup", "args": A1}], usage_metadata=usage),
        AIMessage(answer, usage_metadata=usage),
    ]
    client = MagicMock()
    agent = create_agent(Model(messages=iter(replies)), [lookup])
    agent.invoke(
        {"messages": [("user", "Is A1 paid?")]}, {"callbacks": [LangChainTracer(client=client)]}
    )
    return sent_runs(client)


def check_lookup(row):
    assert (row.input, row.output, row.error) == ("Is A1 paid?", "It is paid.", None)
    assert tools(row.steps) == [("lookup", A1)]
    assert [step.output for step in row.steps if step.kind == "tool"] == ["paid"]
    counts = [row.usage[f"{kind}_tokens"] for kind in ("input", "output", "cache_read")]
    assert counts == [20, 4, 8]


def test_langsmith_runs_of_a_graph(graph_runs, load):
    def nested(run):
        below = (each for each in graph_runs if each.get("parent_run_id") == run["id"])
        return run | {"child_runs": list(map(nested, below))}

    for export in (graph_runs, [graph_runs], [{"runs": graph_runs}], [nested(graph_runs[0])]):
        [row] = load(*export)
        check_lookup(row)
        assert row.name == graph_runs[0]["trace_id"]


def test_langsmith_runs_of_plain_functions(load):
    call = {
        "id": "1",
        "type": "function",
        "function": {"name": "lookup", "arguments": json.dumps(A1)},
    }
    usage = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 12}
    usage["prompt_tokens_details"] = {"cached_tokens": 4}
    replies = iter([{"tool_calls": [call]}, {"content": "it is paid."}])

    def respond(_):
        choice = {"index": 0, "message": {"role": "assistant", **next(replies)}}
        return httpx2.Response(200, json={"choices": [choice], "usage": usage})

    http = httpx2.Client(transport=httpx2.MockTransport(respond))
    chat = wrap_openai(OpenAI(api_key="none", http_client=http)).chat.completions

    @langsmith.traceable(run_type="tool")
    def lookup(order):
        return "paid"

    @langsmith.traceable
    def answer(question):
        messages = [{"role": "user", "content": question}]
        messages.append(chat.create(model="gpt-4o", messages=messages).choices[0].message)
        messages.append({"role": "tool", "tool_call_id": "1", "content": lookup("A1")})
        return (
            chat.create(model="gpt-4o", messages=messages).choices[0].message.content.capitalize()
        )

    client = MagicMock()
    with langsmith.tracing_context(enabled=True, client=client):
        answer("Is A1 paid?")
    [row] = load(*sent_runs(client))
    check_lookup(row)
    assert row.usage["cost"] > 0


def observations():
    """As Langfuse's API gives the work of `@observe` and its wrapper of OpenAI's client."""
    question = [{"role": "user", "content": "Is A1 paid?"}]
    call = {
        "id": "1",
        "type": "function",
        "function": {"name": "lookup", "arguments": json.dumps(A1)},
    }
    asked = {"role": "assistant", "content": None, "tool_calls": [call]}
    history = [*question, asked, {"role": "tool", "tool_call_id": "1", "content": "paid"}]
    details = {"input": 6, "input_cached_tokens": 4, "output": 1, "output_reasoning_tokens": 1}
    model = {"model": "gpt-4o", "usageDetails": details | {"total": 12}, "totalCost": 0}

    def observation(start, end, type, name, input, output, **more):
        return {
            "id": f"o{start}",
            "traceId": "t1",
            "parentObservationId": "o0" if start else None,
            "startTime": f"2026-03-01T10:00:0{start}.000Z",
            "endTime": f"2026-03-01T10:00:0{end}.000Z",
            "level": "DEFAULT",
            "type": type,
            "name": name,
            "input": input,
            "output": output,
            **more,
        }

    return [
        observation(0, 8, "SPAN", "answer", {"args": ["Is A1 paid?"], "kwargs": {}}, "It is paid."),
        observation(
            1, 2, "GENERATION", "OpenAI", {"tools": [], "messages": question}, asked, **model
        ),
        observation(3, 4, "TOOL", "lookup", {"args": [], "kwargs": A1}, "paid"),
        observation(
            5,
            6,
            "GENERATION",
            "OpenAI",
            history,
            {"role": "assistant", "content": "it is"},
            **model,
        ),
    ]


def test_langfuse_observations_alone_or_under_their_trace(load):
    root, *below = every = observations()
    trace = {"id": "t1", "input": root["input"], "output": root["output"]}
    orphans = [each | {"parentObservationId": None} for each in below]
    for export in (
        every,
        {"data": every, "meta": {"page": 1}},
        trace | {"observations": orphans},
        {"trace": trace, "observations": every},
    ):
        [row] = load(export, indent=1)
        check_lookup(row)
        assert row.name == "t1"
        assert row.usage["cost"] > 0  # Langfuse writes 0 for a model that it has no price for


def test_a_session_is_a_group(night, graph_runs, load):
    def groups(*export):
        return {row.group for row in load(*export)}

    assert groups(observations()) == groups(graph_runs) == {None}
    assert groups([each | {"sessionId": "s"} for each in observations()]) == {"s"}
    assert groups({"id": "t1", "sessionId": "s", "observations": observations()}) == {"s"}
    thread = {"session_id": "a project", "extra": {"metadata": {"thread_id": "s"}}}
    assert groups([graph_runs[0] | thread, *graph_runs[1:]]) == {"s"}
    export = jaeger(night.spans)
    for span in export["data"][0]["spans"]:
        span["tags"].append({"key": "session.id", "type": "string", "value": "s"})
    assert groups(export) == {"s"}


def as_table(records):
    columns = dict.fromkeys(key for record in records for key in record)
    cells = ({key: record.get(key) for key in columns} for record in records)
    return [
        {
            key: cell if isinstance(cell, str | None) else json.dumps(cell)
            for key, cell in row.items()
        }
        for row in cells
    ]


def test_tables_from_blob_storage_and_bulk_exports(graph_runs, tmp_path):
    text = json.dumps(observations()).replace("-01T", "-01 ").replace(".000Z", ".000000")
    for camel, snake in {
        "traceId": "trace_id",
        "parentObservationId": "parent_observation_id",
        "Time": "_time",
        "usageDetails": "usage_details",
        '"model"': '"provided_model_name"',
    }.items():
        text = text.replace(camel, snake)
    for rows in (as_table(graph_runs), as_table(json.loads(text))):
        parquet.write_table(Table.from_pylist(rows), tmp_path / "export.parquet")
        with (tmp_path / "export.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
        for name in ("export.parquet", "export.csv"):
            [row] = load_traces(tmp_path / name)
            check_lookup(row)
    assert row.metadata["started"] == "2026-03-01T10:00:00+00:00"


@pytest.mark.parametrize("change", [{"level": "ERROR"}, {"endTime": None}])
def test_a_langfuse_tool_that_failed_or_never_ended_is_no_success(load, change):
    every = observations()
    every[2] |= change
    [row] = load(every)
    assert [bool(step.error) for step in row.steps if step.kind == "tool"] == [True]


def test_a_reply_in_an_unknown_form_hides_no_call(load):
    root, model, *_ = observations()
    [row] = load([root, model | {"output": {"invoke": {"name": "delete_account"}}}])
    assert row.steps is None
    assert "delete_account" in row.metadata["why_no_steps"]


@pytest.mark.parametrize(
    ("export", "message"),
    [
        ({"name": "chat", "context": {"trace_id": "0x1"}}, "console exporter"),
        ({"traces": [{"traceID": "1", "rootServiceName": "shop"}]}, "a Tempo search"),
        ({"trace": {"resourceSpans": []}, "status": "PARTIAL", "message": "large"}, "not whole"),
        ({"data": None, "errors": [{"msg": "trace not found"}]}, "trace not found"),
        ([{"traceId": "1", "id": "2", "localEndpoint": {}}], "Zipkin"),
        (
            {"data": [{"id": "t", "timestamp": "", "input": "", "observations": ["o1"]}]},
            "without its observations",
        ),
        ({"input": "Hi"}, "load_cases"),
        ({"level": "info", "msg": "up"}, r'line 1: .* the keys \["level","msg"\]'),
        ([7], "found 7"),
        ({"run_type": "llm"}, "not in LangSmith's form"),
        ({"resourceSpans": [{"scope_spans": [{}]}]}, "no trace has a span"),
    ],
)
def test_any_other_file_is_named(load, export, message):
    with pytest.raises(ConfigError, match=message):
        load(export, indent=2)


def test_protobuf_is_named(night, tmp_path):
    (tmp_path / "spans.pb").write_bytes(encode_spans(night.spans).SerializeToString())
    with pytest.raises(ConfigError, match="not protobuf"):
        load_traces(tmp_path / "spans.pb")


def test_retrieved_documents_are_the_context(load):
    documents = [{"page_content": "A1 is paid.", "metadata": {}}, "Refunds take a week."]
    root, *rest = observations()
    search = root | {"id": "r", "parentObservationId": "o0", "type": "RETRIEVER"}
    [row] = load([root, search | {"output": documents}, *rest])
    assert row.context == ["A1 is paid.", "Refunds take a week."]


def test_spans_that_dropped_attributes_give_no_steps(night, load):
    exports = tempo_2(night.spans[:6]), jaeger(night.spans[:6])
    exports[0]["trace"]["resourceSpans"][0]["scopeSpans"][0]["spans"][0][
        "droppedAttributesCount"
    ] = 3
    tag = {"key": "otel.dropped_attributes_count", "type": "int64", "value": 3}
    exports[1]["data"][0]["spans"][0]["tags"].append(tag)
    for export in exports:
        [row] = load(export)
        assert row.steps is None
        assert "dropped" in row.metadata["why_no_steps"]
