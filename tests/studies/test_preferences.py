"""Comparisons that a score, a metric or a judge's preferences decide, and labels on their pairs."""

import json
import shutil
from pathlib import Path

import pytest

from evalflow import (
    Comparison,
    ConfigError,
    File,
    FunctionJudge,
    Panel,
    Reply,
    Score,
    Usage,
    ask,
    corrected_win_rate,
    load_run,
    metrics,
    prefer,
)
from evalflow.cli import main
from evalflow.store.labels import LabelFile
from evalflow.studies.compare.plan import VariantsOrigin, plan_comparison
from evalflow.studies.compare.ranking import rank_stored_runs
from evalflow.studies.compare.runs import VariantRuns
from evalflow.studies.label.pairs import PairLabelling, find_comparison
from flows import replies
from tests.support.data import ROOT
from tests.support.model_servers import AnthropicServer, Fault, Good, OpenAIServer

BETTER = "Which is better?"
SIZE = {"size": lambda a: Score(measure=a.output)}
TEXTS = {"short": lambda n: f"{n}", "long": lambda n: f"{n} and more"}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def numbers(size, **more):
    return [
        {"name": f"c{n}", "input": n} | {key: make(n) for key, make in more.items()}
        for n in range(size)
    ]


def picking(pick, asked=None, **settings):
    def judge(state, questions):
        if asked is not None:
            asked.append(state)
        return dict.fromkeys(questions, ({pick(state): 1}, "it is"))

    return FunctionJudge(judge, **settings)


def longer(state):
    return "first" if len(state["first"]) > len(state["second"]) else "second"


def raising(error, when, subject):
    def flaky(n):
        if when(n):
            raise error
        return subject(n)

    return flaky


def test_a_score_decides_where_the_pass_rate_cannot(evaluate, runner):
    judge = picking(lambda state: state["output"])
    scorers = {"helpful": ask("How helpful?", levels=range(1, 6))}
    evaluation = evaluate(numbers(40), scorers=scorers, judge=judge)
    variants = {"old": lambda n: 2, "new": lambda n: 3 if n < 32 else 2}
    found = runner.compare(evaluation, variants, by="helpful")
    [pair] = found.pairs
    assert (found.best, pair.wins, pair.losses, pair.ties) == ("new", 0, 32, 8)
    assert (pair.difference, found.variants["new"].value) == (pytest.approx(-0.8), 2.8)
    assert found.variants["old"].pass_rate == 1
    assert f"evalflow label {found.id}" in found.text()
    assert "No answer misses helpful" in " ".join(load_run(found.variants["old"].folder).gate)


@pytest.mark.parametrize(
    ("by", "best"),
    [("size", "big"), ("-size", "small"), ("capped", "small"), ("mean", "big"), ("cost", "small")],
)
def test_which_direction_is_better(evaluate, runner, by, best):
    measured = {"capped": metrics.mean("size", at_most=99), "mean": metrics.mean("size")}
    evaluation = evaluate(numbers(8), scorers=SIZE, metrics=measured | {"cost": metrics.cost()})
    variants = {
        "small": lambda n: Reply(n, usage=Usage(cost=0.001)),
        "big": lambda n: Reply(n + 2, usage=Usage(cost=0.002)),
    }
    found = runner.compare(evaluation, variants, by=by)
    assert (found.best, found.label_command) == (best, None)
    assert found.pairs[0].interval[0] <= found.pairs[0].difference < 0
    reports = {name: load_run(each.folder) for name, each in found.variants.items()}
    assert rank_stored_runs(reports, by).pairs == found.pairs


@pytest.mark.parametrize("by", ["size", "-size"])
@pytest.mark.parametrize("how", ["crash", "outage", "skip", "scorer error", "no measure"])
def test_a_variant_gains_nothing_by_failing_its_bad_cases(evaluate, runner, by, how):
    sign = -1 if by.startswith("-") else 1

    def size(attempt):
        if attempt.output is not None:
            return Score(measure=attempt.output)
        return {"skip": Score.skip(), "no measure": False}.get(how, "not a score")

    def partial(n):
        return 10 + sign if n < 8 else None

    errors = {"crash": ValueError(), "outage": ConnectionError()}
    subject = raising(errors[how], lambda n: n >= 8, partial) if how in errors else partial
    evaluation = evaluate(numbers(12), scorers={"size": size}, retries=0)
    found = runner.compare(evaluation, {"partial": subject, "whole": lambda n: 10}, by=by)
    assert found.best != "partial"
    assert found.exit_code == (3 if how in ("outage", "scorer error") else 0)


