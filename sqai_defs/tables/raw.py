"""Rows as a source gave them, before conversion, and how its column names meet the declared ones."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import compress
from typing import Any, Literal, TypeAlias

import pyarrow as pa

from sqai_defs.protocol.errors import did_you_mean
from sqai_defs.protocol.failures import FailureClass, SlotFailure
from sqai_defs.tables.arrays import Mask, from_numpy
from sqai_defs.tables.names import spellings_of

BATCH_ROWS = 32_768
HEADER_LINES = 100
"""How far down a header is looked for."""

_NUMBER = re.compile(r" *[+-]?[0-9]+(?:[.,][0-9]+)? *")


@dataclass(frozen=True)
class Numerals:
    """Numbers that a program wrote as text, to which no declared decimal or thousands mark applies."""

    texts: pa.Array


RawColumn: TypeAlias = pa.Array | Numerals | list[Any]
Wanted = Sequence[str] | None
"""The source columns to read, or None for all."""
Origin = Literal["cells", "documents", "table"]
"""In cells, empty text is null. In documents, text is a JSON string; elsewhere it is a `json` field's source text."""


@dataclass
class RawBatch:
    columns: Mapping[str, RawColumn]
    rows: int
    origin: Origin
    place: str
    """The file or page."""
    rows_before: int
    line_of: Callable[[int], int] | None = None
    absent: Mapping[str, str] = field(default_factory=dict)
    """For each key that no row of the batch has, a sentence on what they have instead."""
    uneven: Collection[str] = ()
    """The keys that some rows have and others leave out."""
    points_may_group: bool = False
    """The source looks like those that write a thousand as 1.000."""
    defect: str | None = None
    """Why these rows are an error unless `skip_when` drops them."""

    def locate(self, index: int) -> str:
        line = f" (line {self.line_of(index)})" if self.line_of else ""
        return f"{self.place}, row {self.rows_before + index + 1}{line}"


def filtered(column: RawColumn, keep: Mask) -> RawColumn:
    if isinstance(column, list):
        return list(compress(column, keep.tolist()))
    if isinstance(column, Numerals):
        return Numerals(column.texts.filter(from_numpy(keep)))
    return column.filter(from_numpy(keep))


def invalid(message: str) -> SlotFailure:
    return SlotFailure(FailureClass.SCHEMA_INVALID, message, rule="data.invalid")


def folded(name: str) -> str:
    """A name without the differences that people don't mean: case, spaces, joining marks and Unicode form."""
    return _folded(name[:1000])


@lru_cache(maxsize=8192)
def _folded(name: str) -> str:
    return re.sub(r"(?<=\w)[-.](?=\w)|[\s_\ufeff\u200b]", "", unicodedata.normalize("NFKC", name).casefold())


def candidates(names: Sequence[str], wanted: Sequence[str]) -> dict[str, list[int]]:
    """For each wanted column, the positions of its exact name or, failing that, of its other spellings."""
    spellings: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        spellings.setdefault(folded(name), []).append(position)
    exact = set(wanted)

    def matches(name: str) -> list[int]:
        alike = spellings.get(folded(name), [])
        return [at for at in alike if names[at] == name] or [at for at in alike if names[at] not in exact]

    return {name: next(filter(None, map(matches, spellings_of(name))), []) for name in wanted}


def positions(names: Sequence[str], wanted: Wanted, place: str) -> dict[str, int]:
    """Where each wanted column is. A missing or repeated one is an error."""
    if wanted is None:
        names = wanted = [name.strip() or f"column_{position}" for position, name in enumerate(names, 1)]
    found = candidates(names, wanted)
    for name, matches in found.items():
        if len(matches) > 1:
            raise invalid(f"{place} has {len(matches)} columns named {name!r}. Give each its own name.")
        if not matches:
            raise invalid(
                f"{place} has no column {name!r}. {listing(name, names)} Name the source's column in `columns`, "
                "or give the field a constant there, as in {value: null}."
            )
    return {name: matches[0] for name, matches in found.items()}


def listing(missing: str, names: Iterable[str]) -> str:
    known = [name[:60] for name in names]
    shown = ", ".join(map(repr, known[:20])) + (", …" if len(known) > 20 else "")
    return f"It has {shown or 'none'}.{did_you_mean(missing, known[:500])}"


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
