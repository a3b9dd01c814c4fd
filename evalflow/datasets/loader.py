"""Loads a file, or rows given in code, as checked cases."""

import asyncio
import inspect
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from glob import glob
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar, cast

from evalflow.core.case import UNCHECKED_FIELDS, Case
from evalflow.core.errors import ConfigError, choices, describe
from evalflow.core.fingerprint import digest
from evalflow.core.secrets import Redactor
from evalflow.core.values import preview
from evalflow.datasets.columns import ColumnMap, Columns, id_column
from evalflow.datasets.json_rows import read_json, read_jsonl
from evalflow.datasets.rows import MOST_BYTES, MOST_ROWS, Row, RowError, check_values, naming_source
from evalflow.datasets.tables import is_frame, read_csv, read_frame, read_parquet
from evalflow.datasets.xlsx_rows import read_xlsx

_SUFFIXES = (".jsonl", ".ndjson", ".json", ".yaml", ".yml", ".csv", ".tsv", ".parquet", ".xlsx")
_WORKBOOK = "If it is a spreadsheet's workbook, save it as .xlsx or as CSV UTF-8."
_ENCODING = (
    'Save it as UTF-8, or name its encoding: load_cases(path, encoding="cp1252") for CSV from '
    f'Excel on Windows, encoding="utf-16" for "Unicode text". {_WORKBOOK}'
)

T = TypeVar("T")

Rows = str | PathLike[str] | Iterable[Any]
"""A path or a glob, a data frame, or `Case` objects and dicts."""
Data = Rows | Callable[[], Rows]


def load_cases(
    path: str | PathLike[str],
    columns: ColumnMap | None = None,
    encoding: str = "utf-8-sig",
    *,
    sheet: str | None = None,
) -> list[Case]:
    """Read a file of cases, or all the files that match a glob.

    Args:
        path: A JSONL, JSON, YAML, CSV, TSV, Parquet or xlsx file, or a glob such as
            "cases/**/*.yaml". The ending of a file's name gives its format.
        columns: The column that holds each field, where their names differ. Under "metadata",
            a list of columns that are not to be read as fields. Under "labels.SCORER", the column
            of that scorer's labels.
        encoding: The file's text encoding. The default is UTF-8, with or without a BOM.
        sheet: The sheet of a workbook to read. By default, the only one that has cases.

    Returns:
        One `Case` for each row, in the file's order. Files are in the order of their paths.

    Raises:
        ConfigError: The file cannot be read as cases. The message gives the line and the fix.

    Example:
        `load_cases("questions.csv", columns={"input": "Query"})`
    """
    if not isinstance(path, str | PathLike):
        raise ConfigError(f"load_cases takes the path of a file, not {preview(path)}.")
    found: list[tuple[Path, Case]] = []
    files = find_files(path)
    for file in files:
        found += ((file, case) for case in _load(file, columns, encoding, sheet))
        if len(found) > MOST_ROWS:
            raise ConfigError(f"{path}: together, these are over the limit of {MOST_ROWS:,} rows.")
    if len(files) > 1:
        _check_names(found, "cases in")
    return [case for _, case in found]


def find_files(path: str | PathLike[str]) -> list[Path]:
    """The files that a glob matches. A file that has that very name is taken as it is."""
    file = Path(path).expanduser()
    if not any(mark in str(file) for mark in "*?[") or os.path.lexists(file):
        return [file]
    matches = sorted(map(Path, glob(str(file), recursive=True)))  # noqa: PTH207
    # While Excel has a workbook open, it keeps a lock file named "~$..." beside it.
    files = [each for each in matches if not (each.is_dir() or each.name.startswith("~$"))]
    if not files:
        raise ConfigError(f"{file}: no file matches it, starting from {Path.cwd()}.")
    return files


def to_cases(data: Data) -> list[Case]:
    """Convert an evaluation's `data` to a list of cases.

    Raises:
        ConfigError: A row is not a valid case, or two cases share a name.
    """
    data = fetch(data)
    if isinstance(data, str | PathLike):
        return load_cases(data)
    if isinstance(data, Case | Mapping | bytes) or not _iterable(data):
        raise ConfigError(f"data must be a path, or a list of cases or dicts, not {preview(data)}.")
    columns = Columns()
    with naming_source("data", "row"):
        numbered = (Row(*pair) for pair in enumerate(data, 1))
        rows = read_frame(data, columns) if is_frame(data) else numbered
        return _cases(_bounded(rows), columns, "rows")


def fetch(data: Data) -> Rows:
    """Call `data` if it is a function."""
    if not callable(data) or _iterable(data):
        return cast(Rows, data)
    try:
        rows: Any = data()
        if inspect.iscoroutine(rows):
            with ThreadPoolExecutor(1) as thread:  # this thread may be running an event loop
                rows = thread.submit(asyncio.run, rows).result()
        return gather(rows) if isinstance(rows, Iterator) else rows
    except ConfigError:
        raise
    except (Exception, SystemExit) as error:
        name = getattr(data, "__name__", type(data).__name__)
        raise ConfigError(Redactor()(f"data: {name}() raised {describe(error)}")) from error


def _load(file: Path, columns: ColumnMap | None, encoding: str, sheet: str | None) -> list[Case]:
    reader = Columns(columns, file.parent)
    unit = "row" if file.suffix.lower() in (".parquet", ".xlsx") else "line"
    with naming_source(file, unit):
        rows = _bounded(_read_rows(file, reader, encoding, sheet))
        for row in rows:
            check_values(row)
        return _cases(rows, reader, f"{unit}s")


def _iterable(data: object) -> bool:
    return isinstance(data, Iterable) or hasattr(data, "__getitem__")


