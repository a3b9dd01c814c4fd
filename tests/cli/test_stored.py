"""`show`, `diff`, `history` and `approve`, on runs that were made without a server."""

import asyncio
import json
import re
import shutil
from pathlib import Path

import pytest

from evalflow import LAST_GREEN, ConfigError, Report, Score, approve, load_run
from evalflow.cli import main
from evalflow.engine import artifacts
from evalflow.engine.lookup import find_report
from evalflow.engine.server import connection
from evalflow.store.history import report_from_history

CASES = [{"name": word, "input": word, "expected_output": word} for word in ("one", "two")]


@pytest.fixture(autouse=True)
def server(runner, monkeypatch, tmp_path):
    """The commands read the runner's history, as if it were a lasting server's."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(artifacts, "with_history", lambda act: asyncio.run(act(runner.history)))
    monkeypatch.setattr(connection, "lasting_url", lambda: "a server")
    for module in "cli.stored", "engine.lookup", "engine.approval":
        monkeypatch.setattr(f"evalflow.{module}.warm_up", lambda: None)


@pytest.fixture
def night(runner, evaluate):
    """Makes a run in which the named case gets a wrong answer."""

    def night(broken=None, *, name="shop", compare="last-green", **settings):
        def subject(word):
            return f"not {word}" if word == broken else word

        made = evaluate(CASES, name=name, subject=subject, results_dir="evals/results")
        return runner(made, **({"compare": compare} if compare else {}), **settings)

    return night


@pytest.fixture
def command(capfd):
    def command(*words, code=0):
        capfd.readouterr()
        exit_code, printed = main(words), capfd.readouterr()
        assert exit_code == code, printed.err
        return printed.err if code else printed.out

    return command


def test_diff_of_one_run_compares_it_with_its_baseline(night, command):
    green, _, red = night(), night("one"), night("two")
    shown = command("diff", "latest")
    assert shown == command("diff", green.run_id, red.run_id)
    assert shown == command("diff", "last-green", "latest")
    assert "BROKE  two" in shown
    assert "+ not two" in shown


def test_diff_against_a_baseline_file_shows_the_last_passing_output(night, command):
    green = night(compare=None, save="base.json")
    night("two", compare="base.json")
    shown = command("diff", "latest")
    assert shown.startswith("- shop base.json\n  2 of 2 cases passed")
    assert f"The old output is from run {green.run_id}" in shown
    assert "- two\n    + not two" in shown


def test_diff_of_a_run_with_no_baseline_says_what_to_type(night, command):
    night(compare=None)
    assert "evalflow diff last-green" in command("diff", "latest", code=2)


def test_last_green_follows_an_approval(night, command):
    green, red = night(), night("two")
    assert find_report("last-green", "evals/results").run_id == green.run_id
    command("approve", red.run_id)
    assert json.loads(command("show", "last-green", "--json"))["run_id"] == red.run_id


def test_last_green_does_not_guess_between_evaluations(night, command):
    shop, _ = night(), night("one", name="other")
    assert "--name" in command("show", "last-green", code=2)
    assert shop.run_id in command("show", "last-green", "one", "--name", "shop")
    assert "no green run of 'other'" in command("show", "last-green", "--name", "other", code=2)


def test_every_form_of_a_name_works_in_every_command(night, command):
    night("two")
    run = night()
    shutil.copytree(run.folder, "from-ci")
    for name in (
        run.run_id,
        run.run_id[-5:],
        "from-ci",
        "from-ci/report.json",
        "latest",
        "last-green",
    ):
        assert load_run(name).run_id == run.run_id
        assert run.run_id in command("show", name, "--json")
        assert run.run_id in command("diff", name, name)
        assert len(command("export", name).splitlines()) == 2
        assert run.run_id in command("approve", name)
    assert load_run(LAST_GREEN) == load_run(Path(run.folder)) == load_run()
    with pytest.raises(ConfigError, match="takes a run's id"):
        load_run(3)


@pytest.mark.parametrize("word", ["show", "diff", "export", "approve", "label"])
def test_latest_lists_the_evaluations_that_it_could_mean(night, command, word):
    night(), night(name="other"), night(name="third")
    assert "'third', 'other', 'shop'. Say which with --name" in command(word, "latest", code=2)


def test_approve_does_not_choose_between_the_latest_here_and_a_later_one(night, command):
    here, elsewhere = night(), night("two")
    shutil.rmtree(elsewhere.folder)
    refusal = command("approve", "latest", code=2)
    assert here.run_id in refusal
    assert elsewhere.run_id in refusal


def test_diff_as_json_and_as_html(night, command):
    green, red = night(), night("two")
    found = json.loads(command("diff", "latest", "--json"))
    [case] = found["cases"]
    assert (found["old"], found["new"]) == (green.run_id, red.run_id)
    assert (case["name"], case["kind"], case["scorers"]) == ("two", "broke", ["matches"])
    assert [case[side]["attempts"][0]["output"] for side in ("old", "new")] == ["two", "not two"]
    assert found["difference"]["value"] == -0.5
    page = command("diff", "latest", "--format", "html")
    assert page.startswith("<!doctype html>")
    assert "BROKE" in page


@pytest.mark.parametrize("compare", ["last-green", "base.json"])
def test_with_only_the_server_one_can_see_why_a_run_was_red(night, command, compare):
    night(compare=None, save="base.json")
    red = night("two", compare=compare)
    reason = red.cases[1].scores["matches"].explanation
    shutil.rmtree("evals")
    summary = command("show", "latest")
    assert summary.startswith("FAILED  shop")
    assert "matches: 1 dropped, 0 allowed" in summary
    assert f"matches [broke] {reason}" in summary
    assert "keeps no inputs or outputs" in summary
    assert reason in command("show", red.run_id, "two")
    difference = command("diff", red.run_id[-5:])
    assert f"BROKE  two\n  matches\n    - pass\n    + fail: {reason}\n" in difference
    assert "score itself varies" not in difference
    shown = json.loads(command("show", "latest", "--json"))
    assert shown["scorers"] == json.loads(red.to_json())["scorers"]
    with pytest.raises(ConfigError, match="There is no run"):
        find_report(red.run_id, "evals/results")


def test_the_server_gets_no_input_or_output(runner, evaluate):
    case = {"name": "a", "input": "private question", "metadata": {"who": "private person"}}
    runner(evaluate([case], subject=lambda _: "private answer", scorers={"ok": lambda _: False}))
    [(_, stored)] = runner.history.stored
    assert "the scorer returned False" in stored
    assert "private" not in stored


def test_a_missing_run_names_both_places(night, command, monkeypatch):
    night()
    assert "It is not on the list either." in command("show", "typo", code=2)
    monkeypatch.setattr(connection, "lasting_url", lambda: None)
    shutil.rmtree("evals")
    assert "There is no run in evals/results." in command("show", "latest", code=2)


def test_a_summary_of_a_newer_format_is_refused(night, runner):
    night()
    [past] = runner.history.runs
    with pytest.raises(ConfigError, match="newer evalflow"):
        report_from_history(past.model_copy(update={"summary": {"format": 2}}), Report)


def test_a_run_stored_without_a_summary_keeps_its_verdict(night, runner):
    night("two", compare=None)
    report = report_from_history(
        runner.history.runs[0].model_copy(update={"summary": None}), Report
    )
    assert (report.exit_code, [case.passed for case in report.cases]) == (1, [True, False])
    assert "only this run's outcomes" in report.text()


def test_approve_records_who_and_why_and_history_shows_it(night, command):
    _, red = night(), night("two")
    assert "Failing since\n  two (matches)" in command("history", "shop")
    said = command("approve", "latest", "--reason", "the policy changed", "--by", "reviewer")
    assert f"Approved run {red.run_id}" in said
    assert re.search("shop +approved .* By reviewer: the policy changed", command("list"))
    assert f"{red.run_id}  APPROVED" in command("diff", "last-green", "latest")
    summary = command("show", "latest")
    assert re.search("Approved +by reviewer: the policy changed", summary)
    assert "evalflow approve" not in summary
    shown = command("history", "shop")
    assert f"{red.run_id} by reviewer" in shown
    assert "the policy changed" in shown
    runs = json.loads(command("history", "shop", "--json"))["runs"]
    assert [(each["passed"], each["approved"]) for each in runs] == [(True, False), (False, True)]
    assert night("two").changes == []


def test_approve_into_writes_a_baseline_that_the_next_run_uses(night, command):
    night(compare=None, save="base.json")
    night("two", compare="base.json")
    command("approve", "latest", "--into", "base.json", "--reason", "meant")
    written = json.loads(Path("base.json").read_text())
    assert written["approval"]["reason"] == "meant"
    assert written.keys().isdisjoint(["run", "summary", "last_green"])
    assert night("two", compare="base.json").changes == []


def test_approve_writes_the_file_that_the_run_was_compared_with(night, capsys):
    night(compare=None, save="base.json")
    approve(night("two", compare="base.json"), reason="meant", by="reviewer")
    assert "Wrote it to base.json." in capsys.readouterr().out
    assert json.loads(Path("base.json").read_text())["approval"]["by"] == "reviewer"
    assert night("two", compare="base.json").changes == []


@pytest.mark.parametrize("start", [approve, lambda report: report.run_id])
def test_a_first_run_that_lacks_only_a_baseline_can_be_one(night, start):
    first = night("two", allow="any")
    compare = start(first) or "last-green"
    later = [night(broken, allow="any", compare=compare) for broken in ("two", "one")]
    assert [each.exit_code for each in (first, *later)] == [3, 0, 1]


def test_approve_makes_the_first_baseline_file(night):
    approve(night("two", compare="base.json", strict=False))
    assert night("one", compare="base.json").scorers["matches"].broke == ["one"]


def test_approve_from_another_folder_writes_no_file_and_says_how(night, command, monkeypatch):
    night(compare=None, save="base.json")
    night("two", compare="base.json")
    monkeypatch.chdir("evals")
    assert "--into base.json" in command("approve", "latest")
    assert not Path("base.json").exists()


@pytest.mark.parametrize("file", ["", "/report.json", "/experiment.json"])
def test_approve_leaves_a_run_that_was_the_baseline_unchanged(night, file):
    folder = Path(night().folder)
    before = {each: each.read_bytes() for each in folder.iterdir()}
    approve(night("two", compare=f"{folder}{file}"))
    assert {each: each.read_bytes() for each in folder.iterdir()} == before


def test_compare_takes_a_run_however_it_is_named(night, command):
    green = night(compare=None)
    for name in "latest", green.run_id, green.run_id[-5:], green.folder, f"{green.folder}/":
        red = night("two", compare=name)
        assert (red.baseline, red.scorers["matches"].broke) == (f"run {green.run_id}", ["two"])
    assert command("diff", "latest") == command("diff", green.run_id, red.run_id)


def test_a_resume_keeps_the_run_that_was_the_latest(night):
    green, red = night(compare=None), night("two", compare="latest")
    resumed = night("two", compare="latest", resume=red.run_id)
    assert (resumed.baseline, resumed.exit_code) == (f"run {green.run_id}", 1)


def test_compare_refuses_a_run_that_is_unclear_missing_or_not_whole(night, runner, evaluate):
    other, part = night(name="other"), night(limit=1)
    broken = evaluate(CASES, name="shop", subject=str, scorers={"matches": lambda _: 1 / 0})
    no_verdict = runner(broken, results_dir="evals/results")
    for name, why in {
        "shop": "fits several runs",
        "fffff0": "There is no run 'fffff0'",
        other.run_id: "is of 'other'",
        part.run_id: "was filtered",
        no_verdict.folder: "gave no verdict",
    }.items():
        with pytest.raises(ConfigError, match=why):
            night(compare=name)


def test_approve_into_keeps_watching_a_case_that_was_not_scored(night, command, runner, evaluate):
    night(compare=None, save="base.json")
    scorers = {"matches": lambda attempt: Score.skip("busy") if attempt.input == "two" else True}
    runner(evaluate(CASES, name="shop", subject=str, scorers=scorers, results_dir="evals/results"))
    command("approve", "latest", "--into", "base.json")
    assert night("two", compare="base.json").scorers["matches"].broke == ["two"]


def test_approve_into_takes_a_run_that_only_a_folder_has(night, command, runner):
    red = night("two", compare=None)
    runner.history.stored.clear()
    assert "There is no run" in command("approve", red.run_id, code=2)
    command("approve", red.run_id, "--into", "base.json")
    assert not json.loads(Path("base.json").read_text())["cases"]["two"]["matches"]["pass"]


@pytest.mark.parametrize(
    ("words", "why"),
    [
        (["shop"], "fits several runs"),
        (["latest"], "Say which with --name"),
        ([""], "Name a run"),
        (["latest", "--name", "part"], "was filtered"),
        (["latest", "--name", "shop", "--into", "notes.json"], "notes.json"),
        (["latest", "--name", "shop", "--reason", "x" * 2_001], "at most 2,000"),
    ],
    ids=range(6),
)
def test_approve_refuses_rather_than_guess_and_changes_nothing(night, command, runner, words, why):
    night("one"), night("two"), night("one", name="part", limit=1)
    Path("notes.json").write_text("[]")
    before = list(runner.history.stored)
    assert why in command("approve", *words, code=2)
    assert (runner.history.stored, Path("notes.json").read_text()) == (before, "[]")


@pytest.mark.parametrize("branch", ["main", "master"])
def test_the_main_branch_is_the_main_line(night, command, branch):
    green = night(branch=branch, compare=None)
    red = night("two", branch=branch, compare=None)
    assert (red.branch, red.baseline) == (None, f"last green run {green.run_id}")
    assert night("two", compare=None, resume=red.run_id).baseline == red.baseline
    side = night("one", branch="side")
    assert side.scorers["matches"].broke == ["one"]
    assert night("two", branch=branch, compare=None, resume=True).resumed_from != side.run_id
    assert command("history", "shop", "--branch", branch) == command("history", "shop")


def test_history_takes_a_limit_and_a_branch_and_refuses_an_unknown_name(night, command):
    _, second, side = night(), night(), night("one", branch="side")

    def ids(*flags):
        runs = json.loads(command("history", "shop", "--json", *flags))["runs"]
        return [each["run_id"] for each in runs]

    assert (ids("--limit", "1"), ids("--branch", "side")) == ([second.run_id], [side.run_id])
    assert "no run of 'shpo'" in command("history", "shpo", code=2)
    assert "1 or more" in command("history", "shop", "--limit", "0", code=2)
