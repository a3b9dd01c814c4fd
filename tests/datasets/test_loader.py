import itertools
import json

import pytest

from evalflow.core.case import Case
from evalflow.core.errors import ConfigError
from evalflow.core.file import File
from evalflow.datasets import load_cases, to_cases
from evalflow.datasets.rows import MOST_BYTES
from tests.support.data import DATA, needs_data
from tests.support.shell import Shell


def refused(data):
    with pytest.raises(ConfigError) as caught:
        to_cases(data)
    return str(caught.value)


@needs_data
@pytest.mark.parametrize("name", ["ragtruth_qa", "q2", "nq301", "evouna_tq", "tau_airline"])
def test_the_public_sets_load(name):
    cases = to_cases(DATA / f"{name}.jsonl")
    assert len(cases) == (100 if name == "tau_airline" else 300)
    assert all(case.has("output") and case.labels and case.metadata["group"] for case in cases)


def test_dicts_get_aliases_and_keep_their_objects():
    thing, case = object(), Case(input="b")
    first, second = to_cases(
        iter([{"id": 1, "question": thing, "expectedOutput": {1}, 5: 6}, case])
    )
    assert (first.name, first.expected_output, first.metadata) == ("1", {1}, {"5": 6})
    assert first.input is thing
    assert second is case


class NAType:
    """Named like the class of `pandas.NA`."""


@pytest.mark.parametrize("gap", [float("nan"), NAType()])
def test_the_gaps_in_a_data_frame_are_absent(gap):
    columns = ["id", "expected_output", "output", "tags", "expect_refusal", "labels.ok", "metadata"]
    [case] = to_cases([{"input": "q", **dict.fromkeys(columns, gap)}])
    assert case == Case(input="q")
    assert not case.has("expected_output")
    assert not Case(input="q", output=gap).has("output")
    assert "row 1: 'question' is empty" in refused([{"question": gap}])


def test_a_name_is_the_same_however_it_is_written(load):
    rows = [{"id": 7.0, "input": 1}, {"name": " a ", "input": 2}, {"name": "b\n", "input": "b\n"}]
    cases = load("jsonl", "\n".join(map(json.dumps, [*rows, {"input": " c"}])))
    assert [case.name for case in cases] == ["7", "a", "b\n", " c"]


@pytest.mark.parametrize("value", ["text", 3, None, [{"role": 1}], {"a": []}])
def test_columns_that_other_features_read_stay_in_metadata(load, value):
    others = dict.fromkeys(["error", "messages", "state", "turns", "seconds", "usage"], value)
    [case] = load("jsonl", json.dumps({"input": "q", **others}))
    assert case == Case(input="q", **others, metadata=others)


def test_metadata_is_not_read_as_a_field(load):
    assert Case(input="q", metadata={"State": "CA"}).state is None
    [case] = load("jsonl", '{"input": "q", "metadata": {"State": "CA", "expected_state": [1]}}')
    assert (case.state, case.expected_state) == (None, [1])  # as release 0.2 exported it
    [case] = load("csv", "input,State\nq,CA", columns={"metadata": ["state"]})
    assert (case.state, case.metadata) == (None, {"State": "CA"})


def test_columns_can_name_a_chat_and_a_state(load):
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    row = json.dumps({"dialog": chat, "after": '{"paid": true}'})
    [case] = load("jsonl", row, columns={"messages": "dialog", "expected_state": "after"})
    assert (case.expected_output, case.expected_state) == ("Hello", {"paid": True})


def test_files_are_read_from_beside_the_case_file(load, refusal, tmp_path):
    (tmp_path / "a.pdf").write_bytes(b"%PDF-1")
    file, written = File.from_bytes(b"%PDF-1"), {"$file": "a.pdf"}
    row = {"input": {"scan": written}, "expected_output": [written], "note": written}
    [case] = load("jsonl", json.dumps(row))
    assert (case.input, case.expected_output) == ({"scan": file}, [file])
    assert (case.name, case.metadata) == ('{"scan":"a.pdf"}', {"note": written})
    assert "line 2: Cannot read the file" in refusal("yaml", "- input: a\n- input: {$file: b.png}")


