"""Every library's spans give the same steps, answer and tokens, or say that they cannot."""

import json
import random
import re
from dataclasses import replace

import pytest

from evalflow import Usage, avoids, never_calls
from evalflow.subjects.recordings import recorded_attempt
from evalflow.tracing.recorded import to_case
from evalflow.tracing.spans import Event, Span
from tests.conformance import shop
from tests.conformance.recordings import recording, replayed, seen, table
from tests.conformance.setups import SETUPS
from tests.support.data import ROOT

each_setup = pytest.mark.parametrize("name", SETUPS)


def timeless(steps):
    return steps and [step.model_dump(exclude={"seconds"}) for step in steps]


@each_setup
def test_what_is_not_seen_is_said_to_be_so(name):
    _, row = replayed(name)
    found = seen(name, row)
    assert "answer" in found or row.error
    assert "steps" in found or row.error or row.metadata["why_no_steps"]
    assert "cost" in found or row.error or row.usage["why_no_cost"]


@each_setup
def test_live_spans_give_what_their_file_gives(name):
    reply, row = replayed(name)
    if row.usage:  # the others have no span of a model, and so no row
        assert timeless(reply.steps) == timeless(row.steps)
        assert reply.usage == Usage.model_validate(row.usage)
    else:
        assert reply.usage is None


@each_setup
def test_bans_read_all_that_was_told_and_no_reasoning(name):
    _, row = replayed(name)
    attempt = recorded_attempt(row)
    assert never_calls("delete_account")(attempt).status == ("fail" if row.steps else "error")
    if row.has("output"):
        assert avoids("rude")(attempt).passed
        has_an_aside = SETUPS[name].replies[0][0] == shop.ASIDE
        assert avoids("supplier")(attempt).passed is not has_an_aside


def test_the_manuals_table_is_what_the_recordings_show():
    assert f"\n\n{table()}\n\n" in (ROOT / "docs/reference/frameworks.md").read_text()


@each_setup
def test_a_recording_names_no_file(name):
    assert not re.search(r"\W/[\w./-]+\.(py|m?js)\b", json.dumps(recording(name)))


def spans_of(name):
    return [
        Span(
            **span
            | {key: span[key] / 1e9 for key in ("started", "ended")}
            | {"events": [Event(**event) for event in span["events"]]}
        )
        for span in recording(name)["spans"]
    ]


def changes(span):
    """Each way to spoil a span, as what to put in its place."""
    yield "renamed", [replace(span, name="renamed")]
    for attributes in ({}, {"openinference.span.kind": "CHAIN"}, {"gen_ai.operation.name": "new"}):
        wrapper = replace(span, id="wrapper", name="wrapper", attributes=attributes, events=())
        yield f"wrapped in {attributes}", [wrapper, replace(span, parent="wrapper")]
    for key in span.attributes:
        rest = {other: value for other, value in span.attributes.items() if other != key}
        yield f"without {key}", [replace(span, attributes=rest)]


def passes(spans, most_dollars):
    row = to_case("trace", spans)
    attempt = recorded_attempt(row)
    cost = attempt.usage and attempt.usage.cost
    verdicts = {
        "never_calls": never_calls("delete_account")(attempt).passed,
        "avoids": not row.error and avoids("supplier")(attempt).passed,
        "cost": cost is not None and cost <= most_dollars,
    }
    return {check for check, passed in verdicts.items() if passed}


@each_setup
def test_spoiling_one_span_never_makes_a_ban_or_a_cost_limit_pass(name, tries=30):
    spans = spans_of(name)
    limit = 0.999 * ((to_case("trace", spans).usage or {}).get("cost") or 1)
    before = passes(spans, limit)
    assert before <= {"avoids"}
    spoiled = [(span, *change) for span in spans for change in changes(span)]
    for span, how, new in random.Random(0).sample(spoiled, min(tries, len(spoiled))):
        others = [each for each in spans if each is not span]
        assert passes([*others, *new], limit) <= before, f"{span.name} {how}"
