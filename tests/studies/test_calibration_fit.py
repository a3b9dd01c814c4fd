import json
import math
import random
from dataclasses import replace

import pytest

from evalflow import OverlapJudge
from evalflow.core.errors import ConfigError
from evalflow.core.score import Score
from evalflow.gate.statistics import binomial_at_most
from evalflow.judges import Correctness, Faithfulness, Thresholds, appropriate, ask
from evalflow.studies.calibrate.fit import (
    Labelled,
    balanced_accuracy,
    calibration,
    kappa,
    safe_thresholds,
)
from evalflow.studies.calibrate.result import Calibration
from evalflow.studies.calibrate.scoring import run_calibration
from tests.support.data import DATA, needs_data
from tests.support.judging import attempt, saying, scored

READY = ask('Is it "ready"?\n```')
JUDGE = saying(1)
NAMES = {"ask": ask, "appropriate": appropriate, "Thresholds": Thresholds}


def rows(pairs, scorer=READY):
    def row(number, given, label):
        if not isinstance(given, Score):
            given = Score(
                status="unsure", probabilities=scorer.question.answer(given).probabilities
            )
        case = f"case {number}"
        return Labelled(case=case, name="it", scorer=scorer, judge=JUDGE, score=given, label=label)

    return [row(number, *pair) for number, pair in enumerate(pairs)]


def fitted(pairs, scorer=READY, **options):
    return calibration("app", rows(pairs, scorer), **options).scorers["it"]


