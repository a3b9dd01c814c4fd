import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import fisher_exact, multinomial
from statsmodels.stats.proportion import confint_proportions_2indep

from evalflow import LAST_GREEN, Reply, Usage, matches
from evalflow.gate.statistics import Tally, difference_interval, fisher, unpaired_interval
from evalflow.reports import print_diff
from evalflow.run import Run
from evalflow.studies.rescore import rescoring

tallies = st.integers(1, 300).flatmap(lambda n: st.builds(Tally, st.integers(0, n), st.just(n)))


@given(tallies, tallies)
def test_the_unpaired_interval_equals_that_of_statsmodels(before, now):
    expected = confint_proportions_2indep(*now, *before, method="newcomb")
    cases = ([[1]] * each.passes + [[0]] * each.misses for each in (before, now))
    assert unpaired_interval(*cases) == pytest.approx(expected, abs=1e-6)


@given(tallies, tallies)
def test_fishers_test_equals_scipys(before, now):
    table = [[each.passes, each.misses] for each in (before, now)]
    assert fisher(before, now) == pytest.approx(fisher_exact(table, "greater").pvalue)


@pytest.mark.parametrize(("up", "down"), [(0.01, 0.01), (0, 0.1), (0.05, 0.3), (0.3, 0.3)])
def test_the_paired_interval_covers_the_truth(up, down, cases=30):
    def interval(fixed, broke):
        return difference_interval([[1]] * fixed + [[-1]] * broke + [[0]] * (cases - fixed - broke))

    covering = [
        (fixed, broke, cases - fixed - broke)
        for fixed in range(cases + 1)
        for broke in range(cases + 1 - fixed)
        if (ends := interval(fixed, broke))[0] <= up - down <= ends[1]
    ]
    assert multinomial.pmf(covering, cases, [up, down, 1 - up - down]).sum() >= 0.94


@pytest.fixture
def night(evaluate, runner):
    def run(broken, cost, cases=(), **settings):
        def subject(n):
            return Reply(output=-1 if n in broken else n, usage=Usage(cost=cost))

        data = [{"input": n, "expected_output": n} for n in range(20)]
        settings = {"compare": LAST_GREEN, "threshold": 0} | settings
        return runner(evaluate(data, subject=subject, **settings), cases=cases)

    return run


def printed(printer, *reports):
    printer(*reports, file := io.StringIO())
    return " ".join(file.getvalue().split())


def test_the_summary_and_diff_give_the_change_in_rate_and_cost(night, runner):
    runner.approve((old := night({0}, 0.01)).run_id)
    new = night({1, 2, 3}, 0.04)
    for text in (new.text(), printed(print_diff, old, new), new.markdown()):
        assert "-10 points" in text.replace("\\", "") and "paired on 20 cases" in text
        assert "4.0 times as much" in text.replace("\\", "")
    assert json.loads(new.to_json())["difference"]["value"] == -0.1


def test_with_a_baseline_file_the_cost_comes_from_history(night, tmp_path):
    file = tmp_path / "baseline.json"
    night((), 0.01, compare=file, save=file)
    assert night((), 0.02, compare=file).difference.before.cost == pytest.approx(0.01)


def test_the_cost_of_some_cases_is_not_compared_with_that_of_all(night):
    night((), 0.01)
    difference = night((), 0.02, cases=["3"]).difference
    assert (difference.cases, difference.before) == (1, None)


def test_a_new_scorer_is_no_change_in_the_subject(night):
    night((), 0.01)
    report = night((), 0.01, scorers={"matches": matches(), "new": lambda attempt: False})
    assert (report.pass_rate, report.difference.value) == (0, 0)


@pytest.mark.parametrize("healthy", [{}, {"fine": lambda attempt: True}], ids=["alone", "beside"])
def test_a_rescore_in_which_every_case_errors_shows_no_change(evaluate, runner, healthy):
    def evaluation(scorer):
        data = [{"input": n} for n in range(4)]
        return evaluate(data, subject=lambda n: n, scorers={"ok": scorer} | healthy)

    first = runner(evaluation(lambda attempt: True))
    broken = runner.plan(evaluation(lambda attempt: 1 / 0))
    report = runner.execute(Run(rescoring(broken, first)))
    assert "0 of 4 cases passed" in report.text() and "points" not in report.text()
    assert "points" not in printed(print_diff, first, report)
