from io import BytesIO

import pytest
from pypdf import PdfWriter

from evalflow import ConfigError, Passage, load_passages
from evalflow.datasets import documents
from tests.support.documents import pdf

FACT = "Refunds take five working days."
PAGE = f"""<html><head><meta charset="windows-1252"><title>Help</title><body>
<nav>Home</nav><script>track()</script><h1>Café</h1><p><a href="/r">{FACT}</a></p></body></html>"""


def locked(password):
    writer, file = PdfWriter(clone_from=BytesIO(pdf(FACT))), BytesIO()
    writer.encrypt(password, "the owner's")
    writer.write(file)
    return file.getvalue()


def test_each_format_gives_its_text_alone(tmp_path):
    files = {
        "a.md": f"\ufeff---\r\ntitle: Help\r\n---\r\n# Café\r\n\r\n{FACT}\r\n".encode(),
        "b/c.TXT": FACT.encode(),
        "d.html": PAGE.encode("cp1252"),
        "e.pdf": pdf(FACT, ""),
        "f.pdf": locked(""),
        "g.md": f"+++\ntitle = 'Help'\n+++\n{FACT}".encode(),
        **dict.fromkeys(["empty.md", "notes.docx", "results/run.json"], b""),
        "results/report.html": FACT.encode(),
        **dict.fromkeys([".git/x.md", "node_modules/x.md", "logo.png"], b"left out"),
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    titled = f"# Café\n\n{FACT}"
    assert dict(load_passages(tmp_path)) == {
        "a.md": titled,
        "d.html": titled,
        **dict.fromkeys(["b/c.TXT", "e.pdf", "f.pdf", "g.md"], FACT),
    }
    assert "from empty.md, notes.docx, results. " in documents.read_documents(tmp_path)[1]
    assert load_passages(tmp_path / "e.pdf") == [Passage("e.pdf", FACT)]


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("scan.pdf", pdf("", "2", FACT), "seems to be a scan: scan.pdf .* 2 of 3 pages.*OCR"),
        ("locked.pdf", locked("secret"), "locked.pdf: it needs a password"),
        ("cut.pdf", pdf(FACT)[:200], "cut.pdf: it cannot be read"),
        ("old.txt", "café".encode("cp1252"), "old.txt: it is not UTF-8"),
        ("wide.txt", FACT.encode("utf-16-le"), "wide.txt: it is not UTF-8"),
        ("notes.docx", b"PK", "No text was read from notes.docx.* ends in .md"),
    ],
    ids=lambda value: value if isinstance(value, str) and " " not in value else "",
)
def test_a_file_that_cannot_be_read_is_named(tmp_path, name, content, said):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ConfigError, match=said):
        load_passages(tmp_path)


def test_a_scan_among_other_documents_is_named_and_left_out(tmp_path):
    (tmp_path / "scan.pdf").write_bytes(pdf(""))
    (tmp_path / "z.md").write_text(FACT)
    with pytest.warns(match="a scan: scan.pdf.*OCR"):
        assert load_passages(tmp_path) == [Passage("z.md", FACT)]


def test_the_limits(tmp_path, monkeypatch):
    with pytest.raises(ConfigError, match="no folder or file"):
        load_passages(tmp_path / "nowhere")
    with (tmp_path / "huge.md").open("wb") as file:
        file.truncate(documents.LARGEST_FILE + 1)
    with pytest.raises(ConfigError, match="over the limit of 50 MB"):
        load_passages(tmp_path)
    (tmp_path / "huge.md").write_text(FACT)
    monkeypatch.setattr(documents, "MOST_CHARACTERS", 10)
    with pytest.raises(ConfigError, match="over the limit of 10 characters"):
        load_passages(tmp_path)


@pytest.mark.parametrize(
    "sentence", [f"{FACT} ", "退款需要五个工作日。", "धनवापसी में पाँच दिन लगते हैं। "]
)
def test_a_long_paragraph_is_split_between_sentences(tmp_path, sentence):
    (tmp_path / "a.txt").write_text(sentence * 300)
    texts = [passage.text for passage in load_passages(tmp_path)]
    assert max(map(len, texts)) <= documents.LONGEST_PASSAGE
    assert sum(text.count(sentence.strip()) for text in texts) == 300


def test_a_heading_starts_a_passage_but_a_comment_in_code_does_not(tmp_path):
    first = f"# One\n\n{FACT * 12}\n\n```sh\n# a comment\n\nls\n```"
    (tmp_path / "a.md").write_text(f"{first}\n\n## Two\n\n{FACT}\n\n{'x' * 3000}")
    texts = [passage.text for passage in load_passages(tmp_path)]
    assert texts[:2] == [first, f"## Two\n\n{FACT}"]
    assert "".join(texts[2:]) == "x" * 3000
