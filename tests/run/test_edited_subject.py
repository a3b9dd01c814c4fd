"""A resume must not pass off one subject's results as another's."""

import asyncio
import json
import os
from pathlib import Path

import pytest

from evalflow import LAST_GREEN, ConfigError, Reply, Usage, http_subject
from evalflow.run import FlowRunInfo, Run, Session
from tests.support.agents import CASES, Agent


def before(word):
    if word == "a":
        raise KeyError(word)
    return word


def after(word):
    return "a"


@pytest.mark.parametrize("first", [before, lambda word: word])
def test_it_is_refused_whether_or_not_anything_is_left_to_call(evaluate, runner, first):
    runner(evaluate(CASES, subject=first))
    with pytest.raises(ConfigError, match=r"has been edited.*--same-subject"):
        runner.plan(evaluate(CASES, subject=after), resume=True)


def test_same_subject_accepts_the_edit_once_and_for_all(evaluate, runner):
    runner(evaluate(CASES, subject=before))
    edited = evaluate(CASES, subject=after)
    report = runner(edited, resume=True, same_subject=True)
    assert (report.passed, report.reused, report.held_back) == (True, 5, None)
    assert runner(edited, resume=True).run_id == report.run_id


def test_a_retry_of_the_flow_run_is_refused(evaluate, runner):
    flow_run = runner(evaluate(CASES, subject=before)).flow_run_id

    async def retry():
        run = Run(runner.plan(evaluate(CASES, subject=after)))
        async with Session.open(run, runner.history, FlowRunInfo(flow_run, is_retry=True)):
            pass

    with pytest.raises(ConfigError, match="has been edited"):
        asyncio.run(retry())


def test_an_edited_variant_is_refused_before_another_is_called(evaluate, runner):
    agent, evaluation = Agent(), evaluate(CASES)
    runner.compare(evaluation, {"a": abs, "b": before})
    variants = {"new": agent, "a": abs, "b": after}
    with pytest.raises(ConfigError, match="· b' has been edited"):
        runner.compare(evaluation, variants, resume=True)
    assert not agent.calls
    found = runner.compare(evaluation, variants, resume=True, same_subject=True)
    assert found.variants["b"].pass_rate == 1


def test_a_services_query_is_part_of_it_but_its_key_is_not(evaluate, runner):
    def fingerprint(query):
        subject = http_subject(f"http://127.0.0.1/chat?{query}")
        return runner.plan(evaluate(subject=subject)).subject_fingerprint

    assert fingerprint("model=a&key=1") == fingerprint("model=a&key=2") != fingerprint("model=b")


@pytest.fixture
def stopped(evaluate, runner, tmp_path, monkeypatch):
    """An evaluation whose subject reads a file and two variables, and its run that stopped."""
    prompts = tmp_path / "prompts"
    prompts.mkdir()
    (prompts / "system.txt").write_text("Be kind.")
    monkeypatch.setenv("MOOD", "kind")
    monkeypatch.setenv("SHOP_KEY", "sk7f3a9c1e5b22")

    def subject(word):
        assert (prompts / "system.txt").read_text() + os.environ["MOOD"] + os.getenv("SHOP_KEY")
        return Reply(word, usage=Usage(cost=1))

    gate = {"compare": LAST_GREEN, "save": tmp_path / "baseline.json"}
    evaluation = evaluate(CASES, subject=subject, concurrency=1, **gate)
    return evaluation, runner(evaluation, budget=2)


@pytest.mark.parametrize("edit", ["system.txt", "$MOOD", "an earlier release"])
def test_a_run_that_may_mix_two_subjects_sets_no_baseline(
    runner, stopped, tmp_path, monkeypatch, edit
):
    evaluation, first = stopped
    if edit == "system.txt":
        (tmp_path / "prompts" / edit).write_text("Be harsh.")
    elif edit == "$MOOD":
        monkeypatch.setenv("MOOD", "harsh")
    else:
        file = Path(first.folder, "run.json")
        file.write_text(json.dumps(json.loads(file.read_text()) | {"subject": "0123456789ab"}))
    assert f"since {edit}" in str(runner(evaluation, resume=True, budget=2).warnings)
    report = runner(evaluation, resume=True)
    assert (report.passed, "may have changed" in report.held_back) == (True, True)
    assert not (tmp_path / "baseline.json").exists()
    assert runner(evaluation).baseline is None


@pytest.mark.parametrize("variable", ["SHOP_KEY", "MOOD"])
def test_a_new_key_or_same_subject_leaves_no_doubt(runner, stopped, monkeypatch, variable):
    evaluation, first = stopped
    monkeypatch.setenv(variable, "sk0000another0")
    assert runner(evaluation, resume=True, same_subject=variable == "MOOD").held_back is None
    assert runner(evaluation).baseline == f"last green run {first.run_id}"


def test_a_pass_is_not_given_again_for_another_prompt(runner, stopped, tmp_path):
    evaluation, _ = stopped
    green = runner(evaluation, resume=True)
    (tmp_path / "prompts" / "system.txt").write_text("Be harsh.")
    with pytest.raises(ConfigError, match=r"has every output, and system\.txt changed"):
        runner(evaluation, resume=True)
    assert runner(evaluation, resume=True, same_subject=True).run_id == green.run_id
