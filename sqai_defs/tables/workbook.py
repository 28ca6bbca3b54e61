"""Excel workbooks. The wanted columns tell which sheet holds the table and which row is its header."""

import posixpath
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from typing import Any
from xml.etree import ElementTree

import python_calamine as calamine

from sqai_defs.tables import limits
from sqai_defs.tables.content import Content
from sqai_defs.tables.errors import invalid
from sqai_defs.tables.headers import HEADER_LINES, likely_header, no_header, refuse_rows_above
from sqai_defs.tables.names import Wanted, candidates, listing, positions
from sqai_defs.tables.raw import BATCH_ROWS, RawBatch

_REFERENCE = re.compile(rb' r="([A-Z]{1,3})([0-9]{1,7})"')
_WIDE_CELL = re.compile(rb' r="([A-Z]{2,3})[0-9]+"[^>/]*>')
_ERROR = re.compile(rb' t="e"[^>]*>(?:<f[^>]*>(?:[^<]*</f>)?)?<v>([^<]*)')
_UNCALCULATED = re.compile(rb"</f>(?:<v ?/>|<v></v>)?</c>")


class CellError(Exception):
    """Stands in a cell that calamine would show as empty, though it holds #DIV/0! or an uncalculated formula."""

    def __repr__(self) -> str:
        return str(self)


@dataclass
class _Table:
    place: str
    rows: Iterator[tuple[int, list[Any]]]
    names: list[str]
    found: int


def read_workbook(
    content: Content, wanted: Wanted, *, sheet: str | int | None, header_row: int | None, null_values: Sequence[str]
) -> Iterator[RawBatch]:
    with content.seekable() as (file, spend):
        try:
            archive = zipfile.ZipFile(file)
            size = sum(member.file_size for member in archive.infolist())
            if size > limits.WORKBOOK_BYTES:
                raise limits.exceeded(
                    f"{content.place} unzips to more than the limit of {limits.WORKBOOK_BYTES // limits.MIB} MiB. "
                    "Save it as CSV."
                )
            spend(size)
            parts = _sheet_parts(archive)
            file.seek(0)
            workbook = calamine.CalamineWorkbook.from_filelike(file)
            tables = []
            for name in _sheet_names(workbook, sheet, content.place):
                place = f"{content.place}, sheet {name!r}"
                errors = _survey(archive.read(parts[name]), place, null_values)
                cells = workbook.get_sheet_by_name(name, load_merged_cells=False)
                tables.append(_table(_rows(cells, errors), place, wanted, header_row))
        except (zipfile.BadZipFile, zlib.error, KeyError, ElementTree.ParseError, calamine.CalamineError):
            raise invalid(
                f"{content.place} is not a readable xlsx workbook. It may be damaged, locked with a password, "
                "or in another `format`."
            ) from None
    table = _the_table(tables, wanted, content.place)
    columns = positions(table.names, wanted, table.place)
    filled = ((line, row) for line, row in table.rows if row.count("") < len(row))
    rows_before = 0
    while (rows := list(islice(filled, BATCH_ROWS))) or not rows_before:
        values = {name: [_value(row[at]) for _, row in rows] for name, at in columns.items()}
        yield RawBatch(values, len(rows), "cells", table.place, rows_before, [line for line, _ in rows].__getitem__)
        rows_before += len(rows) or 1


def _value(cell: Any) -> Any:
    """Excel keeps 15 digits. Those after them are binary noise, as in 0.1 + 0.2, or the end of a number it rounded."""
    if type(cell) is not float or abs(cell) >= 1e15:
        return cell
    return int(cell) if cell.is_integer() else Decimal(f"{cell:.15g}")


def _sheet_parts(archive: zipfile.ZipFile) -> dict[str, str]:
    relations = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {relation.attrib["Id"]: relation.attrib["Target"] for relation in relations}
    return {
        sheet.attrib["name"]: posixpath.normpath(posixpath.join("/xl", targets[value]))[1:]
        for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet")
        for key, value in sheet.items()
        if key.endswith("}id")
    }


