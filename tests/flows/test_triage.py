from dataclasses import replace

import pytest

from evalflow.studies.audit import run_audit
from flows import triage


@pytest.fixture
def evaluation(tmp_path):
    return replace(triage.evaluation, results_dir=tmp_path)


def test_only_the_best_variant_passes_the_gate(evaluation, runner):
    comparison = runner.compare(evaluation, triage.variants)
    gates = {name: each.gate for name, each in comparison.variants.items()}
    assert gates == {"keywords": "failed", "nearest": "failed", "bayes": "passed"}
    assert triage.variants[comparison.best] is evaluation.subject


def test_missing_some_fraud_fails_though_f1_holds(evaluation, runner):
    report = runner(evaluation, subject=lambda t: "billing" if "stolen" in t else triage.bayes(t))
    assert [breach.metric for breach in report.breaches] == ["fraud found"]


def test_no_stand_in_passes(evaluation, runner):
    assert run_audit(evaluation, {}, runner.execute).exit_code == 0
