import asyncio

import pytest

from evalflow import (
    ClaudeJudge,
    ConfigError,
    FunctionJudge,
    OpenAICompatibleJudge,
    OverlapJudge,
    Panel,
    Question,
    ask,
    correctness,
    faithfulness,
)
from evalflow.run.estimate import estimate
from evalflow.studies.calibrate.scoring import run_calibration
from tests.support.judging import ROWS, attempt, saying, scored
from tests.support.model_servers import AnthropicServer, Good, OpenAIServer

BROKEN = "not a probability"


def panel(*answers, **options):
    return Panel([saying(each) for each in answers], **options)


@pytest.mark.parametrize(
    ("answers", "status"),
    [
        ((0.8, 0.8, 0), "pass"),
        ((1, 0.2, 0.2), "fail"),
        ((1, 1, BROKEN), "pass"),
        ((1, 0, BROKEN), "unsure"),
        ((1, BROKEN, BROKEN), "unsure"),
        ((1, 0.6, 0.6), "unsure"),
        ((1, 1, 0, 0), "unsure"),
        ((BROKEN, BROKEN), "error"),
    ],
)
def test_it_takes_more_than_half_of_its_members(answers, status):
    assert scored(ask("Polite?"), panel(*answers)).status == status


def test_a_scorers_thresholds_decide_each_vote_and_not_the_count():
    strict = ask("Polite?", yes=0.9)
    assert scored(strict, panel(0.95, 0.95, 0)).status == "pass"
    assert scored(strict, panel(0.95, 0.8, 0.8)).status == "unsure"


def test_the_score_has_each_members_vote():
    score = scored(ask("Polite?"), panel((1, "It thanks."), 1, 1, 0, BROKEN))
    assert list(score.votes.values()) == ["pass", "pass", "pass", "fail", "error"]
    assert "It thanks." in score.explanation
    assert "function fn 5: no vote" in score.explanation


def test_levels_that_differ_vote_together_on_passing():
    helpful = ask("How helpful?", levels=range(1, 6), passing=4)
    score = scored(helpful, panel({4: 1}, {5: 1}, {1: 1}))
    assert (score.status, score.measure) == ("pass", 4)


@pytest.mark.parametrize(
    ("levels", "passing", "measure"),
    [
        ((1, 3, 5), None, 3),
        ((5, 5, 3, 2, 1), None, 3),
        ((5, 5, 4, 1, 1), 4, 4),
        ((5, 3), 4, 3),
        ((2, BROKEN, BROKEN), 4, 2),
    ],
)
def test_its_level_is_the_median_and_errors_do_not_raise_it(levels, passing, measure):
    judge = panel(*(each if each is BROKEN else {each: 1} for each in levels))
    assert (
        scored(ask("How helpful?", levels=range(1, 6), passing=passing), judge).measure == measure
    )


def test_no_majority_earns_no_credit():
    score = scored(correctness(), panel(0, BROKEN, BROKEN), attempt(expected_output="30 days"))
    assert (score.status, score.value) == ("unsure", 0)


def test_it_votes_claim_by_claim():
    doubting = [saying(lambda asked, word=word: word not in asked.claim) for word in "ABC"]
    tried = attempt("Shop A opens. Shop B opens. Shop C opens.", context=["All open."])
    score = scored(faithfulness(), Panel(doubting), tried)
    assert (score.status, set(score.votes.values())) == ("pass", {"fail"})


def test_a_split_vote_escalates():
    score = scored(ask("Polite?"), panel(1, 0, escalate=saying(0.4)))
    assert (score.status, score.escalated) == ("fail", True)


def test_it_answers_by_itself_as_any_judge_does():
    judges = Panel([saying(each, cost=0.5) for each in (1, 1, 0, 1, BROKEN)])
    reply = asyncio.run(judges.answer({"output": "Hi"}, {"it": Question(text="Polite?")}))
    assert (reply.answers["it"].probabilities["yes"], reply.usage.cost) == (0.75, 2.5)


def test_each_member_has_its_own_batch_cache_and_estimate(evaluate, runner):
    with AnthropicServer() as claude, OpenAIServer(Good(0.1)) as openai:
        members = [
            ClaudeJudge(api_key="sk-ant-test-key", base_url=claude.url),
            OpenAICompatibleJudge(openai.url + "/v1", "small", api_key="sk-test-key"),
            saying(1, version=1),
        ]
        evaluation = evaluate(ROWS, scorers={"polite": "Polite?"}, judge=Panel(members))
        assert estimate(runner.plan(evaluation)).judge_requests == 3 * len(ROWS)
        assert runner(evaluation, batch=True).passed
        assert runner(evaluation).passed
    assert (len(claude.batches), len(claude.requests), len(openai.requests)) == (1, 4, 4)


def test_calibration_shows_each_member_beside_the_panel(evaluate, runner, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def right(state, questions):
        return dict.fromkeys(questions, state["output"][5] in "02")

    judge = Panel([FunctionJudge(right), saying(1), saying(0)])
    evaluation = evaluate(ROWS, scorers={"polite": "Polite?"}, judge=judge)
    result = run_calibration(evaluation, {}, None, runner.execute)
    found = result.scorers["polite"]
    assert [each.agree for each in (found.current, *found.members.values())] == [4, 4, 2, 2]
    assert "| `function right` | 4 | 0 | 0 |" in result.markdown()
    assert found.override is None

    evaluation.judge = Panel([saying(1), saying(1), FunctionJudge(lambda *_: 1 / 0)])
    assert "had 4 errors" in run_calibration(evaluation, {}, None, runner.execute).markdown()


def test_bad_panels_are_refused(evaluate, runner):
    with pytest.raises(ConfigError, match="two or more judges"):
        Panel([saying(1), "claude"])
    with pytest.raises(ConfigError, match="cannot escalate"):
        Panel([saying(1), saying(1, escalate=saying(1))])
    with pytest.raises(ConfigError, match="OverlapJudge judges only"):
        runner(evaluate(ROWS, scorers={"it": "Polite?"}, judge=Panel([saying(1), OverlapJudge()])))