def test_a_metric_that_is_no_average_decides(evaluate, runner):
    cases = numbers(40, expected_output=lambda n: "rare" if n < 10 else "usual")
    measured = {"found": metrics.recall("rare"), "f1": metrics.f1(), "right": metrics.accuracy()}
    measured["rare"] = metrics.custom(lambda all: sum(a.output == "rare" for a in all) ** 0.5)
    evaluation = evaluate(cases, metrics=measured)
    variants = {"never": lambda n: "usual", "eager": lambda n: "rare" if n < 20 else "usual"}
    assert runner.compare(evaluation, variants, by="right").best is None
    assert runner.compare(evaluation, variants, by="rare").best == "eager"
    found = runner.compare(evaluation, variants, by="found")
    assert (found.best, found.pairs[0].difference, found.pairs[0].losses) == ("eager", -1, 10)
    reports = {name: load_run(each.folder) for name, each in found.variants.items()}
    assert rank_stored_runs(reports, "found").pairs == found.pairs
    with pytest.raises(ConfigError, match="lack the function"):
        rank_stored_runs(reports, "rare")
    with pytest.raises(ConfigError, match="cannot go with stop_early"):
        runner.compare(evaluation, variants, True, by="f1")


def test_a_percentile_is_not_decided_by_what_lies_beyond_it(evaluate, runner):
    evaluation = evaluate(numbers(40), scorers=SIZE, metrics={"p50": metrics.latency(50)})
    evaluation.subject = int
    stored = runner(evaluation)
    assert "spread alike" in runner.compare(evaluation, {"a": int, "b": abs}, by="p50").markdown()

    def timed(seconds):
        times = {f"c{n}": [seconds(n)] for n in range(40)}
        own = {"cases": times, "value": sorted(times.values())[19][0]}
        experiment = stored.experiment.model_copy(deep=True)
        experiment.metrics["p50"] = experiment.metrics["p50"].model_copy(update=own)
        return stored.model_copy(update={"experiment": experiment})

    runs = {"steady": timed(lambda n: 1 + n), "slow": timed(lambda n: 30 + n)}
    assert rank_stored_runs(runs, "p50").best == "steady"
    runs["slow"] = timed(lambda n: 1.5 + n if n == 19 else (1 + n) * (100 if n > 27 else 1))
    assert rank_stored_runs(runs, "p50").best is None
    # Its median is lower, but the two cross within the ranks that chance could make the median.
    runs = {"steady": timed(lambda n: 25 + n / 100), "spread": timed(lambda n: 1 + n)}
    found = rank_stored_runs(runs, "p50")
    assert (found.best, found.pairs[0].p) == (None, 1)


@pytest.mark.parametrize("stop_early", [False, True])
def test_a_group_is_one_observation(evaluate, runner, stop_early):
    variants = {"a": lambda n: 2, "b": lambda n: 1}
    cases = numbers(30, group=lambda n: n % 3)
    found = runner.compare(evaluate(cases, scorers=SIZE), variants, stop_early, by="size")
    assert (found.best, found.groups, found.exit_code) == (None, 3, 0)
    assert "the 3 groups of cases are a random sample" in " ".join(found.text().split())


def test_preferences_are_asked_in_both_orders(evaluate, runner):
    asked = []
    judge = picking(lambda state: "first" if state["input"] < 3 else longer(state), asked)
    variants = TEXTS | {"long": lambda n: f"{n}" if n == 11 else f"{n} and more"}
    found = runner.compare(evaluate(numbers(12)), variants, by=prefer(BETTER, judge=judge))
    [pair] = json.loads(found.to_json())["pairs"]
    assert (pair["wins"], pair["losses"], pair["ties"], pair["order_flips"]) == (0, 8, 4, 3)
    assert (pair["win_rate"], pair["longer_won"], found.best) == (2 / 12, 1, "long")
    assert {"input": 5, "first": "5", "second": "5 and more"} in asked
    assert {"input": 5, "first": "5 and more", "second": "5"} in asked
    assert len(asked) == found.judging.requests == 22  # equal outputs need no judge
    assert ("c5 · short or long", "Answered") in runner.tasks.endings
    assert Comparison.model_validate_json(found.to_json()).to_json() == found.to_json()


