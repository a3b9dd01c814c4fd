from dataclasses import replace
from pathlib import Path

from evalflow import load_cases
from flows import rag

ROOT = Path(__file__).parents[2]


def test_it_passes_with_every_scorer_at_work(prefect_server, tmp_path):
    report = replace(rag.evaluation, results_dir=tmp_path).run(quiet=True)
    assert report.pass_rate == 1
    for name, scorer in report.scorers.items():
        assert scorer.pass_ > 0 and scorer.misses == 0, name


def test_a_made_up_answer_misses_every_scorer(prefect_server, tmp_path):
    def making_it_up(question):
        return replace(rag.subject(question), output="Pay $95 by VPN.", retrieved_refs=[])

    cases = [c for c in load_cases(rag.evaluation.data) if c.name in ("hotel-limit", "pension")]
    broken = replace(rag.evaluation, subject=making_it_up, data=cases, results_dir=tmp_path)
    report = broken.run(quiet=True, check=False)
    assert (report.exit_code, report.pass_rate) == (1, 0)
    assert [name for name, scorer in report.scorers.items() if not scorer.fail] == []


def test_the_golden_set_runs_with_the_subject_alone(shell, tmp_path):
    report = shell.json(
        *("evalflow", "run", "--subject", "flows/rag.py", "--golden", "flows/rag.golden.json"),
        *("--judge", "none", "--results-dir", tmp_path, "--case", "holiday", "--case", "pension"),
        cwd=ROOT,
    )
    assert report["exit_code"] == 0
    assert report["scorers"]["recall"]["pass"] == 1
    assert report["scorers"]["expect_refusal"]["pass"] == 2
