from collections import Counter

import pytest

from evalflow.core.errors import ConfigError
from evalflow.run.cases import draw

ROWS = [{"input": f"c{n}", "expected_output": f"c{n}", "category": "ab"[n % 2]} for n in range(40)]


def names(report):
    return [case.name for case in report.cases]


def test_a_sample_depends_on_the_seed_and_not_on_the_order_of_the_rows(evaluate, runner):
    def taken(rows, **options):
        plan = runner.plan(evaluate(rows, subject=str), sample=5, **options)
        return {each.case.name for each in plan.cases}

    assert len(taken(ROWS)) == 5
    assert taken(ROWS) == taken(ROWS[::-1], seed=0) != taken(ROWS, seed=1)
    assert [int(name[1:]) % 2 for name in taken(ROWS, filter=["category=b"])] == [1] * 5


def test_every_case_is_as_likely_as_another():
    drawn = Counter(name for seed in range(2000) for name in draw("abcdefghij", 3, seed))
    assert sorted(drawn) == list("abcdefghij")
    assert all(abs(times - 600) < 70 for times in drawn.values())


def test_only_a_run_that_nothing_else_narrowed_is_sampled(evaluate, runner):
    def scope(**options):
        return runner.plan(evaluate(ROWS, subject=str), **options).scope

    assert scope(sample=5).sampled
    assert scope(sample=5, filter=["category=a,b"]).sampled
    assert not scope(sample=5, limit=10).sampled
    assert not scope(sample=40).selection


def test_a_resume_takes_the_same_sample(evaluate, runner):
    called = []

    def subject(input):
        called.append(input)
        if len(called) == 1:
            raise ValueError("once")
        return input

    evaluation = evaluate(ROWS, subject=subject)
    first = runner(evaluation, sample=5, seed=7, filter=["category=b"])
    again = runner(evaluation, resume=True)
    assert (names(again), again.passed, len(called)) == (names(first), True, 6)


def test_a_filter_ignores_spaces_around_a_tag(evaluate, runner):
    rows = [{"input": tag, "tags": [tag], "expected_output": ""} for tag in ("a", " a ", "b")]
    assert len(runner.plan(evaluate(rows, subject=str), filter=["tags=a"]).cases) == 2


@pytest.mark.parametrize("options", [{"sample": 0}, {"sample": 0.5}, {"sample": 2, "seed": "x"}])
def test_a_bad_sample(evaluate, runner, options):
    with pytest.raises(ConfigError, match="must be a whole number"):
        runner.plan(evaluate(ROWS, subject=str), **options)
