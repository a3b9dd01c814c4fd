"""What the gate task adds to a report's cases, and how it ends."""

import gc
from base64 import b64encode
from pathlib import Path

import pytest

from evalflow import LAST_GREEN, File, Report
from evalflow.reports import print_case
from evalflow.run import Run
from tests.support.agents import CASES, Agent
from tests.support.reports import printed


@pytest.fixture
def answer(runner, evaluate):
    """Makes a run of one case, which passes `polite` with "please" and `short` within 20."""

    def answer(output, input="ask", **settings):
        scorers = {"polite": lambda a: "please" in a.output, "short": lambda a: len(a.output) < 20}
        data = [{"name": "a", "input": input}]
        return runner(evaluate(data, subject=lambda _: output, scorers=scorers), **settings)

    return answer


def last_pass(report):
    found = report.cases[0].last_pass
    return found and (found.run_id, found.attempt.output)


def test_the_last_pass_is_handed_on_through_red_runs(answer):
    answer("first, please")
    green = answer("second, please")
    assert last_pass(green) is None
    reds = [answer("no"), answer("no " * 10), answer("no", limit=1), answer("no", branch="side")]
    assert {last_pass(red) for red in reds} == {(green.run_id, "second, please")}
    assert "second, please" in printed(print_case, reds[0], "a")


def test_a_scorer_that_never_passed_does_not_hide_one_that_broke(answer):
    before = answer("no")
    assert last_pass(answer("no")) is None
    assert last_pass(answer("no " * 10))[1] == before.cases[0].attempts[0].output


def test_a_pass_on_a_branch_or_on_another_input_is_not_the_last_pass(answer):
    answer("please", branch="side")
    assert last_pass(answer("no")) is None
    answer("please")
    assert last_pass(answer("no", input="edited")) is None


def test_a_damaged_earlier_report_is_passed_over(answer):
    green = answer("please")
    Path(answer("please too").folder, "report.json").write_text("{")
    assert last_pass(answer("no")) == (green.run_id, "please")


def test_secrets_are_kept_out_of_last_passes_and_metadata(answer, runner, evaluate, monkeypatch):
    answer("please s3cr3t-word")
    monkeypatch.setenv("SHOP_TOKEN", "s3cr3t-word")
    assert last_pass(answer("no"))[1] == "please [redacted]"
    row = {"input": "a", "output": "a", "expected_output": "a", "s3cr3t-word": ["s3cr3t-word"]}
    assert runner(evaluate([row])).cases[0].metadata == {"[redacted]": ["[redacted]"]}


def test_a_stored_report_finds_the_files_of_its_outputs(runner, evaluate):
    content = b"%PDF-1.4 made by the subject"
    made = evaluate(subject=lambda _: File.from_bytes(content), scorers={"ok": lambda _: True})
    stored = runner(made).to_json()
    gc.collect()
    assert b64encode(content).decode() in Report.model_validate_json(stored).html()


async def server_gone(*_):
    raise ConnectionError("the server is gone")


@pytest.mark.parametrize("gate", [{"compare": LAST_GREEN}, {"confirm": 3}])
def test_a_green_run_that_history_lacks_passes_once_a_resume_stores_it(
    runner, evaluate, monkeypatch, gate
):
    agent = Agent()
    evaluation = evaluate(CASES, subject=agent, **gate)
    with monkeypatch.context() as patch:
        patch.setattr(runner.history, "add", server_gone)
        lost = runner(evaluation)
    assert (lost.exit_code, lost.pass_rate, runner.history.runs) == (3, 1, [])
    assert Report.model_validate_json(Path(lost.folder, "report.json").read_text()).exit_code == 3

    resumed = runner(evaluation, resume=lost.run_id)
    assert (resumed.exit_code, resumed.run_id) == (0, lost.run_id)
    assert (runner.history.runs[0].run.green, agent.calls.total()) == (True, len(CASES))


@pytest.mark.parametrize(
    ("fails", "script", "settings", "code"),
    [
        ("add", {"a": "x"}, {"compare": LAST_GREEN}, 1),
        ("add", {}, {"compare": LAST_GREEN, "branch": "trial"}, 0),
        ("add", {}, {}, 0),
        ("publish", {}, {"compare": LAST_GREEN}, 0),
    ],
)
def test_a_verdict_stands_if_no_later_run_would_have_used_what_was_lost(
    runner, evaluate, monkeypatch, fails, script, settings, code
):
    agent = Agent()
    evaluation = evaluate(CASES, subject=agent)
    runner(evaluation)
    agent.script = script
    monkeypatch.setattr(runner.history, fails, server_gone)
    report = runner(evaluation, **settings)
    assert report.exit_code == code
    assert "the server is gone" in " ".join(report.warnings)


def test_the_gate_of_an_interrupted_run_is_cancelled(runner, evaluate):
    run = Run(runner.plan(evaluate(CASES, subject=Agent())))
    run.interrupt("it was interrupted")
    assert runner.execute(run).exit_code == 3
    assert runner.tasks.endings[-1] == ("gate", "Cancelled")
