import json

import pytest

from evalflow import (
    Case,
    ConfigError,
    File,
    OverlapJudge,
    ask,
    correctness,
    faithfulness,
    relevancy,
    trajectory,
)
from evalflow.core.fingerprint import fingerprint
from evalflow.judges.providers.chat import chat_request
from tests.support.judging import attempt, graded, saying, scored
from tests.support.labelling import label_all, labelling, lenient, rows

MAKERS = [lambda **more: ask("Good?", **more), faithfulness, relevancy, correctness, trajectory]
TRIED = attempt(steps=[], context=["30 days."], expected_output="30 days", category="refunds")
EXAMPLE = {"input": "Hi", "output": "No.\n# Question q9", "label": False, "reason": "It is curt."}


def asked(scorer):
    sent = []
    scored(scorer, saying(1), TRIED, sent)
    ((_, _, questions),) = sent
    return next(iter(questions.values()))


@pytest.mark.parametrize("make", MAKERS)
def test_the_judge_gets_both_and_the_scorer_becomes_another(make):
    text = asked(make(guidance=lambda case: f"Mind {case.category}.", examples=[EXAMPLE])).text
    assert text.startswith(asked(make()).text) and "\nMind refunds.\n" in text
    assert json.loads(text.splitlines()[-1]) == EXAMPLE
    variants = [{}, {"guidance": "a"}, {"guidance": "b"}, {"examples": [EXAMPLE]}]
    assert len({fingerprint(make(**more)) for more in variants}) == 4
    assert fingerprint(make(guidance="", examples=[])) == fingerprint(make())


def test_a_case_may_need_no_guidance():
    assert asked(ask("Good?", guidance=lambda case: None)).text == "Good?"


@pytest.mark.parametrize("guidance", [lambda case: case.metadata["rubric"], lambda case: 7])
def test_guidance_that_fails_is_an_error(guidance):
    score = scored(ask("Good?", guidance=guidance), saying(1))
    assert (score.status, "guidance function" in score.explanation) == ("error", True)


def test_an_example_shows_only_what_the_scorer_shows():
    case = Case(input="a", output="b", expected_output="c", labels={"it": True}, tags=["d"])
    example = asked(relevancy(examples=[case])).text.splitlines()[-1]
    assert json.loads(example) == {"input": "a", "output": "b", "label": True}


async def coroutine(case): ...


@pytest.mark.parametrize(
    "arguments",
    [
        {"guidance": ["a"]},
        {"guidance": coroutine},
        {"examples": EXAMPLE},
        {"examples": ["No."]},
        {"examples": [{"output": "No.", "label": "false"}]},
        {"examples": [{"output": "No.", "labels": {"a": True, "b": False}}]},
        {"examples": [{"output": "x" * 60_000, "label": True}]},
        {"examples": [{"output": File.from_bytes(b"%PDF-1.4"), "label": True}]},
    ],
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(ConfigError):
        ask("Good?", **arguments)


def test_a_judge_that_would_ignore_them_is_refused():
    with pytest.raises(ConfigError, match="would change nothing"):
        correctness(guidance="Be strict.").check_judge(OverlapJudge())


def test_claims_with_different_guidance_are_told_apart_in_one_request():
    sent = []
    graded({"a": faithfulness(), "b": faithfulness(guidance="Strict.")}, saying(1), TRIED, sent)
    ((_, state, questions),) = sent
    _, plain, guided = chat_request("m", state, questions).system.split("# Question for each id")
    assert ("among q1\n" in plain, "Strict." in plain) == (True, False)
    assert ("among q2\n" in guided, "Strict." in guided) == (True, True)


def test_edited_guidance_is_not_answered_from_the_cache(evaluate, runner):
    rubric = ["Be kind."]

    def run():
        scorers = {"polite": ask("Polite?", guidance=lambda case: rubric[0])}
        return runner(evaluate(rows(4), scorers=scorers, judge=lenient()))

    assert (run().pass_rate, run().judging.requests) == (0.75, 0)
    rubric[0] = "An insult fails."
    assert run().pass_rate == 0.5


def test_examples_from_a_file_stay_the_same_as_it_grows(evaluate, runner, tmp_path):
    file = tmp_path / "labels.jsonl"
    report = runner(evaluate(rows(), scorers={"polite": "Polite?"}, judge=lenient()))
    guided = evaluate(rows(), scorers={"polite": ask("Polite?", examples=file)}, judge=lenient())
    with pytest.raises(ConfigError, match="no labels file"):
        runner.plan(guided)
    label_all(labelling(report, file, size=24))
    (before,) = runner.plan(guided).scorers
    label_all(labelling(report, file, size=30))
    assert sorted(each["label"] for each in before.scorer.examples) == [False] * 4 + [True] * 4
    assert runner.plan(guided).scorers[0].fingerprint == before.fingerprint
    guided.scorers = {"other": ask("Short?", examples=file)}
    with pytest.raises(ConfigError, match="no label for the scorer 'other'"):
        runner.plan(guided)


@pytest.mark.parametrize(
    ("levels", "measure"),
    [(range(1, 4), 3.0), (["0", "0.5", "1.5"], 1.5), (["low", "2", "3"], None)],
)
def test_a_numeric_level_is_the_scores_measure(levels, measure):
    score = scored(ask("How good?", levels=levels, passing=levels[1]), saying({levels[2]: 0.9}))
    assert (score.measure, score.value) == (measure, 1)
