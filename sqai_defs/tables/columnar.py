"""Parquet, and any other rows that arrive as Arrow."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from sqai_defs.tables.content import BLOCK_BYTES, Content
from sqai_defs.tables.raw import BATCH_ROWS, Numerals, RawBatch, Wanted, invalid, positions


def _paths(fields: Iterable[pa.Field], prefix: str = "") -> Iterator[tuple[str, tuple[int, ...]]]:
    """Every column and every member of a struct, by dotted name."""
    for index, field in enumerate(fields):
        yield prefix + field.name, (index,)
        if pa.types.is_struct(field.type):
            for name, path in _paths(field.type, f"{prefix}{field.name}."):
                yield name, (index, *path)


def _selection(schema: pa.Schema, wanted: Wanted, place: str) -> dict[str, tuple[int, ...]]:
    paths = [(name, path) for name, path in _paths(schema) if wanted is not None or len(path) == 1]
    return {name: paths[at][1] for name, at in positions([name for name, _ in paths], wanted, place).items()}


def table_batch(batch: pa.RecordBatch, wanted: Wanted, place: str, rows_before: int) -> RawBatch:
    columns = {}
    for name, (first, *rest) in _selection(batch.schema, wanted, place).items():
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
        else:
            size += (column.texts if isinstance(column, Numerals) else column).nbytes
    return size


def read_parquet(content: Content, wanted: Wanted) -> Iterator[RawBatch]:
    from pyarrow.parquet import ParquetFile

    with content.seekable() as (file, spend):
        try:
            # In nanoseconds, an INT96 time after 2262 would wrap around.
            parquet = ParquetFile(
                file,
                buffer_size=BLOCK_BYTES // 8,
                pre_buffer=False,
                coerce_int96_timestamp_unit="us",
                page_checksum_verification=True,
            )
            schema, metadata = parquet.schema_arrow, parquet.metadata
            kept = sorted({path[0] for path in _selection(schema, wanted, content.place).values()}) or [0]
            size = sum(metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups))
            batch_rows = min(max(4 * BLOCK_BYTES * metadata.num_rows // max(size, 1), 1), 2 * BATCH_ROWS)
            batches = parquet.iter_batches(batch_rows, columns=[schema.names[at] for at in kept], use_threads=False)
            reader = pa.RecordBatchReader.from_batches(pa.schema([schema.field(at) for at in kept]), batches)
            for batch in table_batches(reader, wanted, content.place):
                spend(size_of(batch))
                for column in batch.columns.values():
                    # Parquet's reader trusts a file's claim that its text is UTF-8.
                    pa.Array.validate(column, full=True)
                yield batch
        except (pa.ArrowException, OSError) as error:
            if getattr(error, "errno", None):
                raise
            reason = str(error).partition("\n")[0][:200]
            raise invalid(f"{content.place} is not a whole Parquet file ({reason}). Fetch it again.") from None