def _sheet_names(workbook: calamine.CalamineWorkbook, sheet: str | int | None, place: str) -> list[str]:
    sheets = [entry for entry in workbook.sheets_metadata if entry.typ == calamine.SheetTypeEnum.WorkSheet]
    names = [entry.name for entry in sheets]
    if sheet is None:
        return [entry.name for entry in sheets if entry.visible == calamine.SheetVisibleEnum.Visible]
    chosen = [names[at] for at in candidates(names, [str(sheet)])[str(sheet)]]
    if isinstance(sheet, int) and sheet <= len(names):
        chosen = [names[sheet - 1]]
    if not chosen:
        raise invalid(f"{place} has no sheet {sheet!r}. {listing(str(sheet), names)}")
    return chosen


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))


def _survey(xml: bytes, place: str, null_values: Sequence[str]) -> dict[int, dict[int, CellError]]:
    """Refuses a sheet whose grid is too large to hold, and gives its cells in error by row and column."""

    def cell_before(position: int) -> tuple[int, int, bytes]:
        start = max(xml.rfind(b"<c ", 0, position), 0)
        tag = xml[start : xml.find(b">", start)]
        reference = _REFERENCE.search(tag)
        return (int(reference[2]), _column_number(reference[1]), tag) if reference else (0, 0, tag)

    # Microsoft's own SDK writes <x:c> where Excel writes <c>.
    if prefix := re.search(rb"<(\w+:)worksheet\b", xml[:1000]):
        xml = xml.replace(b"<" + prefix[1], b"<").replace(b"</" + prefix[1], b"</")
    width = max(map(_column_number, set(_WIDE_CELL.findall(xml))), default=26)
    if cell_before(xml.rfind(b"</c>"))[0] * width > limits.SHEET_CELLS:
        raise limits.exceeded(
            f"{place} spans more than the limit of {limits.SHEET_CELLS:,} cells. Clear stray cells, or save it as CSV."
        )
    errors: dict[int, dict[int, CellError]] = {}
    for match in (*_ERROR.finditer(xml), *_UNCALCULATED.finditer(xml)):
        row, column, tag = cell_before(match.start())
        text = match[1].decode(errors="replace") if match.groups() else "a formula that was never calculated"
        if row and text not in null_values and b't="str"' not in tag:
            errors.setdefault(row, {})[column - 1] = CellError(text)
    return errors


def _rows(sheet: calamine.CalamineSheet, errors: dict[int, dict[int, CellError]]) -> Iterator[tuple[int, list[Any]]]:
    if sheet.start is None:
        return
    # Calamine's rows begin at the first row, but at the first column in use.
    margin = [""] * sheet.start[1]
    width = max([sheet.start[1] + sheet.width, *(max(columns) + 1 for columns in errors.values())])
    rows = sheet.iter_rows()
    for line in range(1, max([sheet.start[0] + sheet.height, *errors]) + 1):
        row: list[Any] = margin + next(rows, [])
        row += [""] * (width - len(row))
        for column, error in errors.get(line, {}).items():
            row[column] = error
        yield line, row


def _table(rows: Iterator[tuple[int, list[Any]]], place: str, wanted: Wanted, header_row: int | None) -> _Table:
    top = list(islice(rows, (header_row or 1) - 1, header_row or HEADER_LINES))
    lines = [[str(_value(cell)) for cell in row] for _, row in top]
    found = [sum(map(bool, candidates(names, wanted or ()).values())) for names in lines]
    index = found.index(max(found)) if wanted and lines else likely_header(lines)
    if index is None:
        return _Table(place, rows, [], -1)
    if wanted and found[index] == len(wanted):
        refuse_rows_above(lines[index], lines[:index], place)
    return _Table(place, (row for part in (top[index + 1 :], rows) for row in part), lines[index], found[index])


def _the_table(tables: list[_Table], wanted: Wanted, place: str) -> _Table:
    most = max((table.found for table in tables), default=-1)
    best = [table for table in tables if table.found == most]
    if most < 0:
        raise invalid(f"{place} is empty: it doesn't even have a header. Have it sent again.")
    if wanted and not most:
        raise no_header(place, best[0].names, wanted, "`sheet` and `header_row`")
    if len(best) > 1 and most == len(wanted or ()):
        sheets = " and ".join(table.place.removeprefix(f"{place}, sheet ") for table in best)
        raise invalid(f"{place} has such a table on the sheets {sheets}. Set `sheet`, with a slot for each one needed.")
    return best[0]
