import json
from collections import namedtuple
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from evalflow import Attempt, Case, Turn, calls, final_state, matches
from evalflow.core.attempt import state_changes
from evalflow.core.file import File
from tests.scorers.attempts import attempt, said


class State(Enum):
    PAID = "paid"


class Order(BaseModel):
    order_id: int = Field(serialization_alias="orderId")
    state: State = State.PAID


@dataclass
class Cat:
    name: str


@dataclass
class Dog:
    name: str


@pytest.mark.parametrize(
    ("expected", "output"),
    [
        (None, None),
        ({"a": [1]}, {"a": (1.0,)}),
        ({"order_id": 1, "state": "paid"}, Order(order_id=1)),
        ({"orderId": 1, "state": "paid"}, Order(order_id=1)),
        (Order(order_id=1), Order(order_id=1)),
        ([{"name": "Tom"}], [Cat("Tom")]),
        (Cat("Tom"), {"name": "Tom"}),
        ({"x": 1}, namedtuple("Point", "x")(1)),
        (["2024-03-01", 19.9, "19.90"], [date(2024, 3, 1), Decimal("19.90"), Decimal("19.90")]),
        ([10, 9.0, "a"], {"a", 9, 10}),
        ({"1": "a"}, {1: "a"}),
        ({"n": pytest.approx(0.3)}, {"n": 0.1 + 0.2}),
    ],
)
def test_equal(expected, output):
    assert said(matches()(attempt(output, expected_output=expected))) == "pass"


@pytest.mark.parametrize(
    ("expected", "output", "why"),
    [
        (None, "shipped", 'expected null, got "shipped"'),
        (["a"], 7, 'expected ["a"], got 7'),
        ({"a": [{"b": 1}]}, {"a": [{"b": True}]}, "at a[0].b: expected 1, got true"),
        ({0}, {False}, "at [0]: expected 0, got false"),
        ("7", 7, 'expected "7" (str), got 7 (int)'),
        ({"a b": None}, {}, 'at ["a b"]: missing, expected null'),
        ({}, {"a": 1}, "at a: not expected, got 1"),
        ([1, 2], [1], "expected 2 items, got 1: it lacks [2]"),
        ([1, 1], {1}, "expected 2 items, got 1: it lacks [1]"),
        ([1, 2], (2, 1), "at [0]: expected 1, got 2"),
        (Order(order_id=1), Order(order_id=2), "at order_id: expected 1, got 2"),
        (Cat("a"), Dog("a"), 'expected {"name":"a"} (Cat), got {"name":"a"} (Dog)'),
        ("x" * 200 + "a", "x" * 200 + "b", f'expected "…{"x" * 20}a", got "…{"x" * 20}b"'),
    ],
)
def test_different(expected, output, why):
    assert said(matches()(attempt(output, expected_output=expected))) == f"fail: {why}"


def test_no_expected_output_is_an_error():
    assert said(matches()(attempt(None))).startswith("error: the case has no expected_output")


@pytest.mark.parametrize(
    ("field", "expected", "output", "result"),
    [
        ("state", {"state": "paid", "x": 1}, Order(order_id=1), "pass"),
        ("a", {"a": 1}, {"a": 2}, "fail: at a: expected 1, got 2"),
        ("a", {"a": None}, {}, "fail: the output has no 'a'"),
        ("a", {}, {}, "error: the expected output has no 'a'"),
        ("title", "a", "a", "error"),
        (-1, [1, 2], (3, 2), "pass"),
        (str.lower, "A", "a", "pass"),
        (str.lower, "A", 7, "fail: the output 7 made the accessor raise TypeError"),
    ],
)
def test_a_field(field, expected, output, result):
    assert said(matches(field)(attempt(output, expected_output=expected))).startswith(result)


JSON = st.recursive(
    st.sampled_from([None, True, False, 0, 1, "", "1"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=4,
)


@given(JSON, JSON)
def test_json_values_match_exactly_when_they_are_written_alike(one, other):
    alike = json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)
    assert matches()(attempt(one, expected_output=other)).passed == alike
    assert matches()(attempt(one, expected_output=one)).passed


def test_two_gaps_in_a_data_frame_are_not_a_match():
    gap = float("nan")
    assert matches()(attempt(gap, expected_output=gap)).status == "error"
    assert matches("a")(attempt({"a": gap}, expected_output={"a": gap})).status == "error"


def test_files_match_by_content():
    expected = {"chart": File.from_bytes(b"%PDF-1", "a.pdf")}
    same, other = ({"chart": File.from_bytes(data, "b.pdf")} for data in (b"%PDF-1", b"%PDF-2"))
    assert matches()(attempt(same, expected_output=expected)).passed
    assert matches()(attempt(other, expected_output=expected)).status == "fail"


@pytest.mark.parametrize(
    ("output", "tolerance", "passed"),
    [
        ({"total": [100.9]}, {"rel": 0.01}, True),
        ({"total": [101.005]}, {"rel": 0.01}, False),
        ({"total": [99.5]}, {"abs": 0.5}, True),
        ({"total": [float("nan")]}, {"abs": 1}, False),
        ({"total": ["100"]}, {"abs": 1}, False),
        ({"total": [100.1], "more": 1}, {"abs": 1}, False),
    ],
)
def test_numbers_within_a_tolerance(output, tolerance, passed):
    case = Case(input="sum", expected_output={"total": [100]})
    assert matches(**tolerance)(Attempt(case=case, output=output)).passed == passed


def test_final_state_names_every_turn_that_wrote_a_value_even_among_many_changes():
    states = [{"rows": [0] * 99, "log": []}, {"rows": [1] * 99, "log": []}]
    states += [{"rows": [1] * 99, "log": ["a"]}, {"rows": [2] + [1] * 98, "log": ["a"]}]
    turns = []
    for pair in pairwise(states):
        turns += [Turn("user", "?"), Turn("agent", "!", changes=state_changes(*pair))]
    case = Case(input="a", expected_state=states[1])
    attempt = Attempt(case=case, output="!", turns=turns, state=states[-1])
    assert [change.path for change in turns[1].changes] == ["rows"]
    said = final_state("rows")(attempt).explanation
    assert said == "at rows[0]: expected 1, got 2 (written in turns 1, 3)"
    assert final_state("rows", abs=1)(attempt).passed
    assert final_state()(Attempt(case=case, output="!")).status == "error"


@pytest.mark.parametrize(
    ("expected", "output", "passes"),
    [
        ("45.5", Decimal("45.50"), True),
        ("45", Decimal("45.00"), True),
        (Decimal("45.50"), "45.5", True),
        ("45.5", Decimal("45.51"), False),
        ("19.90", 19.9, True),
        ("20.00", 20, True),
        ("19.90", "19.9", False),
        ("1.00", True, False),
        ("007", Decimal(7), False),
        (19.9, "19.90", False),
    ],
)
def test_an_amount_that_had_to_be_written_as_text(expected, output, passes):
    assert matches()(attempt([output], expected_output=[expected])).passed is passes
    made = attempt(steps=[{"name": "pay", "args": {"sum": output}}])
    assert calls([{"name": "pay", "args": {"sum": expected}}])(made).passed is passes
