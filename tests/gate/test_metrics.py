import json
from collections import Counter
from functools import partial
from statistics import median

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalflow import LAST_GREEN, Allow, ConfigError, Reply, Score, Usage, matches, metrics
from tests.support.gating import decide

pytestmark = pytest.mark.slow

ANY = Allow(miss="any", drop="any")
TICKETS = [
    {"input": n, "expected_output": "billing" if n % 5 else "fraud", "category": f"c{n % 2}"}
    for n in range(30)
]
pairs = st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("abcd")), min_size=1)


def truth(n):
    return TICKETS[n]["expected_output"]


def value(metric, rows):
    return metric.measure.value([[list(row)] for row in rows])


@pytest.fixture
def gate(evaluate, runner):
    def run(subject, chosen, scorer=None, data=TICKETS, cases=(), **settings):
        settings |= {"scorers": {"s": scorer or matches()}, "allow": {"s": ANY}, "strict": False}
        return runner(evaluate(data, subject=subject, metrics=chosen, **settings), cases=cases)

    return run


@settings(max_examples=30)
@given(pairs, st.sampled_from(["macro", "micro", "weighted", "a"]))
def test_classification_equals_scikit_learn(rows, average):
    from sklearn.metrics import accuracy_score, precision_recall_fscore_support

    ours = {"label": "a"} if average == "a" else {"average": average}
    theirs = {"labels": ["a"], "average": "macro"} if average == "a" else ours
    columns = list(zip(*rows, strict=True))
    expected = precision_recall_fscore_support(*columns, zero_division=0, **theirs)[:3]
    found = [value(kind(**ours), rows) for kind in (metrics.precision, metrics.recall, metrics.f1)]
    assert found == pytest.approx(expected)
    assert value(metrics.accuracy(), rows) == pytest.approx(accuracy_score(*columns))


@given(pairs, st.sampled_from([None, "a"]), st.data())
def test_an_error_never_improves_a_classification_metric(rows, label, data):
    rows = [*rows, *zip("abcd", "abcd", strict=True)]
    at = data.draw(st.integers(0, len(rows) - 1))
    crashed = [*rows[:at], (rows[at][0], None), *rows[at + 1 :]]
    for kind in (metrics.precision, metrics.recall, metrics.f1):
        assert value(kind(label), crashed) <= value(kind(label), rows) + 1e-12


def test_a_classifier_that_finds_no_fraud_fails_in_every_format(gate):
    chosen = {
        "found": metrics.recall("fraud", at_least=0.95),
        "right": metrics.accuracy(at_least=0.75),
        "odd": metrics.pass_rate(where="category=c1"),
    }
    report = gate(lambda n: "billing", chosen)
    assert (report.exit_code, report.violations) == (1, ["found: 0 is under 0.95"])
    assert report.breaches[0].cases == ["0", "5", "10", "15", "20", "25"]
    shown = json.loads(report.to_json())["metrics"]
    assert [(each["value"], each["passed"]) for each in shown.values()] == [
        (0, False),
        (0.8, True),
        (0.8, None),
    ]
    assert shown["right"]["interval"] == pytest.approx([0.6269, 0.9049], abs=1e-4)
    assert shown["found"]["confusion"] == {"billing": {"billing": 24}, "fraud": {"billing": 6}}
    assert all("was moved most by" in text for text in (report.text(), report.markdown()))
    assert "Confusion matrix" in report.html() and 'type="metric"' in report.junit()


def costing(dollars):
    return lambda n: Reply(truth(n), usage=Usage(cost=dollars(n)))


def test_a_rise_in_cost_is_red_until_it_is_approved_and_names_its_cases(gate, runner):
    def night(dollars, chosen=None):
        chosen = {"cost": metrics.cost(max_rise="20%")} if chosen is None else chosen
        return gate(costing(dollars), chosen, compare=LAST_GREEN)

    assert "not gated" in night(lambda n: 1).warnings[-1]
    assert night(lambda n: 9, {}).passed  # a night without the metric must not lose its baseline
    red = night(lambda n: 4 + (n == 7))
    assert red.violations == ["cost: rose from 30 to 121, by more than 20%"]
    assert (red.breaches[0].cases[0], red.metrics["cost"].baseline) == ("7", 30)
    runner.approve(red.run_id)
    last = night(lambda n: 4.5)
    assert last.passed
    assert [run.metrics.get("cost") for run in last.trend.runs] == [30, None, 121, 135]
    assert "cost over the last 3 runs" in last.html()


