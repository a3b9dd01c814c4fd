import asyncio
import json

import pytest

from benchmarks import escalation, judges
from evalflow import Case, FunctionJudge, OverlapJudge, load_cases
from evalflow.judges.claims import claims_in


def write(path, rows):
    path.write_text("".join(json.dumps({"input": f"q{n}"} | r) + "\n" for n, r in enumerate(rows)))
    return path


def answer(output, label, **more):
    return {"output": output, "expected_output": "Paris", "labels": {"correct": label}} | more


def claim(output, label):
    return {"output": output, "context": ["Cats chase mice."], "labels": {"faithful": label}}


@pytest.mark.slow
def test_the_table_has_each_set_and_reads_unsure_and_skipped_as_no(tmp_path, capsys):
    cities = [("Paris", True), ("The capital", True), ("Rome", False), ("Oslo", False)]
    write(tmp_path / "cities.jsonl", [answer(*row) for row in cities])
    pets = [("Cats chase mice.", True), ("Cats chase dogs.", False), ("Hello!", False)]
    write(tmp_path / "pets.jsonl", [claim(*row) for row in pets])
    write(tmp_path / "other.jsonl", [{"output": "a", "labels": {"solved": True}}])
    judges.main([str(tmp_path), "--judge", "overlap"])
    assert capsys.readouterr().out.splitlines()[2:] == [
        "| cities | correct | 4 | 0 | 0 | 0.750 | 0.500 |",
        "| pets | faithful | 3 | 1 | 1 | 1.000 | 1.000 |",
        "| mean | | | | | 0.875 | 0.750 |",
    ]


def test_the_halves_share_no_group_and_leave_out_no_row(tmp_path):
    rows = [answer("Paris", n % 2 == 0, group=n // 2) for n in range(40)]
    write(tmp_path / "a.jsonl", rows)
    tuning, held_out = (next(judges.labelled_sets(tmp_path, half))[2] for half in judges.HALVES)
    assert len(tuning) + len(held_out) == 40
    assert not {c.metadata["group"] for c in tuning} & {c.metadata["group"] for c in held_out}


def test_decorating_cites_every_sentence_and_changes_no_claim():
    for name in "abcdefgh":
        case = Case(name=name, input="?", output="Cats purr. Dogs bark.\n- Owls hoot")
        output = judges.decorated(case).output
        assert sum(map(output.count, judges.CITATIONS)) == 3
        assert sum(map(output.count, judges.OPENINGS + judges.CLOSINGS)) == 1
        assert claims_in(output) == claims_in(case.output)


@pytest.mark.slow
def test_a_judge_that_errs_gets_no_figure(tmp_path):
    cases = load_cases(write(tmp_path / "a.jsonl", [answer("Paris", True), answer("Rome", False)]))
    judge = FunctionJudge(lambda state, questions: {})
    with pytest.raises(SystemExit, match="not every row was judged"):
        judges.measure("a", "correct", cases, judge, str(tmp_path / "results"))


@pytest.mark.parametrize(
    ("rows", "message"),
    [([], "No .jsonl file"), ([answer("Paris", True)], "rows with it false")],
)
def test_a_folder_that_cannot_be_measured_is_refused(tmp_path, capsys, rows, message):
    if rows:
        write(tmp_path / "a.jsonl", rows)
    with pytest.raises(SystemExit, match="2"):
        judges.main([str(tmp_path)])
    assert message in capsys.readouterr().err


def escalate(tmp_path, kinds, groups):
    """Every group has one row of each (output, label, recorded verdict)."""
    rows = [
        answer(output, label, gpt4_verdict=verdict, group=str(group))
        for group in range(groups)
        for output, label, verdict in kinds
    ]
    path = write(tmp_path / "rows.jsonl", rows)
    return asyncio.run(escalation.measure(path, OverlapJudge(), [0.2], splits=2))[0.2]


KINDS = [
    ("Paris", True, False),
    ("Paris.", True, True),
    ("Lutetia", True, True),
    ("Rome", False, False),
]


def test_only_the_side_that_calibration_cannot_trust_is_escalated(tmp_path):
    assert escalate(tmp_path, KINDS, groups=40) == escalation.Split(1.0, 0.75, 0.5)


def test_with_too_few_labels_everything_is_escalated(tmp_path):
    assert escalate(tmp_path, KINDS, groups=4) == escalation.Split(0.75, 0.75, 1.0)
