"""Reads a folder of Markdown, text, HTML and PDF files as passages."""

import os
import re
import warnings
from collections.abc import Iterator, Sequence
from itertools import pairwise
from mimetypes import guess_type
from pathlib import Path
from typing import NamedTuple

from sentencex import get_sentence_boundaries

from evalflow.core.errors import ConfigError, describe
from evalflow.core.values import encodable
from evalflow.datasets.rows import naming_source

LARGEST_FILE = 50 * 2**20
MOST_CHARACTERS = 20_000_000
LONGEST_PASSAGE = 1200

_SHORTEST_SECTION = 300
"""A heading starts a new passage once the one before has this many characters."""
_FEWEST_BYTES = 30
"""A passage with fewer is a heading or a stray line."""
_SUFFIXES = (".md", ".markdown", ".mdx", ".txt", ".rst", ".html", ".htm", ".pdf")
_FORMATS = f"A document has text, and its name ends in {', '.join(_SUFFIXES)}."
_OCR = "Add the text with an OCR program, such as ocrmypdf."
_ASSET = re.compile(r"image/|audio/|video/|font/|.*/(?:css|javascript)")
_NOT_DOCUMENTS = ("pyvenv.cfg", "run.json", "comparison.json", "suite.json")
"""These mark a virtual environment, or evalflow's reports, which hold the questions' answers."""
_FRONT_MATTER = re.compile(r"\A(---|\+\+\+) *\n(?=[\w-]+ ?[:=]).{0,5000}?\n\1 *\n", re.S)
# Not `head`: where a page leaves out its end tag, as HTML allows, the parser puts the body in it.
_NOT_CONTENT = "title, script, style, template, nav, body > header, body > footer, img, svg"


class _Scan(Exception):
    """A PDF of images. Like a file of another format, it is named and left out."""


class Passage(NamedTuple):
    """A part of a document, as `load_passages` returns it.

    Attributes:
        document: The file's path within the folder, with forward slashes.
        text: At most 1,200 characters.

    Example:
        `Passage("billing/refunds.md", "Refunds take five days.")`
    """

    document: str
    text: str


def load_passages(docs: str | os.PathLike[str]) -> list[Passage]:
    """Read documents, and split them at headings, paragraphs and sentences.

    Args:
        docs: A folder, or one file. Markdown, text, HTML and PDF files are read, at any depth.
            Other files, hidden ones, `node_modules`, virtual environments and evalflow's reports
            are left out. So is a scanned PDF, with a warning.

    Raises:
        ConfigError: There is no text, or a file is damaged or is over the size limit.

    Example:
        `texts = [passage.text for passage in load_passages("docs")]`
    """
    passages, note = read_documents(docs)
    if _OCR in note:
        warnings.warn(note, stacklevel=2)
    return passages


def read_documents(docs: str | os.PathLike[str]) -> tuple[list[Passage], str]:
    """The passages, and a sentence that names the files which gave none, if there are any."""
    if not (path := Path(docs).expanduser()).exists():
        raise ConfigError(f"There is no folder or file {docs}.")
    passages: list[Passage] = []
    root, not_read, size = path if path.is_dir() else path.parent, [], 0
    scans = []
    for file in _files(path) if path.is_dir() else [path]:
        name = encodable(file.relative_to(root).as_posix())
        try:
            text = _read(file)
        except _Scan as scan:
            scans.append(f"{name} ({scan})")
            continue
        if (size := size + len(text)) > MOST_CHARACTERS:
            limit = f"the limit of {MOST_CHARACTERS:,} characters"
            raise ConfigError(f"The text in {docs} is over {limit}. Take one part at a time.")
        if text.strip():
            passages += (Passage(name, part) for part in _split(text) if part)
        else:
            not_read.append(name)
    notes = [f"Left out what seems to be a scan: {_first(scans)}. {_OCR}"] if scans else []
    notes += [f"No text was read from {_first(not_read)}. {_FORMATS}"] if not_read else []
    note = " ".join(notes)
    if not passages:
        raise ConfigError(note or f"{docs} has no documents. {_FORMATS}")
    return passages, note


