"""Each setting is declared once, and every way to start a run follows that declaration."""

import json
import shlex
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from evalflow import LAST_GREEN, ConfigError, Evaluation, FunctionJudge, ask
from evalflow.cli import main
from evalflow.settings import OFFERS, SETTINGS, Settings

CASES = [{"input": word, "expected_output": word, "tags": [word]} for word in "abcd"]


def judge(answer):
    return FunctionJudge(lambda state, questions: dict.fromkeys(questions, answer))


def test_an_evaluation_checks_nothing_until_it_is_run():
    evaluation = replace(Evaluation("a", CASES, subject=str, repeats=0), timeout="soon")
    with pytest.raises(ConfigError, match="repeats must be a whole number from 1 to 1,000, not 0"):
        evaluation.run()
    evaluation.repeats = 2
    assert Settings.of(evaluation, {"timeout": timedelta(minutes=1)}).timeout_seconds == 60


def test_run_refuses_what_is_no_setting_of_a_run(evaluate):
    with pytest.raises(TypeError, match="Did you mean 'sample'"):
        evaluate(subject=str).run(sampel=1)
    with pytest.raises(TypeError, match="takes no 'subject'"):
        evaluate(subject=str).run(subject=repr)


def test_run_takes_the_settings_of_the_command_line(evaluate, runner, monkeypatch):
    monkeypatch.setattr("evalflow.evaluation.execute", runner.execute)
    evaluation = evaluate(CASES, subject=lambda word: word * (word != "b"), threshold=1)
    report = evaluation.run(True, False, filter="tags=a,b,c", limit=2, repeats=2, threshold=None)
    assert [(case.name, len(case.attempts)) for case in report.cases] == [("a", 2), ("b", 2)]
    assert (report.threshold, report.passed, evaluation.repeats) == (1, False, 1)


def test_a_judge_given_for_a_run_answers_every_scorer(evaluate, runner):
    evaluation = evaluate(subject=str, scorers={"own": ask("Polite?", judge=judge(1))})
    assert (runner(evaluation).passed, runner(evaluation, judge=judge(0)).passed) == (True, False)


def test_the_printed_command_gives_the_same_settings(tmp_path, monkeypatch, runner):
    monkeypatch.chdir(tmp_path)
    source = f"import evalflow\nevaluation = evalflow.Evaluation('a', {CASES}, subject=str)"
    Path("again.py").write_text(source)
    given = {"timeout": "2m", "strict": False, "compare": LAST_GREEN, "retries": 0, "budget": 1}
    evaluation = Evaluation("a", CASES, subject=str)
    first = runner.plan(evaluation, command=["run", "again.py"], **given)
    runs = []
    monkeypatch.setattr(
        "evalflow.cli.run.execute", lambda run: runs.append(run) or runner.execute(run)
    )
    assert main(shlex.split(runner(evaluation, command=["run", "again.py"], **given).command)) == 0
    assert runs[0].plan.settings.given == first.settings.given


def test_there_is_no_command_for_a_run_that_was_given_an_object(evaluate, runner):
    assert runner(evaluate(subject=str), command=["go"], allow="any").command is None


def test_a_resume_restores_only_what_the_fields_say(evaluate, runner, tmp_path):
    evaluation = evaluate(CASES, subject=str)
    first = runner(evaluation, timeout=300, concurrency=2, sample=2, seed=5, limit=3)
    file = Path(first.folder, "run.json")
    stored = json.loads(file.read_text())
    stored["settings"] |= {"save": str(tmp_path / "b.json"), "of_a_later_release": 1}
    file.write_text(json.dumps(stored))
    given = runner.plan(evaluation, resume=True, seed=6).settings.given
    assert given == {
        "timeout": 300,
        "sample": 2,
        "seed": 6,
        "limit": 3,
        "repeats": 1,
        "resume": True,
    }


def test_no_secret_is_stored(evaluate, runner, monkeypatch):
    secret = "correct-horse-battery"
    monkeypatch.setenv("SHOP_TOKEN", secret)
    evaluation = evaluate([CASES[0] | {"name": secret}, *CASES[1:]], subject=str)
    url = f"http://me:{secret}@127.0.0.1/v1"
    first = runner(evaluation, judge="none", judge_url=url, cases=[secret, "b"], sample=1)
    assert secret not in Path(first.folder, "run.json").read_text()
    assert runner(evaluation, resume=True, judge="none").run_id == first.run_id


@pytest.mark.slow
def test_a_deployment_offers_its_settings_with_their_help_and_limits(evaluate):
    offered = evaluate(subject=str).flow().parameters.properties
    assert offered.keys() == {name for name, offer in OFFERS.items() if offer.deployment}
    assert not offered.keys() & {"judge_url", "results_dir", "save"}
    assert offered["budget"]["description"] == SETTINGS["budget"].help
    assert {"type": "integer", "minimum": 1} in offered["limit"]["anyOf"]
