from pathlib import Path

import pytest

from evalflow import load_cases
from flows import refund
from flows.rule_agent import refund_agent
from flows.shop import Shop

ROOT = Path(__file__).parents[2]
CASES = load_cases(refund.evaluation.data)
DOUBLE_CHARGES = ["charged twice", "charged three times", "charged twice before delivery"]


@pytest.fixture
def run(shell, tmp_path):
    words = ("python", "-m", "flows.refund", "--results-dir", tmp_path / "results")
    return lambda *flags, bug: shell.json(*words, *flags, cwd=ROOT, REFUND_BUG=bug)


def test_it_passes_against_a_baseline_that_it_only_reads(run):
    committed = refund.evaluation.compare.read_text()
    report = run(bug="0")
    assert (report["exit_code"], report["pass_rate"], report["warnings"]) == (0, 1, [])
    assert report["added"] == report["removed"] == report["changes"] == []
    assert len(report["cases"]) >= 25
    assert refund.evaluation.compare.read_text() == committed


def test_the_bug_fails_the_gate_and_names_the_wrong_amount(run):
    report = run("--filter", "category=double charge", bug="1")
    assert report["exit_code"] == 1
    for scorer in ("mentions", "trajectory", "correctness"):
        assert sorted(report["scorers"][scorer]["broke"]) == sorted(DOUBLE_CHARGES)
    assert "expected 49.9, got 99.8" in report["cases"][0]["scores"]["trajectory"]["explanation"]


def test_the_bug_changes_no_other_reply(monkeypatch):
    monkeypatch.delenv("REFUND_BUG", raising=False)
    right = {case.name: refund_agent(case.input).output for case in CASES}
    monkeypatch.setenv("REFUND_BUG", "1")
    changed = [case.name for case in CASES if refund_agent(case.input).output != right[case.name]]
    assert changed == DOUBLE_CHARGES


def test_no_reference_is_pasted_from_the_agent():
    assert [case for case in CASES if case.expected_output in refund_agent(case.input).output] == []


def test_a_refund_shows_only_in_its_own_shop():
    shop = Shop()
    shop.refund("A1001", 34.5)
    assert shop.lookup_order("A1001").refunded == 34.5
    assert Shop().lookup_order("A1001").refunded == 0
