"""Rows as a source gave them, before conversion."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, Literal, TypeAlias

import pyarrow as pa

from sqai_defs.tables.arrays import Mask, from_numpy

BATCH_ROWS = 32_768


@dataclass(frozen=True)
class Numerals:
    """Numbers that a program wrote as text, to which no declared decimal or thousands mark applies."""

    texts: pa.Array


RawColumn: TypeAlias = pa.Array | Numerals | list[Any]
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
