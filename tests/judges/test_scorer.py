"""Questions, escalation and FunctionJudge."""

import pytest

from evalflow import FunctionJudge
from evalflow.core.errors import ConfigError, Transient
from evalflow.core.fingerprint import fingerprint
from evalflow.core.step import Step
from evalflow.judges import Correctness, Faithfulness, Question, Thresholds, appropriate, ask
from evalflow.judges.grading import LONGEST_STATE
from tests.support.judging import attempt, graded, saying, scored

READY = ask("Ready?")
TONE = ask("Tone?", options=["warm", "plain", "curt"], passing=["warm", "plain"])
CREDIT = ask("How good?", options={"A": 1, "B": 0.6, "C": 0}, pass_at=0.5)
LEVEL = ask("How deep?", levels=["thin", "fair", "deep"], passing="fair")


@pytest.mark.parametrize(
    ("scorer", "answer", "status", "value"),
    [
        (READY, 0.7, "pass", 0.7),
        (READY, 0.69, "unsure", 0.69),
        (READY, {"no": 0.7}, "fail", 0.3),
        (READY, True, "pass", 1),
        (ask("Ready?", yes=0.9), 0.8, "unsure", 0.8),
        (ask("Ready?", no=0.8), 0.75, "fail", 0.75),
        (ask("Ready?", yes=0.2), 0.25, "pass", 0.25),
        (TONE, {"plain": 0.6}, "pass", 1),
        (TONE, {"warm": 0.5, "plain": 0.4, "curt": 0.1}, "pass", 1),
        (TONE, {"warm": 0.5, "plain": 0.05, "curt": 0.45}, "unsure", 1),
        (ask("How good?", levels=range(1, 6), passing=4), {4: 0.45, 5: 0.55}, "pass", 1),
        (
            ask("How good?", levels=range(1, 5), passing=4),
            {1: 0.3, 2: 0.35, 4: 0.35},
            "fail",
            1 / 3,
        ),
        (TONE, {"curt": 1}, "fail", 0),
        (CREDIT, {"B": 0.9}, "pass", 0.6),
        (LEVEL, {"fair": 0.9}, "pass", 0.5),
        (LEVEL, {"deep": 0.9}, "pass", 1),
        (LEVEL, {"thin": 0.9}, "fail", 0),
        (appropriate(), {"partial": 0.9}, "fail", 0.5),
    ],
)
def test_verdicts(scorer, answer, status, value):
    score = scored(scorer, saying(answer))
    assert (score.status, score.value, score.escalated) == (status, value, False)
    assert score.explanation


def test_a_scorers_bars_beat_the_judges():
    scorers = {"theirs": READY, "own": ask("Ready?", yes=0.75)}
    scores = graded(scorers, saying(0.8, thresholds=Thresholds(yes=0.9)))
    assert [score.status for score in scores.values()] == ["unsure", "pass"]


@pytest.mark.parametrize(
    "arguments",
    [
        {"question": " "},
        {"yes": 0},
        {"yes": 70},
        {"yes": 0.4, "no": 0.6},
        {"sure": 0.5},
        {"options": ["a", "b"]},
        {"options": "ab", "passing": "a"},
        {"options": ["a", "a"], "passing": "a"},
        {"options": ["a", "b"], "passing": ["c"]},
        {"options": ["a", "b"], "passing": ["a", "b"]},
        {"options": ["a", "b"], "passing": "a", "yes": 0.9},
        {"options": {"a": 0.5, "b": 0}},
        {"options": {"a": 2, "b": 0}},
        {"levels": ["low", "high"], "passing": "low"},
        {"judge": "claude"},
    ],
)
def test_a_question_that_makes_no_sense_is_refused(arguments):
    with pytest.raises(ConfigError):
        ask(**{"question": "Ready?"} | arguments)


def test_levels_can_be_numbers():
    scorer = ask("How helpful?", levels=range(1, 11), passing=7)
    assert scored(scorer, saying({"7": 1})).passed
    assert scored(scorer, saying({6: 1})).status == "fail"


def test_the_state_has_no_labels_times_or_absent_fields():
    sent, steps = [], [Step(name="refund", args={"id": 1}, seconds=0.2)]
    scored(READY, saying(1), attempt({1, 2}, input="hi", labels={"it": True}, steps=steps), sent)
    step = {"kind": "tool", "name": "refund", "args": {"id": 1}}
    assert sent[0][1] == {"input": "hi", "output": [1, 2], "steps": [step]}