def test_a_budget_stops_preferences_and_a_resume_pays_for_none_twice(evaluate, runner):
    asked = []
    by = prefer(BETTER, judge=picking(longer, asked, cost=1, version=1, concurrency=1))
    evaluation = evaluate(numbers(10))
    assert plan_comparison(evaluation, TEXTS, {}, None, by=by).dry_run().lines[1:3] == [
        "A comparison would make up to 20 subject calls and 20 judge requests.",
        "Judging would cost about $20.00.",
    ]
    first = runner.compare(evaluation, TEXTS, by=by, budget=16)
    assert (first.best, first.exit_code, len(asked)) == (None, 3, 16)
    assert "budget" in first.stopped
    with pytest.raises(ConfigError, match="Give it again"):
        runner.compare(evaluation, TEXTS, resume=True)
    second = runner.compare(evaluation, TEXTS, by=by, resume=True)
    assert (second.best, second.exit_code, len(asked)) == ("long", 0, 20)
    assert second.judging.usage.cost == 20


def test_errors_of_the_judge_decide_nothing_until_a_resume(evaluate, runner):
    down = [True]
    by = prefer(BETTER, judge=picking(lambda s: 1 / 0 if down and s["input"] > 7 else longer(s)))
    first = runner.compare(evaluate(numbers(12)), TEXTS, by=by)
    assert (first.best, first.exit_code, first.pairs[0].cases) == (None, 3, 8)
    assert "4 of the preferences had an error" in first.warnings[0]
    down.clear()
    assert runner.compare(evaluate(numbers(12)), TEXTS, by=by, resume=True).best == "long"


def test_claude_is_asked_in_one_batch(evaluate, runner, monkeypatch):
    monkeypatch.setattr("evalflow.run.batch_queue.FIRST_POLL", 0.005)
    with AnthropicServer(Good(lambda state, asked: {longer(state): 1})) as server:
        by = prefer(BETTER, judge=server.judge())
        found = runner.compare(evaluate(numbers(6)), TEXTS, by=by, batch=True)
    assert (found.best, [len(batch.results) for batch in server.batches.values()]) == ("long", [12])


