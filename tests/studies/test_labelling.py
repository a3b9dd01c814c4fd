import json
import shutil
from pathlib import Path

import pytest

from evalflow import ConfigError, ask
from evalflow.engine.lookup import find_report
from evalflow.studies.label.correction import corrected_pass_rate
from tests.support.labelling import label_all, labelling, lenient, rows

pytestmark = pytest.mark.slow


@pytest.fixture
def evaluation(evaluate):
    return evaluate(rows(), scorers={"polite": "Polite?", "any": lambda a: True}, judge=lenient())


@pytest.fixture
def report(evaluation, runner):
    return runner(evaluation)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "labels.jsonl"


def names(session):
    return [output.case.name for output in session.sample]


def stored(report):
    return find_report(report.folder, ".")


def test_the_sample_follows_the_run_and_the_seed(evaluation, runner, report, file):
    first = names(labelling(report, file))
    assert len(set(first)) == 10
    assert names(labelling(report, file, size=99))[:10] == first
    assert names(labelling(report, file, seed=1)) != first
    assert names(labelling(runner(evaluation), file)) != first
    assert not file.exists()


def test_every_report_shows_the_corrected_rate_and_keeps_its_verdict(report, file):
    path = Path(report.folder, "report.json")
    before = json.loads(path.read_text())
    session = label_all(labelling(report, file, size=20))
    session.publish()
    after = json.loads(path.read_text())
    rate = after["scorers"]["polite"].pop("corrected")
    assert after == before
    given = {label.case: label.label for label in session.labels}
    expected = corrected_pass_rate(report, "polite", given).model_dump(mode="json")
    assert rate == expected | {"labels": 20, "uncorrected": 0.75}
    shown = stored(report)
    pages = [shown.text(), shown.markdown(), shown.junit(), path.with_suffix(".html").read_text()]
    assert all("Corrected by 20 labels" in " ".join(page.split()) for page in pages)


def test_it_survives_a_resume(evaluation, runner, file):
    del evaluation.scorers["any"]  # a function is scored again, which takes a new run
    label_all(labelling(runner(evaluation), file)).publish()
    assert runner(evaluation, resume=True).scorers["polite"].corrected.labels == 10


def test_undo_takes_a_label_out_of_the_file_and_the_report(report, file):
    session = label_all(labelling(report, file, size=1))
    session.publish()
    session.undo(0)
    session.publish()
    assert (file.read_text(), stored(report).scorers["polite"].corrected) == ("", None)


def test_a_label_cannot_be_changed_by_sending_another(report, file):
    session = labelling(report, file)
    session.give(0, True)
    session.give(0, False)
    assert [json.loads(line)["label"] for line in file.read_text().splitlines()] == [True]


def test_labels_that_were_not_sampled_from_this_run_correct_nothing(
    evaluation, runner, report, file
):
    label_all(labelling(report, file, size=30))
    later = labelling(runner(evaluation), file, size=35)
    assert later.rate is None
    assert 25 <= sum(map(bool, later.labels)) <= 30  # the same outputs need no second label
    assert label_all(later).rate.labels == 35


def test_a_label_does_not_carry_over_to_another_output_or_scorer(evaluation, runner, report, file):
    label_all(labelling(report, file, size=40))
    assert not any(labelling(report, file, scorer="any").labels)
    evaluation.data = [row | {"output": row["output"] + " "} for row in rows()]
    assert not any(labelling(runner(evaluation), file).labels)


EDITS = [
    {"input": "other"},
    {"expected_output": "other"},
    {"context": ["other"]},
    {"steps": ["other"]},
    {"expected_steps": ["other"]},
    {"expected_state": {"other": 1}},
    {"relevant_refs": ["other"]},
]


@pytest.mark.parametrize("edit", EDITS, ids=str)
def test_a_label_lapses_when_anything_on_its_page_changes(evaluation, runner, report, file, edit):
    label_all(labelling(report, file, size=40))
    evaluation.data = [row | edit for row in rows()]
    edited = runner(evaluation)
    assert not any(labelling(edited, file).labels)
    assert label_all(labelling(edited, file), lambda _: False).rate.value < 0.3


def test_a_label_outlasts_guidance_but_not_another_question(evaluation, runner, report, file):
    label_all(labelling(report, file, size=40))
    evaluation.scorers = {"polite": ask("Polite?", guidance="An insult fails.", yes=0.9)}
    assert all(labelling(runner(evaluation), file).labels)
    evaluation.scorers = {"polite": "In German?"}
    assert not any(labelling(runner(evaluation), file).labels)


def test_a_label_with_no_references_gets_them_from_its_run(evaluation, runner, file):
    def run(*refs):
        evaluation.data = [row | {"relevant_refs": refs} for row in rows(4)]
        return runner(evaluation)

    first = run("a")
    label_all(labelling(first, file))
    lines = [json.loads(line) for line in file.read_text().splitlines()]
    released = [{k: v for k, v in x.items() if k not in ("references", "question")} for x in lines]
    file.write_text("\n".join(map(json.dumps, released)))
    assert all(labelling(run("a"), file).labels)
    assert not any([*labelling(run("b"), file).labels, *labelling(run(), file).labels])
    shutil.rmtree(first.folder)
    assert not any(labelling(run("a"), file).labels)


def test_a_secret_in_a_reason_is_not_stored(report, file, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "zqSECRETvalue123")
    labelling(report, file).give(0, False, "It leaks zqSECRETvalue123.")
    assert json.loads(file.read_text())["reason"] == "It leaks [redacted]."


def test_labels_after_a_gap_do_not_count(report, file):
    session = label_all(labelling(report, file))
    session.undo(4)
    assert session.rate.labels == 4


def test_samples_with_two_seeds_count_together(report, file):
    first = label_all(labelling(report, file))
    second = label_all(labelling(report, file, seed=1))
    assert second.rate.labels == len({*names(first), *names(second)})


def test_two_pages_share_a_file_and_a_report(report, file):
    pages = [labelling(report, file, scorer=name) for name in ("polite", "any")]
    for position in range(3):
        for page in pages:
            page.give(position, True)
            page.publish()
    assert [of.corrected.labels for of in stored(report).scorers.values()] == [3, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"scorer": None}, "--scorer"), ({"scorer": "x"}, "no scorer 'x'"), ({"size": 0}, "--sample")],
)
def test_bad_flags_are_refused(report, file, options, message):
    with pytest.raises(ConfigError, match=message):
        labelling(report, file, **options)


def test_a_file_of_something_else_is_never_written(report, file):
    file.write_text('{"input": "a", "output": "b"}\n')
    with pytest.raises(ConfigError, match=r"line 1 of .* not a label"):
        labelling(report, file)
