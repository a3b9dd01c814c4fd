import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalflow.core.case import Case
from evalflow.core.step import Step
from evalflow.datasets import load_cases

CLEAN = 'input,expected_output,expect_refusal\n"a\nb",00420,true\nNA,1.10,false\n'
CASES = [
    Case(input="a\nb", expected_output="00420", expect_refusal=True),
    Case(input="NA", expected_output="1.10", expect_refusal=False),
]


def table(*rows, **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", ", ")),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("input,expected_output", " Input ,Expected Output"),
        CLEAN.replace("true", "TRUE ").replace("false", "No"),
        "\n,,\n" + CLEAN.replace("NA", "\n,,\nNA") + " \n",
        "Refund cases,,\nMarch\n\n" + CLEAN,
        CLEAN.replace("refusal", "refusal,,").replace("true", "true,,"),
        ",input,expected_output,expect_refusal\n" + ',"a\nb",00420,true\n,NA,1.10,false',
    ],
)
@pytest.mark.parametrize("suffix", ["csv", "tsv"])
def test_as_people_save_it(load, suffix, text):
    assert load(suffix, text) == CASES


@pytest.mark.parametrize(
    ("field", "cell", "value"),
    [
        ("context", "a|b, c", ["a|b, c"]),
        ("context", "[1] Smith [2]", ["[1] Smith [2]"]),
        ("context", "['red fox', 'grey owl']", ["red fox", "grey owl"]),
        ("context", '["red fox", "grey owl"]', ["red fox", "grey owl"]),
        ("context", "['a' 'b']", ["a", "b"]),
        ("context", "['a, b' \"it's\"\n 'c']", ["a, b", "it's", "c"]),
        ("relevant_refs", "[ 7.  8.\n 10.]", ["7", "8", "10"]),
        ("steps", "[{'name': 'a'}\n {'name': 'b'}]", [Step(name="a"), Step(name="b")]),
        ("context", "[]", []),
        ("tags", "billing, urgent", ["billing", "urgent"]),
        ("must", "[a; b]", ["a", "b"]),
        ("must_mention", "1,000", ["1,000"]),
        ("must_not_mention", "[REDACTED]", ["[REDACTED]"]),
        ("relevant_refs", "[1, 007]", ["1", "007"]),
        ("expected_steps", "look, refund", [Step(name="look"), Step(name="refund")]),
        ("steps", "[{'name': 'a', 'args': {'b': True}}]", [Step(name="a", args={"b": True})]),
        ("labels", '{"ok": true}', {"ok": True}),
        ("metadata", "{'a': None}", {"a": None}),
        ("metadata", "a note", {"metadata": "a note"}),
        ("attempt", " 2", 2),
        ("expect_refusal", "0.0", False),
        ("expected_output", '{"a": 1}', '{"a": 1}'),
        pytest.param("output", "x" * 500_000, "x" * 500_000, id="huge"),
    ],
)
def test_cells(load, field, cell, value):
    assert getattr(load("csv", table(["input", field], ["q", cell]))[0], field) == value


def test_an_empty_cell_is_absent_but_for_a_recorded_output(load):
    [case] = load("csv", "input,name,expected_output,expected_steps,note,output\nq,,,,,")
    assert case == Case(input="q", output="")
    assert not case.has("expected_output")


def test_a_column_for_each_label(load):
    [case] = load("csv", "input,labels.ok,Labels.kind,labels.other\nq,TRUE,0,")
    assert (case.labels, case.metadata) == ({"ok": True, "kind": False}, {})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("input,output\na,b\nhi, there,c", "cases.csv, line 3: the row has 3 cells"),
        ('input,output\n"a\nb",c\nd', "line 4: the row has 1 cell,"),
        ('input,output\na,b\n"c,d\ne,f\n', "line 3: a cell opens with a quote"),
        ('input,output\n"c,d\n"e",f\n', "line 2: a cell opens with a quote"),
        ("input,a,a\n1,2,3", "line 1: the column 'a' appears twice"),
        ("input,Input\n1,2", "both give input"),
        ("input,output\n,b", "line 2: 'input' is empty"),
        ("input,output\na,b\ninput,output", "line 3: the header appears again"),
        ("input,output\n", "no cases"),
        ("input,must_mentions\na,", "line 1: 'must_mentions' is not a field"),
        ("Exported,today\ninput,output\na,b", "If the header is on line 2"),
        ("query;kind\nhi;question", 'columns={"input": "query"}'),
        ("My cases\nquery,truth\na,b", "If this line is a title"),
        ("Cases, Q4\n\nquery;truth;team\na;b;c", "If this line is a title"),
        ("sep=,\nname,input\nrefund,a\n\nrefund,b", "lines 3 and 5 are both named"),
        ("input,context\nq,['a' ... 'z']", "line 2: 'context' starts like a list"),
        ("input,context\nq,['it''s']", "starts like a list"),
        ("input;context\nq;['a', 'b' 'c']", "starts like a list"),
        ("input,context\nq,['a' 'b'", "starts like a list"),
        ("input,context\nq,[“a”]", "straight quotes"),
        ("input,must_not_mention\nq,a|b", "one phrase or several"),
        ("input,expect_refusal\nq,WAHR", "line 2: `expect_refusal` should be true or false"),
    ],
)
def test_faults_are_named(refusal, text, message):
    assert message in refusal("csv", text)


@pytest.mark.parametrize("separator", [";", "\t", "|"])
def test_a_title_may_hold_a_comma_where_that_is_not_the_separator(load, separator):
    rows = f"input{separator}output\na{separator}b\n"
    assert load("csv", f"Cases, Q4\n\n{rows}") == load("csv", rows)


@given(st.text(st.sampled_from("a0.,;|\t\n\"'[]{} é\u2028")), st.sampled_from(",;\t"))
def test_text_comes_back_as_it_was_written(tmp_path_factory, text, separator):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_text(
        table(["input", "output"], ["q", text], delimiter=separator), "utf-8", newline=""
    )
    assert load_cases(path)[0].output == text


@pytest.mark.parametrize("cell", ["[np.str_('a'), np.str_('b')]", "array(['a', 'b'], dtype='<U1')"])
def test_a_list_with_numpys_type_names(tmp_path, cell):
    (path := tmp_path / "cases.csv").write_text(f'input,must_not_mention\nq,"{cell}"\n')
    assert load_cases(path)[0].must_not_mention == ["a", "b"]