def test_the_example_on_the_command_line(prefect_server, capsys):
    example = str(Path(replies.__file__))
    assert main(["compare", example, "--limit", "8", "--json"]) == 0
    found = Comparison.model_validate_json(capsys.readouterr().out)
    assert (found.best, found.label_command.split()[1:]) == ("chatty", ["label", found.id])
    assert "--by=by" in found.resume_command
    runs = [each.run_id for each in found.variants.values()]
    assert main(["compare", *runs, "--by", "-words", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["best"] == runs[0]
    assert main(["compare", *runs, "--by", example, "--limit", "8", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["best"] == runs[1]


def test_the_page_shows_a_late_difference_and_the_calls(evaluate, runner):
    variants = {
        name: lambda n, name=name: Reply("same " * 3_000 + name, steps=[f"{name}_tool"])
        for name in ("yes", "no")
    }
    scorers = {"ok": lambda attempt: attempt.output.endswith("yes")}
    found = runner.compare(evaluate(numbers(1), scorers=scorers), variants)
    assert all(f"{end}</mark>" in found.html() for end in ("yes", "no"))
    assert "yes_tool" in found.html()
    assert f'href="../../{found.variants["no"].run_id}/report.html"' in found.html()


def test_the_key_of_a_preferences_own_judge_is_never_stored(evaluate, runner, tmp_path):
    class Keyed(FunctionJudge):
        secrets = ("open-sesame-1234",)

    judge = Keyed(lambda state, questions: dict.fromkeys(questions, Keyed.secrets[0]))
    found = runner.compare(evaluate(numbers(1)), TEXTS, by=prefer(BETTER, judge=judge))
    assert "[redacted]" in found.warnings[0]
    assert not any(b"open-sesame" in x.read_bytes() for x in tmp_path.rglob("*") if x.is_file())


def test_doctor_checks_the_judge_of_a_preference(tmp_path, capsys):
    (tmp_path / "own_judge.py").write_text(
        "from evalflow import *\n"
        "evaluation = Evaluation('e', [{'input': 1}])\n"
        "by = prefer('Which?', judge=FunctionJudge(lambda state, questions: {}))\n"
    )
    assert main(["doctor", "own_judge.py"]) == 1
    assert "gave no answer" in capsys.readouterr().out


def test_a_crash_loses_to_any_output(evaluate, runner):
    variants = TEXTS | {"long": raising(ValueError(), lambda n: n > 1, TEXTS["long"])}
    found = runner.compare(
        evaluate(numbers(14)), variants, by=prefer(BETTER, judge=picking(longer))
    )
    assert (found.best, found.pairs[0].outcomes) == ("short", "ll" + "W" * 12)


def test_preferences_stop_early_with_a_panel_and_repeats(evaluate, runner):
    panel = Panel([picking(longer), picking(longer), picking(lambda state: "first")])
    variants = {"shortest": lambda n: "", **TEXTS}
    evaluation = evaluate(numbers(150), repeats=2, concurrency=1)
    found = runner.compare(evaluation, variants, True, by=prefer(BETTER, judge=panel))
    assert (found.best, found.exit_code) == ("long", 0)
    assert all(each.attempts < 150 for each in found.variants.values())


def test_a_split_panel_is_a_tie_unless_errors_left_it_split(evaluate, runner):
    def shorter(state):
        return "second" if longer(state) == "first" else "first"

    def third(state):
        return "tie" if state["input"] < 2 else longer(state) if state["input"] < 4 else 1 / 0

    panel = Panel([picking(longer), picking(shorter), picking(third)])
    found = runner.compare(evaluate(numbers(12)), TEXTS, by=prefer(BETTER, judge=panel))
    assert (found.pairs[0].outcomes, found.pairs[0].order_flips) == ("ttll" + "?" * 8, 0)
    assert found.exit_code == 3 and "no vote" in found.warnings[0]


@pytest.mark.parametrize("by", ["words", prefer(BETTER)])
def test_a_key_in_the_judges_address_is_never_stored(runner, tmp_path, by):
    key = "9f8e7d6c5b4a39281706f5e4d3c2b1a0"
    with OpenAIServer(Fault(404)) as server:
        flags = {"judge": "openai", "judge_model": "m", "judge_url": f"{server.url}/{key}/v1"}
        origin = VariantsOrigin("flows.replies", "variants")
        plan = plan_comparison(replies.evaluation, TEXTS, flags | {"limit": 2}, None, origin, by=by)
        found = runner.execute_study(VariantRuns(plan))
    assert "[redacted]" in found.to_json()
    assert not [x for x in tmp_path.rglob("*") if x.is_file() and key.encode() in x.read_bytes()]


def test_a_stored_run_can_be_a_variant(evaluate, runner):
    asked, called = [], []
    by = prefer(BETTER, judge=picking(longer, asked, cost=1, version=1, concurrency=1))
    evaluation = evaluate(numbers(12), scorers={"any": lambda attempt: True})
    evaluation.subject = raising(ValueError(), lambda n: called.append(n) or n == 0, TEXTS["long"])
    variants = {"stored": runner(evaluation), "short": TEXTS["short"]}
    called.clear()
    assert runner.compare(evaluation, variants, by=by, budget=10, cache=False).exit_code == 3
    found = runner.compare(evaluation, variants, by=by, resume=True, cache=False)
    assert (found.best, found.pairs[0].outcomes, called) == ("stored", "L" + "w" * 11, [])
    with pytest.raises(ConfigError, match="edited"):
        runner.compare(evaluation, variants | {"stored": runner(evaluation)}, by=by, resume=True)
    with pytest.raises(ConfigError, match="no outputs for 1 case"):
        runner.compare(evaluate(numbers(13)), variants, by=by)


def test_a_judge_is_shown_files_and_never_a_cut_output(evaluate, runner):
    asked, png = [], b"\x89PNG\r\n\x1a\n"
    variants = {"a": lambda n: "x" * 300_000 if n else File.from_bytes(png + b"a"), "b": str}
    by = prefer(BETTER, judge=picking(lambda state: "tie", asked))
    found = runner.compare(evaluate(numbers(2)), variants, by=by)
    assert [x["first"].content for x in asked if x["second"] == "0"] == [png + b"a"]
    assert (len(asked), found.pairs[0].outcomes) == (2, "t?")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"by": "sise"}, "Did you mean 'size'"),
        ({"by": 3}, "by must be the name"),
        ({"by": prefer(BETTER)}, "needs a judge"),
        ({"by": prefer(BETTER, judge=picking(longer)), "judge": "none"}, "--judge none"),
    ],
)
def test_a_mistake_in_by_is_found_before_any_call(evaluate, runner, settings, message):
    with pytest.raises(ConfigError, match=message):
        runner.compare(evaluate(numbers(2), scorers=SIZE), TEXTS, **settings)


