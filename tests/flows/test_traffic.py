from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest

from deployments import traffic
from evalflow import ConfigError, load_traces
from evalflow.studies.audit import run_audit


@pytest.fixture
def evaluation(tmp_path):
    return replace(traffic.evaluation, results_dir=tmp_path)


def test_the_example_passes_with_its_one_bad_refund(evaluation, runner):
    runner.approve(runner(evaluation, sample=200).run_id)
    report = runner(evaluation, sample=200)
    assert (report.passed, report.strict, report.pass_rate) == (True, True, 0.9)
    [bad] = [case for case in report.cases if not case.passed]
    assert bad.scores["policy"].explanation.startswith("refunded G2")


def test_no_stand_in_passes_any_trace(evaluation, runner):
    found = run_audit(replace(evaluation, compare=None), {}, runner.execute)
    assert [each.cases for each in found.stand_ins.values()] == [[]] * 4


def test_a_sample_of_traces_counts_those_that_were_not_read(evaluation, runner):
    assert "a random sample: 3 of 10" in runner(evaluation, sample=3).text()


def test_a_fall_above_the_threshold_is_red(evaluation, runner):
    rows, ids = load_traces(traffic.EXAMPLE), count()
    good, bad = rows[0], rows[4]

    def night(failures):
        day = [bad] * failures + [good] * (110 - failures)
        named = [row.model_copy(update={"name": str(next(ids)), "group": None}) for row in day]
        return runner(replace(evaluation, data=named), sample=100)

    runner.approve(night(2).run_id)
    assert [night(failures).exit_code for failures in (3, 19)] == [0, 1]


def test_only_yesterday_counts(monkeypatch):
    monkeypatch.setattr(traffic, "TRACES", str(traffic.EXAMPLE))
    made = datetime.fromisoformat(load_traces(traffic.EXAMPLE)[0].metadata["started"])

    def on(days_later):
        class Clock:
            now = staticmethod(lambda _: made.astimezone(UTC) + timedelta(days=days_later))

        monkeypatch.setattr(traffic, "datetime", Clock)
        return traffic.yesterday()

    assert len(on(1)) == 10
    for days_later in (0, 2):
        with pytest.raises(ConfigError, match="none began between"):
            on(days_later)
