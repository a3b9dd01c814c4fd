import json

import pytest

from evalflow import (
    Allow,
    ClaudeJudge,
    ConfigError,
    Experiment,
    FunctionJudge,
    OverlapJudge,
    by_category,
    citation_count,
    correctness,
    faithfulness,
    matches,
    trajectory,
)
from evalflow.gate.policy import is_complete
from evalflow.run import make_plan
from evalflow.run.estimate import estimate

CASES = [
    {"input": "a", "expected_output": "a", "category": "billing", "tags": ["x", "y"], "tier": 1},
    {"input": "b", "expected_output": "b", "category": "billing", "tags": ["z"], "tier": 2},
    {"input": "c", "expected_output": "c", "category": "a, b", "expected_steps": []},
]
JUDGE = FunctionJudge(lambda state, questions: dict.fromkeys(questions, 1))


def never(input):
    pytest.fail("the subject was called")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": []}, "no cases"),
        ({"data": [{"input": "a"}, {"input": "a"}]}, "'a'|\"a\""),
        ({"data": "missing.jsonl"}, "missing.jsonl"),
        ({"data": [{"input": "a", "truth": 1}]}, "needs `expected_output`.*truth"),
        ({"data": [CASES[0] | {"must": ["match"]}]}, "unknown scorer 'match' in `must`.*'matches'"),
        ({"data": [CASES[0] | {"skip": ["nope"]}]}, "in `skip`"),
        ({"data": [CASES[0] | {"must": ["matches"], "skip": ["matches"]}]}, "both"),
        ({"name": " "}, "name must be"),
        ({"subject": None}, "no recorded `output`"),
        ({"subject": None, "data": [CASES[0] | {"output": 1}], "repeats": 2}, "needs a subject"),
        ({"subject": None, "data": [CASES[0] | {"output": 1}], "confirm": 2}, "needs a subject"),
        (
            {"subject": None, "data": [CASES[0] | {"output": 1}], "scorers": {"f": faithfulness()}},
            "needs `context`",
        ),
        ({"subject": "agent"}, "subject"),
        ({"scorers": {}}, "dict by name"),
        ({"scorers": [matches()]}, "dict by name"),
        ({"scorers": {"m": matches}}, r"matches\(\)"),
        ({"scorers": {"m": lambda output, expected: True}}, "one argument"),
        ({"scorers": {"m": 3}}, "function or a question"),
        ({"scorers": {"q": "Polite?"}}, "needs a judge"),
        ({"scorers": {"q": "Polite?"}, "judge": OverlapJudge()}, "judges only"),
        ({"scorers": {"q": "Polite?"}, "judge": ClaudeJudge()}, "ANTHROPIC_API_KEY"),
        ({"scorers": {"c": citation_count(min=1)}}, "marker_citations"),
        ({"allow": {"match": 1}}, "Did you mean 'matches'"),
        ({"allow": {"matches": {"misses": 1}}}, "miss, drop and error"),
        ({"allow": {"matches": 0.1}}, "count of cases"),
        ({"pass_rule": by_category({"billing": ["nope"]})}, "pass_rule names"),
        ({"pass_rule": lambda scores: True}, r"rule\(case, scores\)"),
        ({"save": "/dev/null"}, "read again"),
        ({"threshold": 90}, "0 to 1"),
        ({"threshold": float("nan")}, "0 to 1"),
        ({"repeats": 0}, "repeats"),
        ({"concurrency": True}, "concurrency"),
        ({"timeout": "soon"}, "timeout"),
        ({"budget": 0}, "budget"),
        ({"compare": Experiment(name="other", cases={})}, "of 'other'"),
        ({"compare": __file__}, "not JSON"),
        ({"save": __file__}, "not JSON"),
        ({"save": f"{__file__}/baseline.json"}, "cannot be written"),
        ({"save": "."}, "is a folder"),
        ({"results_dir": __file__}, "is a file"),
        ({"results_dir": "nope://x"}, "Cannot use"),
    ],
)
def test_what_is_wrong_is_said_before_any_call(evaluate, tmp_path, arguments, message):
    with pytest.raises(ConfigError, match=message):
        evaluate(**{"data": CASES, "subject": never} | arguments).run()
    assert not list(tmp_path.iterdir())


def test_another_evaluations_baseline_is_refused(evaluate, tmp_path):
    (tmp_path / "b.json").write_text(json.dumps({"format": 2, "name": "other", "cases": {}}))
    with pytest.raises(ConfigError, match="experiment of 'other'"):
        evaluate(subject=never, compare=tmp_path / "b.json").run()


@pytest.fixture
def plan(evaluate):
    return lambda options=None, **arguments: make_plan(
        evaluate(**{"data": CASES, "subject": never} | arguments), options or {}
    )


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"filter": ["category=billing"]}, "ab"),
        ({"filter": ["category=a, b"]}, "c"),
        ({"filter": ["tags=y, z"]}, "ab"),
        ({"filter": ["category=billing", "tier=2"]}, "b"),
        ({"cases": ["c", "a"]}, "ac"),
        ({"limit": 2}, "ab"),
        ({"limit": 9}, "abc"),
    ],
)
def test_selection(plan, options, names):
    made = plan(options)
    assert "".join(each.case.name for each in made.cases) == names
    assert is_complete(made.scope) == (names == "abc")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"filter": ["category=biling"]}, "Did you mean 'billing'"),
        ({"filter": ["tags=x,nope"]}, "There are: 'x', 'y', 'z'"),
        ({"filter": ["tag=x"]}, "Did you mean 'tags'"),
        ({"filter": ["billing"]}, "looks like"),
        ({"filter": ["tags=x", "tier=2"]}, "No case fits"),
        ({"cases": ["d"]}, "no case 'd'"),
        ({"limit": 0}, "1 or more"),
        ({"dask": "many"}, "dask must be"),
        ({"resume": "nope"}, "no run 'nope'"),
    ],
)
def test_a_selection_that_would_check_nothing_is_refused(plan, options, message):
    with pytest.raises(ConfigError, match=message):
        plan(options)


def test_allowances_in_each_form(plan):
    for written in (2, {"miss": 2}, Allow(miss=2)):
        assert plan(allow={"matches": written}).gate.limits.allow == {"matches": Allow(2, 0)}


def test_a_generator_of_cases_serves_two_runs(evaluate):
    evaluation = evaluate(iter(CASES), subject=never)
    assert [len(make_plan(evaluation, {}).cases) for _ in range(2)] == [3, 3]


def test_the_estimate_counts_shared_requests_once(plan):
    scorers = {"p": "A?", "q": "B?", "f": faithfulness(), "c": correctness(), "t": trajectory()}
    work = estimate(plan(scorers=scorers, judge=JUDGE, repeats=2))
    assert (work.subject_calls, work.judge_requests) == (6, 2 * (4 + 4 + 3))
    unjudged = plan({"judge": "none"}, scorers=scorers)
    assert (estimate(unjudged).judge_requests, is_complete(unjudged.scope)) == (0, False)


def test_a_cases_history_survives_new_tags_but_not_a_new_expectation(plan):
    def fingerprint(**changes):
        return plan(data=[CASES[0] | changes]).fingerprints.cases["a"]

    assert fingerprint() == fingerprint(tags=["new"]) != fingerprint(expected_output="A")


def test_a_pass_rule_that_would_do_nothing_is_pointed_out(plan):
    unused, misspelt = plan(pass_rule=by_category({"biling": ["matches"]})).warnings
    assert ("without a threshold" in unused, "Did you mean 'billing'" in misspelt) == (True, True)