def test_a_field_beats_its_alias():
    [case] = to_cases([{"id": 1, "name": "n", "question": "q", "input": "i"}])
    assert (case.name, case.input, case.metadata) == ("n", "i", {"id": 1, "question": "q"})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "no cases"),
        (None, "data must be a path"),
        ({"input": 1}, "data must be a path"),
        (Case(input=1), "data must be a path"),
        ([{"input": 1}, "hi"], 'data, row 2: a case is an object such as {"input": ...}, not "hi"'),
        ([{"input": 1, "expected_output": 1, "expectedOutput": 2}], "both give expected_output"),
        ([{"input": 1, "a": 1, "metadata": {"a": 2}}], "'a' is both a column and a key"),
        ([{"input": "a"}, {"input": "b"}, Case(input="a")], 'rows 1 and 3 are both named "a"'),
        ([{"input": "a", "attempt": 0}, {"input": "a"}], "rows 1 and 2 are both named"),
        ([{"input": "a", "attempt": n} for n in (0, 1, 1)], "rows 2 and 3 are both attempt 1"),
        ([{"name": "a", "input": n, "attempt": n} for n in (0, 1)], "differ in `input`: 0 and 1"),
        (
            [{"input": 1, "attempt": 0}, {"input": 1, "attempt": 1, "expected_output": None}],
            "differ in `expected_output`",
        ),
        (itertools.repeat({"input": 1}), "limit of 500,000 rows"),
    ],
)
def test_bad_data_is_refused(data, message):
    assert message in refused(data)


def test_repeats_keep_what_is_their_own():
    rows = [
        {"input": "a", "attempt": n, "output": n, "context": str(n), "labels": {"ok": n}, "seed": n}
        for n in (0, 1)
    ]
    kept = [(case.name, case.labels, case.metadata) for case in to_cases(rows)]
    assert kept == [("a", {"ok": False}, {"seed": 0}), ("a", {"ok": True}, {"seed": 1})]


def test_inputs_that_differ_in_letter_case_are_two_cases():
    assert [case.name for case in to_cases([{"input": "Hi"}, {"input": "hi"}])] == ["Hi", "hi"]


@pytest.mark.parametrize(
    ("column", "field"),
    [
        ("expected", "expected_output"),
        ("Expect", "expected_output"),
        ("expected_outptu", "expected_output"),
        ("must_mentions", "must_mention"),
        ("mustNotMentions", "must_not_mention"),
        ("expected_refusal", "expect_refusal"),
        ("expected_step", "expected_steps"),
        ("contexts", "context"),
        ("catagory", "category"),
        ("msut", "must"),
    ],
)
def test_a_near_miss_is_refused(column, field):
    assert f"Rename it to {field!r}" in refused([{"input": 1, column: "x"}])


def test_honest_columns_go_to_metadata():
    names = "content label step most ship notes subcategory category_id context_id n_steps attempts"
    others = dict.fromkeys([*names.split(), "expected_input", "relevant_docs", "output_tokens"], 1)
    [case] = to_cases([{"input": 1, "metadata": {"own": 2}, **others}])
    assert case.metadata == {"own": 2, **others}


@pytest.mark.parametrize(
    ("row", "columns"),
    [
        (
            {"user_input": "q", "reference": "a", "reference_contexts": ["c"]},
            {
                "input": "user_input",
                "expected_output": "reference",
                "context": "reference_contexts",
            },
        ),
        ({"expected_tool_use": [], "query": "q"}, {"input": "query"}),
        ({"Frage": "q"}, {"input": "Frage"}),
    ],
)
def test_without_an_input_the_message_shows_columns_that_work(load, refusal, row, columns):
    message = refusal("jsonl", json.dumps(row))
    assert f"columns={json.dumps(columns)}" in message
    assert all(repr(column) in message for column in row)
    assert load("jsonl", json.dumps(row), columns=columns)[0].input == "q"


def test_columns_take_over_fields_and_can_free_them(load):
    row = {"Query": "q", "input": "raw", "expected": "a", "steps": 3, "contexts": 2}
    columns = {"input": "query", "expected_output": "expected", "metadata": ["steps", "contexts"]}
    [case] = load("jsonl", json.dumps(row), columns=columns)
    assert (case.input, case.expected_output) == ("q", "a")
    assert case.metadata == {"input": "raw", "steps": 3, "contexts": 2}


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"truth": "expected_output"}, 'The field comes first: {"expected_output": "truth"}'),
        ({"expected_output": "truht"}, "which no row has. Did you mean 'truth'?"),
        ({"input": "query"}, "no column 'query'"),
        ({"input": 0}, "must be a column's name"),
        (["question"], "columns must be like"),
    ],
)
@pytest.mark.parametrize(
    ("suffix", "text"), [("csv", "question,truth\nq,a"), ("json", '[{"question": 1, "truth": 2}]')]
)
def test_bad_columns_are_refused(refusal, suffix, text, columns, message):
    assert message in refusal(suffix, text, columns=columns)


