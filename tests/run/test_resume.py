import json
import os
import shlex
from collections import Counter
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from uuid import uuid4

import jinja2
import pytest

from evalflow import (
    LAST_GREEN,
    Allow,
    ConfigError,
    FunctionJudge,
    Reply,
    Step,
    Usage,
    fits_schema,
    matches,
    metrics,
)
from evalflow.run import Run, make_plan
from evalflow.studies.rescore import rescoring
from tests.support.agents import CASES, Agent

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("url", [False, True])
def test_a_spent_budget_stops_the_run_and_resume_finishes_it(evaluate, runner, url):
    agent = Agent(Usage(cost=0.25))
    where = {"results_dir": f"memory://{uuid4()}"} if url else {}
    evaluation = evaluate(CASES, subject=agent, budget=1, concurrency=1, **where)
    first = runner(evaluation)
    assert (first.exit_code, first.complete, first.not_run) == (3, False, ["e", "f"])
    assert "budget of $1 is spent" in first.stopped
    second = runner(evaluation, resume=True)
    assert (second.passed, second.run_id, second.reused) == (True, first.run_id, 4)
    assert (set(agent.calls.values()), second.subject_usage.cost) == ({1}, 1.5)


def test_a_budget_with_an_unknown_price_stops_the_run(evaluate, runner):
    agent = Agent(Usage(input_tokens=9, model="home-made"))
    assert "'home-made' is unknown" in runner(evaluate(CASES, subject=agent, budget=1)).stopped


def test_the_subject_is_called_only_for_what_errored_or_was_edited(evaluate, runner):
    agent, scored = Agent(), Counter()
    agent.script = {"a": "!", "b": "x"}

    def touchy(attempt):
        scored[attempt.input] += 1
        return None if (attempt.input, scored["c"]) == ("c", 1) else True

    scorers = {"matches": matches(), "touchy": touchy, "edited": lambda a: True}
    runner(evaluate(CASES, subject=agent, scorers=scorers))
    edited = [*CASES[:5], {"input": "f", "expected_output": "other"}]
    scorers["edited"] = lambda a: False
    report = runner(evaluate(edited, subject=agent, scorers=scorers), resume=True)
    assert agent.calls == Counter("aabcdeff")
    assert scored == Counter("abbccddeeff")  # a function is always scored again
    assert [report.scorers[name].pass_ for name in scorers] == [4, 6, 0]


def test_a_code_scorer_is_never_given_a_changed_output(evaluate, runner):
    calls = []

    def subject(kind):
        calls.append(kind)
        return date(2026, 1, 2) if kind == "rebuilt" else {"day": date(2026, 1, 2)}

    def has_year(attempt):
        return (attempt.output if attempt.input == "rebuilt" else attempt.output["day"]).year > 0

    data = [{"input": "rebuilt"}, {"input": "nested"}]
    runner(evaluate(data, subject=subject, scorers={"s": lambda a: None}))
    assert runner(evaluate(data, subject=subject, scorers={"s": has_year}), resume=True).passed
    assert Counter(calls) == {"rebuilt": 1, "nested": 2}


def swallowing(attempt):
    with suppress(BaseException):
        return attempt.steps[0].output != Decimal("1.5")
    return True


@pytest.mark.parametrize(
    ("scorer", "calls"),
    [
        (lambda a: a.output == "paid", 1),
        (lambda a: [step.name for step in a.steps] == ["pay"], 1),
        (lambda a: a.steps[0].output == Decimal("1.5"), 2),
        (lambda a: a.steps[0].model_dump()["output"] == Decimal("1.5"), 2),
        (lambda a: a.steps == [Step(name="pay", output=Decimal("1.5"))], 2),
        (lambda a: not swallowing(a), 2),
    ],
)
def test_the_subject_is_called_again_only_for_a_scorer_that_reads_what_was_not_stored(
    evaluate, runner, scorer, calls
):
    made = []

    def subject(word):
        made.append(word)
        return Reply("paid", steps=[Step(name="pay", output=Decimal("1.5"))])

    evaluation = evaluate(subject=subject, scorers={"s": scorer})
    runner(evaluation)
    resumed = runner(evaluation, resume=True)
    assert (resumed.passed, len(made)) == (True, calls)
    assert ("needs a budget that covers them" in str(resumed.warnings)) == (calls == 2)


