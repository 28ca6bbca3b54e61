"""Rows that arrive as Arrow."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from sqai_defs.tables.names import Wanted, positions
from sqai_defs.tables.raw import Numerals, RawBatch


def _paths(fields: Iterable[pa.Field], prefix: str = "") -> Iterator[tuple[str, tuple[int, ...]]]:
    """Every column and every member of a struct, by dotted name."""
    for index, field in enumerate(fields):
        yield prefix + field.name, (index,)
        if pa.types.is_struct(field.type):
            for name, path in _paths(field.type, f"{prefix}{field.name}."):
                yield name, (index, *path)


def selection(schema: pa.Schema, wanted: Wanted, place: str) -> dict[str, tuple[int, ...]]:
    paths = [(name, path) for name, path in _paths(schema) if wanted is not None or len(path) == 1]
    return {name: paths[at][1] for name, at in positions([name for name, _ in paths], wanted, place).items()}


def table_batch(batch: pa.RecordBatch, wanted: Wanted, place: str, rows_before: int) -> RawBatch:
    columns = {}
    for name, (first, *rest) in selection(batch.schema, wanted, place).items():
        columns[name] = pc.struct_field(batch.column(first), rest) if rest else batch.column(first)
    return RawBatch(columns, batch.num_rows, "table", place, rows_before)


def table_batches(reader: pa.RecordBatchReader, wanted: Wanted, place: str) -> Iterator[RawBatch]:
    """A table with no rows still yields one batch, so that its columns are checked."""
    rows = 0
    for batch in reader:
        yield table_batch(batch, wanted, place, rows)
        rows += batch.num_rows
    if not rows:
        empty = pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in reader.schema], reader.schema.names)
        yield table_batch(empty, wanted, place, 0)


def size_of(batch: RawBatch) -> int:
    size = 0
    for column in batch.columns.values():
        if isinstance(column, list):
            size += sum(len(value) if isinstance(value, str | bytes) else 8 for value in column)
        elif isinstance(column, pa.DictionaryArray):
            size += column.dictionary_decode().nbytes
        else:
            size += (column.texts if isinstance(column, Numerals) else column).nbytes
    return size
