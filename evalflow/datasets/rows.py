"""What the readers of all formats share: `Row`, the size limits, and how a cell's text is read."""

import ast
import io
import json
import math
import re
import tokenize
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, NamedTuple

from evalflow.core.case import LIST_SEPARATOR
from evalflow.core.errors import ConfigError
from evalflow.core.values import Cell, preview, spelt

MOST_BYTES = 256 * 2**20
MOST_ROWS = 500_000
DEEPEST = 50
TOO_DEEP = f"values are nested more than {DEEPEST} levels deep. Flatten them."

_NAMES = ("tags", "must", "skip", "expected_steps", "steps")
_TEXTS = ("context", "must_mention", "must_not_mention", "relevant_refs", "retrieved_refs")
_TRIMMED = ("name", "category", "expect_refusal", "attempt")
_NUMPY_ARRAY = re.compile(r"array\((\[.*\])(?:,\s*dtype=[^()]*)?\)", re.S)
_NUMPY_ITEM = re.compile(r"""np\.\w+\(('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[\d.]+)\)""")
_STRUCTURE = re.compile(r"""\[[\s\[]*["'“‘{\]]|\{\s*["'“‘}]""")


class Row(NamedTuple):
    line: int
    """Where it starts in its file, or its position among rows given in code; from 1."""
    value: Any


class RowError(Exception):
    """A fault at a line. `naming_source` adds the file's name."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


@contextmanager
def naming_source(source: object, unit: str) -> Iterator[None]:
    """Raise any fault in reading as a `ConfigError` that names the source, and its line or row."""
    try:
        yield
    except RowError as error:
        raise ConfigError(f"{source}, {unit} {error.line}: {error}") from None
    except ConfigError as error:
        raise ConfigError(f"{source}: {error}") from None
    except OSError as error:
        raise ConfigError(f"{source}: it cannot be read: {error.strerror or error}.") from None


class RepeatedKey(ValueError):
    """An object has the same key twice. By default `json` would silently keep the last value."""


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise RepeatedKey(f"the key {key!r} appears twice in one object. Keep one.")
    return mapping


STRICT_JSON = json.JSONDecoder(object_pairs_hook=unique_keys)


def check_unpacked_size(size: int) -> None:
    if size > MOST_BYTES:
        raise ConfigError(f"unpacked, it is over the limit of {MOST_BYTES >> 20} MB.")


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Put around the import of an optional library, to name the command that installs it."""
    try:
        yield
    except ImportError:
        raise ConfigError(f"reading .{extra} needs: pip install 'evalflow[{extra}]'") from None


def rows_key(document: dict[str, Any]) -> str | None:
    """Return "cases" or "items" if the document keeps its cases there, or else `None`."""
    keys = [key for key in ("cases", "items") if isinstance(document.get(key), list)]
    if not keys or "input" in document or "question" in document:
        return None
    if len(keys) > 1:
        raise ConfigError("it has both 'cases' and 'items'. Put all the cases under one.")
    version = document.get("version", "1.0")
    if keys == ["items"] and str(version).partition(".")[0] != "1":
        raise ConfigError(f'golden sets of version "1.0" are read, not of version {version!r}.')
    return keys[0]


def check_values(row: Row) -> None:
    """Refuse NaN, Infinity and very deep nesting, which parsers accept but reports cannot store."""
    for field, value in row.value.items() if isinstance(row.value, dict) else ():
        level = [value]
        for _ in range(DEEPEST + 1):
            below: list[Any] = []
            for item in level:
                if isinstance(item, dict | list):
                    below.extend(item.values() if isinstance(item, dict) else item)
                elif isinstance(item, float) and not math.isfinite(item):
                    number = "NaN" if math.isnan(item) else "Infinity"
                    problem = f"{field!r} holds {number}. Write null, or leave it out."
                    raise RowError(row.line, problem)
            if not (level := below):
                break
        else:
            raise RowError(row.line, f"in {field!r}, {TOO_DEEP}")


def read_cell(field: str | None, text: str) -> Any:
    """Parse the cell if its field holds a list or an object. Other cells stay text.

    Raises:
        ValueError: The cell cannot be parsed. The message is written to follow the column's name.
    """
    trimmed = text.strip()
    if field in _TRIMMED:
        return trimmed
    if field == "expected_output" and spelt(text) is not None:
        return Cell(text)
    if field in ("labels", "metadata"):
        return _structure(trimmed) if _STRUCTURE.match(trimmed) else text
    if field in (*_NAMES, *_TEXTS) and trimmed.startswith(("array([", "[np.")):
        array = _NUMPY_ARRAY.fullmatch(trimmed)
        text = trimmed = _NUMPY_ITEM.sub(r"\1", array[1] if array else trimmed)
    if field in _NAMES:
        if _STRUCTURE.match(trimmed):
            return _structure(trimmed)
        names = LIST_SEPARATOR.split(trimmed.removeprefix("[").removesuffix("]"))
        return [name.strip() for name in names if name.strip()]
    if field in _TEXTS:
        return _texts(field, text if field == "context" else trimmed)
    return text


def _texts(field: str, text: str) -> Any:
    trimmed = text.strip()
    if trimmed.startswith("[") and _STRUCTURE.match(trimmed):
        return _structure(trimmed)
    if field != "context" and re.fullmatch(r"\[[\s\[]*[0-9][0-9.,\s\[\]]*\]", trimmed):
        return [number.removesuffix(".") for number in re.findall(r"[0-9.]+", trimmed)]
    return text


def _structure(text: str) -> Any:
    """Parse JSON, or the Python literal that pandas writes."""
    try:
        return STRICT_JSON.decode(text)
    except RepeatedKey as error:
        raise ValueError(f"is not usable: {error}") from None
    except (ValueError, RecursionError):
        return _python_literal(text)


def _python_literal(text: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):  # about backslashes
            return ast.literal_eval(_with_commas(text))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError, tokenize.TokenError):
        raise ValueError(
            f"starts like a list or an object, but cannot be read as one: {preview(text)}. "
            'Write JSON, with straight quotes and commas, such as ["red fox", "grey owl"].'
        ) from None


def _with_commas(text: str) -> str:
    """Add the commas that NumPy leaves out of `['a' 'b']`. Python would join the two texts."""
    tokens = list(tokenize.generate_tokens(io.StringIO(text).readline))
    tokens = [token for token in tokens if token.string.strip()]
    words = [token.string for token in tokens]
    if "..." in words:
        raise ValueError("NumPy has left items out")
    has_commas = "," in words
    for index, (left, right) in enumerate(pairwise(tokens)):
        two_texts = left.type == right.type == tokenize.STRING
        if two_texts and (has_commas or left.end == right.start):
            raise ValueError("a comma is missing, or a quote is not escaped")
        if two_texts or (left.string, right.string) == ("}", "{"):
            words[index] += ","
    return " ".join(words)
