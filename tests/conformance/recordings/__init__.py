"""The recorded spans: replaying them, and what evalflow sees in them."""

import gzip
import json
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from opentelemetry import trace as otel

from evalflow import Case, ConfigError, Usage, load_traces, watch_spans
from tests.conformance import shop
from tests.conformance.setups import SETUPS
from tests.support.subjects import call
from tests.support.traces import Recorder

FOLDER = Path(__file__).parent
ASPECTS = ("steps", "arguments", "errors", "answer", "cost")


@cache
def recording(name):
    return json.loads(gzip.decompress((FOLDER / f"{name}.json.gz").read_bytes()))


def emit(spans, provider):
    """Start and end the spans in the order that their library did."""
    ends = [(span["ended"], 1, at) for at, span in enumerate(spans)]
    starts = [
        (span["started"], 0, -at) for at, span in enumerate(spans)
    ]  # parents are listed later
    started = {}
    for _, is_end, at in sorted([*starts, *ends]):
        span = spans[abs(at)]
        if not is_end:
            parent = otel.set_span_in_context(started.get(span["parent"], otel.INVALID_SPAN))
            started[span["id"]] = provider.get_tracer(span["library"]).start_span(
                span["name"], parent
            )
            continue
        live = started[span["id"]]
        live.set_attributes(span["attributes"])
        for event in span["events"]:
            live.add_event(**event)
        if span["failed"]:
            live.set_status(otel.StatusCode.ERROR, span["status"])
        live.end()


@cache
def replayed(name):
    """What a subject that made these spans gives, and the row that they give from an OTLP file."""
    recorder = Recorder()
    watch_spans(recorder.provider)
    reply = call(lambda _: emit(recording(name)["spans"], recorder.provider))
    with TemporaryDirectory() as folder:
        try:
            [row] = load_traces(recorder.write(Path(folder, "traces.jsonl")))
        except ConfigError as error:  # it has no span of a model
            row = Case(input=None, error=str(error))
    return reply, row


def calls_of(steps):
    """Parallel calls may start in either order."""
    tools = [step for step in steps if step.kind == "tool"]
    return [*tools[:2], *sorted(tools[2:], key=lambda step: step.name, reverse=True)]


def seen(name, row):
    """Which aspects a row shows. Fails if it shows any of them wrongly."""
    setup, found = SETUPS[name], set()
    if row.steps is not None:
        calls = calls_of(row.steps)
        assert [step.name for step in calls] == list(shop.CALLS)
        assert [step.kind for step in row.steps].count("llm") == len(setup.replies)
        found.add("steps")
        if any(step.args is not None for step in calls):
            assert [step.args for step in calls] == list(shop.CALLS.values())
            found.add("arguments")
        if failed := [step.name for step in calls if step.error]:
            assert failed == ["refund"]
            found.add("errors")
    if row.has("output"):
        assert (row.input, row.output) == (shop.QUESTION, shop.ANSWER)
        found.add("answer")
    if row.usage and (usage := Usage.model_validate(row.usage)).cost is not None:
        each = (shop.INPUT_TOKENS, shop.OUTPUT_TOKENS)
        assert (usage.input_tokens, usage.output_tokens) == tuple(
            n * len(setup.replies) for n in each
        )
        assert usage.cache_read_tokens in (0, shop.CACHED_TOKENS * len(setup.replies))
        assert usage.model == setup.model
        found.add("cost")
    return found


def seen_live(name, live):
    """A live subject's answer is what it returns."""
    return seen(name, Case(input=shop.QUESTION, output=shop.ANSWER, **live))


def table():
    lines = [f"| library | version | {' | '.join(ASPECTS)} |", "|---" * (2 + len(ASPECTS)) + "|"]
    words = {(True, True): "yes", (True, False): "live", (False, True): "traces"}
    for name, setup in SETUPS.items():
        live, stored = recording(name)["live"], seen(name, replayed(name)[1])
        live = seen_live(name, live) if live else set()
        cells = (words.get((each in live, each in stored), "no") for each in ASPECTS)
        lines.append(f"| {setup.title} | {recording(name)['version']} | {' | '.join(cells)} |")
    return "\n".join(lines)
