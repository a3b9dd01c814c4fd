"""Reads a folder of Markdown, text, HTML and PDF files as passages."""

import re
from collections.abc import Iterator
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from sentencex import get_sentence_boundaries

from evalflow.core.errors import ConfigError, describe
from evalflow.core.values import encodable

LARGEST_FILE = 50 * 2**20
MOST_CHARACTERS = 20_000_000
LONGEST_PASSAGE = 1200

_SHORTEST_SECTION = 300
"""A heading starts a new passage once the one before has this many characters."""
_SUFFIXES = (".md", ".markdown", ".mdx", ".txt", ".rst", ".html", ".htm", ".pdf")
_FRONT_MATTER = re.compile(r"\A---\n(?=\w+:).{0,5000}?\n---\n", re.S)
_NOT_CONTENT = "head, script, style, template, nav, body > header, body > footer, img, svg"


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


def load_passages(docs: str | PathLike[str]) -> list[Passage]:
    """Read documents, and split them at headings, paragraphs and sentences.

    Args:
        docs: A folder, or one file. Markdown, text, HTML and PDF files are read, at any depth.
            Other files, hidden ones and `node_modules` are left out.

    Raises:
        ConfigError: There is no text, or a file is a scan, is damaged or is over the size limit.

    Example:
        `texts = [passage.text for passage in load_passages("docs")]`
    """
    texts, size = {}, 0
    for name, file in _find(Path(docs).expanduser()).items():
        try:
            texts[name] = _read(file)
        except ConfigError as error:
            raise ConfigError(f"{file}: {error}") from None
        except Exception as error:  # a parser may raise anything on a damaged file
            raise ConfigError(f"{file}: it cannot be read: {describe(error)}") from None
        if (size := size + len(texts[name])) > MOST_CHARACTERS:
            limit = f"the limit of {MOST_CHARACTERS:,} characters"
            raise ConfigError(f"The text in {docs} is over {limit}. Take one part at a time.")
    passages = [
        Passage(name, part) for name, text in texts.items() for part in _split(text) if part
    ]
    if not passages:
        raise ConfigError(f"{docs} has no text in a file that ends in {', '.join(_SUFFIXES)}.")
    return passages


def sentences(text: str) -> list[str]:
    """The sentences of a text in any script. Joined, they give the text."""
    ends = [each["end_index"] for each in get_sentence_boundaries("en", text)]
    return [text[start:end] for start, end in pairwise([0, *ends[:-1], len(text)])]


def _find(docs: Path) -> dict[str, Path]:
    if not docs.exists():
        raise ConfigError(f"There is no folder or file {docs}.")
    root, files = (docs, sorted(docs.rglob("*"))) if docs.is_dir() else (docs.parent, [docs])
    found = {}
    for file in files:
        parts = file.relative_to(root).parts
        left_out = any(part.startswith(".") or part == "node_modules" for part in parts)
        if file.suffix.lower() in _SUFFIXES and file.is_file() and not left_out:
            found[encodable("/".join(parts))] = file
    return found


def _read(file: Path) -> str:
    if file.stat().st_size > LARGEST_FILE:
        raise ConfigError(f"it is over the limit of {LARGEST_FILE >> 20} MB. Split it.")
    read = {".pdf": _pdf, ".html": _html, ".htm": _html}.get(file.suffix.lower(), _text)
    return _FRONT_MATTER.sub("", "\n".join(encodable(read(file)).splitlines()) + "\n")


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
        raise ConfigError(
            f"it seems to be a scan: there is no text on {empty} of {len(pages)} pages. Add the "
            "text with an OCR program, such as ocrmypdf, or move the file out of the folder."
        )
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
