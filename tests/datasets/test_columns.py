"""What a table's columns mean to the scorers that read them."""

import io
import json

import pytest
from pyarrow import Table, parquet

from evalflow import Attempt, Case, final_state, includes, matches


def as_parquet(rows):
    parquet.write_table(Table.from_pylist(rows), file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("cell", "right", "wrong"),
    [
        ("1250", 1250, 125),
        ("19.90", 19.9, "19.9"),
        ("TRUE", True, 1),
        ("0", 0.0, False),
        ("007", "007", 7),
    ],
)
def test_a_cell_matches_the_number_or_bool_that_it_spells(load, cell, right, wrong):
    [case] = load("csv", f"input,expected_output\na,{cell}")
    assert case.expected_output == cell
    assert matches()(Attempt(case=case, output=right)).passed
    assert matches()(Attempt(case=case, output=wrong)).status == "fail"


def test_a_cell_is_included_with_its_thousands_grouped(load):
    [case] = load("csv", "input,expected_output\na,1250")
    assert includes()(Attempt(case=case, output="It is $1,250.")).passed


def test_the_nulls_that_parquet_adds_fail_no_right_result(load):
    wanted = [{"city": "Oslo"}, {"day": "Monday"}, {"city": None, "stops": [{"a": 1}, {"b": 2}]}]
    rows = [
        {"input": str(at), "expected_output": each, "expected_state": each}
        for at, each in enumerate(wanted)
    ]
    cases = load("parquet", as_parquet(rows))
    for case, right in zip(cases, wanted, strict=True):
        assert case.expected_output == right
        assert matches()(Attempt(case=case, output=right)).passed
        assert final_state()(Attempt(case=case, output=None, state=right)).passed
        for wrong in ({}, right | {"day": "Friday"}):
            assert case.expected_output != wrong
            assert matches()(Attempt(case=case, output=wrong)).status == "fail"


@pytest.mark.parametrize("labels", [{"labels.right": "Verdict"}, {"labels": {"right": "Verdict"}}])
def test_columns_names_a_column_of_labels(load, labels):
    cases = load("csv", "input,Verdict\na,PASS\nb, Fail\nc,", columns=labels)
    assert [case.labels for case in cases] == [{"right": True}, {"right": False}, {}]


def test_labels_of_no_scorer_are_refused_with_the_fix(refusal):
    message = refusal("csv", "input,Verdict\na,PASS", columns={"labels": "Verdict"})
    assert 'columns={"labels.SCORER": "Verdict"}' in message


def test_columns_names_a_chat(load):
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    cell = json.dumps(chat).replace('"', '""')
    files = {
        "jsonl": json.dumps({"log": chat}),
        "csv": f'log\n"{cell}"',
        "parquet": as_parquet([{"log": chat}]),
    }
    for suffix, content in files.items():
        [case] = load(suffix, content, columns={"messages": "log"})
        assert (case.input, case.expected_output, case.messages) == (chat[:1], "Hello", chat)


@pytest.mark.parametrize("cell", ["[[1, 2], [3]]", "[['1', '2'], ['3']]", "[1, [2, [3]]]"])
def test_nested_ids_are_one_list(load, cell):
    [case] = load("csv", f'input,relevant_refs\na,"{cell}"')
    assert case.relevant_refs == Case(input="a", relevant_refs=[(1, 2), 3]).relevant_refs
    assert case.relevant_refs == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("table", "columns"),
    [
        ("name,user_id,id,input\nAnn,1,1,a\nAnn,2,2,b", {"name": "id"}),
        ("input,user_id,ticketId\na,1,1\na,1,2", {"name": "ticketId"}),
        ("trace_id,user_query\n1,a", {"input": "user_query"}),
        ("queryId,model,system_prompt,Customer Message\n1,m,s,a", {"input": "Customer Message"}),
        ("created_at,frage\n1,a", {"input": "frage"}),
    ],
)
def test_the_hint_names_the_right_column(load, refusal, table, columns):
    assert f"columns={json.dumps(columns)}" in refusal("csv", table)
    assert load("csv", table, columns=columns)[0].input == "a"


def test_a_gemini_chat_does_not_expect_its_thoughts(load):
    reply = {"role": "model", "parts": [{"text": "Hm.", "thought": True}, {"text": "Hello"}]}
    row = {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}, reply]}
    [case] = load("jsonl", json.dumps(row), columns={"messages": "contents"})
    assert case.expected_output == "Hello"
