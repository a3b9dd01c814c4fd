"""Reads a file of traces one record at a time, whichever product wrote it."""

import csv
import gzip
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from evalflow.datasets.rows import MOST_BYTES, Row, RowError
from evalflow.datasets.tables import open_parquet

_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder()
_CUT_OFF = (
    "the last line is cut off, as when the file is still being written. "
    "Wait until it is closed, or delete that line."
)


def read_records(file: Path) -> Iterator[Row]:
    """Each JSON value of a file, or each row of a table."""
    if file.suffix.lower() == ".parquet":
        with open_parquet(file) as (_, rows):
            yield from (Row(*each) for each in enumerate(rows, 1))
        return
    is_packed = file.suffix.lower() == ".gz"
    with (gzip.open if is_packed else open)(file, "rt", encoding="utf-8-sig") as source:
        is_csv = file.name.lower().removesuffix(".gz").endswith(".csv")
        yield from _csv_rows(source) if is_csv else _json_values(source)


def _csv_rows(source: IO[str]) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MOST_BYTES))
    table = csv.DictReader(source, strict=True)
    for row in table:
        if None in row or None in row.values():
            raise RowError(table.line_num, "the row does not have one cell for each column.")
        yield Row(table.line_num, row)


def _json_values(source: IO[str]) -> Iterator[Row]:
    is_first = True
    for line, text in enumerate(iter(lambda: source.readline(MOST_BYTES + 1), ""), 1):
        if text.isspace():
            continue
        if is_first and text.rstrip().endswith(("{", "[", ",")):  # it is laid out over many lines
            text += source.read(MOST_BYTES + 1)
        is_first = False
        if len(text) > MOST_BYTES:
            raise RowError(line, f"one export is over the limit of {MOST_BYTES >> 20} MB.")
        try:
            yield from _decoded(text, line)
        except json.JSONDecodeError as error:
            is_last = "\n" not in text.strip() and not source.read(100).strip()
            if is_last and text.lstrip().startswith(("{", "[")):
                raise RowError(line, _CUT_OFF) from None
            found = text[error.pos : error.pos + 30]
            problem = f"it is not valid JSON, at {found!r}: {error.msg.removesuffix(' at')}."
            raise RowError(line + text.rstrip().count("\n", 0, error.pos), problem) from None


def _decoded(text: str, line: int) -> Iterator[Row]:
    """The values that follow each other in a text, as `jq` prints them."""
    start = end = 0
    while (gap := _SPACE.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        value, end = _DECODER.raw_decode(text, start)
        yield Row(line, value)
