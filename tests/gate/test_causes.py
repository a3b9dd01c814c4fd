"""Causes and slices, as a run's report has them."""

import json
import random
from pathlib import Path

import pytest

from benchmarks import causes as planted
from evalflow import Case, Reply, Report, Score, calls, matches, must_mention
from evalflow.gate import causes
from evalflow.store import upgrade
from tests.support import reports
from tests.support.reports import PASS, fail, report_of, tried


def found(report):
    return [(cause.title, len(cause.cases)) for cause in report.causes]


def numbered(size):
    return [Case(name=f"c{n}", input=n, expected_output=n) for n in range(size)]


def test_each_planted_fault_is_one_cause_however_many_scorers_it_fails(tmp_path):
    faults = [fault for fault in planted.FAULTS if fault not in ("timeout", "slow")]
    report = planted.planted_run(faults, 2, str(tmp_path))
    assert planted.grouping(report) == (1, [])
    assert len(report.causes) == len(faults)
    assert all(cause.new for cause in report.causes)
    titles = "\n".join(cause.title for cause in report.causes)
    assert "KeyError: 'order … not in cache' at causes.py:" in titles
    assert "refund was not called" in titles
    assert "orders.*.refunded in the state is wrong" in titles


@pytest.mark.parametrize(
    ("paid", "title"),
    [
        (lambda n: 2 * n, "refund was called with amount twice the expected"),
        (lambda n: n + 2, "refund was called with the wrong amount"),  # twice, for one case
    ],
)
def test_a_title_says_only_what_holds_for_all_its_cases(runner, evaluate, paid, title):
    def call(amount):
        return [{"name": "refund", "args": {"amount": amount}}]

    rows = [{"input": n, "expected_steps": call(n)} for n in range(1, 6)]
    made = evaluate(rows, subject=lambda n: Reply("", steps=call(paid(n))), scorers={"c": calls()})
    stored = json.loads(runner(made).to_json())
    assert stored["causes"] == [{"title": title, "cases": ["1", "2", "3", "4", "5"]}]
    assert stored["slices"] == []


def test_labels_and_phrases_that_recur_are_causes_and_other_values_are_not(runner, evaluate):
    wanted = ["spam", "spam", "spam", "ham", "ham", "Oslo", "Rome", "Lima"]
    rows = [
        {"input": n, "expected_output": word, "must_mention": [word]}
        for n, word in enumerate(wanted)
    ]
    assert found(runner(evaluate(rows, subject=lambda _: "no", scorers={"m": matches()}))) == [
        ('the output is "no", not "spam"', 3),
        ("the output is wrong", 3),
        ('the output is "no", not "ham"', 2),
    ]
    report = runner(evaluate(rows, subject=lambda _: "no", scorers={"m": must_mention()}))
    assert found(report)[:2] == [
        ('the output does not mention "spam"', 3),
        ("the output does not mention a required phrase", 3),
    ]


def test_a_users_cause_comes_before_its_explanation_and_both_lose_their_ids():
    run = [tried(f"a{n}", own=fail(f"said {'la ' * n}", cause=f"row {n} is late")) for n in (1, 2)]
    run += [tried(f"b{n}", own=fail(f"{n}.5 words on 'x{'y' * n}'")) for n in range(3)]
    run += [tried("c", own=fail("rude"))]
    assert found(report_of(run)) == [
        ("own: … words on '…'", 3),
        ("row … is late", 2),
        ("own: rude", 1),
    ]


def test_a_title_loses_an_id_that_equals_another_of_its_words():
    run = [tried(f"a{n}", own=fail("late", cause=f"row {n} is 6 days late")) for n in (6, 7)]
    assert found(report_of(run)) == [("row … is 6 days late", 2)]


def test_a_drop_is_the_cause_rather_than_a_miss_that_the_baseline_had():
    old = fail("", cause="an old fault")
    green = report_of([tried("a", one=old, two=PASS)], limits=reports.Limits(threshold=0))
    green = green.model_copy(update={"passed": True})
    report = report_of([tried("a", one=old, two=fail("curt"))], before=[green])
    assert found(report) == [("two: curt", 1)]