def test_a_torn_journal_line_is_run_again(evaluate, runner):
    agent = Agent()
    evaluation = evaluate(CASES, subject=agent)
    first = runner(evaluation)
    journal = Path(first.folder, "journal.jsonl")
    lines = journal.read_text().splitlines()
    torn = next(line for line in lines if json.loads(line).get("case") == "c")
    journal.write_text("\n".join([line for line in lines if line != torn] + [torn[:50]]))
    assert runner(evaluation, resume=first.run_id).experiment == first.experiment
    assert agent.calls - Counter("abcdef") == {"c": 1}


def test_a_regression_stays_red_until_it_is_approved(evaluate, runner, tmp_path):
    agent = Agent()

    def night(script="", data=CASES):
        agent.script = {"a": script}
        fresh_disk = tmp_path / uuid4().hex
        limits = {"compare": LAST_GREEN, "allow": {"matches": Allow(miss=6)}}
        return runner(evaluate(data, subject=agent, results_dir=fresh_disk, **limits))

    assert "drops are not gated" in night().warnings[0]
    red, still_red = night("x"), night("x")
    assert red.violations == still_red.violations == ["matches: 1 dropped, 0 allowed"]
    assert (still_red.trend.failing[0].run_id, len(still_red.trend.runs)) == (red.run_id, 3)
    runner.approve(still_red.run_id)
    green = night("x")
    assert (green.passed, green.baseline) == (True, f"last green run {still_red.run_id}")


def test_a_partial_or_inconclusive_run_is_never_the_baseline(evaluate, runner):
    agent = Agent()
    evaluation = evaluate(CASES, subject=agent, compare=LAST_GREEN)
    whole, partial = runner(evaluation), runner(evaluation, limit=1)
    agent.script = dict.fromkeys("abcdef", "!")
    outage = runner(evaluation)
    assert outage.baseline == f"last green run {whole.run_id}"
    for refused, why in ((partial, "was filtered"), (outage, "gave no verdict")):
        with pytest.raises(ConfigError, match=why):
            runner.approve(refused.run_id)


def test_confirm_clears_a_flake_and_counts_a_break(evaluate, runner):
    agent = Agent()
    evaluation = evaluate(CASES, subject=agent, compare=LAST_GREEN, confirm=3)
    runner(evaluation)
    agent.script = {"a": "xx", "b": "xxxx"}
    report = runner(evaluation)
    assert (report.scorers["matches"].flaky, report.scorers["matches"].broke) == (["a"], ["b"])
    assert [len(case.extra_attempts) for case in report.cases] == [2, 3, 0, 0, 0, 0]
    calls = agent.calls.total()
    assert runner(evaluation, resume=True).evidence == report.evidence
    assert agent.calls.total() == calls


def test_a_budget_spent_on_the_last_call_voids_nothing(evaluate, runner):
    report = runner(evaluate(CASES, subject=Agent(Usage(cost=1)), budget=6, concurrency=1))
    assert (report.passed, report.complete) == (True, True)


def test_a_rescore_has_todays_context_real_objects_and_is_not_resumed(evaluate, runner):
    def subject(word):
        return Reply(word, steps=[Step(name="pay", output=Decimal("1.5"))])

    def evaluation(context, paid):
        scorers = {"grounded": lambda a: a.output in a.context, "paid": paid}
        return evaluate([{"input": "blue", "context": [context]}], subject=subject, scorers=scorers)

    first = runner(evaluation("blue", lambda a: True))
    edited = evaluation("green", lambda a: a.steps[0].output == Decimal("1.5"))
    scores = runner.execute(Run(rescoring(make_plan(edited, {}), first))).cases[0].scores
    assert (scores["grounded"].status, scores["paid"].status) == ("fail", "error")
    assert runner(edited, resume=True).resumed_from == first.run_id


