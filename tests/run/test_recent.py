"""Each case's recent results, which a baseline carries for `--quick`."""

import json

import pytest

from evalflow import LAST_GREEN, Evaluation
from tests.support.serverless import Runner


@pytest.fixture
def night(tmp_path):
    def run(runner, results, **settings):
        evaluation = Evaluation(
            "nights",
            [{"name": name, "input": at, "expected_output": "1"} for at, name in enumerate("abc")],
            subject=lambda at: results[at],
            allow="any",
            results_dir=tmp_path / "results",
        )
        return runner(evaluation, **settings)

    return run


def test_a_baseline_file_alone_keeps_the_last_ten_results_of_unsteady_cases(night, tmp_path):
    file = tmp_path / "baseline.json"
    for results in ["100", *["110", "100"] * 5, "111"]:
        night(Runner(), results, save=file)  # no history, as on a CI runner
    assert json.loads(file.read_text())["recent"] == {"b": "1010101010", "c": "1000000000"}


def test_failed_runs_count_and_partial_ones_do_not(runner, night):
    night(runner, "110", compare=LAST_GREEN, strict=False)
    assert night(runner, "010", compare=LAST_GREEN).exit_code == 1
    night(runner, "000", limit=2)
    assert night(runner, "111").experiment.recent == {"a": "101", "c": "100"}


def test_the_file_stays_as_it_is_while_its_results_do(runner, night, tmp_path):
    file = tmp_path / "baseline.json"
    night(runner, "100", save=file)
    assert "recent" not in json.loads(file.read_text())
    night(runner, "110", save=file)
    saved = file.read_text()
    night(runner, "001")
    night(runner, "110", save=file)
    assert file.read_text() == saved
