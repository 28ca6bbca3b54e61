"""The stated limits on what a source may send. Past one, the read stops with `limit_exceeded`."""

from sqai_defs.protocol.failures import FailureClass, SlotFailure

MIB = 1 << 20

CELL_BYTES = 16 * MIB
ROW_BYTES = 32 * MIB
"""One CSV record, JSON line or Parquet row."""
DOCUMENT_BYTES = 256 * MIB
"""One JSON file or page, which is held whole while its rows are read."""
JSON_DEPTH = 100
COLUMNS = 16_384
WORKBOOK_BYTES = 1024 * MIB
"""Unzipped."""
SHEET_CELLS = 30_000_000
"""Rows times columns, since a sheet is held as a full grid."""


def exceeded(message: str) -> SlotFailure:
    return SlotFailure(FailureClass.LIMIT_EXCEEDED, message, rule="data.limit")
