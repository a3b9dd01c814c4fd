import json

import pytest

from evalflow import ConfigError, load_cases
from evalflow.studies.generate.review import CaseReview

MINE = '{ "input":"mine\u2028",  "expected_output": 1.50 }'
ROWS = [{"input": f"q{n}", "expected_output": "a", "tags": ["generated"], "x": n} for n in (1, 2)]
CONTENT = "\r\n".join([f"\ufeff{MINE}", "", *map(json.dumps, ROWS), ""]).encode()


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "cases.jsonl").write_bytes(CONTENT)
    path.chmod(0o600)
    return path


def test_keep_edit_drop_and_undo(file):
    review = CaseReview(file)
    one, two = (case.id for case in review.cases)
    review.keep(one)
    review.keep(two, input=" né? ", expected_output="a")
    assert [case.status for case in CaseReview(file).cases] == ["kept", "edited"]
    review.drop(one)
    assert [case.status for case in review.cases] == ["dropped", "edited"]
    _, edited = load_cases(file)
    assert (edited.input, edited.metadata) == ("né?", {"x": 2})
    assert edited.tags == ["generated", "reviewed", "edited"]
    assert file.read_bytes().startswith(f"\ufeff{MINE}\r\n\r\n".encode())
    review.undo(one)
    review.undo(two)
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (CONTENT, 0o600)


@pytest.mark.parametrize(
    ("id", "change", "said"),
    [
        (2, {"input": " "}, "needs a question"),
        (2, {"input": "q2"}, "same question"),
        (0, {"input": "mine now"}, "no generated case"),
    ],
)
def test_a_bad_edit_changes_nothing(file, id, change, said):
    review = CaseReview(file)
    with pytest.raises(ConfigError, match=said):
        review.keep(id, **change)
    assert (file.read_bytes(), review.cases[0].status) == (CONTENT, "new")


def test_someone_elses_change_is_not_overwritten(file):
    review = CaseReview(file)
    review.keep(2)
    file.write_text(MINE)
    for change in (lambda: review.drop(3), lambda: review.undo(2)):
        with pytest.raises(ConfigError, match="changed by something else"):
            change()
    assert file.read_text() == MINE
    with pytest.raises(ConfigError, match="has the tag 'generated'"):
        CaseReview(file)
