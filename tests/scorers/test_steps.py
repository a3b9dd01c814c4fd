from itertools import combinations, permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalflow.datasets import load_cases
from evalflow.model.step import Step
from evalflow.scorers import calls, compare_calls, ran_steps, steps_at_most, under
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