@pytest.mark.parametrize("flags", [{"compare": "last-green"}, {"threshold": 0.9}])
def test_resume_keeps_the_gate_of_the_runs_flags(evaluate, runner, flags):
    agent = Agent()
    evaluation = evaluate(CASES, subject=agent, allow={"matches": 3})
    runner(evaluation)
    agent.script = {"a": "x"}
    red = runner(evaluation, **flags)
    resumed = runner(evaluation, resume=True)
    assert (resumed.exit_code, resumed.violations) == (1, red.violations)


def test_resume_never_drops_attempts_even_those_that_a_resume_added(evaluate, runner):
    agent = Agent()
    agent.script = {"a": ".x"}
    evaluation = evaluate(CASES, subject=agent)
    assert runner(evaluation).passed
    assert not runner(evaluation, resume="latest", repeats=2).passed
    assert not runner(evaluation, resume=True).passed


@pytest.mark.parametrize("killed", [False, True])
def test_resuming_an_old_run_undoes_no_approval_and_no_save(evaluate, runner, tmp_path, killed):
    agent, file = Agent(), tmp_path / "baseline.json"
    limits = {"allow": {"matches": 3}, "compare": LAST_GREEN, "save": file}
    evaluation = evaluate(CASES, subject=agent, **limits)
    runner(evaluation)
    plan = make_plan(evaluation, {})
    old = (
        plan.results.folder(plan.manifest(datetime.now(UTC), None)).write().manifest
        if killed
        else None
    )
    old = old or runner(evaluation)
    agent.script = {"a": "x"}
    approved = runner(evaluation)
    runner.approve(approved.run_id)
    saved = file.read_text()
    assert "a later run" in runner(evaluation, resume=old.run_id).warnings[-1]
    assert file.read_text() == saved
    assert runner(evaluation).baseline == f"last green run {approved.run_id}"


def test_a_resume_that_stops_early_leaves_the_green_run_in_history(evaluate, runner):
    evaluation = evaluate(CASES, subject=Agent(Usage(cost=1)), compare=LAST_GREEN, concurrency=1)
    green = runner(evaluation)
    assert runner(evaluation, resume="latest", repeats=3, budget=1).stopped
    assert runner(evaluation).baseline == f"last green run {green.run_id}"


def test_a_scorers_error_does_not_unguard_a_case_in_a_saved_file(evaluate, runner, tmp_path):
    file = tmp_path / "baseline.json"

    def night(on_a, **where):
        scorers = {"s": lambda a: on_a if a.input == "a" else True}
        limits = {"threshold": 0.5, "allow": {"s": Allow(miss="any", error=1)}}
        return runner(evaluate(CASES, subject=Agent(), scorers=scorers, **limits, **where))

    assert night(True, save=file).passed and night(None, save=file).passed
    assert night(False, compare=file).violations == ["s: 1 dropped, 0 allowed"]


def test_a_secret_in_a_baseline_or_a_models_name_is_not_copied(evaluate, runner, monkeypatch):
    secret = "zqSECRETvalue123"
    baseline = runner(evaluate(CASES, subject=Agent(), about=secret)).experiment
    monkeypatch.setenv("MY_KEY", secret)
    report = runner(evaluate(CASES, subject=Agent(Usage(cost=1, model=secret)), compare=baseline))
    assert not [file for file in Path(report.folder).iterdir() if secret in file.read_text()]


def test_the_resume_command_writes_the_same_outputs(evaluate, runner, tmp_path):
    html = str(tmp_path / "o.html")
    report = runner(evaluate(CASES, subject=Agent()), html_out=html, command=["go"])
    assert shlex.split(report.resume_command)[:3] == ["go", "--html-out", html]
    assert report.command == "go"


def test_a_rescore_says_that_flaky_cases_count(evaluate, runner):
    agent = Agent()
    evaluation = evaluate(CASES, subject=agent, compare=LAST_GREEN, confirm=3)
    runner(evaluation)
    agent.script = {"a": "x"}
    flaky = runner(evaluation)
    assert flaky.passed
    assert "cleared 1 flaky case" in rescoring(make_plan(evaluation, {}), flaky).warnings[1]