def test_a_cause_is_new_if_no_case_had_it_in_the_baseline_file(runner, evaluate, tmp_path):
    def run(faults, **settings):
        def own(attempt):
            return Score(passed=attempt.input not in faults, cause=faults.get(attempt.input))

        report = runner(evaluate(numbered(6), scorers={"own": own}, subject=str, **settings))
        return {cause.title: cause.new for cause in report.causes}

    file = tmp_path / "baseline.json"
    assert run({0: "curt", 1: "curt"}, save=file, allow="any") == {"curt": False}
    assert "curt" not in file.read_text()
    later = {0: "late", 2: "late", 3: "curt"}
    assert run(later, compare=file) == {"late": True, "curt": False}
    # A file of an earlier release has no causes, so only cases that passed there can show one.
    file.write_text(json.dumps(json.loads(file.read_text()) | {"causes": []}))
    assert run({0: "curt", 2: "late"}, compare=file) == {"curt": False, "late": True}


def test_a_report_that_was_stored_without_causes_gets_them():
    report = reports.failing()
    stored = report.model_dump(mode="json", exclude={"causes", "slices"})
    assert sorted(found(upgrade.report(Report.model_validate(stored)))) == sorted(found(report))


def test_titles_hold_no_secret(runner, evaluate, monkeypatch):
    secret = "Hunter-Gatherer-Swordfish"
    monkeypatch.setenv("SHOP_API_KEY", secret)
    rows = [{"name": f"c{n}", "input": secret * (n < 10) + " hi"} for n in range(40)]
    scorers = {"own": lambda a: Score(passed=secret not in a.output, cause=f"sent {secret}")}
    report = runner(evaluate(rows, subject=str, scorers=scorers))
    assert report.causes and report.slices
    assert "swordfish" not in (report.to_json() + report.text()).lower()


def test_a_fault_in_the_search_loses_neither_report_nor_verdict(runner, evaluate, monkeypatch):
    monkeypatch.setattr(causes, "find_slices", lambda _: 1 / 0)
    report = runner(evaluate(numbered(2), subject=lambda _: 0))
    stored = json.loads(Path(report.folder, "report.json").read_text())
    assert (stored["exit_code"], len(stored["causes"]), stored["slices"]) == (1, 1, [])
    assert "ZeroDivisionError" in stored["warnings"][0]


@pytest.mark.parametrize(
    ("fields", "title"),
    [
        ({"category": "refunds"}, "category=refunds"),
        ({"tags": ["vip"]}, "tag=vip"),
        ({"metadata": {"language": "de"}, "input": "bitte"}, "language=de"),
        ({"input": {"text": "Bitte"}}, 'the input has the word "bitte"'),
        ({"input": "1" * 90}, "the input has 90 characters or more"),
    ],
)
def test_a_slice_is_reported_once_under_its_plainest_name(fields, title):
    run = [
        tried(f"c{n}", case={"input": "hello"} | (fields if n < 10 else {}), ok=score)
        for n, score in enumerate([PASS, *[fail("no")] * 9, *[PASS] * 85, *[fail("no")] * 5])
    ]
    report = report_of(run)
    [only] = json.loads(report.to_json())["slices"]
    assert only.pop("p") < 1e-4
    assert only == {"title": title, "cases": [f"c{n}" for n in range(10)], "pass_rate": 0.1}
    assert f"Fails more often: {title}, 9 of 10 against 5 of 90" in report.text()


def test_drops_can_stand_out_where_failures_do_not():
    def night(wrong, **facts):
        scores = (fail("no") if n in wrong else PASS for n in range(100))
        run = [
            tried(f"c{n}", case={"category": "ab"[n < 20], "input": "hi"}, ok=score)
            for n, score in enumerate(scores)
        ]
        return report_of(run, **facts)

    green = night(range(60, 100)).model_copy(update={"passed": True})
    text = night([*range(10), *range(60, 100)], before=[green]).text()
    assert "Dropped more often: category=b, 10 of 20 against 0 of 40" in text
    assert "Fails more often" not in text


def test_results_that_fall_at_random_seldom_have_a_slice():
    chance = random.Random(0)
    cases = planted.table_of_cases(100, chance)
    runs = (planted.with_results(cases, [chance.random() < 0.7 for _ in cases]) for _ in range(40))
    assert sum(bool(causes.find_slices(run)) for run in runs) <= 2


def test_one_failure_needs_no_list_of_causes():
    report = report_of([tried("a", ok=fail("curt")), tried("b", ok=PASS)])
    assert found(report) == [("ok: curt", 1)]
    assert "cause" not in report.text() + report.markdown()


def test_the_summary_of_many_failures_shows_cases_of_different_causes():
    run = [tried(f"c{n}", ok=fail("curt" if n < 6 else "late")) for n in range(8)]
    listed = report_of(run).text().partition("What failed")[2].splitlines()
    assert [row.strip() for row in listed if row.startswith("  c")] == ["c0", "c6", "c1"]
