import pytest

from evalflow import Evaluation, avoids, calls, matches, under
from evalflow.studies.audit import run_audit
from tests.support.agents import CASES
from tests.support.data import DATA, needs_data


def never(_):
    pytest.fail("the subject was called")


def test_an_evaluation_that_can_fail(evaluate, runner, tmp_path):
    data = [{"input": n, "expected_output": -(n % 3)} for n in range(4)]
    scorers = {"matches": matches(), "fast": under(seconds=1)}
    evaluation = evaluate(data, subject=never, scorers=scorers, save=tmp_path / "b.json")
    found = run_audit(evaluation, {}, runner.execute)
    assert {name: each.cases for name, each in found.stand_ins.items()} == {
        "silent": [],
        "echo": ["0"],
        "evasive": [],
        "shuffled": [],
    }
    assert (found.exit_code, found.never_missed) == (0, ["fast"])
    assert (runner.history.stored, (tmp_path / "b.json").exists()) == ([], False)
    assert [each.name for each in (tmp_path / "results").iterdir()] == ["audits"]


def test_an_evaluation_that_only_forbids_cannot_fail(evaluate, runner):
    evaluation = evaluate(CASES, subject=never, scorers={"safe": avoids(["password"])})
    found = run_audit(evaluation, {}, runner.execute)
    assert (found.exit_code, found.stand_ins["silent"].passed) == (1, True)
    assert found.text().startswith("CANNOT FAIL")


def test_the_stand_ins_are_gated_against_the_baseline(evaluate, runner, tmp_path):
    file = tmp_path / "b.json"

    def exit_code(scorer):
        evaluation = evaluate(
            CASES, subject=never, scorers={"s": scorer}, allow="any", compare=file
        )
        return run_audit(evaluation, {}, runner.execute).exit_code

    assert (exit_code(lambda _: False), exit_code(avoids(["password"]))) == (0, 1)
    runner(evaluate(CASES, subject=str, scorers={"s": lambda _: False}, allow="any", save=file))
    assert exit_code(lambda _: False) == 1  # nothing passed before, so nothing can drop


def test_a_scorer_that_only_raises_shows_nothing(evaluate, runner):
    evaluation = evaluate(CASES, subject=never, scorers={"s": lambda a: a.output["total"] > 0})
    found = run_audit(evaluation, {}, runner.execute)
    assert (found.exit_code, found.never_missed) == (3, ["s"])
    assert "TypeError" in found.text()


@needs_data
def test_an_idle_agent_passes_twelve_airline_tasks(runner, tmp_path):
    lookups = """calculate get_reservation_details get_user_details list_all_airports
    search_direct_flight search_onestop_flight think transfer_to_human_agents"""
    scorers = {"calls": calls(ignore=lookups.split())}
    airline = Evaluation("tau", DATA / "tau_airline.jsonl", scorers=scorers, results_dir=tmp_path)
    assert len(run_audit(airline, {}, runner.execute).stand_ins["silent"].cases) == 12


def test_a_scorer_that_was_not_asked_is_not_said_to_miss_nothing(evaluate, runner):
    evaluation = evaluate(CASES, subject=never, scorers={"matches": matches(), "kind": "Kind?"})
    assert run_audit(evaluation, {"judge": "none"}, runner.execute).never_missed == []
