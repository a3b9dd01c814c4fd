import sys

import pytest

from evalflow import ConfigError, Reply, Usage, load_run, matches
from evalflow.gate.statistics import wilson
from evalflow.store.history import report_from_history

CASES = [
    {"input": "a", "expected_output": "a", "tags": ["x", "y"], "metadata": {"language": "de"}},
    {"input": "b", "expected_output": "no", "tags": ["x"], "metadata": {"language": "de"}},
    {"input": "c", "expected_output": "c", "skip": ["short"], "metadata": {"status": "new"}},
    {"input": "crash", "expected_output": "d", "metadata": {"language": "fr"}},
]


def subject(text):
    assert text != "crash", "no answer"
    return Reply(text, usage=Usage(input_tokens=3, cost=0.5))


@pytest.fixture
def report(runner, evaluate):
    scorers = {"same": matches(), "short": lambda attempt: True}
    return runner(evaluate(CASES, subject=subject, scorers=scorers, repeats=2))


def test_a_row_for_each_case_attempt_and_scorer(report):
    rows = {(row["case"], row["attempt"], row["scorer"]): row for row in report.rows()}
    assert len(rows) == 4 * 2 * 2
    assert len({tuple(row) for row in rows.values()}) == 1
    wrong = {"passed": False, "output": "b", "expected_output": "no", "language": "de", "cost": 0.5}
    assert wrong.items() <= rows["b", 2, "same"].items()
    skipped = {"status": "skip", "passed": None, "case_passed": True, "metadata.status": "new"}
    assert skipped.items() <= rows["c", 1, "short"].items()
    assert "no answer" in rows["crash", 1, "same"]["error"]
    assert load_run(report.folder).rows() == report.rows()


def test_a_report_from_the_server_has_rows_too(report, runner):
    outcomes = report_from_history(runner.history.runs[0], type(report))
    assert {row["case"] for row in outcomes.rows() if row["passed"] is False} == {"b", "crash"}


def test_a_data_frame_needs_pandas(report, monkeypatch):
    assert report.to_df().groupby("scorer")["value"].mean()["same"] == 0.5
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match="pip install pandas"):
        report.to_df()


def test_rates_by_a_column(report):
    def counts(*arguments):
        return [(key, rate.passes, rate.cases) for key, rate in report.by(*arguments).items()]

    assert counts("language") == [("fr", 0, 1), ("de", 1, 2), (None, 1, 1)]
    assert counts("tags") == [("x", 1, 2), (None, 1, 2), ("y", 1, 1)]
    assert counts("language", "short") == [("fr", 0, 1), ("de", 2, 2)]
    assert counts("scorer") == [("same", 2, 4), ("short", 2, 3)]
    assert report.by("language")["de"].interval == pytest.approx(wilson(1, 2))
    with pytest.raises(ConfigError, match="Did you mean 'language'"):
        report.by("languag")


def test_an_interval_counts_groups(runner, evaluate):
    rows = [
        {"input": f"{n}", "expected_output": f"{n}" if n < 20 else "no", "group": f"g{n // 10}"}
        for n in range(40)
    ]
    report = runner(evaluate(rows, subject=str))
    low, high = report.by("category")[None].interval
    assert (low, high) == pytest.approx(report.interval)
    assert high - low > 2 * (wilson(20, 40)[1] - wilson(20, 40)[0])