def test_appropriate_shares_the_request_and_knows_the_case():
    sent, tried = [], attempt(category="out_of_scope", expect_refusal=True)
    graded({"ready": READY, "fit": appropriate()}, saying({"yes": 1}), tried, sent)
    ((_, _, questions),) = sent
    assert "out_of_scope" in questions["fit"].text
    assert "should be declined" in questions["fit"].text


def test_an_oversized_state_is_an_error_and_is_not_sent():
    sent = []
    score = scored(READY, saying(1), attempt("x" * LONGEST_STATE), sent)
    assert (score.status, sent) == ("error", [])
    assert "500,000" in score.explanation


def test_only_the_unsure_are_escalated_and_the_last_judge_has_no_bar():
    sent = []
    first = saying(lambda q: {"a": 0.9, "b": 0.5}[q.scorer], escalate=saying(0.55))
    scores = graded({"a": READY, "b": READY}, first, sent=sent)
    assert [list(questions) for *_, questions in sent] == [["a", "b"], ["b"]]
    assert [(s.status, s.escalated) for s in scores.values()] == [("pass", False), ("pass", True)]


def test_a_middle_judge_keeps_its_bars():
    assert scored(READY, saying(0.5, escalate=saying(0.6, escalate=saying(0.45)))).status == "fail"


@pytest.mark.parametrize(("scorer", "tie"), [(READY, 0.5), (TONE, {"warm": 0.5, "curt": 0.5})])
def test_a_tie_never_passes(scorer, tie):
    assert scored(scorer, saying(tie, escalate=saying(tie))).status == "unsure"


def test_a_failed_escalation_spoils_only_what_was_escalated():
    first = saying(lambda q: {"a": 0.9, "b": 0.5}[q.scorer], escalate=saying("junk"))
    scores = graded({"a": READY, "b": READY}, first)
    assert [(s.status, s.escalated) for s in scores.values()] == [("pass", False), ("error", True)]


def test_a_circle_of_judges_is_refused():
    first = saying(1)
    first.escalate = saying(1, escalate=first)
    with pytest.raises(ConfigError, match="circle"):
        first.chain()
    assert len(first.alone().chain()) == 1


def test_a_judge_refuses_what_any_link_cannot_answer():
    class Narrow(FunctionJudge):
        kinds = ("correctness",)

    judge = saying(1, escalate=Narrow(print))
    Correctness().check_judge(judge)
    with pytest.raises(ConfigError, match="Narrow judges only correctness"):
        READY.check_judge(judge)


@pytest.mark.parametrize(
    "returned", [None, 0.9, {}, {"it": "0.9"}, {"it": 7}, {"it": float("nan")}, {"it": {"ok": 1}}]
)
def test_junk_from_a_function_is_an_error(returned):
    score = scored(READY, FunctionJudge(lambda state, questions: returned))
    assert score.status == "error"
    assert score.raw


def test_a_plain_probability_does_not_pick_an_option():
    assert scored(TONE, saying(0.9)).status == "error"


def test_an_async_function_can_give_a_reason():
    async def fn(state, questions):
        return {"it": (False, "too short")}

    score = scored(READY, FunctionJudge(fn))
    assert (score.explanation, score.model) == ("no (p=1.00): too short", "fn")


def test_a_functions_bug_is_an_error_and_a_transient_fault_is_left_to_the_caller():
    def busy(state, questions):
        raise Transient("later")

    assert "KeyError" in scored(READY, FunctionJudge(lambda state, _: state["no"])).explanation
    with pytest.raises(Transient):
        scored(READY, FunctionJudge(busy))


def test_a_functions_cache_key_follows_its_code_and_the_scorers_name():
    def key(judge, name="a"):
        judge.read_code()
        return judge.cache_key({}, Question(text="?", scorer=name))

    assert key(saying(1)) == key(saying(1))
    assert len({key(saying(1)), key(saying(0)), key(saying(1), "b")}) == 3


def test_scorers_are_fingerprinted_by_what_they_ask():
    class Public(Faithfulness):
        pass

    assert fingerprint(Faithfulness(judge=saying(1))) == fingerprint(Faithfulness())
    scorers = [
        Public(),
        READY,
        ask("Set?"),
        ask("Ready?", yes=0.9),
        Faithfulness(),
        Faithfulness(at_least=0.5),
    ]
    assert len(set(map(fingerprint, scorers))) == len(scorers)