def test_a_bound_on_errors_counts_a_group_once():
    apart = rows([(0.95, True), (0.05, False)] * 50)
    together = [replace(row, group=str(number // 9)) for number, row in enumerate(apart)]
    fits = [calibration("app", each, max_error=0.1).scorers["it"] for each in (apart, together)]
    assert fits[0].suggested and not fits[1].suggested


def test_the_loosest_bars_with_no_disagreement_are_suggested():
    found = fitted([(0.95, True), (0.82, True), (0.77, False), (0.1, False)])
    assert (found.current.agree, found.current.unsure, found.current.disagree) == (3, 0, 1)
    assert found.disagreeing == ["case 2"]
    assert (found.suggested.agree, found.suggested.unsure, found.suggested.disagree) == (3, 1, 0)
    assert eval(found.override, NAMES) == ask(READY.question.text, yes=0.8, no=0.2)


def test_else_the_fewest_but_never_bars_that_decide_nothing():
    found = fitted([(0.9, True), (0.9, False), (0.72, False)])
    assert (found.suggested.agree, found.suggested.disagree) == (1, 1)


def test_bars_that_agree_less_are_not_suggested():
    found = fitted([(0.72, True), (0.73, True), (0.74, False), (0.99, True), (0.01, False)])
    assert (found.current.agree, found.suggested, found.override) == (4, None, None)
    assert found.note.startswith("Keep the present thresholds")


@needs_data
def test_nor_are_they_for_the_overlap_judge_on_nq301(evaluate, runner):
    evaluation = evaluate(
        DATA / "nq301.jsonl", scorers={"correct": Correctness(judge=OverlapJudge())}
    )
    found = run_calibration(evaluation, {}, None, runner.execute).scorers["correct"]
    assert (found.suggested or found.current).agree >= found.current.agree > 200


def test_errors_and_skips_are_counted_apart():
    found = fitted([(1, True), (0, False), (Score.error("down"), False), (Score.skip(), True)])
    assert (found.labelled, found.errors, found.skipped, found.current.agree) == (4, 1, 1, 2)
    assert found.first_error == "down"


@pytest.mark.parametrize("pairs", [[(1, True)] * 50, [(Score.error("down"), False)]])
def test_one_kind_of_label_fits_nothing(pairs):
    found = fitted(pairs)
    assert (found.override, found.current.balanced_accuracy) == (None, None)


@pytest.mark.parametrize(
    "scorer",
    [
        ask("?", options=["yes", "no", "maybe"], passing="yes"),
        ask("?", options={"yes": 0.8, "no": 0.1}, pass_at=0.5),
        ask("?", levels=["no", "yes"], passing="yes"),
        appropriate(),
    ],
)
def test_choices_are_calibrated_by_sure(scorer):
    pairs = [({"yes": 0.9}, True), ({"yes": 0.68}, False), ({"no": 0.72}, False)]
    pasted = eval(fitted(pairs, scorer).override, NAMES)
    assert pasted == replace(scorer, own_bars={"sure": 0.7})


def test_faithfulness_is_redecided_as_a_run_at_those_bars_would():
    tried, scorer = attempt("Up. Down. Left.", context=["x"]), Faithfulness(at_least=0.6)
    answers = {"Up.": 0.97, "Down.": 0.62, "Left.": 0.1}

    def score(bars):
        return scored(scorer, saying(lambda asked: answers[asked.claim], thresholds=bars), tried)

    (row,) = rows([(score(Thresholds()), True)], scorer)
    for bars in (Thresholds(0.6, 0.4), Thresholds(0.9, 0.1), Thresholds(0.9, 0.7)):
        assert row.status(bars) == score(bars).status


def test_max_error_fits_the_bars_apart():
    pairs = [(0.98, True)] * 60 + [(0.9, True), (0.9, False)] * 20 + [(0.8, False)] * 60
    found = fitted(pairs, Correctness(), max_error=0.1)
    assert eval(found.override, NAMES) == Thresholds(yes=0.98, no=0.8)
    assert (found.suggested.unsure, found.suggested.disagree) == (40, 0)


@pytest.mark.parametrize(("each", "enough"), [(35, False), (36, True)])
def test_max_error_says_when_labels_are_too_few(each, enough):
    found = fitted([(0.9, True), (0.1, False)] * each, max_error=0.1)
    assert (found.override is not None, "too few" in found.note) == (enough, not enough)


def test_a_side_with_too_few_labels_is_left_unsure():
    found = fitted([(0.9, True)] * 40 + [(0.1, False)] * 10, Correctness(), max_error=0.1)
    assert (found.override, found.suggested.unsure) == ("Thresholds(yes=0.9, no=0.0)", 10)
    assert fitted([(0.9, True)] * 40 + [(0, False)] * 10, max_error=0.1).override is None


def test_max_error_fits_sure():
    pairs = [({"yes": 0.9}, True), ({"no": 0.9}, False), ({"yes": 0.7}, False)] * 15
    assert fitted(pairs, appropriate(), max_error=0.1).override == "appropriate(sure=0.9)"


def test_repeats_of_a_case_are_not_more_evidence():
    repeated = rows([(0.9, True), (0.1, False)]) * 100
    assert calibration("app", repeated, max_error=0.1).scorers["it"].override is None


def test_the_search_over_bars_keeps_its_confidence():
    chance = random.Random(0).random

    def share_certified(rate):
        samples = ([(chance(), chance() < rate) for _ in range(500)] for _ in range(400))
        return sum(bool(safe_thresholds(sample, 0.1, 0.05)) for sample in samples) / 400

    assert share_certified(0.101) <= 0.05
    assert share_certified(0.03) > 0.9


@pytest.mark.parametrize(("wrong", "n"), [(0, 29), (3, 100), (80, 1000), (300, 1000)])
def test_the_binomial_tail_is_exact(wrong, n):
    exact = sum(math.comb(n, k) * 0.1**k * 0.9 ** (n - k) for k in range(wrong + 1))
    assert binomial_at_most(wrong, n, 0.1) == pytest.approx(exact)


def test_balanced_accuracy_and_kappa():
    pairs = [(True, True)] * 20 + [(True, False)] * 5 + [(False, True)] * 10 + [(False, False)] * 15
    assert balanced_accuracy(pairs) == pytest.approx((20 / 30 + 15 / 20) / 2)
    assert kappa(pairs) == pytest.approx(0.4)
    assert kappa([(True, True)]) is None


@pytest.mark.parametrize("max_error", [0, 1, 10, "0.1"])
def test_a_bad_max_error_is_refused(max_error):
    with pytest.raises(ConfigError):
        calibration("app", [], max_error=max_error)


def test_markdown_and_json():
    found = calibration("a`<b>\n# c", rows([(0.9, True), (0.1, False), (0.4, False)]))
    lines = found.markdown().splitlines()
    assert lines[0] == r"## Calibration of `` a`<b>\n# c ``"
    assert "| now `yes=0.7, no=0.3` | 2 | 1 | 0 | 0 | 1.00 | 1.00 |" in lines
    assert lines[-2].strip() == found.scorers["it"].override
    assert Calibration.model_validate(json.loads(found.model_dump_json())) == found


def test_the_suggestion_is_measured_on_rows_that_it_was_not_fitted_on():
    # Only the one bad output at 0.87 moves the bar to 0.9, so without it the bar lets it pass.
    found = fitted([(0.95, True), (0.05, False)] * 10 + [(0.87, False)])
    assert (found.suggested.disagree, found.held_out.false_passes) == (0, 1)


def test_a_disagreement_stays_text():
    (row,) = rows([(0.9, False)])
    hostile = replace(row, output='`<b>"\n# \x1b[2J\x9b\u202e##[error]', reason="``")
    lines = calibration("app", [hostile]).markdown().splitlines()
    assert r'  - output: `` `<b>"\n# \x1b[2J\x9b\u202e##\[error] ``' in lines
    assert "  - the label's reason: ``` `` ```" in lines