def _read_rows(file: Path, columns: Columns, encoding: str, sheet: str | None) -> Iterator[Row]:
    _check_file(file)
    suffix = file.suffix.lower()
    if suffix == ".xlsx":
        return read_xlsx(file, columns, sheet)
    if sheet is not None:
        raise ConfigError("only an .xlsx workbook has sheets. Leave sheet= out.")
    if suffix == ".parquet":
        return read_parquet(file, columns)
    text = _read_text(file, encoding)
    if text.startswith("```"):
        raise ConfigError("it is wrapped in a Markdown code fence. Delete the ``` lines.")
    match suffix:
        case ".jsonl" | ".ndjson":
            return read_jsonl(text)
        case ".json":
            return read_json(text)
        case ".yaml" | ".yml":
            from evalflow.datasets.yaml_rows import read_yaml  # slow to import

            return read_yaml(text)
        case _:
            return read_csv(text, columns, "\t" if suffix == ".tsv" else ",")


def _read_text(file: Path, encoding: str) -> str:
    try:
        return file.read_text(encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        raise ConfigError(f"it cannot be read as text ({error}). {_ENCODING}") from None
    except LookupError:
        raise ConfigError(f'encoding={encoding!r} is unknown. Try "utf-8" or "cp1252".') from None


def _check_file(file: Path) -> None:
    if not file.exists():
        nearby = [other.name for other in file.parent.glob("*") if other.suffix in _SUFFIXES]
        hint = f" {choices(file.name, nearby, most=5)}" if nearby else ""
        raise ConfigError(f"there is no such file in {file.absolute().parent}.{hint}")
    if not file.is_file():
        raise ConfigError("it is a folder or a device. Name a file of cases.")
    if file.suffix.lower() not in _SUFFIXES:
        raise ConfigError(f"the name must end in one of {', '.join(_SUFFIXES)}. {_WORKBOOK}")
    if file.stat().st_size > MOST_BYTES:
        raise ConfigError(f"it is larger than the limit of {MOST_BYTES >> 20} MB. Split it.")
    with file.open("rb") as start:
        if start.read(64).startswith(b"version https://git-lfs"):
            raise ConfigError("it is a Git LFS pointer, not the data. Run `git lfs pull`.")


def gather(rows: Iterable[T]) -> list[T]:
    """The rows as a list. It ends one row past the limit, so endless data can be refused."""
    return list(islice(rows, MOST_ROWS + 1))


def _bounded(source: Iterable[Row]) -> list[Row]:
    rows = gather(source)
    if not rows:
        raise ConfigError("there are no cases in it. Add one with an `input`.")
    if len(rows) > MOST_ROWS:
        raise ConfigError(f"it has more than the limit of {MOST_ROWS:,} rows. Split it.")
    return rows


def _cases(rows: list[Row], columns: Columns, unit: str) -> list[Case]:
    cases = [_case(row, columns) for row in rows]
    columns.check_found()
    _check_names(list(zip((row.line for row in rows), cases, strict=True)), unit)
    return cases


def _case(row: Row, columns: Columns) -> Case:
    if isinstance(row.value, Case):
        return row.value
    if not isinstance(row.value, Mapping):
        problem = f'a case is an object such as {{"input": ...}}, not {preview(row.value)}.'
        raise RowError(row.line, problem)
    try:
        return columns.to_case(row.value)
    except ConfigError as error:
        raise RowError(row.line, str(error)) from None


_OF_THE_ATTEMPT = {"attempt", "output", "steps", "context", "retrieved_refs", "labels", "metadata"}
_OF_THE_CASE = [
    field for field in Case.model_fields if field not in {*_OF_THE_ATTEMPT, *UNCHECKED_FIELDS}
]


def _check_names(numbered: Sequence[tuple[object, Case]], unit: str) -> None:
    """Refuse cases that share a name, unless they are repeats. `unit` is such as "lines"."""
    firsts: dict[str, tuple[object, Case]] = {}
    attempts: dict[tuple[str, int | None], object] = {}
    for number, case in numbered:
        first_number, first = firsts.get(case.name, (number, None))
        if first is None:
            firsts[case.name] = number, case
        elif problem := _clash(first, case):
            if column := id_column([case for _, case in numbered]):
                named = json.dumps({"name": column}, ensure_ascii=False)
                problem += f" To name them by {column!r}, use load_cases(path, columns={named})."
            raise ConfigError(f"{unit} {first_number} and {number} {problem}")
        elif (earlier := attempts.get((case.name, case.attempt))) is not None:
            raise ConfigError(
                f"{unit} {earlier} and {number} are both attempt {case.attempt} of "
                f"{preview(case.name)}. Give each its own `attempt`."
            )
        attempts[case.name, case.attempt] = number


def _clash(first: Case, case: Case) -> str | None:
    if first.attempt is None or case.attempt is None:
        return (
            f"are both named {preview(case.name)}. Give each its own `name` (the default is the "
            "input) or, if they are recorded repeats, its own `attempt`."
        )
    for field in _OF_THE_CASE:
        if not _agree(first, case, field):
            one, other = (
                preview(getattr(c, field)) if c.has(field) else "none" for c in (first, case)
            )
            return (
                f"are attempts at {preview(case.name)}, but differ in `{field}`: {one} and "
                f"{other}. Make them agree, or give each its own `name`."
            )
    return None


def _agree(first: Case, case: Case, field: str) -> bool:
    if not (first.has(field) and case.has(field)):
        return first.has(field) == case.has(field)
    one, other = getattr(first, field), getattr(case, field)
    # `==` on users' objects may raise, or tell two copies apart.
    return one == other if type(one) is type(other) is str else digest(one) == digest(other)
