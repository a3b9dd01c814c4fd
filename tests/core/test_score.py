import math

import pytest

from evalflow.core.score import Claim, Score, to_score


@pytest.mark.parametrize(
    ("returned", "status", "value"),
    [
        ({"pass": True, "value": 0.8, "explanation": "close"}, "pass", 0.8),
        ({"pass": False, "value": 1, "explanation": "too long"}, "fail", 1),
        ({"pass": True}, "pass", 1),
        ({"pass": False, "value": None, "explanation": None}, "fail", 0),
    ],
)
def test_a_dict_with_pass_is_a_score(returned, status, value):
    score = to_score(returned)
    assert (score.status, score.value) == (status, value)
    assert score.explanation == returned.get("explanation") or not returned.get("explanation")
    assert score.explanation or score.passed


@pytest.mark.parametrize(
    "returned",
    [
        {"pass": "false"},
        {"pass": 1},
        {"pass": None, "value": 1},
        {"pass": True, "value": 7},
        {"pass": True, "value": math.nan},
        {"pass": True, "value": "1"},
        {"pass": True, "explanation": ["a"]},
        {"pass": True, "error": "timed out"},
    ],
)
def test_a_malformed_dict_is_an_error_that_says_what_is_needed(returned):
    score = to_score(returned)
    assert score.status == "error"
    assert 'a dict needs "pass"' in score.explanation


def test_claims_survive_json_and_are_left_out_when_absent():
    assert "claims" not in Score(passed=True).model_dump()
    score = Score(passed=False, claims=[Claim(text="Red.", verdict="unverifiable")])
    assert score.model_dump()["claims"] == [
        {"text": "Red.", "verdict": "unverifiable", "reason": ""}
    ]
    assert Score.model_validate_json(score.model_dump_json()) == score
