from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import Enum
from uuid import uuid4

import pytest
from pydantic import BaseModel

from evalflow import Case, ConfigError, Report, Score, Step
from evalflow.core.attempt import AttemptResult
from evalflow.core.encoder import LONGEST_TEXT, Encoder, restore
from evalflow.core.names import new_run_id
from evalflow.core.secrets import Redactor
from evalflow.store.journal import AttemptEntry, Ledger, ScoreEntry, open_journal, read_journal
from evalflow.store.location import Location
from evalflow.store.runs import Manifest, Results

CASE = Case(input="x")
NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


@pytest.fixture(params=["folder", "url"])
def place(request, tmp_path):
    return Location.of(tmp_path / "a [b]" if request.param == "folder" else f"memory://{uuid4()}")


def called(id, at=0.0, key="k"):
    return AttemptEntry(case="x", key=key, id=id, at=at, result=AttemptResult(output="\u2028\n"))


def scored(attempt, status):
    return ScoreEntry(attempt=attempt, scorer="s", key="v1", score=Score(status=status))


def write(place, *entries):
    journal = open_journal(place)
    for entry in entries:
        journal.append(entry)
    journal.close()


def test_a_journal_is_read_back_across_writers(place):
    write(place, called("1"))
    write(place, scored("1", "pass"))
    assert sorted(read_journal(place), key=lambda e: e.kind) == [called("1"), scored("1", "pass")]


def test_a_torn_line_costs_only_itself(tmp_path):
    place, file = Location.of(tmp_path), tmp_path / "journal.jsonl"
    write(place, called("1"), called("2"))
    file.write_bytes(file.read_bytes()[:-20])
    write(place, called("3"))
    assert [entry.id for entry in read_journal(place)] == ["1", "3"]


def test_a_newer_journal_is_refused_not_ignored(tmp_path):
    line = called("1").model_dump_json().replace('"format":1', '"format":2')
    (tmp_path / "journal.jsonl").write_text(line)
    with pytest.raises(ConfigError, match="newer evalflow"):
        list(read_journal(Location.of(tmp_path)))


@pytest.mark.parametrize("order", [1, -1])
def test_the_ledger_does_not_depend_on_order(order):
    entries = [called("1"), scored("1", "pass"), called("2", 1), scored("2", "error")]
    ledger = Ledger([*entries, scored("2", "fail")][::order])
    latest = ledger.attempt("k")
    assert (latest.id, ledger.score(latest, "s", "v1").status) == ("2", "fail")
    assert ledger.score(latest, "s", "v2") is None


def test_finding_runs(place):
    results = Results(place)
    times = [NOON, NOON + timedelta(microseconds=17), NOON + timedelta(days=1)]
    first, second, other = (
        results.folder(
            Manifest(
                name=name,
                run_id=new_run_id(name, time),
                started=time,
                flow_run_id="f",
                subject=None,
                terms=dict.fromkeys(["cases", "scorers", "limits", "baseline", "branch"], "a"),
            )
        ).write()
        for name, time in zip(["A b", "A b", "a-b"], times, strict=True)
    )
    assert results.find("latest", "a-b") == other
    assert results.find("latest", "A b") == second
    assert results.find(str(first.location)) == results.find(first.manifest.run_id) == first
    assert results.find("00011") == second
    for run, name, message in [
        ("a-b", None, "several runs"),
        ("latest", None, "runs of 'a-b', 'A b'. Say which"),
        ("", None, "Name a run"),
        ("nope", None, "The newest are"),
        ("latest", "c", "no run of 'c'"),
        (other.manifest.run_id, "A b", "not of 'A b'"),
    ]:
        with pytest.raises(ConfigError, match=message):
            results.find(run, name)
    with pytest.raises(ConfigError, match="--resume"):
        first.report(Report)


def test_a_failed_write_leaves_the_old_file_alone(tmp_path):
    file = Location.of(tmp_path / "baseline.json")
    file.write("old")
    with pytest.raises(UnicodeError):
        file.write("\ud800")
    assert (file.read(), Location.of(tmp_path).names()) == (b"old", ["baseline.json"])


class Colour(Enum):
    RED = "red"


class Order(BaseModel):
    colour: Colour
    placed: datetime


@dataclass
class Point:
    x: int


def save(output, secrets=(), **fields):
    result = Encoder(Redactor(secrets)).attempt(AttemptResult(output=output, **fields))
    return AttemptResult.model_validate_json(result.model_dump_json())


@pytest.mark.parametrize(
    "output",
    [None, {"a": [1, 2.5]}, Colour.RED, Order(colour="red", placed=NOON), Point(1), NOON, {1, 2}],
)
def test_outputs_that_come_back_as_they_were(output):
    attempt, exact = restore(save(output), CASE)
    assert (exact, attempt.output, type(attempt.output)) == (True, output, type(output))


@pytest.mark.parametrize("output", [{"a": Colour.RED}, {1: 2}, [(1, 2)], object(), "hunter2-key"])
def test_outputs_that_do_not_are_marked(output):
    assert not restore(save(output, ["hunter2-key"]), CASE)[1]


def test_a_cut_never_leaves_half_a_secret():
    step = Step(name="t", args={"key": "hunter2-key"})
    result = save("x" * (LONGEST_TEXT - 7) + "hunter2-key", ["hunter2-key"], steps=[step])
    assert "hunter2" not in result.model_dump_json()
    assert result.output.endswith("[cut: 200,004 characters in all]")
