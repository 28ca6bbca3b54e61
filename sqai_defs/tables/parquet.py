"""Parquet. A few bytes of it can stand for gigabytes, so each part is sized and paid for before it is expanded."""

from collections.abc import Callable, Iterator
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sqai_defs.tables import limits
from sqai_defs.tables.columnar import selection, table_batches
from sqai_defs.tables.content import Content
from sqai_defs.tables.raw import BATCH_ROWS, RawBatch, Wanted, invalid

_BATCH_BYTES = 4 * limits.MIB
_BUFFER_BYTES = limits.MIB // 4
_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "BYTE_ARRAY": 4}
_PREFIXED_ROWS = 1024
"""Nothing in the metadata tells the size of text that is stored as shared prefixes, so it is read in short batches."""


def read_parquet(content: Content, wanted: Wanted) -> Iterator[RawBatch]:
    with content.seekable() as (file, spend):
        try:
            parquet = _opened(file)
            schema = parquet.schema_arrow
            kept = sorted({path[0] for path in selection(schema, wanted, content.place).values()}) or [0]
            schema = pa.schema([schema.field(at) for at in kept])
            reader = pa.RecordBatchReader.from_batches(schema, _batches(parquet, schema.names, spend, content.place))
            yield from table_batches(reader, wanted, content.place)
        except (pa.ArrowException, OSError) as error:
            if getattr(error, "errno", None) or isinstance(error, MemoryError):
                raise
            reason = str(error).partition("\n")[0][:200]
            raise invalid(f"{content.place} is not a whole Parquet file ({reason}). Fetch it again.") from None


def _opened(file: IO[bytes]) -> pq.ParquetFile:
    """Text that the file holds as a dictionary stays one, whose size can be told without expanding it."""
    metadata = pq.read_metadata(file)
    coded = {
        chunk.path_in_schema
        for group in map(metadata.row_group, range(metadata.num_row_groups))
        for chunk in map(group.column, range(group.num_columns))
        if chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page and "DELTA" not in str(chunk.encodings)
    }
    return pq.ParquetFile(
        file,
        metadata=metadata,
        read_dictionary=sorted(coded),
        buffer_size=_BUFFER_BYTES,
        pre_buffer=False,
        # In nanoseconds, an INT96 time after 2262 would wrap around.
        coerce_int96_timestamp_unit="us",
        page_checksum_verification=True,
    )


def _batches(
    parquet: pq.ParquetFile, names: list[str], spend: Callable[[int], None], place: str
) -> Iterator[pa.RecordBatch]:
    prefixes = tuple(f"{name}." for name in names)
    columns = {at: column for at, column in enumerate(parquet.schema) if f"{column.path}.".startswith(prefixes)}
    widths = {at: column.length or _WIDTHS.get(column.physical_type, 8) for at, column in columns.items()}
    for index in range(parquet.num_row_groups):
        group = parquet.metadata.row_group(index)
        chunks = {at: group.column(at) for at in columns}
        paid = sum(max(chunk.total_uncompressed_size, chunk.num_values * widths[at]) for at, chunk in chunks.items())
        row_bytes = paid // max(group.num_rows, 1)
        _check_row(row_bytes, place)
        spend(paid)
        is_prefixed = any("DELTA_BYTE_ARRAY" in chunk.encodings for chunk in chunks.values())
        rows = min(_BATCH_BYTES // (row_bytes + 1) + 1, _PREFIXED_ROWS if is_prefixed else 2 * BATCH_ROWS)
        for batch in parquet.iter_batches(rows, [index], names, use_threads=False):
            # Parquet's reader trusts a file's claim that its text is UTF-8.
            batch.validate(full=True)
            for part, size in _parts(batch, place):
                spend(max(size - paid, 0))
                paid = max(paid - size, 0)
                yield part


def _parts(batch: pa.RecordBatch, place: str) -> Iterator[tuple[pa.RecordBatch, int]]:
    """The batch in slices that are small once expanded, each with that size."""
    size = sum(map(_expanded_size, batch.columns))
    if size <= 2 * _BATCH_BYTES or batch.num_rows == 1:
        _check_row(size, place)
        yield batch, size
    else:
        yield from _parts(batch.slice(0, batch.num_rows // 2), place)
        yield from _parts(batch.slice(batch.num_rows // 2), place)


def _expanded_size(array: pa.Array) -> int:
    if isinstance(array, pa.ExtensionArray):
        return _expanded_size(array.storage)
    if isinstance(array, pa.DictionaryArray):
        lengths = pc.binary_length(array.dictionary).take(array.indices)
        return 4 * len(array) + int(pc.sum(lengths, min_count=0).as_py())
    if isinstance(array, pa.StructArray):
        return sum(map(_expanded_size, array.flatten()))
    if isinstance(array, pa.MapArray):
        return _expanded_size(array.values[array.offsets[0].as_py() : array.offsets[-1].as_py()])
    return _expanded_size(array.flatten()) if pa.types.is_nested(array.type) else int(array.nbytes)


def _check_row(size: int, place: str) -> None:
    if size > limits.ROW_BYTES:
        raise limits.exceeded(f"{place} has a row larger than the limit of {limits.ROW_BYTES // limits.MIB} MiB.")