@pytest.mark.parametrize(
    ("suffix", "content", "message"),
    [
        (
            "csv",
            "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12\n",
            "Git LFS",
        ),
        ("csv", "input\ncafé".encode("cp1252"), 'encoding="cp1252"'),
        ("csv", "input\nhi".encode("utf-16"), 'encoding="utf-16"'),
        ("csv", "input\nhi".encode("utf-16-le"), "no input column"),
        ("csv", b"PK\x03\x04\x14\x00\x06\x00\xa4", "save it as .xlsx"),
        ("xls", b"PK\x03\x04", "save it as .xlsx"),
        ("json", "```json\n[]\n```", "code fence"),
        *((suffix, "\n", "no cases") for suffix in ("csv", "json", "jsonl", "yaml")),
    ],
)
def test_a_file_that_is_something_else(refusal, suffix, content, message):
    assert message in refusal(suffix, content)


def test_encodings(load, refusal):
    assert load("CSV", "input\ncafé".encode("utf-16"), encoding="utf-16")[0].input == "café"
    assert load("jsonl", '\ufeff{"input": 1}', encoding="utf-8")[0].input == 1
    assert "encoding='klingon' is unknown" in refusal("csv", "input\na", encoding="klingon")


def test_paths_that_cannot_be_read(tmp_path):
    with (tmp_path / "cases.csv").open("wb") as file:
        file.truncate(MOST_BYTES + 1)
    assert "limit of 256 MB" in refused(tmp_path / "cases.csv")
    assert "Did you mean 'cases.csv'?" in refused(str(tmp_path / "case.csv"))
    assert "folder" in refused(tmp_path)
    with pytest.raises(ConfigError, match="takes the path"):
        load_cases([{"input": 1}])


def test_a_glob_reads_its_files_in_order_and_checks_names_across_them(tmp_path):
    (tmp_path / "more").mkdir()
    (tmp_path / "more" / "b.yaml").write_text("input: b")
    (tmp_path / "a[1].csv").write_text("input\na")
    (tmp_path / "~$open.xlsx").write_text("a lock")
    assert [case.input for case in to_cases(f"{tmp_path}/**/*")] == ["a", "b"]
    assert [case.input for case in to_cases(tmp_path / "a[1].csv")] == ["a"]
    with pytest.raises(ConfigError, match="no file matches"):
        to_cases(tmp_path / "*.json")
    (tmp_path / "c.csv").write_text("input\na")
    with pytest.raises(ConfigError, match=r"a\[1\].csv and .*c.csv are both named"):
        to_cases(tmp_path / "*.csv")


def test_a_function_is_called_once_for_each_run(evaluate, runner):
    days = iter("ab")

    async def today():
        return [{"input": (day := next(days)), "expected_output": day}]

    evaluation = evaluate(today, subject=str)
    assert [runner(evaluation).cases[0].name for _ in range(2)] == ["a", "b"]


def test_a_function_that_fails_part_way_is_a_mistake_without_its_secret(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "hunter2hunter2")

    def query():
        yield {"input": "a"}
        raise OSError("hunter2hunter2 was refused")

    with pytest.raises(ConfigError, match=r"query\(\) raised OSError: \[redacted\] was refused"):
        to_cases(query)


ENDLESS = """
import itertools, resource
from evalflow import ConfigError, Evaluation

def rows():
    return ({"input": number} for number in itertools.count())

class Endless:
    __iter__ = staticmethod(rows)

resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
for data in rows(), rows, Endless():
    try:
        Evaluation("endless", data, subject=str).run()
    except ConfigError as error:
        print(error)
"""


@pytest.mark.slow
@pytest.mark.slow
def test_endless_data_is_refused_at_the_row_limit(tmp_path):
    with Shell(tmp_path) as shell:
        done = shell.finish(shell.start("python", "-c", ENDLESS), seconds=120)
    assert done.stdout.count("more than the limit of 500,000 rows") == 3, done.stderr
