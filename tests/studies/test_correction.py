import random

import pytest

from evalflow import ConfigError, Estimate, Score
from evalflow.studies.label.correction import Stratum, corrected_pass_rate, stratified
from tests.support.labelling import is_good, lenient, rows


@pytest.fixture
def report(evaluate, runner):
    return runner(evaluate(rows(), scorers={"polite": "Polite?"}, judge=lenient()))


def test_labels_correct_a_lenient_judge(report):
    labels = {row["name"]: is_good(row["output"]) for row in rows(20)}
    estimate = corrected_pass_rate(report, "polite", labels)
    assert type(estimate) is Estimate
    assert (report.pass_rate, estimate.value) == (0.75, pytest.approx(0.5))
    assert 0.3 < estimate.interval[0] < 0.5 < estimate.interval[1] < 0.7


def test_with_every_output_labelled_nothing_is_uncertain(report):
    labels = {row["name"]: is_good(row["output"]) for row in rows()}
    assert corrected_pass_rate(report, "polite", labels) == Estimate(value=0.5, interval=(0.5, 0.5))


def test_a_crash_is_a_miss_a_skip_is_left_out_and_a_scorers_error_takes_its_label(evaluate, runner):
    def subject(input):
        return 1 / 0 if input == "crash" else input

    def scorer(attempt):
        return {"skip": Score.skip(), "error": Score.error("down")}.get(attempt.output, True)

    names = ["crash", "skip", "error", "pass"]
    report = runner(evaluate([{"input": n} for n in names], subject=subject, scorers={"s": scorer}))
    assert corrected_pass_rate(report, "s", dict.fromkeys(names, True)).value == 2 / 3
    with pytest.raises(ConfigError, match="No label is about an output"):
        corrected_pass_rate(report, "s", {"crash": True})


def test_the_other_repeats_of_a_labelled_case_stay_uncertain(evaluate, runner):
    cases = [{"input": n} for n in range(5)]
    report = runner(evaluate(cases, subject=str, repeats=3, scorers={"s": lambda attempt: True}))
    low, high = corrected_pass_rate(report, "s", dict.fromkeys("01234", True)).interval
    assert (low < 0.8, high) == (True, 1)


@pytest.mark.parametrize(
    ("scorer", "labels", "message"),
    [
        ("polit", {"c0": True}, "Did you mean 'polite'"),
        ("polite", {"c00": True}, "no case 'c00'"),
        ("polite", {"c0": "false"}, "True or False"),
        ("polite", {"c0": None}, "True or False"),
        ("polite", [True], "must be a dict"),
        ("polite", {}, "No label"),
    ],
)
def test_bad_arguments_are_refused(report, scorer, labels, message):
    with pytest.raises(ConfigError, match=message):
        corrected_pass_rate(report, scorer, labels)


def test_the_interval_is_that_of_simulating_its_model():
    chance = random.Random(0)

    def good(rest, passes, fails):
        rate = chance.betavariate(passes + 0.5, fails + 0.5)
        return passes + sum(chance.random() < rate for _ in range(rest))

    draws = sorted(good(48, 10, 2) + good(32, 3, 5) for _ in range(10_000))
    found = stratified(Stratum(60, 10, 2), Stratum(40, 3, 5), 100)
    assert found.interval == pytest.approx((draws[200] / 100, draws[-200] / 100), abs=0.011)


def test_a_side_with_no_label_could_be_anything():
    low, high = stratified(Stratum(50, 30, 0), Stratum(50, 0, 0), 100).interval
    assert low <= 0.5 and high > 0.95