def reading(source, text, tmp_path, monkeypatch):
    """A function that gives `text`, from a place that no fingerprint covers."""
    file, template = tmp_path / "prompt.txt", jinja2.Template(text)
    file.write_text(text)
    monkeypatch.setenv("MOOD", text)

    class Settings:
        mood = text

    return {
        "template": lambda: template.render(),
        "file": lambda: file.read_text(),
        "variable": lambda: os.environ["MOOD"],
        "attribute": lambda: Settings.mood,
    }[source]


@pytest.mark.parametrize("source", ["template", "file", "variable", "attribute"])
@pytest.mark.parametrize("role", ["judge", "escalation", "scorer"])
def test_an_edit_that_no_fingerprint_shows_is_scored_again(
    evaluate, runner, tmp_path, monkeypatch, source, role
):
    agent = Agent(Usage(cost=1))

    def run(text, **flags):
        read = reading(source, text, tmp_path, monkeypatch)
        judge = FunctionJudge(lambda state, asked: {"q": read() == "kind"})
        if role == "escalation":
            judge = FunctionJudge(lambda state, asked: {"q": 0.5}, escalate=judge)
        scorers = {"q": (lambda attempt: read() == "kind") if role == "scorer" else "Kind?"}
        evaluation = evaluate(CASES[:2], subject=agent, scorers=scorers, judge=judge)
        return runner(evaluation, concurrency=1, **flags)

    green = run("kind")
    red = run("harsh", resume=True)
    assert (green.passed, red.scorers["q"].fail, red.resumed_from) == (True, 2, green.run_id)
    assert agent.calls.total() == 2
    stopped = run("kind", budget=1.5, repeats=2)
    finished = run("harsh", resume=True)
    assert stopped.exit_code == 3 and stopped.run_id in (finished.run_id, finished.resumed_from)
    assert not any(each.scores["q"].passed for case in finished.cases for each in case.attempts)


def test_a_judge_with_a_version_keeps_its_scores(evaluate, runner):
    template = jinja2.Template("kind")
    judge = FunctionJudge(lambda state, asked: {"q": template.render() == "kind"}, version="1")
    evaluation = evaluate(CASES, subject=Agent(), scorers={"q": "Kind?"}, judge=judge)
    assert runner(evaluation).run_id == runner(evaluation, resume=True, cache=False).run_id


def test_a_rescore_keeps_no_score_that_may_be_out_of_date(evaluate, runner, tmp_path):
    file = tmp_path / "year.txt"
    scorers = {
        "built in": fits_schema(dict[str, date]),
        "reads": lambda a: str(a.output["day"].year) == file.read_text(),
        "was skipped": lambda a: False,
    }

    def evaluation(**case):
        data = [{"input": "a", **case}]
        return evaluate(data, subject=lambda _: {"day": date(2026, 1, 2)}, scorers=scorers)

    file.write_text("2026")
    first = runner(evaluation(skip=["was skipped"]))
    file.write_text("2027")
    scores = runner.execute(Run(rescoring(runner.plan(evaluation()), first))).cases[0].scores
    assert [score.status for score in scores.values()] == ["pass", "error", "fail"]


def test_a_rescore_of_a_run_that_stopped_has_no_verdict(evaluate, runner, tmp_path):
    agent, file = Agent(Usage(cost=1)), tmp_path / "baseline.json"
    evaluation = evaluate(CASES, subject=agent, concurrency=1)
    stopped = runner(evaluation, budget=2)
    report = runner.execute(Run(rescoring(runner.plan(evaluation, save=file), stopped)))
    assert (report.exit_code, report.scorers["matches"].pass_, file.exists()) == (3, 2, False)
    assert "no output for 4 cases" in report.violations[0]
    assert runner.execute(Run(rescoring(runner.plan(evaluation), report))).exit_code == 3
    assert runner.execute(Run(rescoring(runner.plan(evaluation, limit=2), stopped))).passed


def test_a_rescore_keeps_the_cost_that_a_metric_needs(evaluate, runner):
    limit = {"cost": metrics.cost(at_most=6)}
    evaluation = evaluate(CASES, subject=Agent(Usage(cost=1)), metrics=limit)
    report = runner.execute(Run(rescoring(runner.plan(evaluation, budget=1), runner(evaluation))))
    assert (report.exit_code, report.metrics["cost"].value, report.subject_usage) == (0, 6, None)
