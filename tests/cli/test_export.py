import json
import shutil
from pathlib import Path

import pytest

from evalflow import load_cases, load_traces
from evalflow.cli import main
from evalflow.datasets import to_cases
from tests.support.traces import Recorder, no_gift_card_refund, shop_agent

FIXTURES = Path(__file__).parent.parent / "fixtures"
WHOLE = {
    "name": "é\u2028\x1b\x9b",
    "input": {"ask": "x" * 300_000},
    "expected_output": None,
    "context": ["a"],
    "expected_steps": [{"name": "refund", "args": {"order": "A1"}}],
    "must_mention": ["cash, gold"],
    "must_not_mention": ["cash, gold"],
    "expect_refusal": False,
    "tags": ["t"],
    "skip": ["other"],
    "expected_state": {"paid": True},
    "metadata": {"state": "CA"},
}


@pytest.fixture
def export(tmp_path, capsys):
    def export(run, *flags):
        capsys.readouterr()
        assert main(["export", str(run), *flags]) == 0
        printed = capsys.readouterr()
        (tmp_path / "exported.jsonl").write_text(printed.out)
        return tmp_path / "exported.jsonl", printed.err

    return export


def test_failures_in_traffic_become_cases_that_the_mended_agent_passes(
    tmp_path, evaluate, runner, export
):
    questions = ("Refund A1", "Refund G2", "Refund G2", "Refund A3")
    traces = Recorder().ask(shop_agent(), *questions).write(tmp_path / "traces.jsonl")
    scorers = {"policy": no_gift_card_refund}
    night = runner(evaluate(load_traces(traces), scorers=scorers))
    assert night.pass_rate == 0.5
    cases, _ = export(night.folder, "--failed")
    rows = [json.loads(line) for line in cases.read_text().splitlines()]
    assert [(row["input"], [*row], [*row["metadata"]]) for row in rows] == [
        ("Refund G2", ["name", "input", "group", "metadata"], ["started", "service"])
    ] * 2
    for mended in (False, True):
        again = runner(evaluate(cases, subject=shop_agent(mended=mended), scorers=scorers))
        assert again.pass_rate == mended


def test_a_case_comes_back_whole(evaluate, runner, export):
    rows = [WHOLE, {"input": "b", "expected_steps": []}]
    report = runner(evaluate(rows, subject=len, scorers={"ok": bool, "other": bool}))
    file, _ = export(report.folder)
    assert load_cases(file) == to_cases(rows)
    assert file.read_text().replace("\n", "").isprintable()
    assert export(report.folder, "--failed")[0].read_text() == ""


def test_secrets_known_then_or_now_are_redacted(evaluate, runner, export, monkeypatch):
    monkeypatch.setenv("THEN_KEY", "first-secret")
    rows = [{"input": "first-secret", "note": "first-secret", "context": "second-secret"}]
    report = runner(evaluate(rows, subject=str, scorers={"ok": lambda attempt: False}))
    assert "first-secret" not in Path(report.folder, "cases.json").read_text()
    monkeypatch.delenv("THEN_KEY")
    monkeypatch.setenv("NOW_KEY", "second-secret")
    file, notes = export(report.folder, "--failed")
    assert "secret" not in file.read_text()
    assert load_cases(file)[0].context == ["[redacted]"]
    assert "1 case had a secret taken out" in notes


def test_a_run_from_before_cases_were_stored_says_what_is_missing(tmp_path, export):
    shutil.copytree(FIXTURES / "0.1.0/nightly/results", tmp_path / "old")
    file, notes = export("latest", "--results-dir", str(tmp_path / "old"))
    assert {case.name for case in load_cases(file)} == {"a", "b", "c"}
    assert "must_not_mention" in notes
