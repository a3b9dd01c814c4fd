"""Excel workbooks. Each cell becomes text, and the rows then follow the rules of CSV."""

import re
from collections.abc import Iterator
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile

from evalflow.core.errors import ConfigError, choices
from evalflow.datasets.columns import Columns
from evalflow.datasets.rows import Row, RowError, check_unpacked_size, needs_extra
from evalflow.datasets.tables import LINES_TO_HEADER, date_text, read_grid

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook

_DIGITS = 15
"""All that Excel keeps of a number."""
_MOST_CELLS = 20_000_000


def read_xlsx(file: Path, columns: Columns, sheet: str | None) -> Iterator[Row]:
    with needs_extra("xlsx"):
        from python_calamine import CalamineError, CalamineWorkbook

    try:
        with ZipFile(file) as parts:
            check_unpacked_size(sum(part.file_size for part in parts.infolist()))
            with CalamineWorkbook.from_path(file) as book:
                chosen = _choose(book, columns, sheet)
            _refuse_cells_without_values(parts, chosen.name)
    except (BadZipFile, CalamineError, ElementTree.ParseError, KeyError, ValueError) as error:
        raise ConfigError(
            f"it cannot be read as a workbook ({error}). Save it again as .xlsx, with no password."
        ) from None
    grid = _grid(chosen)
    header = _header_row(grid, columns)
    for (top, left), (bottom, _) in chosen.merged_cell_ranges or ():
        if header is not None and header < top < len(grid) and left < len(grid[top]):
            for row in grid[top + 1 : bottom + 1]:  # such as one category for several cases
                row[left] = grid[top][left] if any(row) else ""
    return read_grid(grid, columns)


def _choose(book: "CalamineWorkbook", columns: Columns, name: str | None) -> "CalamineSheet":
    """The named sheet, or else the only one that has cases."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    if name is not None:
        if name not in book.sheet_names:
            raise ConfigError(f"it has no sheet {name!r}. {choices(str(name), book.sheet_names)}")
        return book.get_sheet_by_name(name, load_merged_cells=True)
    sheets = [
        book.get_sheet_by_name(each.name, load_merged_cells=True)
        for each in book.sheets_metadata
        if (each.typ, each.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
    ]
    filled = [sheet for sheet in sheets if sheet.end]
    tops = ((sheet, _grid(sheet, LINES_TO_HEADER)) for sheet in filled)
    fitting = [sheet for sheet, top in tops if _header_row(top, columns) is not None]
    if len(found := fitting or filled) > 1:
        problem = "several sheets have cases" if fitting else "no sheet has an input column"
        raise ConfigError(
            f"{problem}: {', '.join(repr(sheet.name) for sheet in found)}. Say which to read: "
            f"load_cases(path, sheet={found[0].name!r})."
        )
    return found[0] if found else book.get_sheet_by_index(0, load_merged_cells=True)


def _header_row(grid: list[list[str]], columns: Columns) -> int | None:
    rows = enumerate(grid[:LINES_TO_HEADER])
    return next((at for at, row in rows if any(map(columns.is_input, row))), None)


def _grid(sheet: "CalamineSheet", rows: int | None = None) -> list[list[str]]:
    bottom, right = sheet.end or (0, 0)
    if (bottom + 1) * (right + 1) > _MOST_CELLS:
        raise ConfigError(
            f"the sheet {sheet.name!r} reaches row {bottom + 1:,} and column {right + 1:,}, which "
            f"is over the limit of {_MOST_CELLS:,} cells. Delete any stray cell, or split it."
        )
    cells = sheet.to_python(skip_empty_area=False, nrows=rows)
    return [[_text(cell) for cell in row] for row in cells]


def _text(cell: Any) -> str:
    match cell:
        case bool():
            return str(cell).upper()
        case int() | float():
            return format(Decimal(f"{cell:.{_DIGITS}g}"), "f")
        case date() | time():
            return date_text(cell)
        case timedelta():
            minutes, seconds = divmod(round(cell.total_seconds()), 60)
            return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(cell).replace("\r\n", "\n")


def _refuse_cells_without_values(parts: ZipFile, sheet: str) -> None:
    """calamine gives errors and uncalculated formulas as empty cells, which turn checks off."""
    with parts.open(_part_of(parts, sheet)) as source:
        for _, element in ElementTree.iterparse(source):
            if element.tag.endswith("}row"):
                for cell in element:
                    if problem := _problem(cell):
                        place = cell.get("r", "")
                        row = re.sub(r"\D", "", place or element.get("r", "")) or "0"
                        raise RowError(int(row), f"the cell {place} {problem}")
                element.clear()


def _problem(cell: ElementTree.Element) -> str | None:
    value, kind = cell.findtext("{*}v"), cell.get("t", "n")
    if kind == "e":
        return f"holds the error {value}. Correct it, or clear it."
    if cell.find("{*}f") is not None and not value and (kind != "str" or value is None):
        return "is a formula that was never calculated. Save it from a spreadsheet, or as text."
    if kind == "n" and value and abs(float(value)) >= 10**_DIGITS:
        return f"has a number of over {_DIGITS} digits, which Excel rounds. Format it as text."
    return None


def _part_of(parts: ZipFile, sheet: str) -> str:
    """The path of a sheet's XML inside the workbook."""
    links = ElementTree.fromstring(parts.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    listed = ElementTree.fromstring(parts.read("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet")
    entry = {each.get("name"): each for each in listed}[sheet]
    link = next((value for key, value in entry.items() if key.endswith("}id")), None)
    return str(PurePosixPath("/xl", targets[link])).lstrip("/")
