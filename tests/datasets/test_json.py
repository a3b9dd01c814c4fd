import json

import pytest

from evalflow.core.case import Case

ROWS = [
    {"input": {"stops": ["Oslo", "Bergen"]}},
    {"input": "a\u2028b\x85]", "expected_output": None},
]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        ("jsonl", "\n".join(LINES)),
        ("ndjson", "\ufeff" + "\r\n \r\n".join(LINES) + "\r\n"),
        ("json", json.dumps(ROWS)),
        ("json", "\n " + json.dumps({"about": {"cases": []}, "cases": ROWS, "z": "]"}, indent=1)),
    ],
)
def test_every_form_gives_the_same_cases(load, suffix, text):
    assert load(suffix, text) == [Case(**row) for row in ROWS]


def test_a_golden_set(load):
    item = {
        "id": "g1",
        "question": "Why?",
        "category": "faq",
        "tags": ["a"],
        "mustMention": ["x"],
        "must_not_mention": ["y"],
        "expectRefusal": False,
        "relevantRefs": [4],
        "notes": "n",
    }
    assert load("json", json.dumps({"version": "1.0", "items": [item]})) == [
        Case(
            name="g1",
            input="Why?",
            category="faq",
            tags="a",
            must_mention="x",
            must_not_mention="y",
            expect_refusal=False,
            relevant_refs="4",
            metadata={"notes": "n"},
        )
    ]


def test_half_an_emoji_does_not_stop_a_file(load):
    [case] = load("jsonl", r'{"input": "a\ud83d", "context": ["b\ud83d"]}')
    assert (case.input, case.name, case.context) == ("a\ud83d", "a\ufffd", ["b\ufffd"])


@pytest.mark.parametrize(
    ("suffix", "text", "message"),
    [
        ("jsonl", '{"input": 1}\n\n{"input": 2,}', "cases.jsonl, line 3: not valid JSON at column"),
        ("jsonl", '{"input": 1},', "with no comma after it"),
        ("jsonl", '[\n{"input": 1}\n]', "name it .json."),
        ("jsonl", '{"input": 1, "input": 2}', "line 1: the key 'input' appears twice"),
        ("jsonl", '{"input": 1, "output": [NaN]}', "'output' holds NaN"),
        ("jsonl", '{"input": 1e999}', "'input' holds Infinity"),
        ("jsonl", '{"input": 1, "tags": [{}]}', "line 1: `tags[0]` should be text"),
        ("jsonl", '{"input": "refund"}\n\n{"input": "refund"}', "lines 1 and 3 are both named"),
        pytest.param("jsonl", f'{{"input": {"9" * 5000}}}', "too many digits", id="digits"),
        pytest.param("jsonl", f'{{"input": {"[" * 60}{"]" * 60}}}', "50 levels", id="deep"),
        pytest.param("json", "[" * 200_000, "50 levels", id="deeper"),
        ("json", '{"input": 1}\n{"input": 2}', "name it .jsonl"),
        ("json", '{"cases": [\n{"input": 1},\n\n{"input": 1}]}', "lines 2 and 4"),
        ("json", '[\n{"input": 1},\n{"input": {"a": 1, "a": 2}}]', "line 3: the key 'a'"),
        ("json", '{"cases": [{"input": 1}], "cases": [{"input": 2}]}', "'cases' appears twice"),
        ("json", '{"cases": [], "items": []}', "both 'cases' and 'items'"),
        ("json", '{"tests": []}', 'the keys ["tests"]'),
        ("json", '{"version": "2.0", "items": []}', "not of version '2.0'"),
    ],
)
def test_faults_are_named(refusal, suffix, text, message):
    assert message in refusal(suffix, text)
