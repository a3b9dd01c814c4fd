"""JSON and JSON Lines."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager

from evalflow.core.values import preview
from evalflow.datasets.rows import (
    STRICT_JSON,
    TOO_DEEP,
    RepeatedKey,
    Row,
    RowError,
    rows_key,
    unique_keys,
)

_BETWEEN = re.compile(r"[\s,:]*")
_LENIENT = json.JSONDecoder()


def read_jsonl(text: str) -> Iterator[Row]:
    # Not `splitlines`, which also splits at U+2028 and others that JSON allows inside a string.
    for line, written in enumerate(text.split("\n"), 1):
        if not written.strip():
            continue
        if written.strip() in ("[", "{") or written.lstrip().startswith("[{"):
            raise RowError(
                line, "JSON Lines has one whole case on each line. If this is JSON, name it .json."
            )
        with _faults(line):
            value = STRICT_JSON.decode(written)
        yield Row(line, value)


def read_json(text: str) -> Iterator[Row]:
    """Check the whole document's syntax, then parse each case separately to find its line."""
    if not text.strip():
        return
    with _faults(1, extra=" If it has one case on each line, name it .jsonl."):
        document = _LENIENT.decode(text)
    start = len(text) - len(text.lstrip())
    line = 1 + text.count("\n", 0, start)
    if isinstance(document, dict) and (key := rows_key(document)):
        members = list(_children(text, start))
        keys = [_LENIENT.raw_decode(text, at)[0] for at in members[::2]]
        with _faults(line):
            rows_start = unique_keys(list(zip(keys, members[1::2], strict=True)))[key]
        starts = _children(text, rows_start)
    elif isinstance(document, list):
        starts = _children(text, start)
    else:
        found = f"the keys {preview(list(document))}" if isinstance(document, dict) else "neither"
        raise RowError(line, f'expected a list of cases or {{"cases": [...]}}, but found {found}.')
    for at in starts:
        line += text.count("\n", start, at)
        start = at
        with _faults(line):
            value = STRICT_JSON.raw_decode(text, at)[0]
        yield Row(line, value)


def _children(text: str, start: int) -> Iterator[int]:
    """Yield the offset of each item of a valid array, or each key and value of a valid object."""
    at = start + 1
    while (gap := _BETWEEN.match(text, at)) and text[gap.end()] not in "]}":
        yield gap.end()
        at = _LENIENT.raw_decode(text, gap.end())[1]


@contextmanager
def _faults(
    line: int, extra: str = " Put each case on its own line, with no comma after it."
) -> Iterator[None]:
    try:
        yield
    except json.JSONDecodeError as error:
        near = error.doc[max(error.pos - 20, 0) : error.pos + 20].strip()
        hint = " JSON needs straight double quotes, and has no comments or trailing commas."
        raise RowError(
            line + error.lineno - 1,
            f"not valid JSON at column {error.colno}, near {near!r}: "
            f"{error.msg.removesuffix(' at')}.{extra if error.msg == 'Extra data' else hint}",
        ) from None
    except RepeatedKey as error:
        raise RowError(line, str(error)) from None
    except ValueError:
        raise RowError(line, "a number has too many digits. Put it in quotes.") from None
    except RecursionError:
        raise RowError(line, TOO_DEEP) from None