@pytest.mark.parametrize(
    ("wrong", "times", "code", "calls"),
    [(2, 1, 0, 16), (2, 99, 1, 20), (1, 99, 1, 10), (14, 99, 1, 0)],
)
def test_cases_that_moved_a_metric_run_again_unless_a_test_can_tell(
    gate, wrong, times, code, calls
):
    chosen, made = {"m": metrics.accuracy(max_fall=0.02)}, Counter()

    def subject(n):
        made[n] += 1
        return "?" if n < wrong and made[n] <= times else truth(n)

    report = gate(subject, chosen, compare=gate(truth, chosen).experiment)
    assert (report.exit_code, made.total() - len(TICKETS)) == (code, calls)
    assert ("within their noise" in " ".join(report.warnings)) == (not code)


def test_a_change_that_comes_and_goes_is_tested_on_every_case(gate):
    chosen, made = {"m": metrics.accuracy(max_fall=0.02)}, Counter()

    def subject(n):
        made[n] += 1
        wrong = n < 3 if made[n] == 1 else n > 2 and (n + made[n]) % 2
        return "?" if wrong else truth(n)

    report = gate(subject, chosen, compare=gate(truth, chosen).experiment)
    assert report.violations[0].endswith("and again when every case ran again")


@pytest.mark.parametrize("where", ["file", "history"])
def test_a_value_over_the_limit_never_becomes_the_bar(gate, tmp_path, where):
    file, chosen = tmp_path / "baseline.json", {"m": metrics.recall("fraud", max_fall=0.05)}
    kept = {"compare": file, "save": file} if where == "file" else {"compare": LAST_GREEN}
    seen = set()

    def slips_once(n):
        first, _ = n not in seen, seen.add(n)
        return "billing" if n == 0 and first else truth(n)

    gate(lambda n: "billing", chosen, **kept)
    assert [gate(subject, chosen, **kept).exit_code for subject in (truth, slips_once)] == [0, 0]
    red = gate(lambda n: truth(n) if n else "billing", chosen, **kept)
    assert (red.exit_code, red.metrics["m"].baseline) == (1, 1)


@pytest.mark.parametrize("compared", [True, False])
def test_small_steps_cannot_walk_past_a_limit(gate, runner, compared):
    def night(dollars, compare=LAST_GREEN):
        return gate(
            costing(lambda n: dollars), {"m": metrics.cost(max_rise="20%")}, compare=compare
        )

    night(100)
    assert night(115, LAST_GREEN if compared else None).passed
    red = night(130)
    assert "from 3000 to 3900 since the first or approved run" in red.violations[0]
    runner.approve(red.run_id)
    assert night(150).passed


def test_a_scorer_that_is_escaped_keeps_no_mean(gate):
    chosen = {"m": metrics.mean("s", max_fall=0.1)}

    def night(subject):
        return gate(subject, chosen, lambda a: bool(a.output) or Score.skip(), compare=LAST_GREEN)

    night(truth)
    assert [night(lambda n: "" if n else "x").exit_code for _ in range(2)] == [1, 1]


def test_added_cases_are_no_rise(gate):
    chosen, subject = {"m": metrics.cost(max_rise=0)}, costing(lambda n: 1)
    assert gate(subject, chosen, compare=gate(subject, chosen, data=TICKETS[:9]).experiment).passed


