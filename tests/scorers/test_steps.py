from dataclasses import replace
from datetime import date
from decimal import Decimal
from itertools import combinations, permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalflow import calls, ran_steps, steps_at_most, under
from evalflow.core.errors import ConfigError
from evalflow.core.step import Step
from evalflow.datasets import load_cases
from evalflow.scorers import call_diff
from evalflow.scorers.call_diff import compare_calls
from evalflow.scorers.steps import never_calls
from evalflow.tracing.observed import UNFINISHED
from tests.scorers.attempts import attempt, said
from tests.support.data import DATA, needs_data

THINK = Step(kind="llm", name="model")


def pay(**args):
    return Step(name="pay", args=args)


@pytest.mark.parametrize(
    ("options", "expected", "steps", "result", "wrong"),
    [
        ({}, [], [THINK], "pass", None),
        ({}, ["a", "pay"], [pay(n=1), "a"], "pass", None),
        ({}, [pay(n=1)], [Step(name="pay", error="busy"), pay(n=1.0)], "pass", None),
        ({}, ["pay"], [THINK, pay(n=1), pay(n=1)], "fail: extra call pay(n=1)", [2]),
        ({}, [pay(id="A")], [], 'fail: missing call pay(id="A")', None),
        (
            {},
            ["pay"],
            [Step(name="pay", error="no")],
            'fail: missing call pay (a try failed with "no")',
            None,
        ),
        (
            {},
            [pay(n=1)],
            [pay(n=True)],
            "fail: wrong arguments to pay: at n: expected 1, got true",
            [0],
        ),
        (
            {},
            [pay(n=1)],
            [pay(n=1, m=2)],
            "fail: wrong arguments to pay: at m: not expected, got 2",
            [0],
        ),
        ({"args": "subset"}, [pay(to={"a": 1})], [pay(to={"a": 1, "b": 2}, m=2)], "pass", None),
        ({"args": "subset"}, [pay(a=1), pay(a=1, b=2)], [pay(a=1, b=2), pay(a=1)], "pass", None),
        ({"args": "ignore"}, [pay(n=1)], [pay(n=2)], "pass", None),
        ({"ignore": "look"}, ["look", "a"], ["a", "look", "look"], "pass", None),
        ({"extra": True}, ["a"], ["b", "a", "a"], "pass", None),
        (
            {"extra": True},
            [pay(a=1, b=1)],
            [pay(a=2, b=2), pay(a=1, b=2)],
            "fail: wrong arguments to pay: at b: expected 1, got 2",
            [1],
        ),
        ({"ordered": True}, list("abc"), list("cab"), "fail: call c is out of order", [0]),
        ({"ordered": True, "extra": True}, list("ab"), list("bab"), "pass", None),
    ],
)
def test_calls(options, expected, steps, result, wrong):
    from_case = calls(**options)(attempt(steps=steps, expected_steps=expected))
    assert (said(from_case), from_case.wrong_steps) == (result, wrong)
    assert calls(expected, **options)(attempt(steps=steps, expected_steps=["z"])) == from_case


def test_the_value_of_calls_is_their_f1():
    assert calls(["a", pay(n=1)])(attempt(steps=["a", pay(n=2)])).value == 0.5


@pytest.mark.parametrize(
    ("check", "fields", "why"),
    [
        (calls([]), {}, "no steps were observed"),
        (never_calls("pay"), {}, "no steps were observed"),
        (calls([]), {"steps": [Step(name="pay", error=UNFINISHED)]}, "pay had not finished"),
        (ran_steps([]), {}, "no steps were observed"),
        (steps_at_most(3), {}, "no steps were observed"),
        (calls(), {"steps": []}, "the case has no expected_steps"),
        (calls(extra=True), {"steps": [], "expected_steps": []}, "no call is expected"),
        (calls([pay(n=1)]), {"steps": ["pay"]}, "the arguments of pay were not recorded"),
        (calls(), {"steps": [], "expected_steps": [THINK]}, "none of the expected steps"),
        (under(seconds=1), {}, "the attempt was not timed"),
    ],
)
def test_what_cannot_be_told_is_an_error(check, fields, why):
    assert said(check(attempt(**fields))).startswith(f"error: {why}")


CALLS = st.lists(st.dictionaries(st.sampled_from("abc"), st.just(1)), max_size=5)


@given(CALLS, CALLS, st.booleans())
def test_pairing_is_the_best_there_is(wanted, made, ordered):
    pick = combinations if ordered else permutations
    best = max(
        size
        for size in range(6)
        for some in combinations(wanted, size)
        for others in pick(made, size)
        if all(one.keys() <= other.keys() for one, other in zip(some, others, strict=True))
    )
    expected, steps = ([pay(**args) for args in side] for side in (wanted, made))
    diff = compare_calls(expected, steps, args="subset", ordered=ordered)
    assert len(diff.right) == best
    assert sorted(diff.right + diff.wrong_steps) == list(range(len(made)))
    assert len(wanted) == len(made) - len(diff.extra) + len(diff.missing)