class TestLabels:
    """The judge prefers the long output, and the labeller does not."""

    @pytest.fixture
    def compare(self, evaluate, runner):
        by = prefer(BETTER, judge=picking(longer))
        return lambda variants=TEXTS: runner.compare(evaluate(numbers(24)), variants, by=by)

    def open(self, comparison, size=14, seed=0):
        stored = find_comparison(comparison.folder, "nowhere")
        return PairLabelling(stored, None, LabelFile.at("labels.jsonl"), size=size, seed=seed)

    def label(self, labelling, positions):
        for at in positions:
            labelling.give(at, "second" if "more" in labelling.sample[at].first.output else "first")
        labelling.publish()
        return find_comparison(labelling.comparison.folder, "nowhere")

    def test_they_decide_the_pair_from_the_first_one_on(self, compare):
        judged = compare()
        labelling = self.open(judged)
        assert {"more" in each.first.output for each in labelling.sample} == {True, False}
        assert (judged.best, self.label(labelling, [0]).best) == ("long", None)
        restarted = self.open(judged)
        assert (restarted.sample, restarted.last_labelled()) == (labelling.sample, 0)
        labelled = self.label(restarted, range(14))
        assert (labelled.best, labelled.variants["long"].beaten_by) == ("short", ["short"])
        page = Path(judged.folder, "comparison.html").read_text()
        assert "Corrected by 14 labels" in page and "A judge decided" not in page
        for at in range(14):
            restarted.undo(at)
        restarted.publish()
        assert find_comparison(judged.folder, "nowhere").to_json() == judged.to_json()

    def test_they_hold_for_a_later_comparison_of_the_same_outputs_only(self, compare):
        labelling = self.open(compare())
        self.label(labelling, range(14))
        assert compare().best == "short"
        edited = labelling.sample[5].case.input
        later = compare(TEXTS | {"long": lambda n: f"{n} and more" + "!" * (n == edited)})
        assert (later.best, later.pairs[0].corrected) == ("long", None)

    def test_only_those_before_a_gap_are_a_random_sample(self, compare):
        labelling = self.open(compare())
        assert self.label(labelling, [0, 1, *range(3, 14)]).pairs[0].corrected.labels == 2
        labelling.give(0, "tie")
        assert labelling.choices[0] != "tie"
        assert LabelFile.at("labels.jsonl").read(labelling.comparison.name) == []

    def test_they_correct_a_win_rate_from_python(self, compare):
        comparison, labels = compare(), {f"c{n}": "short" if n % 4 else "tie" for n in range(16)}
        short = corrected_win_rate(comparison, "short", "long", labels)
        long = corrected_win_rate(comparison, "long", "short", labels)
        assert (short.value, long.value) == (0.875, 0.125)
        assert 0.5 < short.interval[0] == pytest.approx(1 - long.interval[1])
        for wrong, message in [
            ({"c99": "tie"}, "no case"),
            ({"c1": True}, "must be"),
            ({}, "No label"),
        ]:
            with pytest.raises(ConfigError, match=message):
                corrected_win_rate(comparison, "short", "long", wrong)

    def test_stored_ones_still_decide_a_stored_comparison(self, tmp_path):
        shutil.copytree(ROOT / "tests/fixtures/comparison-2", tmp_path, dirs_exist_ok=True)
        [file] = tmp_path.glob("evals/results/comparisons/*/comparison.json")
        stored = json.loads(file.read_text())
        comparison = find_comparison(stored["id"], "evals/results")
        assert json.loads(comparison.to_json()) == stored
        labelling = PairLabelling(comparison, None, LabelFile.at("labels.jsonl"), size=3, seed=0)
        assert (labelling.rate.labels, labelling.rate) == (3, comparison.pairs[0].corrected)

    def test_they_correct_a_judged_scorer_too(self, evaluate, runner):
        judge = picking(lambda state: "yes" if "more" in state["output"] else "no")
        judged = runner.compare(evaluate(numbers(24), scorers={"ok": "Ok?"}, judge=judge), TEXTS)
        labelling = self.open(judged)
        assert (judged.best, labelling.question) == ("long", "Which output is better on ok?")
        assert self.label(labelling, range(14)).best == "short"