def test_a_custom_metric_against_its_baseline(gate, tmp_path):
    length = metrics.custom(lambda attempts: median(len(a.output) for a in attempts), max_rise=5)
    files = dict.fromkeys(["compare", "save"], tmp_path / "b.json")
    assert gate(lambda n: "x" * (10 + n % 3), {"m": length}, **files).metrics["m"].value == 11
    red = gate(lambda n: "x" * (40 + n), {"m": length}, **files)
    assert (red.exit_code, red.breaches[0].cases[:3]) == (1, ["27", "28", "29"])


def test_missing_or_added_cases_hide_no_rise_in_a_custom_metric(gate, runner):
    length = metrics.custom(lambda attempts: median(len(a.output) for a in attempts), max_rise=5)

    def night(size, data):
        return gate(lambda n: "x" * size(n), {"m": length}, data=data, compare=LAST_GREEN)

    def usual(n):
        return 100 if n < 12 else 10

    assert night(usual, TICKETS[:16]).metrics["m"].value == 100
    short = night(usual, TICKETS[12:16])
    assert short.exit_code == 3 and "12 cases that this run lacks" in short.violations[0]
    back = night(usual, TICKETS[:16])
    assert (back.passed, back.metrics["m"].baseline) == (True, 100)
    diluted = night(lambda n: 900 if n < 14 else 10, TICKETS)
    assert diluted.violations == ["m: rose from 100 to 900, by more than 5"]
    runner.approve(night(usual, TICKETS[12:16]).run_id)
    assert night(lambda n: 50, TICKETS[12:16]).exit_code == 1


def crashing(n):
    return Reply(truth(n), usage=Usage(cost=1)) if n > 2 else 1 / 0


@pytest.mark.parametrize(
    ("subject", "metric", "settings", "code", "said"),
    [
        (crashing, metrics.latency(95, at_most=5), {}, 1, "60 is over 5 (3 cases with an error)"),
        (crashing, metrics.cost(at_most=29), {}, 1, "30 is over 29"),
        (crashing, metrics.custom(len, at_most=99), {}, 3, "the subject failed"),
        (crashing, metrics.mean("s", at_most=0.95), {}, 3, "could be what keeps its limit"),
        (truth, metrics.cost(at_most=1), {}, 3, "is unknown"),
        (truth, metrics.custom(lambda attempts: 1 / 0, at_least=1), {}, 3, "ZeroDivisionError"),
        (truth, metrics.custom(lambda attempts: float("nan"), at_most=1), {}, 3, "not a number"),
        (truth, metrics.recall("fraud", at_least=1), {"cases": ["1"]}, 3, "expects 'fraud'"),
        (truth, metrics.pass_rate(where="category=c0", at_least=1), {"cases": ["1"]}, 3, "no case"),
    ],
)
def test_missing_evidence_never_keeps_a_limit(gate, subject, metric, settings, code, said):
    report = gate(subject, {"m": metric}, data=TICKETS, **settings)
    assert (report.exit_code, report.metrics["m"].passed) == (code, False)
    assert said in report.violations[0]


def test_mean_reads_a_measure_and_a_scorers_errors_are_no_verdict(gate):
    chosen = {"m": metrics.mean("s", at_least=4)}
    assert gate(truth, chosen, lambda a: Score(measure=4 + a.input % 2)).metrics["m"].value == 4.5
    report = gate(truth, chosen, lambda a: Score(measure=4.5) if a.input > 9 else None)
    assert (report.exit_code, report.metrics["m"].value) == (3, 3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: metrics.f1(at_least=85), "share from 0 to 1"),
        (lambda: metrics.f1(atleast=0.8), "Did you mean 'at_least'"),
        (lambda: metrics.cost(max_rise="a lot"), "20%"),
        (lambda: metrics.latency(0.95), "1 to 100"),
        (lambda: metrics.f1, "with the brackets"),
        (lambda: metrics.recall("fraude"), "Did you mean 'fraud'"),
        (lambda: metrics.mean("t"), "no scorer 't'"),
        (lambda: metrics.pass_rate(where="category=c9"), "No case has category=c9"),
    ],
)
def test_a_mistake_is_found_before_the_run(gate, make, message):
    with pytest.raises(ConfigError, match=message):
        gate(pytest.fail, {"m": make()})


