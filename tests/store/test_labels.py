import json

import pytest

from evalflow import ConfigError
from evalflow.store.labels import Label, LabelFile
from tests.compatibility.running import FIXTURES, losses

FIXTURE = FIXTURES / "0.2.0" / "labelled" / "labels.jsonl"
NEW = Label(case="new", scorer="polite", label=True, output="Hi\u2028there")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "labels.jsonl"


def test_format_1_opens_whole():
    lines = list(map(json.loads, FIXTURE.read_text(encoding="utf-8").splitlines()))
    labels = LabelFile.at(FIXTURE).read("support")
    assert losses(lines, [label.model_dump(mode="json") for label in labels]) == []
    assert LabelFile.at(FIXTURE).read("another evaluation") == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(path, encoding):
    text = FIXTURE.read_text(encoding="utf-8").replace("\n", "\r\n\r\n")
    path.write_bytes(text.encode(encoding))
    assert LabelFile.at(path).read("support") == LabelFile.at(FIXTURE).read("support")


def test_an_edit_leaves_the_other_lines_as_they_were_written(path):
    other = '{"scorer":"polite",  "case":"a","output":1,"label":false,"added_later":[]}'
    path.write_text(other)
    file = LabelFile.at(path)
    file.add(NEW)
    assert [label.output for label in file.read("any")] == [1, NEW.output]
    file.remove(NEW)
    assert path.read_text() == other + "\n"
    assert list(path.parent.iterdir()) == [path]


def test_of_two_labels_for_one_output_the_later_counts(path):
    later = Label(**dict(NEW) | {"label": False, "seconds": 2.0})
    path.write_text(f"{NEW.line()}\n{later.line()}\n", encoding="utf-8")
    assert [label.label for label in LabelFile.at(path).read("any")] == [False]


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ('{"format": 2}', "newer evalflow"),
        ("=======", "merge conflict"),
        ('{"case": "a", "scorer": "b", "output": "c"', "not a label"),
        ('{"case": "a", "scorer": "b", "label": true}', "`output` is missing"),
        ('{"case": "a", "scorer": "b", "output": "c", "label": "no"}', "`label`"),
    ],
)
def test_a_line_that_cannot_be_read_is_an_error(path, line, why):
    path.write_text(f"{NEW.line()}\n{line}\n", encoding="utf-8")
    with pytest.raises(ConfigError, match=f"line 2 of .*{why}"):
        LabelFile.at(path).read("any")