@needs_data
def test_calls_agrees_with_the_airline_benchmark():
    check = calls(
        ignore=[
            "calculate",
            "get_reservation_details",
            "get_user_details",
            "list_all_airports",
            "search_direct_flight",
            "search_onestop_flight",
            "think",
            "transfer_to_human_agents",
        ]
    )
    rows = load_cases(DATA / "tau_airline.jsonl")
    scores = [check(attempt(steps=row.steps, expected_steps=row.expected_steps)) for row in rows]
    assert {score.status for score in scores} == {"pass", "fail"}
    agreeing = [s.passed == row.labels["solved"] for s, row in zip(scores, rows, strict=True)]
    assert (sum(agreeing), len(agreeing)) == (97, 100)


def test_ran_steps():
    ran = attempt(steps=[THINK, Step(kind="step", name="b"), Step(name="a", error="denied"), "a"])
    assert ran_steps(["a", "a", "b"])(ran).passed
    score = ran_steps(["a", "b", "c"])(ran)
    assert (said(score), score.wrong_steps) == ("fail: missing c; extra a", [3])
    assert score.value == pytest.approx(2 / 3)
    assert ran_steps(["a", "b"], at_least=0.8)(ran).passed
    assert ran_steps([])(attempt(steps=[])).passed
    assert not ran_steps([])(ran).passed


def test_limits():
    ran = attempt(steps=["a", "a", THINK], seconds=1.25)
    assert steps_at_most(3)(ran).passed
    assert said(steps_at_most(2)(ran)) == "fail: took 3 steps, 2 allowed: a ×2, model"
    assert under(seconds=2)(ran).passed
    assert said(under("500ms")(ran)) == "fail: took 1.25 s, 0.5 s allowed"


def test_a_limit_in_milliseconds():
    assert under(ms=1500).settings == under(1.5).settings
    assert said(under(ms=500)(attempt(seconds=1.25))) == "fail: took 1.25 s, 0.5 s allowed"


@pytest.mark.parametrize("limit", [{}, {"seconds": 1, "ms": 1}, {"ms": 0}, {"ms": "5s"}])
def test_under_needs_one_valid_limit(limit):
    with pytest.raises(ConfigError, match="under"):
        under(**limit)


def test_never_calls_counts_failed_and_denied_calls():
    steps = ["look", pay(n=1), Step(name="pay", error="denied"), Step(kind="llm", name="pay")]
    score = never_calls(["pay", "delete"])(attempt(steps=steps))
    assert said(score) == 'fail: called pay(n=1); tried to call pay, which failed with "denied"'
    assert score.wrong_steps == [1, 2]
    assert never_calls("delete")(attempt(steps=steps)).passed
    with pytest.raises(ConfigError, match="nothing to check"):
        never_calls([])


def test_the_error_says_why_the_steps_were_not_seen():
    unseen = replace(attempt(), why_no_steps="turn tracing on")
    assert said(calls([])(unseen)) == "error: no steps were observed; turn tracing on"


@pytest.mark.parametrize(
    "written",
    [
        {"name": "pay", "args": '{"n": 2}'},
        {"name": "pay", "arguments": '{"n": 2}'},
        {"tool_name": "pay", "tool_input": {"n": 2}},
        {"name": "pay", "input_parameters": {"n": 2}},
        {"id": "1", "type": "function", "function": {"name": "pay", "arguments": '{"n": 2}'}},
        {"id": "1", "type": "tool_use", "name": "pay", "input": {"n": 2}},
        {"id": "1", "type": "tool_call", "name": "pay", "args": {"n": 2}},
    ],
)
def test_calls_as_other_tools_write_them(written):
    for n, passes in ((2, True), (3, False)):
        assert calls([written])(attempt(steps=[pay(n=n)])).passed is passes
        assert calls([pay(n=n)])(attempt(steps=[written])).passed is passes


def test_arguments_under_two_names_are_refused():
    with pytest.raises(ConfigError, match="tool_input"):
        calls([{"name": "pay", "args": {}, "tool_input": {"n": 1}}])


def test_objects_in_arguments_equal_their_json():
    made = pay(day=date(2026, 1, 2), sum=Decimal("1.5"), to=("a", "b"), by={1: "x"})
    written = pay(day="2026-01-02", sum=1.5, to=["a", "b"], by={"1": "x"})
    assert calls([written])(attempt(steps=[made])).passed
    assert calls([made])(attempt(steps=[written])).passed


@pytest.mark.parametrize("args", ["exact", "subset"])
@pytest.mark.parametrize(
    ("wanted", "made", "right"),
    [
        (range(300), range(299, -1, -1), 300),
        ([1] * 300, [1] * 150, 150),
        (range(300), [-1] * 300, 0),
    ],
)
def test_comparisons_grow_in_step_with_the_calls(monkeypatch, args, wanted, made, right):
    compared, differences = [], call_diff.differences
    monkeypatch.setattr(
        call_diff, "differences", lambda *a, **k: compared.append(a) or differences(*a, **k)
    )
    expected, steps = ([pay(to="x", n=n) for n in side] for side in (wanted, made))
    assert len(compare_calls(expected, steps, args=args).right) == right
    assert len(compared) <= 300 * 21
