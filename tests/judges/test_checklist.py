import pytest

from evalflow import ConfigError, FunctionJudge, load_cases, rubric
from tests.support.judging import Oracle, attempt, saying, scored

ITEMS = {"Accurate?": 5, "Complete?": 3, "Short?": 2}


def answering(**answers):
    return saying(lambda question: answers.get(question.text.split("?")[0], 1.0))


@pytest.mark.parametrize(
    ("answers", "status", "value"),
    [
        ({}, "pass", 1),
        ({"Complete": 0}, "pass", 0.7),
        ({"Complete": 0.5}, "pass", 0.7),
        ({"Accurate": 0}, "fail", 0.5),
        ({"Accurate": 0.69}, "unsure", 0.5),
        ({"Complete": 0, "Short": 0.5}, "unsure", 0.5),
        ({"Accurate": 0, "Short": 0.5}, "fail", 0.3),
    ],
)
def test_only_clear_yeses_earn_their_weight(answers, status, value):
    sent = []
    score = scored(rubric(ITEMS, at_least=0.7), answering(**answers), sent=sent)
    assert (score.status, score.value, len(sent)) == (status, value, 1)


def test_it_shows_each_answer_and_names_the_heaviest_miss_as_the_cause():
    score = scored(rubric(ITEMS), answering(Short=(0, "It rambles."), Complete=0, Accurate=0.5))
    assert score.explanation.splitlines() == [
        "0 of 10 points, and 10 pass",
        "unsure (5): Accurate?",
        "no (3): Complete?",
        "no (2): Short? It rambles.",
    ]
    assert score.cause == "the judge said no to: Complete?"


def test_an_item_with_no_answer_is_an_error():
    judge = FunctionJudge(lambda state, questions: dict.fromkeys(list(questions)[:2], True))
    assert scored(rubric(ITEMS, at_least=0.5), judge).status == "error"


@pytest.mark.parametrize(
    "own",
    [{"Kind?": 1, "Dated?": 1}, ["Kind?", "Dated?"], "Kind?\r\n\nDated?", '["Kind?", "Dated?"]'],
)
def test_a_case_adds_items_of_its_own(own):
    tried = attempt(metadata={"Rubric": own})
    assert scored(rubric({"Short?": 2}), answering(Kind=0), tried).value == 0.75
    assert scored(rubric({"Short?": 2}, column=None), answering(Kind=0), tried).value == 1


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ("", "has no items"),
        ('"{""Rude?"": -2}"', "above 0, not -2"),
        ("[Kind?", "is not JSON"),
        ("[1]", "1 is not a question"),
    ],
)
def test_a_bad_rubric_in_a_case_is_refused_before_any_call(
    evaluate, runner, tmp_path, own, message
):
    (file := tmp_path / "cases.csv").write_text(f"input,output,rubric\na,x,Kind?\nb,y,{own}\n")
    judge = Oracle()
    with pytest.raises(ConfigError, match=f'case "b".*{message}'):
        runner(evaluate(load_cases(file), scorers={"good": rubric()}, judge=FunctionJudge(judge)))
    assert not judge.requests