def _first(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + f" and {len(names) - 5:,} more" * (len(names) > 5)


def in_even_order(passages: Sequence[Passage]) -> list[Passage]:
    """Those worth a question, each text once, so ordered that any first few are evenly spread."""
    distinct = {passage.text: passage for passage in reversed(passages)}.values()
    usable = sorted(
        (each for each in reversed(distinct) if len(each.text.encode()) >= _FEWEST_BYTES),
        key=lambda passage: passage.document,
    )
    if not usable:
        raise ConfigError("The documents have too little text to ask about.")
    # Counting with the bits reversed gives 0, 1/2, 1/4, 3/4 and so on.
    bits = len(usable).bit_length()
    places = (int(f"{n:0{bits}b}"[::-1], 2) * len(usable) >> bits for n in range(1 << bits))
    return [usable[place] for place in dict.fromkeys(places)]


def sentences(text: str) -> list[str]:
    """The sentences of a text in any script. Joined, they give the text."""
    ends = [each["end_index"] for each in get_sentence_boundaries("en", text)]
    return [text[start:end] for start, end in pairwise([0, *ends[:-1], len(text)])]


def _files(folder: Path) -> Iterator[Path]:
    """Those that may be documents, in order, and each folder that is not entered."""
    with naming_source(folder, "file"):
        entries = sorted(folder.iterdir())
    for path in entries:
        if path.name.startswith(".") or path.name in ("node_modules", "__pycache__"):
            continue
        if not path.is_dir():
            if not _ASSET.match(guess_type(f"x{path.suffix}")[0] or ""):
                yield path
        elif path.is_symlink() or any(os.path.lexists(path / name) for name in _NOT_DOCUMENTS):
            yield path
        else:
            yield from _files(path)


def _read(file: Path) -> str:
    """Its text. Empty if it is of another format."""
    if file.suffix.lower() not in _SUFFIXES or not file.is_file():
        return ""
    read = {".pdf": _pdf, ".html": _html, ".htm": _html}.get(file.suffix.lower(), _text)
    try:
        if file.stat().st_size > LARGEST_FILE:
            raise ConfigError(f"it is over the limit of {LARGEST_FILE >> 20} MB. Split it.")
        text = encodable(read(file))
    except _Scan:
        raise
    except ConfigError as error:
        raise ConfigError(f"{file}: {error}") from None
    except Exception as error:  # a parser may raise anything on a damaged file
        raise ConfigError(f"{file}: it cannot be read: {describe(error)}") from None
    return _FRONT_MATTER.sub("", "\n".join(text.splitlines()) + "\n")


def _text(file: Path) -> str:
    try:
        if "\0" not in (text := file.read_text("utf-8-sig")):
            return text
    except UnicodeError:
        pass
    raise ConfigError("it is not UTF-8 text. Save it as UTF-8.")


def _html(file: Path) -> str:
    from bs4 import BeautifulSoup  # slow to import
    from markdownify import MarkdownConverter

    page = BeautifulSoup(file.read_bytes(), "html.parser")
    for element in page.select(_NOT_CONTENT):
        element.extract()
    converter = MarkdownConverter(
        strip=["a"], heading_style="atx", escape_asterisks=False, escape_underscores=False
    )
    return converter.convert_soup(page)


def _pdf(file: Path) -> str:
    from pypdf import PdfReader  # slow to import

    reader = PdfReader(file)
    if reader.is_encrypted and not reader.decrypt(""):
        raise ConfigError("it needs a password. Save a copy without one.")
    pages = [page.extract_text().strip() for page in reader.pages]
    # A scanner may stamp a page's number on it, and a real document has some empty pages.
    if (empty := sum(len(page) < 20 for page in pages)) > len(pages) / 2:
        raise _Scan(f"no text on {empty} of {len(pages)} pages")
    return "\n\n".join(pages)


def _split(text: str) -> Iterator[str]:
    passage = ""
    for piece in _pieces(text):
        new_section = piece.startswith("#") and len(passage) >= _SHORTEST_SECTION
        if new_section or len(passage) + len(piece) > LONGEST_PASSAGE:
            yield passage.strip()
            passage = ""
        passage += piece
    yield passage.strip()


def _pieces(text: str) -> Iterator[str]:
    """Whole blocks, such as paragraphs and tables, or the sentences of one that is too long."""
    from markdown_it import MarkdownIt  # slow to import

    tokens = MarkdownIt().disable("inline").parse(text)
    blocks = [token for token in tokens if token.level == 0 and token.map]
    # A heading stays with what follows it.
    starts = [b.map[0] for a, b in pairwise(blocks) if b.map and a.type != "heading_open"]
    lines = text.splitlines(keepends=True)
    for start, end in pairwise([0, *starts, len(lines)]):
        block = "".join(lines[start:end])
        for piece in [block] if len(block) <= LONGEST_PASSAGE else sentences(block):
            yield from (
                piece[at : at + LONGEST_PASSAGE] for at in range(0, len(piece), LONGEST_PASSAGE)
            )
