"""Workbooks, Parquet files and data frames give the cases that a clean text file gives."""

import sys
from datetime import date, datetime, time

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from evalflow.core.errors import ConfigError
from evalflow.datasets import load_cases, to_cases

HEADER = ["input", "expected_output", "tags"]
SHEET = [HEADER, ["a", "b", "x, y"], ["c", None, None]]
CSV = 'input,expected_output,tags\na,b,"x, y"\nc,,\n'


@pytest.fixture
def workbook(tmp_path):
    def workbook(merge=(), hidden=(), **sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            sheet.sheet_state = "hidden" if name in hidden else "visible"
            for row in rows:
                sheet.append(row)
            for cells in merge:
                sheet.merge_cells(cells)
        book.save(tmp_path / "cases.xlsx")
        return tmp_path / "cases.xlsx"

    return workbook


@pytest.mark.parametrize(
    "sheets",
    [
        {"Cases": SHEET},
        {"Cases": [["Refunds,\nMarch"], [], *SHEET[:2], [], SHEET[2]], "merge": ["A1:C1"]},
        {"Cases": [[], *([None, *row] for row in SHEET)]},
        {"Notes": [["Owner", "Mei"]], "Empty": [], "Cases": SHEET},
        {"Cases": SHEET, "Old": SHEET[:2], "hidden": ["Old"]},
    ],
)
def test_a_workbook_as_people_lay_it_out(workbook, load, sheets):
    assert load_cases(workbook(**sheets)) == load("csv", CSV)


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        (7, "7"),
        (0.1 + 0.2, "0.3"),
        (1e-7, "0.0000001"),
        (123456789012345, "123456789012345"),
        ("00420", "00420"),
        (False, "FALSE"),
        (date(2026, 3, 1), "2026-03-01"),
        (datetime(2026, 3, 1, 9, 30), "2026-03-01T09:30:00"),
        (time(9, 30), "09:30:00"),
    ],
)
def test_a_cell_is_text(workbook, cell, text):
    assert load_cases(workbook(Cases=[HEADER, ["a", cell]]))[0].expected_output == text


def test_cells_merged_downwards_belong_to_each_row(workbook):
    rows = [["input", "must_not_mention"], ["a", "cash"], ["b"], ["c"]]
    cases = load_cases(workbook(Cases=rows, merge=["B2:B3"]))
    assert [case.must_not_mention for case in cases] == [["cash"], ["cash"], []]


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({"A": SHEET, "B": SHEET}, r"several sheets have cases: 'A', 'B'.*sheet='A'"),
        ({"A": [["x", "y"]], "B": [["z"]]}, "no sheet has an input column"),
        ({"A": [["x"]], "B": [HEADER, ["a", "#N/A"]]}, "row 2: the cell B2 holds the error #N/A"),
        ({"A": [HEADER, ["a", "=1+1"]]}, "B2 is a formula that was never calculated"),
        ({"A": [["Title"], HEADER, [None, "b"]]}, "row 3: 'input' is empty"),
        ({"A": [HEADER, ["a"], ["a"]]}, "rows 2 and 3 are both named"),
        ({"A": [HEADER, ["a", 4111111111111111]]}, "B2 has a number of over 15 digits"),
        ({"A": []}, "no cases"),
    ],
)
def test_an_ambiguous_workbook_is_refused(workbook, sheets, message):
    with pytest.raises(ConfigError, match=message):
        load_cases(workbook(**sheets))


def test_a_sheet_can_be_named(workbook):
    path = workbook(A=SHEET, B=[["Query"], ["q"]])
    assert [case.input for case in load_cases(path, {"input": "Query"}, sheet="B")] == ["q"]
    with pytest.raises(ConfigError, match="no sheet 'C'"):
        load_cases(path, sheet="C")


ROWS = [
    {
        "name": "a",
        "input": {"order": "A1", "coupon": None},
        "expected_output": "yes",
        "context": ["one", "two"],
        "expected_steps": [{"name": "refund", "args": {"order": "A1"}}],
        "expect_refusal": False,
    },
    {
        "name": "b",
        "input": {"order": "A2", "coupon": "X"},
        "expected_steps": [{"name": "wait", "args": {"days": 2}}, {"name": "lookup"}],
    },
]


def test_nulls_lists_and_objects_in_parquet_and_frames(tmp_path):
    path, table = tmp_path / "cases.parquet", pa.Table.from_pylist(ROWS)
    parquet.write_table(table, path)
    frame = pd.read_parquet(path)  # its lists are NumPy arrays
    for data in (path, table, frame, frame.set_index("name"), pd.DataFrame(ROWS)):
        cases = to_cases(data)
        assert cases == to_cases(ROWS)
        assert not cases[1].has("expected_output")


def test_a_frames_own_index_and_dates(tmp_path):
    frame = pd.DataFrame({"input": ["a", "b"], "expected_output": [date(2026, 3, 1), None]})
    frame = frame.set_axis(["x", "y"]).astype({"expected_output": "datetime64[ns]"})
    frame.to_parquet(tmp_path / "cases.parquet")
    clean = to_cases([{"input": "a", "expected_output": "2026-03-01"}, {"input": "b"}])
    assert to_cases(frame) == load_cases(tmp_path / "cases.parquet") == clean


def test_a_list_that_a_frame_holds_as_text_is_a_list():
    [case] = to_cases(pd.DataFrame({"input": ["a"], "must_not_mention": ["['cash']"]}))
    assert case.must_not_mention == ["cash"]


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame({"input": ["a", None], "tags": "x"}), "row 2: 'input' is empty"),
        (pd.DataFrame([["a", "b"]], columns=["input", "input"]), "appears twice"),
        (pd.DataFrame({"prompt": ["a"]}), "there is no input column"),
        (pd.DataFrame({"input": []}), "no cases"),
    ],
)
def test_a_bad_frame(frame, message):
    with pytest.raises(ConfigError, match=message):
        to_cases(frame)


@pytest.mark.parametrize(
    ("suffix", "library"), [("parquet", "pyarrow"), ("xlsx", "python_calamine")]
)
def test_a_damaged_file_and_a_missing_extra(refusal, monkeypatch, suffix, library):
    assert "it cannot be read as" in refusal(suffix, "input\na\n")
    monkeypatch.setitem(sys.modules, library, None)
    assert f"pip install 'evalflow[{suffix}]'" in refusal(suffix, "input\na\n")