@pytest.mark.parametrize(("allowed", "passed"), [("10%", True), ("9.9%", False), ("any", True)])
def test_an_allowance_as_a_share(allowed, passed):
    cases = {str(n): "F" if n < 3 else "P" for n in range(30)}
    assert decide(cases, allow={"a": Allow(miss=allowed)}).passed == passed


def timed(seconds, failing=()):
    rows = [{"input": n, "expected_output": n, "output": n, "seconds": seconds} for n in range(20)]
    return [
        row | {"error": "timed out", "output": ""} if row["input"] in failing else row
        for row in rows
    ]


@pytest.mark.parametrize("where", ["file", "history"])
@pytest.mark.parametrize("between", [timed(1, failing=range(4)), timed(1)[16:]])
def test_errors_and_missing_cases_leave_a_metrics_baseline_as_it_was(
    gate, tmp_path, where, between
):
    file, chosen = tmp_path / "baseline.json", {"p95": metrics.latency(95, max_rise="20%")}
    kept = {"compare": file, "save": file} if where == "file" else {"compare": LAST_GREEN}
    nights = [timed(1), between, timed(9)[:16] + timed(1)[16:]]
    first, _, last = (gate(None, chosen, data=rows, **kept) for rows in nights)
    assert (first.passed, last.violations) == (True, ["p95: rose from 1 to 9, by more than 20%"])


def test_an_error_is_never_quicker_than_an_answer(gate):
    chosen = {"p95": metrics.latency(95, at_most=100)}
    assert gate(None, chosen, data=timed(120, failing=range(1, 20)), timeout=60).exit_code == 1


@pytest.mark.parametrize(
    "make",
    [
        partial(metrics.cost, at_most=1),
        partial(metrics.latency, 95, at_most=100),
        partial(metrics.mean, "s", at_least=-1),
    ],
)
def test_errors_alone_keep_no_limit(gate, make):
    def subject(n):
        return Reply(truth(n), usage=Usage(cost=5)) if n % 2 else 1 / 0

    assert gate(subject, {"m": make(where="category=c0")}).exit_code == 3


@pytest.mark.parametrize("new_cases", [False, True])
def test_errors_in_the_first_baseline_hide_no_later_change(gate, new_cases):
    chosen = {"p95": metrics.latency(95, max_rise="20%")}

    def night(number, rows):
        named = [row | {"name": f"{number * new_cases}.{row['input']}"} for row in rows]
        return gate(None, chosen, data=named, compare=LAST_GREEN).exit_code

    nights = [timed(1, failing=range(4)), timed(1, failing=range(4)), timed(9)]
    assert [night(*each) for each in enumerate(nights)] == [0, 0, 1]


@pytest.mark.parametrize(
    ("cells", "answers"),
    [
        (("TRUE", "FALSE"), (True, False)),
        (("True", "false"), (True, False)),
        (("1", "0"), (True, False)),
        (("Yes", "No"), (True, False)),
        (("1.0", "2.50"), (1, 2.5)),
    ],
)
def test_a_tables_labels_are_the_classes_of_typed_answers(gate, cells, answers):
    data = [{"input": n, "expected_output": cells[n % 2]} for n in range(4)]
    chosen = {"right": metrics.accuracy(), "first": metrics.recall(cells[0])}
    report = gate(lambda n: answers[n == 1], chosen, data=data)
    assert [each.value for each in report.metrics.values()] == [0.75, 1]


@pytest.mark.parametrize("labels", [["a", "b"], '["a", "b"]', {"tags": ["a"]}])
def test_a_list_of_labels_is_refused(gate, labels):
    chosen = {"f1": metrics.f1(field="tags")}
    with pytest.raises(ConfigError, match="expects a list, and this metric takes one label"):
        gate(lambda _: labels, chosen, data=[{"input": 1, "expected_output": labels}])


def test_lists_as_answers_give_no_verdict(gate):
    report = gate(lambda n: [truth(n)], {"right": metrics.accuracy(at_most=0.5)})
    assert report.exit_code == 3
    assert "every output is a list" in report.violations[0]
