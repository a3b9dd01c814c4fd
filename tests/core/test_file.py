import copy
import os
import pickle
from dataclasses import dataclass

import pytest
from pydantic import BaseModel

from evalflow.core.errors import ConfigError
from evalflow.core.file import LARGEST_FILE, File, files_in, open_files
from evalflow.core.fingerprint import data_fingerprint
from evalflow.core.values import snapshot, to_jsonable
from tests.support.files import PDF, png


def test_a_file_is_its_content_when_it_was_made(tmp_path):
    path = tmp_path / "chart.txt"
    path.write_bytes(png(1))
    first = File(path)
    path.write_bytes(png(2))
    renamed, edited = File.from_bytes(png(1), "other.png"), File(str(path))
    assert (first.name, first.media_type, first.content) == ("chart.txt", "image/png", png(1))
    assert first == renamed != edited
    assert data_fingerprint([first]) == data_fingerprint([renamed]) != data_fingerprint([edited])


def test_its_json_names_it_and_leaves_out_its_content():
    file = File.from_bytes(PDF, "terms.pdf")
    assert to_jsonable({"a": file}) == {"a": {"$file": "terms.pdf", "sha256": file.sha256}}


@pytest.mark.parametrize(
    "copied", [copy.copy, copy.deepcopy, snapshot, lambda file: pickle.loads(pickle.dumps(file))]
)
def test_a_copy_outlives_the_original(copied):
    twin = copied(File.from_bytes(png(3), "a.png"))
    assert [(file.name, file.content) for file in files_in(twin)] == [("a.png", png(3))]


def test_files_are_found_in_any_structure():
    class Page(BaseModel):
        scan: File

    @dataclass
    class Report:
        pages: tuple

    file = File.from_bytes(png())
    assert files_in({"report": Report((Page(scan=file),))}) == [file]


def test_a_reference_is_opened_from_the_given_folder(tmp_path):
    (tmp_path / "a.pdf").write_bytes(PDF)
    opened = open_files({"docs": [{"$file": "a.pdf"}], "n": 1}, tmp_path)
    assert opened == {"docs": [File.from_bytes(PDF)], "n": 1}
    with pytest.raises(ConfigError, match="is written"):
        open_files({"$file": "a.pdf", "page": 2}, tmp_path)


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.mkdir(), "not a regular file"),
        (os.mkfifo, "not a regular file"),
        (lambda path: path.write_text("hello"), "not a PNG"),
        (lambda path: path.write_bytes(PDF + bytes(LARGEST_FILE)), "over 20 MB"),
    ],
)
def test_what_is_not_an_image_or_a_pdf_is_refused(tmp_path, make, why):
    make(tmp_path / "a.png")
    with pytest.raises(ConfigError, match=why):
        File(tmp_path / "a.png")
