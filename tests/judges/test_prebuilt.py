import pytest

from evalflow.core.errors import ConfigError
from evalflow.core.step import Step
from evalflow.judges import Correctness, Faithfulness, Relevancy, Trajectory
from tests.support.judging import attempt, saying, scored

THREE = attempt("Red. Round. Sweet.", context=["An apple."], expected_output="Green.")
REFUND = Step(name="refund", args={"id": 1})


def by_claim(*answers, **options):
    claims = dict(zip(["Red.", "Round.", "Sweet."], answers, strict=True))
    return saying(lambda question: claims[question.claim], **options)


@pytest.mark.parametrize(
    ("answers", "at_least", "status", "deciding"),
    [
        ((1, 0.9, 0.8), 1, "pass", 0.8),
        ((1, 0.5, 0.8), 1, "unsure", 0.5),
        ((1, 0.5, 0.1), 1, "fail", 0.1),
        ((1, 0.9, 0.1), 0.6, "pass", 0.9),
        ((1, 0.5, 0.1), 2 / 3, "unsure", 0.5),
    ],
)
def test_the_last_claim_needed_decides(answers, at_least, status, deciding):
    score = scored(Faithfulness(at_least=at_least), by_claim(*answers), THREE)
    assert (score.status, score.probabilities["supported"]) == (status, deciding)
    assert score.value == sum(answer >= 0.7 for answer in answers) / 3


def test_failing_claims_are_named_with_their_reasons():
    score = scored(
        Faithfulness(), by_claim(True, ({"contradicted": 1}, "it is square"), 0.1), THREE
    )
    assert score.explanation == (
        '1 of 3 claims supported; contradicted: "Round." (it is square); unverifiable: "Sweet."'
    )


def test_a_citation_earns_no_credit():
    tried = attempt("The hotel limit is $250. [travel.md]", context=["[travel.md]\nLimit: $180."])
    score = scored(Faithfulness(), saying(lambda question: "250" not in question.claim), tried)
    assert (score.value, len(score.claims)) == (0, 1)


def test_the_expected_output_is_no_evidence_for_faithfulness():
    sent = []
    scored(Faithfulness(), saying(1), THREE, sent)
    assert list(sent[0][1]) == ["input", "output", "context"]


@pytest.mark.parametrize(("last", "asked_again"), [(0.9, ["Round."]), (0.1, [])])
def test_an_unsure_claim_is_escalated_only_if_it_matters(last, asked_again):
    sent = []
    score = scored(Faithfulness(), by_claim(1, 0.5, last, escalate=saying(True)), THREE, sent)
    assert [q.claim for *_, questions in sent[1:] for q in questions.values()] == asked_again
    assert score.passed == score.escalated == bool(asked_again)


@pytest.mark.parametrize(
    ("scorer", "tried", "status"),
    [
        (Faithfulness(), attempt(), "error"),
        (Faithfulness(), attempt(context=[" "]), "error"),
        (Faithfulness(skip_without_context=True), attempt(), "skip"),
        (Faithfulness(skip_without_context=True), attempt(context=[]), "fail"),
        (Faithfulness(skip_without_context=True), attempt("I don't know.", context=[]), "skip"),
        (Faithfulness(skip_without_context=True), attempt(context=[], expect_refusal=True), "skip"),
        (Faithfulness(), attempt("I don't know.", context=["x"]), "skip"),
        (Faithfulness(), attempt(" \n", context=["x"]), "fail"),
        (Faithfulness(), attempt("...", context=["x"]), "fail"),
        (Faithfulness(), attempt({"answer": None}, context=["x"]), "fail"),
        (Faithfulness(), attempt(list(range(201)), context=["x"]), "error"),
        (Faithfulness(), attempt("<think>It is x.", context=["x"]), "fail"),
        (Correctness(), attempt("<think>x</think>", expected_output="x"), "fail"),
        (Relevancy(), attempt(None), "fail"),
        (Relevancy(), attempt("why  so?", input="Why so?"), "fail"),
        (Correctness(), attempt(), "error"),
        (Correctness(), attempt(expected_output=[""]), "error"),
        (Correctness(), attempt("", expected_output="x"), "fail"),
        (Trajectory(), attempt(), "error"),
        (Trajectory(), attempt(expected_steps=[REFUND]), "error"),
        (Trajectory(), attempt(expected_steps=[REFUND], steps=[REFUND]), "pass"),
        (Trajectory(), attempt(expected_steps=[REFUND], steps=[REFUND, REFUND]), "fail"),
        (Trajectory(at_least=0.6), attempt(expected_steps=[REFUND], steps=[REFUND] * 2), "pass"),
        (Trajectory(ignore=["refund"]), attempt(expected_steps=[], steps=[REFUND]), "pass"),
    ],
)
def test_scores_that_take_no_judge(scorer, tried, status):
    sent = []
    assert scored(scorer, saying(1), tried, sent).status == status
    assert sent == []


@pytest.mark.parametrize(
    ("scorer", "answer", "status", "value"),
    [
        (Correctness(), True, "pass", 1),
        (Correctness(), False, "fail", 0),
        (Correctness(), {"partial": 0.9}, "fail", 0.5),
        (Correctness(), {"incorrect": 0.5, "partial": 0.5}, "fail", 0),
        (Correctness(at_least=0.5), {"partial": 0.9}, "pass", 0.5),
        (Relevancy(), {"full": 0.6}, "unsure", 1),
        (Relevancy(), {"irrelevant": 1}, "fail", 0),
        (Trajectory(), {"wasteful": 1}, "fail", 0.5),
    ],
)
def test_rubric_verdicts(scorer, answer, status, value):
    score = scored(scorer, saying(answer), attempt(expected_output=0, steps=[]))
    assert (score.status, score.value) == (status, value)


def test_trajectory_needs_a_judge_only_without_expected_steps():
    assert Trajectory().needs_judge(attempt().case)
    assert not Trajectory().needs_judge(attempt(expected_steps=[]).case)
    assert scored(Trajectory(), None, attempt(steps=[])).status == "error"


@pytest.mark.parametrize("options", [{"at_least": 0}, {"at_least": 80}, {"args": "some"}])
def test_bad_settings_are_refused(options):
    with pytest.raises(ConfigError):
        Trajectory(**options)
