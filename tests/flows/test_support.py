import json

import pytest

from evalflow.studies.audit import run_audit
from flows import support
from tests.flows.test_refund_claude import DONE, LOOK_UP, REFUND, Claude
from tests.support.data import ROOT
from tests.support.model_servers import says


@pytest.fixture
def run(runner, tmp_path):
    return lambda evaluation, **options: runner(evaluation, results_dir=tmp_path, **options)


def test_the_bug_changes_no_reply_and_fails_on_the_database(run, shell, tmp_path):
    green = run(support.evaluation)
    assert (green.exit_code, green.warnings, len(green.cases) >= 15) == (0, [], True)
    command = ("python", "-m", "flows.support", "--results-dir", tmp_path / "bug")
    red = shell.json(*command, cwd=ROOT, SUPPORT_BUG="1")

    def said(report):
        return [[turn["content"] for turn in c["attempts"][0]["turns"]] for c in report["cases"]]

    assert (red["exit_code"], said(red)) == (1, said(json.loads(green.model_dump_json())))
    assert red["cases"][-1]["scores"]["outcome"]["explanation"].startswith(
        "at A1001.refunded: expected 0, got 34.5 (written in turn 2)"
    )


def test_no_stand_in_passes_any_task(runner, tmp_path):
    found = run_audit(support.evaluation, {"results_dir": tmp_path}, runner.execute)
    assert [each.cases for each in found.stand_ins.values()] == [[]] * 4
    assert (found.exit_code, found.never_missed) == (0, [])


def test_claude_can_play_both_parts(run, monkeypatch):
    with Claude() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        server.script = [says("I was charged twice for A1002."), says("Yes.", "done")]
        server.turns = [LOOK_UP, "Shall I refund $49.90?", REFUND, DONE]
        report = run(support.with_claude, cases=["charged twice"])
    attempt = report.cases[0].attempts[0]
    assert (report.exit_code, server.refused) == (0, [])
    assert list(map(str, attempt.turns[3].changes)) == ["A1002.refunded: 0.0 → 49.9"]
    assert (attempt.usage.input_tokens, attempt.user_usage.input_tokens) == (2000, 2000)
