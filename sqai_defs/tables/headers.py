"""Telling a table's header from the titles above it, in CSV and in workbooks."""

import re
from collections.abc import Iterable, Sequence

from sqai_defs.protocol.errors import did_you_mean
from sqai_defs.protocol.failures import SlotFailure
from sqai_defs.tables.errors import invalid

HEADER_LINES = 100
"""How far down a header is looked for."""

_NUMBER = re.compile(r" *[+-]?[0-9]+(?:[.,][0-9]+)? *")


def no_header(place: str, closest: Sequence[str], wanted: Sequence[str], advice: str) -> SlotFailure:
    """The failure for a table whose closest line has none of the columns. That line may be data, so isn't quoted."""
    hint = did_you_mean(wanted[0], [name[:60] for name in closest[:500]]) if len(wanted) == 1 else ""
    names = ", ".join(map(repr, wanted[:8]))
    return invalid(f"{place} has no header line with the columns {names}.{hint} Check `columns`, {advice}.")


def refuse_rows_above(header: Sequence[str], lines: Iterable[Sequence[str]], place: str) -> None:
    """Sorting a table can sink its header among the rows, and those above it must not pass for titles."""
    width = sum(map(bool, header))
    for number, line in enumerate(lines, 1):
        cells = [cell for cell in line if cell]
        is_full = len(line) == len(header) and len(cells) >= width - width // 4
        # Of two cells, a label and a number are a usual title.
        if is_full and any(map(_NUMBER.fullmatch, cells if width > 2 else cells[:1])):
            raise invalid(
                f"{place}, line {number} looks like a row, but is above the header. Move it, or set `header_row`."
            )


def likely_header(lines: Sequence[Sequence[str]]) -> int | None:
    """With no schema to go by: the first line that isn't empty or a lone title above a wider table."""
    filled = [sum(bool(cell.strip()) for cell in cells) for cells in lines]
    widest = max(filled, default=0)
    for index, cells in enumerate(lines):
        is_title = filled[index] == 1 and widest > 1 and (widest > 2 or bool(cells[0].strip()))
        if filled[index] and not is_title:
            return index
    return None
