import json
from contextlib import contextmanager

import pytest
from pydantic import BaseModel

from evalflow import (
    ConfigError,
    FunctionJudge,
    OverlapJudge,
    Reply,
    ask,
    avoids,
    calls,
    conversation,
    faithfulness,
    final_state,
)
from evalflow.store.location import Location
from evalflow.store.runs import Results
from evalflow.studies.calibrate.scoring import run_calibration
from tests.support.judging import Oracle
from tests.support.labelling import is_good, label_all, labelling, lenient, rows


@pytest.fixture
def calibrate(runner, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(evaluation, labels=None, **options):
        return run_calibration(evaluation, options, None, runner.execute, labels=labels)

    return run


@pytest.fixture
def labelled(evaluate, runner, calibrate):
    """An evaluation with a subject, all of whose outputs are in labels.jsonl."""
    answers = {row["input"]: row["output"] for row in rows(32)}
    cases = [{"name": row["name"], "input": row["input"]} for row in rows(32)]
    scorers = {"polite": "Polite?"}
    evaluation = evaluate(cases, subject=lambda ask: answers[ask], scorers=scorers, judge=lenient())
    label_all(labelling(runner(evaluation), "labels.jsonl", size=32))
    answers.clear()  # from now on, a call of the subject is an error
    return evaluation


def test_it_judges_the_labelled_outputs_and_shows_each_disagreement(labelled, calibrate):
    result = calibrate(labelled)
    found = result.scorers["polite"]
    assert (found.labelled, found.errors, found.current.false_passes) == (32, 0, 8)
    assert {row.output for row in found.disagreements} == {"Thanks, you fool."}
    assert result.markdown().count("output: `Thanks, you fool.`") == 8
    assert result.markdown().count("THE JUDGE'S REASON") == 8
    assert "Since labelling: no change" in result.markdown()


def test_it_says_whether_guidance_helped(labelled, calibrate):
    labelled.scorers = {"polite": ask("Polite?", guidance="An insult fails.")}
    result = calibrate(labelled)
    change = result.scorers["polite"].since_labelling
    assert (change.agreed, change.better, change.worse) == (24, 8, 0)
    assert change.p_value == pytest.approx(2 / 2**8)
    assert "Since labelling: better" in result.markdown()


def test_a_judge_is_not_measured_on_its_own_examples(labelled, calibrate):
    labelled.scorers = {"polite": ask("Polite?", examples="labels.jsonl")}
    found = calibrate(labelled).scorers["polite"]
    assert (found.examples, found.current.agree + found.current.disagree) == (8, 24)


def test_a_code_scorer_is_measured_too(labelled, calibrate):
    labelled.scorers = {"polite": lambda attempt: "fool" not in attempt.output}
    result = calibrate(labelled)
    found = result.scorers["polite"]
    assert (found.judge, found.override, found.current.disagree) == (None, None, 8)
    assert found.disagreements[0].output == "No."
    assert "| now | 24 | 0 | 8 | 8 |" in result.markdown()


def test_labels_that_no_longer_apply_are_named(labelled, calibrate):
    labelled.data = [labelled.data[1] | {"input": "new"}, *labelled.data[2:]]
    result = calibrate(labelled)
    assert result.scorers["polite"].labelled == 30
    assert sorted(result.warnings) == [
        'Left out 1 label, such as one for "c0": there is no such case now.',
        'Left out 1 label, such as one for "c1": the case\'s input has changed.',
    ]
    labelled.scorers = {"renamed": "Polite?"}
    with pytest.raises(ConfigError, match=r"no labels .* no such scorer"):
        calibrate(labelled)


def test_a_cases_own_label_for_no_scorer_is_named(evaluate, calibrate):
    cases = [
        {"input": "a", "output": "yes", "labels": {"right": True}},
        {"input": "b", "output": "yes", "labels": {"RIGHT": False}},
    ]
    result = calibrate(evaluate(cases, subject=None, scorers={"right": avoids("no")}))
    [warning] = result.warnings
    assert warning.startswith('Left out 1 label for "RIGHT": there is no such scorer.')
    assert result.scorers["right"].labelled == 1


@pytest.mark.parametrize("part", ["expected_output", "expected_steps", "relevant_refs"])
def test_a_label_is_left_out_if_its_case_expects_something_else(labelled, calibrate, part):
    labelled.data = [labelled.data[0] | {part: ["new"]}, *labelled.data[1:]]
    result = calibrate(labelled)
    assert result.scorers["polite"].labelled == 31
    assert result.warnings[0].endswith(f"the case's {part} has changed.")


def test_another_wording_can_be_tried_on_the_same_labels(labelled, calibrate):
    labelled.scorers = {"polite": "Polite, with no insult?"}
    result = calibrate(labelled)
    assert result.scorers["polite"].since_labelling.better == 8
    assert "labelled under another question" in result.warnings[0]


class Answer(BaseModel):
    text: str


def test_scorers_get_back_the_outputs_type_steps_and_context(evaluate, runner, calibrate):
    def subject(input):
        return Reply(Answer(text="It is open."), steps=["look"], context=["Text: It is open."])

    scorers = {
        "typed": lambda attempt: attempt.output.text == "It is open." and attempt.case.name == "a",
        "steps": calls(["look"]),
        "grounded": faithfulness(judge=OverlapJudge()),
    }
    evaluation = evaluate([{"input": "a"}], subject=subject, scorers=scorers)
    report = runner(evaluation)
    for scorer in scorers:
        label_all(labelling(report, "labels.jsonl", scorer=scorer), lambda _: True)
    found = calibrate(evaluation).scorers
    assert {name: (of.labelled, of.current.agree) for name, of in found.items()} == dict.fromkeys(
        scorers, (1, 1)
    )


def test_a_labelled_conversation_is_scored_again_whole_with_its_state(evaluate, runner, calibrate):
    opened = []

    @contextmanager
    def shop(case):
        opened.append(case.name)
        yield {"refunded": True}

    evaluation = evaluate(
        [{"input": ["fool", "bye"], "expected_state": {"refunded": True}}],
        subject=conversation(lambda env: lambda message: message),
        environment=shop,
        state=dict,
        scorers={"clean": avoids(["fool"]), "outcome": final_state()},
    )
    report = runner(evaluation)
    for scorer, label in ("clean", False), ("outcome", True):
        labelling(report, "labels.jsonl", scorer=scorer).give(0, label)
    assert [of.current.agree for of in calibrate(evaluation).scorers.values()] == [1, 1]
    assert len(opened) == 1


def test_the_cases_own_labels_count_beside_the_files_but_not_twice(evaluate, calibrate, tmp_path):
    data = [row | {"labels": {"polite": is_good(row["output"])}} for row in rows(4)]
    by_hand = [("c0", "Thanks, done.", False), ("c1", "Thanks!", True)]
    lines = [{"case": c, "scorer": "polite", "output": o, "label": good} for c, o, good in by_hand]
    (tmp_path / "mine.jsonl").write_text("\n".join(map(json.dumps, lines)))
    evaluation = evaluate(data, scorers={"polite": "Polite?"}, judge=lenient())
    found = calibrate(evaluation, "mine.jsonl").scorers["polite"]
    assert (found.labelled, found.disagreeing) == (5, ["c0", "c3"])


def test_a_case_file_named_labels_jsonl_still_calibrates(evaluate, calibrate, tmp_path):
    data = [row | {"labels": {"polite": True}} for row in rows(4)]
    (tmp_path / "labels.jsonl").write_text("\n".join(map(json.dumps, data)))
    evaluation = evaluate("labels.jsonl", scorers={"polite": "Polite?"}, judge=lenient())
    assert calibrate(evaluation).scorers["polite"].labelled == 4


def test_guidance_for_a_later_judge_does_not_stop_the_first_being_calibrated(evaluate, calibrate):
    data = [{"input": "a", "output": "It is open.", "context": ["It is open."], "labels": {"f": 1}}]
    judge = OverlapJudge(escalate=FunctionJudge(Oracle()))
    evaluation = evaluate(data, scorers={"f": faithfulness(guidance="Be strict.")}, judge=judge)
    assert calibrate(evaluation).scorers["f"].current.agree == 1


def test_mistakes_are_named(evaluate, calibrate):
    with pytest.raises(ConfigError, match="--judge none"):
        calibrate(evaluate(), judge="none")
    with pytest.raises(ConfigError, match=r"no labels file typo\.jsonl"):
        calibrate(evaluate(), "typo.jsonl")


def test_a_calibration_is_never_the_latest_run(labelled, calibrate, runner, tmp_path):
    [run] = runner.history.runs
    calibrate(labelled)
    assert runner.history.runs == [run]
    assert Results(Location.of(tmp_path / "results")).find("latest").manifest.name == run.name
    resumed = runner.plan(labelled, resume=True, same_subject=True).resume
    assert resumed.manifest.run_id == run.run.run_id


def test_labels_in_a_case_file_are_compared_with_their_first_calibration(evaluate, calibrate):
    def since(cases, **scorer):
        polite = ask("Polite?", **scorer)
        evaluation = evaluate(cases, scorers={"polite": polite}, judge=lenient())
        return calibrate(evaluation).scorers["polite"].since_labelling

    cases = [row | {"labels": {"polite": is_good(row["output"])}} for row in rows(32)]
    assert since(cases) is None
    for _ in range(2):
        change = since(cases, guidance="An insult is never polite.")
        assert (change.outputs, change.agreed, change.better, change.worse) == (32, 24, 8, 0)
    cases[0]["output"] = "Thanks again."
    assert since(cases).outputs == 31
