"""Tables: CSV and TSV, whose cells are text, and Parquet and frames, whose cells have types."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, datetime, time
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from evalflow.core.errors import ConfigError
from evalflow.core.values import TableObject, count, preview
from evalflow.datasets.columns import Columns, is_null
from evalflow.datasets.rows import (
    MOST_BYTES,
    Row,
    RowError,
    check_unpacked_size,
    needs_extra,
    read_cell,
)

_SEPARATORS = ",;\t|"
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t ]*\n', re.I)
LINES_TO_HEADER = 30
_QUOTING = 'Put a cell in double quotes if it holds the separator, a line break or a quote (as "").'
_UNNAMED_INDEX = "__index_level_0__"
_TAKEN_AS_THEY_ARE = ("input", "expected_output", "output")


class _Header(NamedTuple):
    line: int
    separator: str
    names: list[str]
    """Without the unnamed columns that spreadsheets leave at the end."""
    spaced: bool
    """Typed as `a, b, c`, so that the spaces are not part of the cells."""

    @property
    def named(self) -> list[str]:
        return [name for name in self.names if name]


def read_csv(text: str, columns: Columns, separator: str) -> Iterator[Row]:
    """Yield the rows. `separator` is tried first, but the header may use another."""
    # This limit applies to the whole process, so never lower it.
    csv.field_size_limit(max(csv.field_size_limit(), MOST_BYTES))
    separators = separator + _SEPARATORS
    if declared := _SEPARATOR_LINE.match(text):
        separators, text = declared[1], text[declared.end() - 1 :]
    if header := _find_header(text, separators, columns):
        yield from _text_rows(header, _records(text, header), columns)


def read_grid(grid: list[list[str]], columns: Columns) -> Iterator[Row]:
    """Yield the rows of a sheet whose cells are already apart, by the same rules."""
    top = io.StringIO()
    one_line_each = (
        [" ".join(cell.split()) for cell in row] for row in grid[: LINES_TO_HEADER + 1]
    )
    csv.writer(top, delimiter="\t", lineterminator="\n").writerows(one_line_each)
    if header := _find_header(top.getvalue(), "\t", columns):
        # In a sheet, a cell to the right of the header is a note, not a sign of a stray separator.
        header.names.extend([""] * (len(grid[0]) - len(header.names)))
        yield from _text_rows(header, islice(enumerate(grid, 1), header.line, None), columns)


def _text_rows(
    header: _Header, records: Iterable[tuple[int, list[str]]], columns: Columns
) -> Iterator[Row]:
    names = [name or f"column {number}" for number, name in enumerate(header.names, 1)]
    try:
        fields = _fields_by_column(names, columns)
    except ConfigError as error:
        raise RowError(header.line, str(error)) from None
    for line, cells in records:
        if any(map(str.strip, cells)):
            _check_shape(line, cells, header)
            texts = zip(names, cells, strict=False)
            # An empty cell is an absent field, but an output may really be empty.
            filled = {
                name: text for name, text in texts if text.strip() or fields[name] == "output"
            }
            yield _row(line, filled, fields, read_cell)


def _find_header(text: str, separators: str, columns: Columns) -> _Header | None:
    """Find the first line that names the input column. Only titles are allowed above it."""
    above: list[_Header] = []
    lines = list(islice(io.StringIO(text), LINES_TO_HEADER))
    for line, written in enumerate(lines, 1):
        readings = [_as_header(line, written, separator) for separator in separators]
        headers = [header for header in readings if any(map(columns.is_input, header.names))]
        widest = max(headers or readings, key=lambda header: len(header.named))
        if headers:
            for other in above:
                # Where cells are separated by ";", a title with a comma is still one cell.
                alike = _as_header(other.line, lines[other.line - 1], widest.separator)
                if len((alike if len(widest.named) > 1 else other).named) > 1:
                    hint = f" If the header is on line {line}, delete the rows above it."
                    raise RowError(other.line, columns.no_input(other.named) + hint)
            return widest
        if written.strip(separators + ' "\n'):
            above.append(widest)
    if not above:
        if text.strip(separators + ' "\n'):
            raise RowError(1, f"the header must be within the first {LINES_TO_HEADER} lines.")
        return None
    names = above[0].named
    like_a_title = len(names) == 1 or any(len(below.named) > len(names) for below in above[1:2])
    title_hint = " If this line is a title, delete it." if like_a_title else ""
    raise RowError(above[0].line, columns.no_input(names) + title_hint)


def _as_header(line: int, written: str, separator: str) -> _Header:
    names = next(csv.reader([written], delimiter=separator, skipinitialspace=True), [])
    names = [name.strip() for name in names]
    while names and not names[-1]:
        names.pop()
    spaced = len(names) > 1 and written.count(f"{separator} ") >= len(names) - 1
    return _Header(line, separator, names, spaced)


def _records(text: str, header: _Header) -> Iterator[tuple[int, list[str]]]:
    lines = islice(io.StringIO(text), header.line, None)
    reader = csv.reader(
        lines, delimiter=header.separator, skipinitialspace=header.spaced, strict=True
    )
    line = header.line + 1
    try:
        for cells in reader:
            yield line, cells
            line = header.line + reader.line_num + 1
    except csv.Error:
        problem = "a cell opens with a quote that is not closed where the cell ends."
        raise RowError(line, f"{problem} {_QUOTING}") from None


def _check_shape(line: int, cells: list[str], header: _Header) -> None:
    width = len(header.names)
    if len(cells) < width or any(map(str.strip, cells[width:])):
        raise RowError(
            line,
            f"the row has {count(len(cells), 'cell')}, but the header names {width}: "
            f"{preview(cells)}. Separate every cell with {header.separator!r}. {_QUOTING}",
        )
    if [cell.strip() for cell in cells[:width]] == header.names:
        raise RowError(line, "the header appears again. Delete this row.")


def read_parquet(file: Path, columns: Columns) -> Iterator[Row]:
    with open_parquet(file) as (table, records):
        groups = map(table.metadata.row_group, range(table.num_row_groups))
        check_unpacked_size(sum(group.total_byte_size for group in groups))
        yield from _typed_rows(table.schema_arrow.names, records, columns)


@contextmanager
def open_parquet(file: Path) -> Iterator[tuple[Any, Iterator[dict[str, Any]]]]:
    """The open file, and its rows, which are read a few at a time."""
    with needs_extra("parquet"):
        from pyarrow import ArrowException, parquet

    try:
        with parquet.ParquetFile(file) as table:
            batches = (b.to_pylist(maps_as_pydicts="strict") for b in table.iter_batches(1000))
            yield table, chain.from_iterable(batches)
    except (ArrowException, OSError, KeyError) as error:
        raise ConfigError(f"it cannot be read as Parquet: {error}") from None


def is_frame(data: object) -> bool:
    """Whether this is a DataFrame of pandas or Polars, or an Arrow table."""
    methods = ("to_dict", "to_pylist")
    return hasattr(type(data), "columns") and any(hasattr(data, name) for name in methods)


def read_frame(frame: Any, columns: Columns) -> Iterator[Row]:
    if hasattr(frame, "to_pylist"):
        return _typed_rows(frame.column_names, frame.to_pylist(maps_as_pydicts="strict"), columns)
    if hasattr(frame, "to_dicts"):
        return _typed_rows(frame.columns, frame.iter_rows(named=True), columns)
    # After `set_index("name")`, the names are no longer a column.
    if levels := [name for name in frame.index.names if name and name not in frame.columns]:
        frame = frame.reset_index(levels)
    names = list(frame.columns)
    rows = frame.itertuples(index=False, name=None)
    return _typed_rows(names, (dict(zip(names, row, strict=True)) for row in rows), columns)


def _typed_rows(
    header: Sequence[Any], records: Iterable[Mapping[Any, Any]], columns: Columns
) -> Iterator[Row]:
    fields = _fields_by_column([str(name) for name in header if name != _UNNAMED_INDEX], columns)
    for number, record in enumerate(records, 1):
        filled = {str(k): v for k, v in record.items() if k != _UNNAMED_INDEX and not is_null(v)}
        if filled:
            yield _row(number, filled, fields, _typed_cell)


def _typed_cell(field: str | None, value: Any) -> Any:
    if isinstance(value, str) and field not in _TAKEN_AS_THEY_ARE:
        # A frame that was read from CSV still has its lists as text.
        return read_cell(field, value) if value.strip() else None
    kind = TableObject if str(field).startswith("expected_") else dict
    return _plain(value, kind, keep_nulls=field in _TAKEN_AS_THEY_ARE)


def _plain(value: Any, kind: type[dict[Any, Any]], keep_nulls: bool) -> Any:
    """The value as a JSON file would give it, with lists for arrays and text for dates."""
    if is_null(value):
        return None
    if isinstance(value, datetime | date | time):
        return date_text(value)
    if type(value).__module__ == "numpy":
        value = value.tolist()
    if type(value) is list:
        return [_plain(item, kind, keep_nulls) for item in value]
    if type(value) is dict:
        kept = (key for key in value if keep_nulls or not is_null(value[key]))
        return kind({key: _plain(value[key], kind, keep_nulls) for key in kept})
    return value


def date_text(moment: date | time) -> str:
    """ISO 8601. Tables keep a date as midnight on that day, so that time is left out."""
    text = moment.isoformat()
    return text.removesuffix("T00:00:00") if isinstance(moment, datetime) else text


def _fields_by_column(names: Sequence[str], columns: Columns) -> dict[str, str | None]:
    """The field that each column of a header supplies, if any."""
    if twice := [name for name, times in Counter(names).most_common(1) if times > 1]:
        raise ConfigError(f"the column {twice[0]!r} appears twice. Rename or delete one.")
    fields = {column: field for field, column in columns.layout(tuple(names)).items()}
    if state := columns.unchecked(names).get("expected_state"):
        fields[state] = "expected_state"
    return {name: fields.get(name) for name in names}


def _row(
    line: int,
    cells: Mapping[str, Any],
    fields: Mapping[str, str | None],
    read: Callable[[str | None, Any], Any],
) -> Row:
    """Read the filled cells of a row with `read(field, cell)`. Only the input has to be there."""
    values = {}
    for column, field in fields.items():
        if column in cells:
            try:
                values[column] = read(field, cells[column])
            except ValueError as error:
                raise RowError(line, f"{column!r} {error}") from None
        elif field in ("input", "messages"):
            raise RowError(line, f"{column!r} is empty. Fill it in, or delete the row.")
    return Row(line, {column: value for column, value in values.items() if value is not None})
